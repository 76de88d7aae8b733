"""From an `Architecture` to a `Chain` of new layers, each named after its place and role."""

from dataclasses import replace

import keras

from keras_resnets.nets import branches, layers, parts
from keras_resnets.nets.architecture import HEADS, Architecture
from keras_resnets.nets.branches import PLACEMENTS
from keras_resnets.nets.chain import Chain, Steps, Unit
from keras_resnets.nets.names import FAMILIES
from keras_resnets.nets.parts import ATTENTION, Site
from keras_resnets.nets.shortcuts import SHORTCUTS
from keras_resnets.nets.stems import STEMS, stem

POOLS = {"avg": keras.layers.GlobalAveragePooling2D, "max": keras.layers.GlobalMaxPooling2D}


def build_chain(arch: Architecture, prefix: str = "") -> Chain:
    """Layers draw their seeds as they are made, so a stored search depends on this order."""
    sites, pooling = _sites(arch, prefix), "avg" if arch.include_top else arch.pooling
    sampling = (sum(arch.stages), arch.stochastic_depth, arch.active_units, arch.branch_factors)
    samples = arch.drops_branches or arch.branch_factors
    head = (f"{prefix}classifier", arch.classes, arch.classifier_activation)
    return Chain(
        stem=stem(arch, prefix),
        units=tuple(_unit(arch, site) for site in sites),
        tail=parts.activations(
            arch, PLACEMENTS[arch.placement].before_first_conv, f"{prefix}final", sites[-1].channels_out
        ),
        pool=(POOLS[pooling](name=f"{prefix}pool"),) if pooling else (),
        classifier=layers.classifier(*head) if arch.include_top else None,
        sampler=layers.UnitSampler(*sampling, name=f"{prefix}unit_sampler") if samples else None,
        pooled_stages=HEADS[arch.head] if arch.include_top else 1,
    ).edited(arch.order, arch.deleted)


def _sites(arch: Architecture, prefix: str) -> list[Site]:
    """Each stage but the first opens with a stride of 2, which turns into dilation past `output_stride`."""
    channels, reduction, dilation = arch.stem_width, STEMS[arch.stem].stride, 1
    sites: list[Site] = []
    for stage, (width, count) in enumerate(zip(arch.widths, arch.stages, strict=True), 1):
        for index in range(count):
            opens = stage > 1 and index == 0
            stride = 2 if opens and reduction < arch.output_stride else 1
            widened = dilation * 2 if opens and stride == 1 else dilation
            name, out = f"{prefix}stage{stage}_unit{index + 1}", branches.filters(arch, width)[-1]
            sites.append(Site(name, len(sites), stage, width, channels, out, stride, dilation, widened, opens))
            channels, reduction, dilation = out, reduction * stride, widened
    return sites


def _unit(arch: Architecture, site: Site) -> Unit:
    shared: Steps = ()
    if FAMILIES[arch.family].pools and site.opens_stage:
        shared = (keras.layers.MaxPooling2D(2, site.stride, "same", name=f"{site.name}_pool"),)
        site = replace(site, stride=1)
    before, branch, after = branches.branch(arch, site)
    # Both paths see the pre-activation where the shortcut is no identity, and straight after a CIFAR stem
    # (Identity Mappings, appendix). After a stem that strides, an identity stays clean, as timm's weights need.
    if not site.keeps_shape or arch.shortcut == "conv" or (site.number == 0 and STEMS[arch.stem].stride == 1):
        shared, before = shared + before, ()
    unit = Unit(
        name=site.name,
        number=site.number,
        stage=site.stage,
        keeps_shape=site.keeps_shape,
        shared=shared,
        branch=before + branch,
        shortcut=None,
        add=keras.layers.Add(name=f"{site.name}_add"),
        after=after,
        attention=ATTENTION[arch.attention].build(arch, site) if arch.attention else (),
    )
    return SHORTCUTS[arch.shortcut].build(unit, arch, site)

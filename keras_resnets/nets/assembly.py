"""From an `Architecture` to a `Chain` of new layers, each named after its place and role."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import keras
from keras import ops

from keras_resnets.nets import layers
from keras_resnets.nets.architecture import FAMILIES, PLACEMENTS, STEMS, UNITS, Architecture
from keras_resnets.nets.chain import Chain, Steps, Unit

POOLS = {"avg": keras.layers.GlobalAveragePooling2D, "max": keras.layers.GlobalMaxPooling2D}
_ACTIVATIONS: dict[str, Callable[..., keras.Layer]] = {"bn": layers.batch_norm, "relu": keras.layers.ReLU}


@dataclass(frozen=True)
class Site:
    """Where a unit stands in the net, and what it must do to the feature map."""

    name: str
    number: int
    stage: int
    width: int
    channels_in: int
    channels_out: int
    stride: int
    dilation_in: int
    dilation_out: int
    opens_stage: bool  # it shrinks the map, or would but for `output_stride`

    @property
    def keeps_shape(self) -> bool:
        return not self.opens_stage and self.channels_in == self.channels_out


def build_chain(net: Architecture, prefix: str = "") -> Chain:
    placement = PLACEMENTS[net.placement]
    pooling = "avg" if net.include_top else net.pooling
    sampling = (sum(net.stages), net.stochastic_depth, net.active_units, net.branch_factors)
    samples = net.drops_branches or net.branch_factors
    head = (f"{prefix}classifier", net.classes, net.classifier_activation)
    return Chain(
        stem=_stem(net, prefix),
        units=tuple(_unit(net, site) for site in sites(net, prefix)),
        tail=_activations(f"{prefix}final", placement.before_first_conv),
        pool=(POOLS[pooling](name=f"{prefix}pool"),) if pooling else (),
        classifier=layers.classifier(*head) if net.include_top else None,
        sampler=layers.UnitSampler(*sampling, name=f"{prefix}unit_sampler") if samples else None,
    ).edited(net.order, net.deleted)


def sites(net: Architecture, prefix: str = "") -> list[Site]:
    """Each stage but the first opens with a stride of 2, which turns into dilation past `output_stride`."""
    widths, stem = FAMILIES[net.family].widths, STEMS[net.stem]
    channels, reduction, dilation = widths[0], stem.stride * (2 if stem.pool else 1), 1
    result: list[Site] = []
    for stage, (width, count) in enumerate(zip(widths, net.stages, strict=True), 1):
        for index in range(count):
            opens = stage > 1 and index == 0
            stride = 2 if opens and reduction < net.output_stride else 1
            widened = dilation * 2 if opens and stride == 1 else dilation
            name, out = f"{prefix}stage{stage}_unit{index + 1}", width * UNITS[net.unit][-1][1]
            result.append(Site(name, len(result), stage, width, channels, out, stride, dilation, widened, opens))
            channels, reduction, dilation = out, reduction * stride, widened
    return result


def _activations(name: str, kinds: tuple[str, ...]) -> Steps:
    return tuple(_ACTIVATIONS[kind](name=f"{name}_{kind}") for kind in kinds)


def _stem(net: Architecture, prefix: str) -> Steps:
    stem, placement = STEMS[net.stem], PLACEMENTS[net.placement]
    ending = placement.after_last_conv + placement.after_sum
    path = [
        *([layers.Normalize(name=f"{prefix}normalize")] if net.include_preprocessing else []),
        *layers.conv(f"{prefix}stem_conv", FAMILIES[net.family].widths[0], stem.kernel, stem.stride),
        *_activations(f"{prefix}stem", ending),
    ]
    if stem.pool:
        # The padding must never be a window's maximum. After a ReLU zeros will do. Mirrored values always do,
        # and unlike minus infinity they survive quantisation.
        mirror = partial(ops.pad, pad_width=((0, 0), (1, 1), (1, 1), (0, 0)), mode="reflect")
        path.append(keras.layers.ZeroPadding2D(1, name=f"{prefix}stem_pool_pad") if "relu" in ending else mirror)
        path.append(keras.layers.MaxPooling2D(3, 2, name=f"{prefix}stem_pool"))
    return tuple(path)


def _unit(net: Architecture, site: Site) -> Unit:
    shared: Steps = ()
    if FAMILIES[net.family].pools and site.opens_stage:
        shared = (keras.layers.MaxPooling2D(2, site.stride, "same", name=f"{site.name}_pool"),)
        site = replace(site, stride=1)
    before, branch, after = _branch(net, site)
    # Both paths see the pre-activation where the shortcut is no identity, and straight after a CIFAR stem
    # (Identity Mappings, appendix). After an ImageNet stem an identity stays clean, as timm's weights need.
    if not site.keeps_shape or net.shortcut == "conv" or (site.number == 0 and not STEMS[net.stem].pool):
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
    )
    return SHORTCUT_BUILDERS[net.shortcut](unit, net, site)


def _branch(net: Architecture, site: Site) -> tuple[Steps, Steps, Steps]:
    """The layers before the first conv, from there to the sum, and after the sum."""
    placement, convs = PLACEMENTS[net.placement], UNITS[net.unit]
    counts: Counter[str] = Counter()

    def activations(kinds: tuple[str, ...], zero: bool = False) -> list[keras.Layer]:
        counts.update(kinds)
        options = {"gamma_initializer": "zeros"} if zero else {}
        return [_ACTIVATIONS[kind](name=f"{site.name}_{kind}{counts[kind]}", **options) for kind in kinds]

    strided = [kernel for kernel, _ in convs].index(3) if net.stride_on == "3x3" else 0
    before, branch = activations(placement.before_first_conv), []
    for i, (kernel, factor) in enumerate(convs):
        last = i == len(convs) - 1
        # A branch starts at zero through its last weights: BN's scale if it ends with one, or else the conv.
        zero = last and net.zero_init_residual
        branch += layers.conv(
            f"{site.name}_conv{i + 1}",
            site.width * factor,
            kernel,
            stride=site.stride if i == strided else 1,
            dilation=site.dilation_in if i <= strided else site.dilation_out,
            **({"kernel_initializer": "zeros"} if zero and not placement.after_last_conv else {}),
        )
        branch += activations(placement.after_last_conv if last else ("bn", "relu"), zero)
    return tuple(before), tuple(branch), tuple(activations(placement.after_sum))


def _zero_pad(net: Architecture, site: Site) -> Steps:
    """Option A: every second pixel, between equal numbers of zero channels."""
    extra = site.channels_out - site.channels_in
    # A 1x1 pool picks the pixels that a strided slice would, and TensorFlow runs it several times faster.
    subsample = keras.layers.AveragePooling2D(1, site.stride, name=f"{site.name}_shortcut_subsample")
    pad = partial(ops.pad, pad_width=((0, 0), (0, 0), (0, 0), (extra // 2, extra - extra // 2)))
    if site.stride == 1:
        return (pad,)
    # If a strided conv is fused with the sum, TensorFlow's oneDNN pass can take this padding for the conv's, and crash.
    return (pad, subsample) if len(UNITS[net.unit]) == 1 else (subsample, pad)


def _projection(net: Architecture, site: Site) -> Steps:
    """Options B and C: a 1x1 conv, with a BN if the branch's last conv has one."""
    name = f"{site.name}_shortcut"
    bn = tuple(kind for kind in PLACEMENTS[net.placement].after_last_conv if kind == "bn")
    return (*layers.conv(f"{name}_conv", site.channels_out, 1, site.stride), *_activations(name, bn))


def _carry(net: Architecture, site: Site) -> Steps:
    """The identity, as nearly as the unit's change of shape allows."""
    if site.keeps_shape:
        return ()
    return _zero_pad(net, site) if net.downsample == "zero_pad" else _projection(net, site)


def _scale(name: str, factor: Any) -> keras.Layer:
    return keras.layers.Rescaling(factor, name=f"{name}_scale")


def _scaled(unit: Unit, net: Architecture, site: Site) -> Unit:
    return replace(
        unit,
        shortcut=(*_carry(net, site), _scale(f"{site.name}_shortcut", net.shortcut_scale)),
        branch=(*(unit.branch or ()), _scale(f"{site.name}_branch", net.branch_scale)),
    )


def _gated(unit: Unit, net: Architecture, site: Site, gates_branch: bool) -> Unit:
    bias = {"use_bias": True, "bias_initializer": keras.initializers.Constant(net.gate_bias)}
    gate = layers.conv(f"{site.name}_gate", site.channels_out, 1, site.stride, activation="sigmoid", **bias)
    return replace(unit, shortcut=_carry(net, site), gate=tuple(gate), gates_branch=gates_branch)


def _dropout(unit: Unit, net: Architecture, site: Site) -> Unit:
    # The paper's dropout leaves an expected scale of 1 - rate, so Keras' rescaling is undone.
    name, rate = f"{site.name}_shortcut", net.shortcut_dropout or 0.0
    dropout = keras.layers.Dropout(rate, name=f"{name}_dropout")
    return replace(unit, shortcut=(*_carry(net, site), dropout, _scale(name, 1 - rate)))


SHORTCUT_BUILDERS: dict[str, Callable[[Unit, Architecture, Site], Unit]] = {
    "identity": lambda unit, net, site: replace(unit, shortcut=_carry(net, site)),
    "none": lambda unit, net, site: unit,
    "scaled": _scaled,
    "exclusive_gate": partial(_gated, gates_branch=True),
    "shortcut_gate": partial(_gated, gates_branch=False),
    "conv": lambda unit, net, site: replace(unit, shortcut=_projection(net, site)),
    "dropout": _dropout,
}

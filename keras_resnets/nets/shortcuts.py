"""A unit's shortcut: what it does to the signal, and how it follows a change of shape."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import keras
from keras import ops

from keras_resnets.nets import layers, parts
from keras_resnets.nets.branches import PLACEMENTS, UNITS
from keras_resnets.nets.chain import Steps, Unit
from keras_resnets.nets.parts import Setting, Site, Variant

if TYPE_CHECKING:
    from keras_resnets.nets.architecture import Architecture


def _zero_pad(arch: "Architecture", site: Site) -> Steps:
    """Option A: every second pixel, between equal numbers of zero channels."""
    extra = site.channels_out - site.channels_in
    # A 1x1 pool picks the pixels that a strided slice would, and TensorFlow runs it several times faster.
    subsample = keras.layers.AveragePooling2D(1, site.stride, name=f"{site.name}_shortcut_subsample")
    pad = partial(ops.pad, pad_width=((0, 0), (0, 0), (0, 0), (extra // 2, extra - extra // 2)))
    if site.stride == 1:
        return (pad,)
    # If a strided conv is fused with the sum, TensorFlow's oneDNN pass can take this padding for the conv's, and crash.
    return (pad, subsample) if len(UNITS[arch.unit]) == 1 else (subsample, pad)


def _projection(arch: "Architecture", site: Site, kernel: int = 1) -> Steps:
    """Options B and C: a conv, with a norm if the branch's last conv has one. Only a strided one is larger than 1x1."""
    name, size = f"{site.name}_shortcut", kernel if site.opens_stage else 1
    bn = tuple(kind for kind in PLACEMENTS[arch.placement].after_last_conv if kind == "bn")
    conv = parts.conv(arch, f"{name}_conv", site.channels_out, size, site.stride, dilation=site.dilation_in)
    return conv + parts.activations(arch, bn, name, site.channels_out)


def _average_pool(arch: "Architecture", site: Site) -> Steps:
    """ResNet-D of Bag of Tricks: a mean takes the stride, so that the projection sees every pixel."""
    pool = keras.layers.AveragePooling2D(2, site.stride, "same", name=f"{site.name}_shortcut_pool")
    return (pool,) * site.opens_stage + _projection(arch, replace(site, stride=1))


DOWNSAMPLES = {
    "zero_pad": Variant(_zero_pad),
    "projection": Variant(_projection),
    "average_pool": Variant(_average_pool),
    "projection_3x3": Variant(partial(_projection, kernel=3)),  # SENet-154's
}


def _carry(arch: "Architecture", site: Site) -> Steps:
    """The identity, as nearly as the unit's change of shape allows."""
    return () if site.keeps_shape else DOWNSAMPLES[arch.downsample].build(arch, site)


def _scale(name: str, factor: float) -> keras.Layer:
    return keras.layers.Rescaling(factor, name=f"{name}_scale")


def _scaled(unit: Unit, arch: "Architecture", site: Site) -> Unit:
    shortcut = (*_carry(arch, site), _scale(f"{site.name}_shortcut", arch.shortcut_scale))
    return replace(unit, shortcut=shortcut).scaled(_scale(f"{site.name}_branch", arch.branch_scale))


def _gated(unit: Unit, arch: "Architecture", site: Site, gates_branch: bool) -> Unit:
    bias = {"use_bias": True, "bias_initializer": keras.initializers.Constant(arch.gate_bias)}
    gate = layers.conv(f"{site.name}_gate", site.channels_out, 1, site.stride, activation="sigmoid", **bias)
    return replace(unit, shortcut=_carry(arch, site), gate=tuple(gate), gates_branch=gates_branch)


def _conv(unit: Unit, arch: "Architecture", site: Site) -> Unit:
    projects_anyway = not site.keeps_shape and arch.downsample != "zero_pad"
    return replace(unit, shortcut=_carry(arch, site) if projects_anyway else _projection(arch, site))


def _dropout(unit: Unit, arch: "Architecture", site: Site) -> Unit:
    # The paper's dropout leaves an expected scale of 1 - rate, so Keras' rescaling is undone.
    name, rate = f"{site.name}_shortcut", arch.shortcut_dropout
    dropout = keras.layers.Dropout(rate, name=f"{name}_dropout")
    return replace(unit, shortcut=(*_carry(arch, site), dropout, _scale(name, 1 - rate)))


# Identity Mappings, Figure 2. The settings are those of its Table 1, the best first.
_GATE = {"gate_bias": Setting((-6.0, 0.0), only_at_start=True)}
SHORTCUTS = {
    "identity": Variant(lambda unit, arch, site: replace(unit, shortcut=_carry(arch, site))),
    "none": Variant(lambda unit, arch, site: unit),
    "scaled": Variant(_scaled, {"shortcut_scale": Setting((0.5,)), "branch_scale": Setting((0.5, 1.0))}),
    "exclusive_gate": Variant(partial(_gated, gates_branch=True), _GATE),
    "shortcut_gate": Variant(partial(_gated, gates_branch=False), _GATE),
    "conv": Variant(_conv),
    "dropout": Variant(_dropout, {"shortcut_dropout": Setting((0.5,), within=(0, 1))}),
}

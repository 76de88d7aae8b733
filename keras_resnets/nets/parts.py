"""What stems, branches and shortcuts are made of: convs, norms, activations, anti-aliasing and attention."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import keras
from keras import ops

from keras_resnets.nets import layers
from keras_resnets.nets.chain import Steps

if TYPE_CHECKING:
    from keras_resnets.nets.architecture import Architecture


class Setting(NamedTuple):
    """A number that belongs to a variant, and is a keyword of the builders."""

    values: tuple[float, ...]  # the default, and then others that are worth a search
    within: tuple[float, float] = (-math.inf, math.inf)  # from the first, to below the second
    only_at_start: bool = False  # it sets initial weights, so trained ones do not depend on it


class Variant(NamedTuple):
    build: Callable[..., Any]
    settings: Mapping[str, Setting] = {}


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


def conv(arch: "Architecture", name: str, filters: int, kernel: int, stride: int = 1, **options: Any) -> Steps:
    kind = layers.StandardizedConv2D if arch.standardize else layers.Conv2D
    return tuple(layers.conv(name, filters, kernel, stride, kind=kind, **options))


def _group_norm(name: str, channels: int, **options: Any) -> keras.Layer:
    """Wu and He, 2018: 32 groups, or as many of them as divide the channels."""
    return keras.layers.GroupNormalization(math.gcd(32, channels), epsilon=1e-5, name=name, **options)


NORMS = {
    "batch": Variant(lambda name, channels, **options: layers.batch_norm(name, **options)),
    "group": Variant(_group_norm),
}

ACTIVATIONS = {
    "relu": Variant(keras.layers.ReLU),
    "leaky_relu": Variant(partial(keras.layers.ReLU, negative_slope=0.01)),
    **{name: Variant(partial(keras.layers.Activation, name)) for name in ("gelu", "silu", "mish", "elu")},
}


def activation(arch: "Architecture", kind: str, name: str, channels: int, **options: Any) -> keras.Layer:
    """The net's own layer for the place that the papers give to `"bn"` or to `"relu"`."""
    return (
        NORMS[arch.norm].build(name, channels, **options)
        if kind == "bn"
        else ACTIVATIONS[arch.activation].build(name=name)
    )


def activations(arch: "Architecture", kinds: tuple[str, ...], name: str, channels: int, number: str = "") -> Steps:
    return tuple(activation(arch, kind, f"{name}_{kind}{number}", channels) for kind in kinds)


mirror = partial(ops.pad, pad_width=((0, 0), (1, 1), (1, 1), (0, 0)), mode="reflect")


def _blur(name: str, stride: int) -> Steps:
    """Zhang, 2019. Two means of 2 x 2 pixels make the binomial filter of 3 x 3."""
    means = (keras.layers.AveragePooling2D(2, step, name=f"{name}_blur{i}") for i, step in enumerate((1, stride), 1))
    return (mirror, *means)


def _average(name: str, stride: int) -> Steps:
    return (keras.layers.AveragePooling2D(stride, stride, "same", name=f"{name}_average"),) if stride > 1 else ()


# What takes the stride over from a branch's conv.
ANTI_ALIASING = {"blur": Variant(_blur), "average": Variant(_average)}


def _squeeze_and_excitation(arch: "Architecture", site: Site) -> Steps:
    """Hu, Shen and Sun, 2018. The squeezed width is a multiple of 8, as in timm."""
    name, squeezed = f"{site.name}_se", max(8, int(site.channels_out * arch.se_ratio + 4) // 8 * 8)
    return (
        keras.layers.GlobalAveragePooling2D(keepdims=True, name=f"{name}_pool"),
        *layers.conv(f"{name}_conv1", squeezed, 1, use_bias=True, activation="relu"),
        *layers.conv(f"{name}_conv2", site.channels_out, 1, use_bias=True, activation="sigmoid"),
    )


def _efficient_channel_attention(arch: "Architecture", site: Site) -> Steps:
    """Wang et al., 2020: a conv along the channels, whose odd size grows with their logarithm."""
    name, size = f"{site.name}_eca", max(3, int((math.log2(site.channels_out) + 1) / 2) | 1)
    return (
        keras.layers.GlobalAveragePooling2D(name=f"{name}_pool"),
        keras.layers.Reshape((site.channels_out, 1), name=f"{name}_column"),
        keras.layers.Conv1D(1, size, padding="same", use_bias=False, activation="sigmoid", name=f"{name}_conv"),
        keras.layers.Reshape((1, 1, site.channels_out), name=f"{name}_pixel"),
    )


# From a branch's output to a factor for each of its channels.
ATTENTION = {
    "se": Variant(_squeeze_and_excitation, {"se_ratio": Setting((1 / 16,), within=(0, 4))}),
    "eca": Variant(_efficient_channel_attention),
}

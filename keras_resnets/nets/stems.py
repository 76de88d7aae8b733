"""The layers between the pixels and the first unit."""

import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import keras

from keras_resnets._backend.tensors import Tensor
from keras_resnets.nets import layers, parts
from keras_resnets.nets.branches import PLACEMENTS
from keras_resnets.nets.chain import Steps

if TYPE_CHECKING:
    from keras_resnets.nets.architecture import Architecture


def _max_pool(arch: "Architecture", name: str) -> Steps:
    if arch.anti_alias == "average":
        return (keras.layers.AveragePooling2D(2, name=name),)
    # The padding must never be a window's maximum. After a ReLU zeros will do. Mirrored values always do,
    # and unlike minus infinity they survive quantisation.
    is_positive = "relu" in _ending(arch) and arch.activation == "relu"
    padding = keras.layers.ZeroPadding2D(1, name=f"{name}_pad") if is_positive else parts.mirror
    if arch.anti_alias:
        return (
            padding,
            keras.layers.MaxPooling2D(3, 1, name=name),
            *parts.ANTI_ALIASING[arch.anti_alias].build(name, 2),
        )
    return (padding, keras.layers.MaxPooling2D(3, 2, name=name))


def _max_pool_over_zeros(arch: "Architecture", name: str) -> Steps:
    return (keras.layers.ZeroPadding2D(1, name=f"{name}_pad"), keras.layers.MaxPooling2D(3, 2, name=name))


class Stem(NamedTuple):
    convs: tuple[tuple[int, int, float], ...]  # the kernel, the stride, and the share of `stem_width`
    pool: Callable[["Architecture", str], Steps] | None = _max_pool  # which has a stride of 2
    image_size: int = 224
    crop_fraction: float = 0.875

    @property
    def stride(self) -> int:
        return math.prod(stride for _, stride, _ in self.convs) * (2 if self.pool else 1)


_DEEP = ((3, 2, 1 / 2), (3, 1, 1 / 2), (3, 1, 1))
STEMS = {
    "cifar": Stem(((3, 1, 1),), pool=None, image_size=32, crop_fraction=1.0),
    "imagenet": Stem(((7, 2, 1),)),
    "deep": Stem(_DEEP),  # ResNet-C of Bag of Tricks
    "tiered": Stem(((3, 2, 3 / 8), *_DEEP[1:])),
    "rs": Stem((*_DEEP, (3, 2, 1)), pool=None),
    "bit": Stem(((7, 2, 1),), pool=_max_pool_over_zeros),
}


def _downscale(size: tuple[int, int]) -> Callable[[Tensor], Tensor]:
    """An op, as a `Resizing` layer under Keras 3.13 puts the layers after it into training mode."""
    return partial(keras.ops.image.resize, size=size)


def resizing_to(size: tuple[int, int], steps: Steps, arch: "Architecture") -> Steps:
    """The steps of that architecture's stem, with the same layers, at another inner size."""
    return (_downscale(size), *(steps if arch.input_scale == 1 else steps[1:]))


def stem(arch: "Architecture", prefix: str) -> Steps:
    row, name = STEMS[arch.stem], f"{prefix}stem"
    steps: Steps = (layers.Normalize(name=f"{prefix}normalize"),) if arch.include_preprocessing else ()
    if arch.input_scale != 1:
        steps = (_downscale(arch.inner_size), *steps)
    for i, (kernel, stride, share) in enumerate(row.convs, 1):
        number, channels = str(i) if i > 1 else "", math.ceil(share * arch.stem_width)
        steps += parts.conv(arch, f"{name}_conv{number}", channels, kernel, stride)
        steps += parts.activations(
            arch, _ending(arch) if i == len(row.convs) else ("bn", "relu"), name, channels, number
        )
    return steps + (row.pool(arch, f"{name}_pool") if row.pool else ())


def _ending(arch: "Architecture") -> tuple[str, ...]:
    """A stem ends as a unit does."""
    placement = PLACEMENTS[arch.placement]
    return placement.after_last_conv + placement.after_sum

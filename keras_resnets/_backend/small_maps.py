"""Wide convs on small maps as products of matrices.

In an ImageNet net's last stages a kernel is larger than the batch of maps that it meets. The conv kernels of a CPU then
spend most of their time in laying it out anew, and a product with the maps' patches is two to five times as fast.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from keras_resnets._backend.tensors import Tensor

FEWEST_FILTERS = 256


class Patches:
    """The pixels under each position of a conv's kernel, as rows of a matrix."""

    def __init__(self, op: tf.Operation, maps: tf.TensorShape, kernel: tf.TensorShape, out: tf.TensorShape) -> None:
        self.maps, self.kernel, self.out = maps, kernel, out
        places = []
        for axis, stride in zip((1, 2), op.get_attr("strides")[1:3], strict=True):
            under = stride * np.arange(out[axis])[:, None] + np.arange(kernel[axis - 1])
            places.append(under - (op.get_attr("padding") == b"SAME") * (max(under.max() + 1 - maps[axis], 0) // 2))
        rows, columns = places[0][:, None, :, None], places[1][None, :, None, :]
        inside = (rows >= 0) & (rows < maps[1]) & (columns >= 0) & (columns < maps[2])
        numbers = (np.arange(maps[0]).reshape(-1, 1, 1, 1, 1) * maps[1] + rows) * maps[2] + columns
        self.pixels = maps[:3].num_elements()  # the padding is one more, after the last
        self.numbers = np.where(inside, numbers, self.pixels).astype(np.int32).ravel()

    def of(self, maps: Tensor) -> Tensor:
        patches = tf.gather(tf.pad(_rows(maps), ((0, 1), (0, 0))), self.numbers)
        return tf.reshape(patches, (self.out[:3].num_elements(), -1))

    def conv(self, maps: Tensor, kernel: Tensor) -> Tensor:
        return tf.reshape(tf.matmul(self.of(maps), _rows(kernel)), self.out)

    def kernel_gradient(self, maps: Tensor, _: Tensor, out: Tensor) -> Tensor:
        return tf.reshape(tf.matmul(self.of(maps), _rows(out), transpose_a=True), self.kernel)

    def maps_gradient(self, _: Tensor, kernel: Tensor, out: Tensor) -> Tensor:
        patches = tf.reshape(tf.matmul(_rows(out), _rows(kernel), transpose_b=True), (-1, self.maps[3]))
        pixels = tf.math.unsorted_segment_sum(tf.cast(patches, tf.float32), self.numbers, self.pixels + 1)
        return tf.reshape(tf.cast(pixels[:-1], out.dtype), self.maps)


def _rows(tensor: Tensor) -> Tensor:
    return tf.reshape(tensor, (-1, tensor.shape[-1]))


class Product(NamedTuple):
    compute: Callable[..., Tensor]
    places: tuple[int, int, int]  # of the maps, the kernel and the conv's result, among the op's inputs and output
    most_pixels: int  # of a resulting map, for the product to be faster


_PRODUCTS = {
    "Conv2D": Product(Patches.conv, (0, 1, 2), 16),
    "Conv2DBackpropInput": Product(Patches.maps_gradient, (3, 1, 2), 9),
    "Conv2DBackpropFilter": Product(Patches.kernel_gradient, (0, 3, 2), 64),
}


def as_product(op: tf.Operation) -> list[Tensor] | None:
    if not (product := _PRODUCTS.get(op.type)):
        return None
    maps, kernel, out = shapes = [[*op.inputs, *op.outputs][place].shape for place in product.places]
    if not all(shape.is_fully_defined() for shape in shapes):
        return None
    is_plain = kernel[2] == maps[3] and set(op.get_attr("dilations")) == {1} and op.get_attr("padding") != b"EXPLICIT"
    gains = kernel[0] > 1 and min(kernel[2] * 2, kernel[3]) >= FEWEST_FILTERS and out[1] * out[2] <= product.most_pixels
    return [product.compute(Patches(op, *shapes), *op.inputs)] if is_plain and gains else None

"""Decoding, cropping and resizing a batch of images in tf.data, on all cores and outside Python's lock."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path

import numpy as np
import tensorflow as tf

from keras_resnets._backend.placement import aligned, on_host
from keras_resnets._backend.resources import CORES
from keras_resnets._backend.tensors import Tensor

_PIXELS, _FILE, _BYTES = range(3)
_RATIOS = (1, 2, 4, 8)  # by which a JPEG can be shrunk as it is decoded


def crop(images: Sequence[np.ndarray | Path | bytes], boxes: np.ndarray, shape: tuple[int, int, int]) -> np.ndarray:
    """A box of each image, resized. An image is pixels or, for RGB, a JPEG. A box is as `Transform.boxes` gives it."""
    kinds, contents = np.full(len(images), _PIXELS, np.int32), np.full(len(images), b"", object)
    sizes, parts = np.zeros((len(images), 2), np.int32), []
    for place, (image, (top, left, tall, wide)) in enumerate(zip(images, boxes.tolist(), strict=True)):
        if isinstance(image, np.ndarray):
            parts.append(image[_stretch(top, tall, image.shape[0]), _stretch(left, wide, image.shape[1])])
            sizes[place] = parts[-1].shape[:2]
        else:
            kinds[place], contents[place] = _FILE if isinstance(image, Path) else _BYTES, bytes(image)
    lengths = sizes.prod(axis=1) * shape[2]
    starts = np.cumsum(lengths) - lengths
    pixels = aligned(int(lengths.sum()))
    for start, part in zip(starts[kinds == _PIXELS].tolist(), parts, strict=True):
        pixels[start : start + part.size].reshape(part.shape)[:] = part
    with tf.device("CPU"):
        return np.asarray(_traced(shape)(*map(on_host, (pixels, kinds, contents, starts, sizes, boxes))))


def _stretch(start: float, share: float, side: int) -> slice:
    length = max(round(share * side), 1)
    first = min(round(start * side), side - length)
    return slice(first, first + length)


@cache
def _traced(shape: tuple[int, int, int]) -> Callable[..., Tensor]:
    def crop_all(pixels: Tensor, *rows: Tensor) -> Tensor:
        crops = tf.data.Dataset.from_tensor_slices(rows).map(partial(_crop_one, shape, pixels), CORES)
        return crops.batch(tf.shape(rows[0], tf.int64)[0]).get_single_element()

    columns = [((), tf.uint8), ((), tf.int32), ((), tf.string), ((), tf.int64), ((2,), tf.int32), ((4,), tf.float64)]
    signature = [tf.TensorSpec((None, *rest), dtype) for rest, dtype in columns]
    return tf.function(crop_all, input_signature=signature, autograph=False).get_concrete_function()


@tf.autograph.experimental.do_not_convert
def _crop_one(
    shape: tuple[int, int, int], pixels: Tensor, kind: Tensor, content: Tensor, start: Tensor, size: Tensor, box: Tensor
) -> Tensor:
    def decoded() -> Tensor:
        length = tf.cast(size[0] * size[1] * shape[2], tf.int64)
        return tf.reshape(pixels[start : start + length], (size[0], size[1], shape[2]))

    ways = [decoded, lambda: _decode(tf.io.read_file(content), box, shape), lambda: _decode(content, box, shape)]
    resized = tf.image.resize(tf.switch_case(kind, ways) if shape[2] == 3 else decoded(), shape[:2])
    return tf.cast(resized + 0.5, tf.uint8)


def _decode(jpeg: Tensor, box: Tensor, shape: tuple[int, int, int]) -> Tensor:
    """Only the box, and at the smallest scale that does not enlarge it."""
    sides = tf.cast(tf.image.extract_jpeg_shape(jpeg)[:2], tf.float64)

    def at(ratio: int) -> Tensor:
        whole = tf.math.ceil(sides / ratio)
        size = tf.maximum(tf.round(box[2:] * whole), 1)
        window = tf.cast(tf.concat([tf.minimum(tf.round(box[:2] * whole), whole - size), size], 0), tf.int32)
        return tf.image.decode_and_crop_jpeg(jpeg, window, shape[2], ratio)

    spare = tf.reduce_min(box[2:] * sides / shape[:2])
    return tf.switch_case(tf.reduce_sum(tf.cast(spare >= _RATIOS[1:], tf.int32)), [partial(at, r) for r in _RATIOS])

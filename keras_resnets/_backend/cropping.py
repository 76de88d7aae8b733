"""Decoding, cropping and resizing a batch of images in tf.data, on all cores and outside Python's lock."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path

import numpy as np
import tensorflow as tf

from keras_resnets._backend.placement import aligned, on_host
from keras_resnets._backend.resources import CORES
from keras_resnets._backend.tensors import Tensor

_RATIOS = np.array([1, 2, 4, 8])  # by which a JPEG can be shrunk as it is decoded
# A way to get a crop is 0 for pixels, and then each ratio for a file and each for its bytes.
_FIRST_WAY: dict[type, int] = {bytes: 1 + len(_RATIOS)}

Shape = tuple[int, int, int]


def crop(images: Sequence[np.ndarray | Path | bytes], sizes: np.ndarray, boxes: np.ndarray, shape: Shape) -> np.ndarray:
    """A box of each image, resized. Of a JPEG only that is decoded, at the smallest scale that does not enlarge it.

    An image is pixels or, for RGB, a JPEG. `sizes` are their heights and widths, and `boxes` a `Transform`'s.
    """
    is_jpeg = np.array([not isinstance(image, np.ndarray) for image in images])
    spare = np.min(boxes[:, 2:] * sizes / shape[:2], axis=1)
    scales = np.searchsorted(_RATIOS[1:], spare, "right") * is_jpeg
    whole = np.ceil(sizes / _RATIOS[scales, None])
    extents = np.maximum(np.rint(boxes[:, 2:] * whole), 1)
    windows = np.hstack([np.minimum(np.rint(boxes[:, :2] * whole), whole - extents), extents]).astype(np.int32)
    ways = is_jpeg * (scales + [_FIRST_WAY.get(type(image), 1) for image in images])
    contents = np.array([bytes(image) if jpeg else b"" for image, jpeg in zip(images, is_jpeg, strict=True)], object)

    lengths = ~is_jpeg * extents.prod(axis=1).astype(np.int64) * shape[2]
    spans = np.column_stack([np.cumsum(lengths) - lengths, lengths])
    pixels = aligned(int(lengths.sum()))
    for image, (start, length), (top, left, tall, wide) in zip(images, spans.tolist(), windows.tolist(), strict=True):
        if isinstance(image, np.ndarray):
            pixels[start : start + length].reshape(tall, wide, -1)[:] = image[top : top + tall, left : left + wide]
    with tf.device("CPU"):
        crops = _traced(shape)(on_host(pixels), *map(tf.constant, (ways.astype(np.int32), contents, spans, windows)))
    return np.asarray(memoryview(crops))


@cache
def _traced(shape: Shape) -> Callable[..., Tensor]:
    def crop_all(pixels: Tensor, *rows: Tensor) -> Tensor:
        crops = tf.data.Dataset.from_tensor_slices(rows).map(partial(_crop_one, shape, pixels), CORES)
        return crops.batch(tf.shape(rows[0], tf.int64)[0]).get_single_element()

    columns = [((), tf.uint8), ((), tf.int32), ((), tf.string), ((2,), tf.int64), ((4,), tf.int32)]
    signature = [tf.TensorSpec((None, *rest), dtype) for rest, dtype in columns]
    return tf.function(crop_all, input_signature=signature, autograph=False).get_concrete_function()


@tf.autograph.experimental.do_not_convert
def _crop_one(shape: Shape, pixels: Tensor, way: Tensor, content: Tensor, span: Tensor, window: Tensor) -> Tensor:
    def sliced() -> Tensor:
        return tf.reshape(tf.slice(pixels, span[:1], span[1:]), (window[2], window[3], shape[2]))

    def decoded(read: Callable[[Tensor], Tensor], ratio: int) -> Tensor:
        return tf.image.decode_and_crop_jpeg(read(content), window, 3, ratio, fancy_upscaling=False)

    ways = [
        sliced,
        *(partial(decoded, read, ratio) for read in (tf.io.read_file, tf.identity) for ratio in _RATIOS.tolist()),
    ]
    resized = tf.image.resize(tf.switch_case(way, ways) if shape[2] == 3 else sliced(), shape[:2])
    return tf.cast(resized + 0.5, tf.uint8)

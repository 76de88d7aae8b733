"""Augmentation of a whole batch in `keras.ops`, so that it runs on the device. The host draws the numbers."""

from keras import ops

from keras_resnets._backend.tensors import Tensor


def shift_and_flip(images: Tensor, shifts: Tensor, flips: Tensor, fill: Tensor) -> Tensor:
    """Move each image by its (rows, columns) and mirror it if its flag is set, as one gather of pixels."""
    count, height, width, channels = images.shape
    rows = ops.arange(height, dtype="int32")[None, :] + shifts[:, :1]
    columns = ops.arange(width, dtype="int32")[None, :]
    columns = ops.where(flips[:, None], width - 1 - columns, columns) + shifts[:, 1:]
    inside = ((rows >= 0) & (rows < height))[:, :, None] & ((columns >= 0) & (columns < width))[:, None, :]
    row_starts = (ops.arange(count, dtype="int32")[:, None] * height + rows) * width
    # The fill colour is one more pixel, after the last.
    pixels = ops.concatenate([ops.reshape(images, (-1, channels)), ops.reshape(fill, (1, channels))])
    places = ops.where(inside, row_starts[:, :, None] + columns[:, None, :], count * height * width)
    return ops.take(pixels, places, axis=0)


def shrink(images: Tensor, share: float) -> Tensor:
    size = tuple(max(round(side * share), 1) for side in images.shape[1:3])
    return ops.image.resize(images, size, "bilinear")

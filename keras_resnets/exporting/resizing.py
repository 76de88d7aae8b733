"""A `Transform` in TensorFlow's ops, for the exports that take images of any size."""

import tensorflow as tf

from keras_resnets._backend.tensors import Tensor
from keras_resnets.images.transform import Transform

# TensorFlow's name for each of Pillow's filters that it has.
KERNELS = {"bicubic": "keyscubic", "bilinear": "triangle", "lanczos": "lanczos3", "box": "box"}


def transformed(images: Tensor, transform: Transform) -> Tensor:
    """From a batch of uint8 to float32, with the transform's own sizes and offsets."""
    shape, size = tf.shape(images)[1:3], tf.constant(transform.size)
    is_other = tf.minimum(tf.reduce_sum(tf.abs(shape - size)), 1)
    zoomed = size + is_other * (_zoomed(shape, transform) - size)
    scale = tf.cast(zoomed, tf.float32) / tf.cast(shape, tf.float32)
    resized = tf.raw_ops.ScaleAndTranslate(
        images=images, size=zoomed, scale=scale, translation=(0.0, 0.0), kernel_type=KERNELS[transform.interpolation]
    )
    start = tf.cast(tf.round(tf.cast(tf.maximum(zoomed - size, 0), tf.float32) / 2), tf.int32)
    kept = tf.minimum(zoomed, size)
    centre = resized[:, start[0] : start[0] + kept[0], start[1] : start[1] + kept[1]]
    pixels = tf.round(tf.clip_by_value(centre, 0, 255))
    if transform.mode == "pad":
        fill = tf.constant([transform.fill[n % len(transform.fill)] for n in range(images.shape[3])], tf.float32)
        before, after = (size - kept) // 2, (size - kept + 1) // 2
        pixels = tf.pad(pixels - fill, [(0, 0), (before[0], after[0]), (before[1], after[1]), (0, 0)]) + fill
    return tf.ensure_shape(pixels, (None, *transform.size, images.shape[3]))


def _zoomed(shape: Tensor, transform: Transform) -> Tensor:
    frame = tf.constant(transform.frame(1 / transform.crop_fraction))
    if transform.mode == "squash":
        return frame
    if transform.mode == "crop":
        return tf.maximum(frame, tf.gather(frame, [1, 0]) * shape // tf.gather(shape, [1, 0]))
    sides = tf.cast(shape, tf.float32)
    return tf.maximum(tf.cast(tf.round(sides * tf.reduce_min(tf.cast(frame, tf.float32) / sides)), tf.int32), 1)

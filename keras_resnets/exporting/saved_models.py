"""Writing a SavedModel, whose endpoints take pixels or encoded files."""

from pathlib import Path

import keras
import tensorflow as tf

from keras_resnets._backend.tensors import Tensor
from keras_resnets.exporting.resizing import KERNELS, transformed
from keras_resnets.exporting.served import DISTANCES, OUTPUTS, Served

_EXIF_BYTES = 2**14  # within which a JPEG states its orientation
# The tag's entry in each byte order, up to its value.
_ORIENTATION = ((1, 18, 0, 3, 0, 0, 0, 1, 0), (18, 1, 3, 0, 1, 0, 0, 0))


def write(served: Served, path: Path) -> None:
    channels, transform = served.input_shape[3], served.card.transform

    def serve_all(images: Tensor) -> dict[str, Tensor]:
        return {name: tensor for name, tensor in served(images).items() if name != DISTANCES}

    def read(content: Tensor) -> Tensor:
        image = tf.io.decode_image(content, 3, expand_animations=False)
        image = (
            tf.cast(tf.round(tf.image.rgb_to_grayscale(tf.cast(image, tf.float32))), tf.uint8)
            if channels == 1
            else image
        )
        return transformed(_upright(image, _orientation(content))[None], transform)[0]

    def serve_bytes(image_bytes: Tensor) -> dict[str, Tensor]:
        return serve_all(tf.map_fn(read, image_bytes, fn_output_signature=tf.float32))

    archive = keras.export.ExportArchive()
    archive.track(served.as_keras_model())
    pixels = [tf.TensorSpec(served.input_shape, name="images")]
    archive.add_endpoint("serve", lambda images: served(images)[OUTPUTS], pixels)
    archive.add_endpoint("serve_all", serve_all, pixels)
    if channels in (1, 3) and not transform.pixel_range and transform.interpolation in KERNELS:
        archive.add_endpoint("serve_bytes", serve_bytes, [tf.TensorSpec((None,), tf.string, name="image_bytes")])
    archive.write_out(str(path), verbose=False)


def _orientation(content: Tensor) -> Tensor:
    """From 1 to 8, by the first entry of the EXIF tag. TensorFlow's decoders ignore it, and phones rely on it."""
    head = tf.cast(tf.io.decode_raw(content, tf.uint8, fixed_length=_EXIF_BYTES), tf.int32)
    windows = tf.signal.frame(head, 10, 1)
    values = sum(
        windows[:, len(entry)] * tf.cast(tf.reduce_all(windows[:, : len(entry)] == entry, axis=1), tf.int32)
        for entry in _ORIENTATION
    )
    return tf.concat([tf.boolean_mask(values, (values > 0) & (values <= 8)), [1]], axis=0)[0]


def _upright(image: Tensor, orientation: Tensor) -> Tensor:
    image = tf.cond(orientation > 4, lambda: tf.transpose(image, (1, 0, 2)), lambda: image)
    flips = tf.gather([(0, 0), (0, 1), (1, 1), (1, 0)], (orientation - 1) % 4)
    return tf.reverse(image, tf.where(flips)[:, 0])

"""How an image of any size becomes a model's input."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from keras_resnets._support.values import make_plain
from keras_resnets.errors import UsageError, check_choice
from keras_resnets.images.pixels import HighBitDepth, Range, eight_bits

INTERPOLATIONS = {mode.name.lower(): mode for mode in Image.Resampling}


@dataclass(frozen=True)
class Transform:
    """The evaluation transform: resize, and take the centre.

    An image that already has the right size is left as it is.

    Attributes:
        size: The height and width of the result.
        crop_fraction: The image is first resized so that it just covers `size / crop_fraction`.
        interpolation: A Pillow filter, which antialiases when it shrinks.
        pixel_range: The values of a 16-bit or float image that become 0 and 255. By default, its bit depth decides.
        mode: `"crop"` keeps the proportions and loses the ends, `"squash"` gives up the proportions, and `"pad"`
            keeps all, between borders.
        fill: The colour of those borders.
    """

    size: tuple[int, int]
    crop_fraction: float = 1.0
    interpolation: str = "bicubic"
    pixel_range: Range | None = None
    mode: str = "crop"
    fill: tuple[int, ...] = (124, 116, 104)

    def __post_init__(self) -> None:
        make_plain(self)
        check_choice("interpolation", self.interpolation, INTERPOLATIONS)
        check_choice("resize mode", self.mode, ("crop", "squash", "pad"))
        if not 0 < self.crop_fraction <= 1:
            raise UsageError(f"crop_fraction must be above 0 and at most 1, not {self.crop_fraction}.")

    def __call__(self, image: np.ndarray) -> np.ndarray:
        """Transform one image of shape (height, width, channels): uint8, uint16, or floats for `pixel_range`."""
        if image.dtype == np.uint16 or (self.pixel_range and image.dtype != np.uint8):
            image = eight_bits(HighBitDepth(image, 65535), self.pixel_range)
        return image if image.shape[:2] == self.size else self.centre(image)

    def centre(self, image: np.ndarray) -> np.ndarray:
        zoom = 1 / self.crop_fraction
        if np.prod(self.covering(image, zoom)) > 64 * np.prod(self.size):  # a thin strip: enlarge only what is kept
            return self.crop(
                image, self.boxes(np.array([image.shape[:2]]), np.array([zoom]), np.array([[0.5, 0.5]]))[0]
            )
        zoomed = self.zoomed(image, zoom, frame=self.size)
        top, left = (round((found - kept) / 2) for found, kept in zip(zoomed.shape, self.size, strict=False))
        return zoomed[top : top + self.size[0], left : left + self.size[1]]

    def frame(self, zoom: float) -> tuple[int, int]:
        return int(self.size[0] * zoom + 1e-6), int(self.size[1] * zoom + 1e-6)

    def covering(self, image: np.ndarray, zoom: float) -> tuple[int, int]:
        """The size of the zoomed image: the smallest that covers `zoom * size`, rounded as timm does."""
        height, width = image.shape[:2]
        tall, wide = self.frame(zoom)
        if self.mode != "crop":
            return tall, wide
        if height * wide >= width * tall:
            return wide * height // width, wide
        return tall, tall * width // height

    def zoomed(self, image: np.ndarray, zoom: float, frame: tuple[int, int] | None = None) -> np.ndarray:
        """The whole image at that size. Borders reach only as far as a `frame`, if there is one."""
        size = self.covering(image, zoom)
        if self.mode != "pad":
            return self.resize(image, size)
        scale = min(size[0] / image.shape[0], size[1] / image.shape[1])
        height, width = (max(round(side * scale), 1) for side in image.shape[:2])
        canvas = np.empty((*np.maximum(frame or size, (height, width)), image.shape[2]), np.uint8)
        canvas[:] = np.resize(self.fill, image.shape[2])
        top, left = (canvas.shape[0] - height) // 2, (canvas.shape[1] - width) // 2
        canvas[top : top + height, left : left + width] = self.resize(image, (height, width))
        return canvas

    def boxes(self, shapes: np.ndarray, zooms: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """For images of these heights and widths, crops at a zoom and a position from (0, 0), top left, to (1, 1).

        A box is its top, left, height and width, as shares of the image. Under `"pad"`, that is the padded image.
        """
        scales = shapes / self.size if self.mode == "crop" else np.ones_like(shapes, float)
        sides = np.minimum(scales.min(axis=1, keepdims=True) / scales / zooms[:, None], 1)
        return np.hstack([(1 - sides) * positions, sides])

    def crop(self, image: np.ndarray, box: np.ndarray) -> np.ndarray:
        top, left, bottom, right = np.minimum([*box[:2], *(box[:2] + box[2:])], 1) * np.tile(image.shape[:2], 2)
        return self.resize(image, self.size, (left, top, right, bottom))

    def resize(self, image: np.ndarray, size: tuple[int, int], box: Any = None) -> np.ndarray:
        if box is None and image.shape[:2] == size:
            return image
        # Pillow would read a second or fourth channel as transparency, so only RGB goes in one piece.
        planes = [image] if image.shape[2] == 3 else np.moveaxis(image, 2, 0)
        how = INTERPOLATIONS[self.interpolation]
        return np.dstack([np.asarray(Image.fromarray(plane).resize(size[::-1], how, box)) for plane in planes])

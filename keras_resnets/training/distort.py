"""The augmentation that the host does: cropping an image, turning it, and mixing two."""

from typing import Any

import numpy as np
from PIL import Image

from keras_resnets.data.transform import Transform
from keras_resnets.recipes import Recipe

_STREAMS = {"flip_vertical": 2, "rotation": 3, "mixup": 4, "cutmix": 5}  # 0 and 1 are the order's and the batch's
_BLUR = 0.42  # of the Gaussian, in pixels of the result. On photos this comes closest to Pillow's bicubic filter


class QuickTransform(Transform):
    """For training images, of up to four channels. OpenCV resizes much as Pillow does, in a quarter of the time.

    A crop is to the nearest pixel and has no antialiasing: it is of an image that is no larger than crops need.
    """

    def resize(self, image: np.ndarray, size: tuple[int, int], box: Any = None) -> np.ndarray:
        import cv2

        if box is not None:
            rows, columns = (slice(int(low), max(round(high), int(low) + 1)) for low, high in (box[1::2], box[::2]))
            image = image[rows, columns]
        elif image.shape[:2] == size:
            return image
        elif self.interpolation != "nearest":
            down, across = _BLUR * np.sqrt(np.maximum(np.divide(image.shape[:2], size) ** 2 - 1, 1e-4))
            image = cv2.GaussianBlur(image, (2 * round(2 * across) + 1, 2 * round(2 * down) + 1), across, sigmaY=down)
        filters = {"nearest": cv2.INTER_NEAREST_EXACT, "bilinear": cv2.INTER_LINEAR}
        how = filters.get(self.interpolation, cv2.INTER_CUBIC)
        return np.atleast_3d(cv2.resize(image, size[::-1], interpolation=how))


class Distortions:
    """Those of one step's whole batch, by the images' places in it. Each has its own stream of random numbers."""

    def __init__(self, recipe: Recipe, seed: int, step: int, size: int, fill: np.ndarray) -> None:
        streams = {
            name: np.random.default_rng([seed, n, step]) for name, n in _STREAMS.items() if getattr(recipe, name)
        }
        self._fill, self._size = fill.round().astype(int), size
        self._upturned = streams["flip_vertical"].random(size) < 0.5 if recipe.flip_vertical else np.zeros(size, bool)
        self._angles = streams["rotation"].uniform(-1, 1, size) * recipe.rotation if recipe.rotation else np.zeros(size)
        # With both, mixup and CutMix take turns.
        kinds = [name for name in ("mixup", "cutmix") if name in streams]
        self._mixing = kinds[step % len(kinds)] if kinds else None
        if self._mixing:
            random, alpha = streams[self._mixing], getattr(recipe, self._mixing)
            shares = random.beta(alpha, alpha, size)
            self._others, self._places = np.minimum(shares, 1 - shares), random.random((size, 2))

    def turned(self, image: np.ndarray, place: int) -> np.ndarray:
        image = image[::-1] if self._upturned[place] else image
        if not (angle := self._angles[place]):
            return image
        planes = zip(map(Image.fromarray, np.moveaxis(image, 2, 0)), self._fill.tolist(), strict=True)
        return np.dstack([np.asarray(p.rotate(angle, Image.Resampling.BILINEAR, fillcolor=fill)) for p, fill in planes])

    def partner(self, place: int) -> int:
        """The image that is mixed into this one: its neighbour, which a replica mostly has already."""
        return min(place ^ 1, self._size - 1) if self._mixing else place

    def mixed(self, image: np.ndarray, other: np.ndarray, place: int) -> tuple[np.ndarray, float]:
        """The mixture, and the other's share of it."""
        if not self._mixing:
            return image, 0.0
        share = float(self._others[place])
        if self._mixing == "mixup":
            return np.rint((1 - share) * image + share * other).astype(np.uint8), share
        height, width = (round(side * share**0.5) for side in image.shape[:2])
        top, left = (self._places[place] * (np.subtract(image.shape[:2], (height, width)) + 1)).astype(int)
        mixture, box = image.copy(), np.s_[top : top + height, left : left + width]
        mixture[box] = other[box]
        return mixture, height * width / (image.shape[0] * image.shape[1])

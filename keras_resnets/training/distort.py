"""The augmentation that the host does: turning an image, and mixing two. Each has its own stream of random numbers."""

import numpy as np
from PIL import Image

from keras_resnets.recipes import Recipe

_STREAMS = {"flip_vertical": 2, "rotation": 3, "mixup": 4, "cutmix": 5}  # 0 and 1 are the order's and the batch's


class Distortions:
    """Those of one step's whole batch, by the images' places in it."""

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

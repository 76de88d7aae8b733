"""The augmentations, as one table. The host draws the numbers for a batch, and it or the device uses them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from keras import ops
from PIL import Image

from keras_resnets._backend.tensors import Tensor
from keras_resnets.recipes import Recipe


class Batch(NamedTuple):
    """What a draw may depend on."""

    recipe: Recipe
    size: int
    turns: np.ndarray  # for each image, a number that grows by one with each epoch
    covariance: np.ndarray  # of the channels


class Augmentation(NamedTuple):
    """Attributes:
    fields: Those of the recipe that turn it on.
    stream: Of random numbers. Rows that share one draw in turn, on or off, so that none changes another's numbers.
    draw: Gives a row for each image.
    apply: From images, their rows and the mean colour to images. Reading does the zoom, and `mix` the mixtures.
    """

    fields: tuple[str, ...]
    stream: int
    draw: Callable[[np.random.Generator, Batch], np.ndarray]
    apply: Callable[[Any, Any, Any], Any] | None = None
    on_device: bool = False

    def is_on(self, recipe: Recipe) -> bool:
        return any(getattr(recipe, field) for field in self.fields)


def _draw_zooms(random: np.random.Generator, batch: Batch) -> np.ndarray:
    """A zoom, and a position from the top and from the left."""
    low, high = batch.recipe.zoom or (1, 1)
    return random.random((batch.size, 3)) * (high - low, 1, 1) + (low, 0, 0)


def _draw_moves(random: np.random.Generator, batch: Batch) -> np.ndarray:
    """The rows and columns to shift by, and whether to mirror."""
    recipe = batch.recipe
    shifts = random.integers(-recipe.shift, recipe.shift, (batch.size, 2), np.int32, endpoint=True)
    at_random = random.random(batch.size) < 0.5
    flips = batch.turns % 2 == 1 if recipe.alternate_flips else at_random
    return np.column_stack([shifts, flips & recipe.flip]).astype(np.int32)


def shift_and_flip(images: Tensor, moves: Tensor, fill: Tensor) -> Tensor:
    """As one gather of pixels."""
    count, height, width, channels = images.shape
    rows = ops.arange(height, dtype="int32")[None, :] + moves[:, :1]
    columns = ops.arange(width, dtype="int32")[None, :]
    columns = ops.where(moves[:, 2:] > 0, width - 1 - columns, columns) + moves[:, 1:2]
    inside = ((rows >= 0) & (rows < height))[:, :, None] & ((columns >= 0) & (columns < width))[:, None, :]
    row_starts = (ops.arange(count, dtype="int32")[:, None] * height + rows) * width
    # The fill colour is one more pixel, after the last.
    pixels = ops.concatenate([ops.reshape(images, (-1, channels)), ops.reshape(fill, (1, channels))])
    places = ops.where(inside, row_starts[:, :, None] + columns[:, None, :], count * height * width)
    return ops.take(pixels, places, axis=0)


def _draw_tints(random: np.random.Generator, batch: Batch) -> np.ndarray:
    values, axes = np.linalg.eigh(batch.covariance)
    tints = 255 * batch.recipe.colour_noise * (axes * values).T
    return (random.normal(size=(batch.size, len(tints))) @ tints).astype(np.float32)


def _tint(images: Tensor, tints: Tensor, fill: Tensor) -> Tensor:
    return images + tints[:, None, None, :]


def _turn_over(images: np.ndarray, chosen: np.ndarray, fill: np.ndarray) -> np.ndarray:
    return np.where(chosen[:, None, None, None], images[:, ::-1], images)


def _rotate(images: np.ndarray, angles: np.ndarray, fill: np.ndarray) -> np.ndarray:
    def rotated(plane: np.ndarray, angle: float, colour: float) -> np.ndarray:
        return np.asarray(Image.fromarray(plane).rotate(angle, Image.Resampling.BILINEAR, fillcolor=round(colour)))

    pairs = zip(images, angles.tolist(), strict=True)
    return np.stack([np.dstack([rotated(im[..., c], a, v) for c, v in enumerate(fill.tolist())]) for im, a in pairs])


def _draw_mixtures(field: str) -> Callable[[np.random.Generator, Batch], np.ndarray]:
    """The other image's share, and the place of its box."""

    def draw(random: np.random.Generator, batch: Batch) -> np.ndarray:
        alpha = getattr(batch.recipe, field) or 1
        shares = random.beta(alpha, alpha, batch.size)
        return np.column_stack([np.minimum(shares, 1 - shares), random.random((batch.size, 2))])

    return draw


AUGMENTATIONS = {
    "zooms": Augmentation(("zoom",), 1, _draw_zooms),
    "moves": Augmentation(("shift", "flip"), 1, _draw_moves, shift_and_flip, on_device=True),
    "tints": Augmentation(("colour_noise",), 1, _draw_tints, _tint, on_device=True),
    "upturns": Augmentation(("flip_vertical",), 2, lambda random, batch: random.random(batch.size) < 0.5, _turn_over),
    "angles": Augmentation(
        ("rotation",), 3, lambda random, batch: random.uniform(-1, 1, batch.size) * batch.recipe.rotation, _rotate
    ),
    "mixup": Augmentation(("mixup",), 4, _draw_mixtures("mixup")),
    "cutmix": Augmentation(("cutmix",), 5, _draw_mixtures("cutmix")),
}


def augment(images: Any, recipe: Recipe, draws: dict[str, Any], fill: Any, on_device: bool) -> Any:
    for name, row in AUGMENTATIONS.items():
        if row.apply and row.on_device == on_device and row.is_on(recipe):
            images = row.apply(images, draws[name], fill)
    return images


def mix(kind: str, image: np.ndarray, other: np.ndarray, draw: np.ndarray) -> tuple[np.ndarray, float]:
    """The mixture, and the other's share of it."""
    share = float(draw[0])
    if kind == "mixup":
        return np.rint((1 - share) * image + share * other).astype(np.uint8), share
    height, width = (round(side * share**0.5) for side in image.shape[:2])
    top, left = (draw[1:] * (np.subtract(image.shape[:2], (height, width)) + 1)).astype(int)
    box = np.s_[top : top + height, left : left + width]
    mixture = image.copy()
    mixture[box] = other[box]
    return mixture, height * width / (image.shape[0] * image.shape[1])


def shrink(images: Tensor, share: float) -> Tensor:
    size = tuple(max(round(side * share), 1) for side in images.shape[1:3])
    return ops.image.resize(images, size, "bilinear")

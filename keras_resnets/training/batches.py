"""The batch of each step, as a function of the seed and the step's number alone.

A run therefore resumes with the batch that it would have had, and a batch is the same however many replicas
share it. Each process reads only the images of its own replicas.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from keras_resnets._backend import allowance
from keras_resnets.data.decoding import ahead
from keras_resnets.data.shelf import Decoded
from keras_resnets.recipes import Recipe
from keras_resnets.training.distort import Distortions
from keras_resnets.training.step import Arrays

Crop = Callable[[np.ndarray, float, tuple[float, float]], np.ndarray]  # from an image, a zoom and a position


class Colours(NamedTuple):
    """The mean and covariance of the channels, on a scale of 0 to 1."""

    mean: np.ndarray
    covariance: np.ndarray

    @classmethod
    def of(cls, images: Decoded) -> "Colours":
        """Estimated from at most 2,000 images, spread evenly."""
        count, total, products = 0, np.zeros(1), np.zeros(1)
        for _, image in ahead(images.readable, range(0, len(images), math.ceil(len(images) / 2000)), images.threads):
            pixels = image.reshape(-1, image.shape[2])[:: 1 + image.shape[0] * image.shape[1] // 4096]
            planes = pixels.T.astype(float, order="C")
            count, total, products = count + len(pixels), total + planes.sum(axis=1), products + planes @ planes.T
        return cls(total / count / 255, (products / count - np.outer(total, total) / count**2) / 255**2)

    @classmethod
    def stored_in(cls, record: dict[str, Any]) -> "Colours | None":
        return cls(**{name: np.array(v) for name, v in record["colours"].items()}) if "colours" in record else None

    def plain(self) -> dict[str, Any]:
        return {name: values.tolist() for name, values in self._asdict().items()}

    @property
    def std(self) -> np.ndarray:
        return np.sqrt(np.maximum(self.covariance.diagonal(), 1 / 255**2))


class Sharding(NamedTuple):
    batch_size: int
    replicas: int
    local_replicas: Sequence[int]

    def rows(self) -> list[slice]:
        size = self.batch_size // self.replicas
        return [slice(replica * size, (replica + 1) * size) for replica in self.local_replicas]


@lru_cache(maxsize=2)
def _order(seed: int, epoch: int, count: int) -> np.ndarray:
    return np.random.default_rng([seed, 0, epoch]).permutation(count)


class TrainingBatches:
    def __init__(
        self,
        images: Decoded,
        labels: np.ndarray,
        recipe: Recipe,
        crop: Crop,
        sharding: Sharding,
        seed: int,
        colours: Colours,
    ) -> None:
        self.images, self.labels = images, labels
        self.recipe, self.crop, self.sharding, self.seed, self.colours = recipe, crop, sharding, seed, colours
        self.per_epoch = math.ceil(len(labels) / sharding.batch_size)
        weights = np.bincount(labels)[labels] ** -float(recipe.balance) if labels.ndim == 1 else np.ones(len(labels))
        self._shares = (weights / weights.mean() / sharding.batch_size).astype(np.float32)
        values, axes = np.linalg.eigh(self.colours.covariance)
        self._tints = 255 * recipe.colour_noise * (axes * values).T

    def between(self, start: int, stop: int) -> Iterator[list[Arrays]]:
        return ahead(self.at, range(start, stop), allowance.CORES if self.recipe.zoom else self.images.threads)

    def at(self, step: int) -> list[Arrays]:
        """The shard of each local replica. An epoch's last batch is filled up from its first."""
        recipe, size = self.recipe, self.sharding.batch_size
        epoch, position = divmod(step, self.per_epoch)
        numbers = _order(self.seed, epoch, len(self.labels)).take(np.arange(size) + position * size, mode="wrap")
        random = np.random.default_rng([self.seed, 1, step])
        crops = random.random((size, 3))
        per_image = {
            "shifts": random.integers(-recipe.shift, recipe.shift, (size, 2), np.int32, endpoint=True),
            "flips": (random.random(size) < 0.5) & recipe.flip,
            "tints": (random.normal(size=(size, len(self._tints))) @ self._tints).astype(np.float32),
        }
        if recipe.flip and recipe.alternate_flips:
            per_image["flips"] = (_order(self.seed, 0, len(self.labels))[numbers] + epoch) % 2 == 1
        shared = {
            "seed": random.integers(2**30, dtype=np.int32),
            "fill": (255 * self.colours.mean).astype(np.float32),
        }
        distortions = Distortions(recipe, self.seed, step, size, shared["fill"])
        return [
            {name: values[rows] for name, values in per_image.items()}
            | self._labelled_images(numbers, crops, distortions, range(size)[rows])
            | shared
            for rows in self.sharding.rows()
        ]

    def _labelled_images(self, numbers: np.ndarray, crops: np.ndarray, distort: Distortions, places: range) -> Arrays:
        partners = [distort.partner(place) for place in places]
        numbers, pixels = numbers.copy(), {}
        for place in {*places, *partners}:
            numbers[place], image = self.images.readable(int(numbers[place]))
            pixels[place] = distort.turned(self._cropped(image, crops[place]), place)
        mixtures = [distort.mixed(pixels[own], pixels[other], own) for own, other in zip(places, partners, strict=True)]
        own, others, mixed_in = numbers[places], numbers[partners], np.array([m[1] for m in mixtures], np.float32)
        shard = {
            "images": np.stack([image for image, _ in mixtures]),
            "labels": self.labels[own],
            "shares": self._shares[own] * (1 - mixed_in),
        }
        if self.recipe.mixup or self.recipe.cutmix:
            shard |= {"partner_labels": self.labels[others], "partner_shares": self._shares[others] * mixed_in}
        return shard

    def _cropped(self, image: np.ndarray, draws: np.ndarray) -> np.ndarray:
        if not self.recipe.zoom:
            return image
        (low, high), (zoom, top, left) = self.recipe.zoom, draws.tolist()
        return self.crop(image, low + zoom * (high - low), (top, left))


def evaluation_batches(images: Decoded, count: int, sharding: Sharding) -> Iterator[list[Arrays]]:
    """The first so many images. Others fill up the last batch, and stand in for those that cannot be read."""

    def shard(numbers: np.ndarray) -> Arrays:
        found, pixels = zip(*map(cache(images.readable), np.minimum(numbers, count - 1).tolist()), strict=True)
        return {"images": np.stack(pixels), "counts": (numbers == found).astype(np.float32)}

    def batch(start: int) -> list[Arrays]:
        return [shard(np.arange(start, start + sharding.batch_size)[rows]) for rows in sharding.rows()]

    return ahead(batch, range(0, count, sharding.batch_size), images.threads)

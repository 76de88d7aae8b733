"""The batch of each step, as a function of the seed and the step's number alone.

A run therefore resumes with the batch that it would have had, and a batch is the same however many replicas
share it. Each process reads only the images of its own replicas.
"""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from keras_resnets.data.decoding import THREADS, Decoded, ahead
from keras_resnets.data.transform import Transform
from keras_resnets.recipes import Recipe
from keras_resnets.training.step import Arrays


class Colours(NamedTuple):
    """The mean and covariance of the channels, on a scale of 0 to 1."""

    mean: np.ndarray
    covariance: np.ndarray

    @classmethod
    def of(cls, images: Decoded) -> "Colours":
        """Estimated from at most 2,000 images, spread evenly."""
        count, total, products = 0, np.zeros(1), np.zeros(1)
        for image in ahead(images.__getitem__, range(0, len(images), math.ceil(len(images) / 2000)), images.threads):
            pixels = image.reshape(-1, image.shape[2])[:: 1 + image.shape[0] * image.shape[1] // 4096] / 255
            count, total, products = count + len(pixels), total + pixels.sum(axis=0), products + pixels.T @ pixels
        return cls(total / count, products / count - np.outer(total, total) / count**2)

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
        transform: Transform,
        sharding: Sharding,
        seed: int,
    ) -> None:
        self.images, self.labels = images, labels.astype(np.int32)
        self.recipe, self.transform, self.sharding, self.seed = recipe, transform, sharding, seed
        self.colours = Colours.of(images)
        self.per_epoch = math.ceil(len(labels) / sharding.batch_size)
        weights = np.bincount(labels)[labels] ** -float(recipe.balance)
        self._shares = (weights / weights.mean() / sharding.batch_size).astype(np.float32)
        values, axes = np.linalg.eigh(self.colours.covariance)
        self._tints = 255 * recipe.colour_noise * (axes * values).T

    def between(self, start: int, stop: int) -> Iterator[list[Arrays]]:
        return ahead(self.at, range(start, stop), min(THREADS, 8) if self.recipe.zoom else self.images.threads)

    def at(self, step: int) -> list[Arrays]:
        """The shard of each local replica. An epoch's last batch is filled up from its first."""
        recipe, size = self.recipe, self.sharding.batch_size
        epoch, position = divmod(step, self.per_epoch)
        numbers = _order(self.seed, epoch, len(self.labels)).take(np.arange(size) + position * size, mode="wrap")
        random = np.random.default_rng([self.seed, 1, step])
        crops = random.random((size, 3))
        per_image = {
            "labels": self.labels[numbers],
            "shares": self._shares[numbers],
            "shifts": random.integers(-recipe.shift, recipe.shift, (size, 2), np.int32, endpoint=True),
            "flips": (random.random(size) < 0.5) & recipe.flip,
            "tints": (random.normal(size=(size, len(self._tints))) @ self._tints).astype(np.float32),
        }
        shared = {
            "seed": random.integers(2**30, dtype=np.int32),
            "fill": (255 * self.colours.mean).astype(np.float32),
        }
        return [
            {name: values[rows] for name, values in per_image.items()}
            | {"images": np.stack(list(map(self._crop, numbers[rows], crops[rows])))}
            | shared
            for rows in self.sharding.rows()
        ]

    def _crop(self, number: int, draws: np.ndarray) -> np.ndarray:
        if not self.recipe.zoom:
            return self.images[number]
        low, high = self.recipe.zoom
        return self.transform.crop(self.images[number], low + draws[0] * (high - low), (draws[1], draws[2]))


def evaluation_batches(images: Decoded, labels: np.ndarray, sharding: Sharding) -> Iterator[list[Arrays]]:
    """Every image once. The last batch is filled up with images whose label, -1, counts for nothing."""

    def batch(start: int) -> list[Arrays]:
        numbers = np.arange(start, start + sharding.batch_size)
        padded = np.where(numbers < len(labels), labels.take(numbers, mode="clip"), -1).astype(np.int32)
        return [
            {
                "images": np.stack([images[min(n, len(labels) - 1)] for n in numbers[rows]]),
                "labels": padded[rows],
            }
            for rows in sharding.rows()
        ]

    return ahead(batch, range(0, len(labels), sharding.batch_size), images.threads)

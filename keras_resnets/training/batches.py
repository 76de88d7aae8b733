"""The batch of each step, as a function of the seed and the step's number alone.

A run therefore resumes with the batch that it would have had, and a batch is the same however many replicas
share it. Each process reads only the images of its own replicas.
"""

import math
from collections.abc import Iterator
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from keras_resnets._backend.threads import ahead
from keras_resnets.data.dataset import Dataset
from keras_resnets.recipes import Recipe
from keras_resnets.training.augmentations import AUGMENTATIONS, Batch, augment, mix
from keras_resnets.training.sharding import Sharding
from keras_resnets.training.step import Arrays


class Colours(NamedTuple):
    """The mean and covariance of the channels, on a scale of 0 to 1."""

    mean: np.ndarray
    covariance: np.ndarray

    @classmethod
    def of(cls, images: Dataset) -> "Colours":
        """Estimated from 200 large images to 2,000 small ones, spread evenly."""
        most = np.clip(10**7 // np.prod(images.reader.transform.size), 200, 2000)
        count, total, products = 0, np.zeros(1), np.zeros(1)
        for _, image in ahead(images.readable, range(0, len(images), math.ceil(len(images) / most)), images.threads):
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


@lru_cache(maxsize=2)
def _order(seed: int, epoch: int, count: int) -> np.ndarray:
    return np.random.default_rng([seed, 0, epoch]).permutation(count)


def class_weights(labels: np.ndarray, power: float) -> np.ndarray:
    """For each image, its class's size to minus this power. Their mean is 1."""
    weights = np.bincount(labels)[labels] ** -float(power) if labels.ndim == 1 else np.ones(len(labels))
    return weights / weights.mean()


class TrainingBatches:
    def __init__(
        self, images: Dataset, labels: np.ndarray, recipe: Recipe, sharding: Sharding, seed: int, colours: Colours
    ) -> None:
        """`labels` are as the step takes them, and may be a teacher's."""
        self.images, self.labels = images, labels
        self.recipe, self.sharding, self.seed, self.colours = recipe, sharding, seed, colours
        self.per_epoch = math.ceil(len(labels) / sharding.batch_size)
        self._shares = (
            class_weights(labels if labels.ndim == 1 else images.labels, recipe.balance) / sharding.batch_size
        ).astype(np.float32)
        self._fill = (255 * colours.mean).astype(np.float32)
        self._first_order = _order(seed, 0, len(labels))

    def between(self, start: int, stop: int) -> Iterator[list[Arrays]]:
        return ahead(self.at, range(start, stop), self.images.threads)

    def at(self, step: int) -> list[Arrays]:
        """The shard of each local replica. An epoch's last batch is filled up from its first."""
        size = self.sharding.batch_size
        epoch, position = divmod(step, self.per_epoch)
        numbers = _order(self.seed, epoch, len(self.labels)).take(np.arange(size) + position * size, mode="wrap")
        batch = Batch(self.recipe, size, self._first_order[numbers] + epoch, self.colours.covariance)
        stream = cache(lambda number: np.random.default_rng([self.seed, number, step]))  # 0 is the order's
        drawn = {name: row for name, row in AUGMENTATIONS.items() if row.stream == 1 or row.is_on(self.recipe)}
        draws = {name: row.draw(stream(row.stream), batch) for name, row in drawn.items()}
        shared = {"seed": np.array(stream(1).integers(2**30, dtype=np.int32)), "fill": self._fill}
        mixings = [name for name in ("mixup", "cutmix") if name in draws]
        mixing = mixings[step % len(mixings)] if mixings else None  # with both, they take turns
        return [
            {name: values[rows] for name, values in draws.items() if AUGMENTATIONS[name].on_device}
            | self._labelled_images(numbers, draws, np.arange(size)[rows], mixing)
            | shared
            for rows in self.sharding.rows()
        ]

    def _labelled_images(self, numbers: np.ndarray, draws: Arrays, places: np.ndarray, mixing: str | None) -> Arrays:
        if not mixing:
            found, images = self._read(numbers, draws, places)
            return {"images": images, "labels": self.labels[found], "shares": self._shares[found]}
        partners = np.minimum(places ^ 1, len(numbers) - 1)  # its neighbour, which a replica mostly has already
        needed, rows = np.unique(np.stack([places, partners]), return_inverse=True)
        found, images = self._read(numbers, draws, needed)
        mixtures = list(map(partial(mix, mixing), *images[rows], draws[mixing][places]))
        own, others = found[rows]
        mixed_in = np.array([share for _, share in mixtures], np.float32)
        return {
            "images": np.stack([image for image, _ in mixtures]),
            "labels": self.labels[own],
            "shares": self._shares[own] * (1 - mixed_in),
            "partner_labels": self.labels[others],
            "partner_shares": self._shares[others] * mixed_in,
        }

    def _read(self, numbers: np.ndarray, draws: Arrays, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        draws = {name: values[places] for name, values in draws.items()}
        if self.recipe.zoom:
            found, images = self.images.crops(numbers[places].tolist(), draws["zooms"][:, 0], draws["zooms"][:, 1:])
        else:
            found, images = self.images.images(numbers[places].tolist())
        return found, augment(images, self.recipe, draws, self._fill, on_device=False)


def evaluation_batches(images: Dataset, count: int, sharding: Sharding) -> Iterator[list[Arrays]]:
    """The first so many images. Others fill up the last batch, and stand in for those that cannot be read."""

    def shard(numbers: np.ndarray) -> Arrays:
        found, pixels = zip(*map(cache(images.readable), np.minimum(numbers, count - 1).tolist()), strict=True)
        return {"images": np.stack(pixels), "counts": (numbers == found).astype(np.float32)}

    def batch(start: int) -> list[Arrays]:
        return [shard(np.arange(start, start + sharding.batch_size)[rows]) for rows in sharding.rows()]

    return ahead(batch, range(0, count, sharding.batch_size), images.threads)

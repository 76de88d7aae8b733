"""A run's own scores on its held-out splits, and the temperature that the validation split asks for."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from keras import ops

from keras_resnets._backend.threads import ahead
from keras_resnets.data.dataset import Dataset
from keras_resnets.tasks import calibration
from keras_resnets.training.batches import class_weights, evaluation_batches
from keras_resnets.training.engines import Engine
from keras_resnets.training.sharding import Sharding
from keras_resnets.training.step import Step

Outputs = tuple[np.ndarray, np.ndarray]  # the logits and the labels of a batch

_MOST_LOGITS = 2**24  # to keep in memory


class Scorer:
    def __init__(self, engine: Engine, step: Step, held_out: dict[str, Dataset], sharding: Sharding) -> None:
        self.engine, self.step, self.held_out, self.sharding = engine, step, held_out, sharding
        self._kept: dict[str, list[Outputs]] = {}

    def forget(self) -> None:
        """The weights have changed."""
        self._kept.clear()

    def score(self, split: str, temperature: float = 1.0, most: int | None = None) -> dict[str, Any]:
        """With `most`, of about so many images. They are in the order of their digests, which is as good as random."""
        task, loss, kept, seen = self.step.task, 0.0, [], []
        for logits, labels in self._outputs(split, most):
            if not np.isfinite(logits := logits / temperature).all():
                return {"loss": np.nan}
            loss += self._loss(logits, labels)
            kept.append(task.evaluation.keep(task.answers(self.step.scale.natural(logits.astype(float))), labels))
            seen.append(labels)
        result = task.evaluation(np.concatenate(seen), np.concatenate(kept), self.step.flat.net.card.class_names or ())
        return {
            task.metric.name: getattr(result, task.metric.name),
            "loss": loss / result.images,
            "images": result.images,
        }

    def temperature(self) -> float:
        logits, labels = map(np.concatenate, zip(*self._outputs("val", self._most), strict=True))
        weights = class_weights(labels, self.step.recipe.logit_adjustment)
        return calibration.temperature(lambda temperature: self._loss(logits / temperature, labels, weights))

    def features(self, images: Dataset) -> np.ndarray:
        """An image that cannot be read has those of its stand-in."""
        classes = self.step.flat.net.classes
        return np.concatenate([outputs[:, classes:-1] for _, outputs in self._batches(images, len(images))])

    def _batches(self, images: Dataset, count: int) -> Iterator[tuple[int, np.ndarray]]:
        """The number of each batch's first image, and its `Step.logits`."""
        batches = ahead(self.engine.place, evaluation_batches(images, count, self.sharding), threads=1)
        for start, batch in zip(range(0, count, self.sharding.batch_size), batches, strict=True):
            yield start, self.engine.logits(batch)[: count - start]

    @property
    def _most(self) -> int:
        return _MOST_LOGITS // self.step.flat.net.classes + 1

    def _loss(self, logits: np.ndarray, labels: np.ndarray, weights: Any = 1.0) -> float:
        targets = ops.convert_to_tensor(self.step.scale.targets(labels))
        losses = ops.convert_to_numpy(self.step.task.loss(ops.convert_to_tensor(logits), targets, 0.0))
        return float(np.sum(weights * losses))

    def _outputs(self, split: str, most: int | None) -> Iterable[Outputs]:
        images = self.held_out[split]
        labels = images.labels
        count = min(most or len(labels), len(labels))

        def computed() -> Iterator[Outputs]:
            for start, outputs in self._batches(images, count):
                if len(rows := np.flatnonzero(outputs[:, -1])):
                    yield outputs[rows, : self.step.flat.net.classes], labels[start + rows]

        if count < len(labels) or count > self._most:
            return computed()
        if split not in self._kept:
            self._kept[split] = list(computed())
        return self._kept[split]

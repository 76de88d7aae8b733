"""A run's own scores on its held-out splits, and the temperature that the validation split asks for."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from keras import ops

from keras_resnets.data.dataset import Dataset
from keras_resnets.nets.net import Net
from keras_resnets.tasks import calibration
from keras_resnets.training.batches import class_weights
from keras_resnets.training.plan import Plan

Outputs = tuple[np.ndarray, np.ndarray]  # the logits and the labels of a batch
Forward = Callable[[Dataset, int], Iterable[tuple[int, np.ndarray]]]
"""For the first so many images, in batches: the number of a batch's first, and its rows of `Step.logits`."""

_MOST_LOGITS = 2**24  # to keep in memory


class Scorer:
    def __init__(self, net: Net, plan: Plan, held_out: dict[str, Dataset], forward: Forward) -> None:
        self.net, self.plan, self.held_out, self._forward = net, plan, held_out, forward
        self.metric = plan.task.metric.name
        self._kept: dict[str, list[Outputs]] = {}

    def forget(self) -> None:
        """The weights have changed."""
        self._kept.clear()

    def score(self, split: str, temperature: float = 1.0, most: int | None = None) -> dict[str, Any]:
        """With `most`, of about so many images. They are in the order of their digests, which is as good as random."""
        task, loss, kept, seen = self.plan.task, 0.0, [], []
        for logits, labels in self._outputs(split, most):
            if not np.isfinite(logits := logits / temperature).all():
                return {"loss": np.nan}
            loss += self._loss(logits, labels)
            kept.append(task.evaluation.keep(task.answers(self.plan.scale.natural(logits.astype(float))), labels))
            seen.append(labels)
        result = task.evaluation(np.concatenate(seen), np.concatenate(kept), self.net.card.class_names or ())
        return {
            task.metric.name: getattr(result, task.metric.name),
            "loss": loss / result.images,
            "images": result.images,
        }

    def temperature(self) -> float:
        logits, labels = map(np.concatenate, zip(*self._outputs("val", self._most), strict=True))
        weights = class_weights(labels, self.plan.recipe.logit_adjustment)
        return calibration.temperature(lambda temperature: self._loss(logits / temperature, labels, weights))

    def features(self, images: Dataset) -> np.ndarray:
        """They are NaN for an image that cannot be read."""
        outputs = np.concatenate([batch for _, batch in self._forward(images, len(images))])
        return np.where(outputs[:, -1:], outputs[:, self.net.classes : -1], np.nan)

    @property
    def _most(self) -> int:
        return _MOST_LOGITS // self.net.classes + 1

    def _loss(self, logits: np.ndarray, labels: np.ndarray, weights: Any = 1.0) -> float:
        targets = ops.convert_to_tensor(self.plan.scale.targets(labels))
        losses = ops.convert_to_numpy(self.plan.task.loss(ops.convert_to_tensor(logits), targets, 0.0))
        return float(np.sum(weights * losses))

    def _outputs(self, split: str, most: int | None) -> Iterable[Outputs]:
        images = self.held_out[split]
        labels = images.labels
        count = min(most or len(labels), len(labels))

        def computed() -> Iterator[Outputs]:
            for start, outputs in self._forward(images, count):
                if len(rows := np.flatnonzero(outputs[:, -1])):
                    yield outputs[rows, : self.net.classes], labels[start + rows]

        if count < len(labels) or count > self._most:
            return computed()
        if split not in self._kept:
            self._kept[split] = list(computed())
        return self._kept[split]

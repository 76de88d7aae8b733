"""Between the numbers that a model gives and those that the step trains on."""

from typing import Any, NamedTuple

import keras
import numpy as np


class Scale(NamedTuple):
    """An output is `mean + std * x`, where x is what the step computes. The model's last layer holds both."""

    mean: Any = 0.0
    std: Any = 1.0

    @classmethod
    def of(cls, targets: np.ndarray) -> "Scale":
        std = targets.std(axis=0)
        return cls(targets.mean(axis=0), np.where(std > 0, std, 1.0))

    def natural(self, x: np.ndarray) -> np.ndarray:
        return self.mean + self.std * x

    def targets(self, labels: np.ndarray) -> np.ndarray:
        """Labels as the step takes them."""
        return labels.astype(np.int32) if labels.ndim == 1 else self.standard(labels)

    def standard(self, outputs: np.ndarray) -> np.ndarray:
        return ((outputs - self.mean) / self.std).astype(np.float32)

    def of_variables(self, head: keras.layers.Dense | None) -> dict[int, "Scale"]:
        """By their ids."""
        return {} if head is None else {id(head.kernel): self._replace(mean=0.0), id(head.bias): self}

    def apply(self, head: keras.layers.Dense) -> None:
        """Make a dense layer give `mean + std *` what it gave."""
        for variable in (head.kernel, head.bias):
            variable.assign(self.of_variables(head)[id(variable)].natural(variable.numpy()).astype(variable.dtype))

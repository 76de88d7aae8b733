"""The step on one JAX device."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from keras_resnets._backend.tensors import Tensor
from keras_resnets.recipes import Phase
from keras_resnets.training.step import Arrays, Step, Tensors


class JaxEngine:
    replicas = 1
    local_replicas: Sequence[int] = (0,)
    xla = True

    def __init__(self) -> None:
        self.accelerated = jax.default_backend() != "cpu"

    def divide_cpu(self, replicas: int) -> None:
        """XLA has its own way with the cores."""

    def scan(
        self,
        function: Callable[..., tuple[Tensor, Tensor]],
        x: Tensor,
        rows: Sequence[Tensor],
        recompute: bool,
    ) -> tuple[Tensor, Tensor]:
        body = jax.checkpoint(function) if recompute else function
        return jax.lax.scan(lambda x, row: body(x, *row), x, rows)

    def share(self, record: dict[str, Any]) -> dict[str, Any]:
        return record

    def start(self, step: Step, state: Arrays) -> None:
        def train(state: Tensors, batch: Tensors, rate: Tensor, thaw: Tensor, phase: Phase) -> Tensors:
            return state | step.update(state, step.gradients(state, batch, phase), rate, thaw)

        self._state = jax.device_put(state)
        self._train = jax.jit(train, static_argnums=4)
        self._logits = jax.jit(step.logits)

    def train(self, shards: Sequence[Arrays], rate: float, thaw: float, phase: Phase) -> None:
        self._state = self._train(self._state, shards[0], np.float32(rate), np.float32(thaw), phase)

    def logits(self, shards: Sequence[Arrays]) -> np.ndarray:
        return np.asarray(self._logits(self._state, shards[0]))

    def read(self, name: str) -> np.ndarray:
        return np.array(self._state[name])

    def write(self, name: str, value: np.ndarray) -> None:
        self._state[name] = jax.device_put(value)

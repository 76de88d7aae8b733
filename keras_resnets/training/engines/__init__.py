"""What the trainer needs from a backend: devices that hold a state and run the step on it."""

import os
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import keras
import numpy as np

from keras_resnets._backend.tensors import Tensor
from keras_resnets._backend.workers import Workers
from keras_resnets.errors import UsageError
from keras_resnets.recipes import Phase
from keras_resnets.training.step import Arrays, Step


class Engine(Protocol):
    devices: list[str]  # this process's, by name
    replicas: int
    local_replicas: Sequence[int]  # those that this process feeds
    accelerated: bool
    xla: bool
    workers: Workers
    can_use_fewer: bool  # of the devices, as neither a strategy nor several workers settle them
    unused: int

    def use(self, devices: int) -> None:
        """Keep to the first so many."""

    def divide_cpu(self, replicas: int) -> None:
        """If the only device is a CPU, and if that is faster, make it this many replicas that run side by side."""

    def scan(
        self,
        function: Callable[..., tuple[Tensor, Tensor]],
        x: Tensor,
        rows: Sequence[Tensor],
        recompute: bool,
    ) -> tuple[Tensor, Tensor]:
        """Repeat `x, y = function(x, *row)` for each row. Gives the last x and all y, which has no gradient."""

    def share(self, record: dict[str, Any]) -> dict[str, Any]:
        """The chief's record, on every worker."""

    def start(self, step: Step, state: Arrays) -> None:
        """Place the chief's state on every replica."""

    def place(self, shards: Sequence[Arrays]) -> Any:
        """A batch, with each local replica's shard on its device. Another thread may do this during a step."""

    def train(self, batch: Any, rate: float, thaw: float, stop: int, phase: Phase) -> None:
        """Take one step. See `Recipe.thaw`. `stop` is summed over the replicas, into the state."""

    def logits(self, batch: Any) -> np.ndarray:
        """Those of one batch, from all replicas."""

    def read(self, name: str) -> np.ndarray: ...

    def write(self, name: str, value: np.ndarray) -> None: ...


def connect_workers(strategy: Any) -> None:
    """They must meet before any other op runs."""
    if os.environ.get("TF_CONFIG"):
        create_engine(strategy, None)


def create_engine(strategy: Any, xla: bool | None) -> Engine:
    backend = keras.backend.backend()
    if backend == "tensorflow":
        from keras_resnets.training.engines.tensorflow import TensorFlowEngine

        return TensorFlowEngine(strategy, xla)
    if backend != "jax":
        raise UsageError(f"train needs KERAS_BACKEND=tensorflow or jax. With {backend}, use the model's own fit.")
    if strategy is not None:
        raise UsageError("A tf.distribute strategy needs KERAS_BACKEND=tensorflow.")
    from keras_resnets.training.engines.jax import JaxEngine

    return JaxEngine()

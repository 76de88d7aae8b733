"""The step on all of JAX's local devices."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from keras_resnets._backend.tensors import Tensor
from keras_resnets._backend.workers import ALONE
from keras_resnets.recipes import Phase
from keras_resnets.training.step import Arrays, Step, Tensors

_AXIS = "replica"
_SAME, _EACH = PartitionSpec(), PartitionSpec(_AXIS)


class JaxEngine:
    xla = True
    workers = ALONE
    can_use_fewer = True

    def __init__(self) -> None:
        self.accelerated = jax.default_backend() != "cpu"
        self.use(jax.local_device_count())

    def use(self, devices: int) -> None:
        self._devices = jax.local_devices()[:devices]
        self._mesh = Mesh(np.array(self._devices), (_AXIS,))
        self.devices = [f"{device} ({device.device_kind})" for device in self._devices]
        self.replicas = devices
        self.local_replicas: Sequence[int] = range(devices)
        self.unused = jax.local_device_count() - devices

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
        def on_each(function: Callable[[Tensors, Tensors], Any], result: PartitionSpec) -> Callable[..., Any]:
            def replica(state: Tensors, shard: Tensors) -> Any:
                return function(state, {name: value[0] for name, value in shard.items()})

            return jax.shard_map(replica, mesh=self._mesh, in_specs=(_SAME, _EACH), out_specs=result, check_vma=False)

        def summed(state: Tensors, shard: Tensors, phase: Phase) -> Tensors:
            return jax.lax.psum(step.gradients(state, shard, phase), _AXIS)

        def train(state: Tensors, batch: Tensors, numbers: Tensor, phase: Phase) -> Tensors:
            (rate, thaw, stop), sums = numbers, on_each(partial(summed, phase=phase), _SAME)(state, batch)
            return state | step.update(state, sums | {"stop": stop}, rate, thaw)

        self._state: Tensors = {}
        for name, value in state.items():
            self.write(name, value)
        self._train = jax.jit(train, static_argnums=3, donate_argnums=0)  # the new state takes the old one's memory
        self._logits = jax.jit(on_each(step.logits, _EACH))

    def train(self, batch: Tensors, rate: float, thaw: float, stop: int, phase: Phase) -> None:
        self._state = self._train(self._state, batch, np.array([rate, thaw, stop], np.float32), phase)

    def logits(self, batch: Tensors) -> np.ndarray:
        return np.asarray(self._logits(self._state, batch))

    def read(self, name: str) -> np.ndarray:
        return np.array(self._state[name])

    def write(self, name: str, value: np.ndarray) -> None:
        """A copy, as a CPU device would share the array's memory, and the step overwrites that."""
        self._state[name] = jax.device_put(np.array(value), NamedSharding(self._mesh, _SAME))

    def place(self, shards: Sequence[Arrays]) -> Tensors:
        """Each shard goes straight to its device, as one row of an array that spans them all."""

        def spanning(*parts: np.ndarray) -> Tensor:
            rows = jax.device_put([np.asarray(part)[None] for part in parts], self._devices)
            shape = (len(parts), *np.shape(parts[0]))
            return jax.make_array_from_single_device_arrays(shape, NamedSharding(self._mesh, _EACH), rows)

        return jax.tree.map(spanning, *shards)

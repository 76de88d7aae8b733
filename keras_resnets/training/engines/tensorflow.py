"""The step under any tf.distribute strategy."""

import json
import os
import platform
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import numpy as np
import tensorflow as tf

from keras_resnets._backend import hardware, one_dnn, private, small_maps
from keras_resnets._backend.placement import on_host, to_device
from keras_resnets._backend.swapping import swapping
from keras_resnets._backend.tensors import Tensor
from keras_resnets._backend.workers import Workers
from keras_resnets.errors import UsageError
from keras_resnets.recipes import Phase
from keras_resnets.training.step import Arrays, Step, Tensors


@cache
def _workers_strategy() -> tf.distribute.Strategy:
    # Left to itself, TensorFlow sums in a ring that goes through the hosts' memory.
    kinds = tf.distribute.experimental.CommunicationImplementation
    kind = kinds.NCCL if tf.config.get_visible_devices("GPU") else kinds.AUTO
    options = tf.distribute.experimental.CommunicationOptions(implementation=kind)
    return tf.distribute.MultiWorkerMirroredStrategy(communication_options=options)


@cache
def _local_strategy(devices: tuple[str, ...]) -> tf.distribute.Strategy:
    return tf.distribute.MirroredStrategy(list(devices)) if len(devices) > 1 else tf.distribute.get_strategy()


def local_gpus() -> tuple[str, ...]:
    return tuple(device.name for device in tf.config.list_logical_devices("GPU"))


class TensorFlowEngine:
    """By default on all workers if `TF_CONFIG` names some, and otherwise on the local GPUs."""

    def __init__(self, strategy: tf.distribute.Strategy | None, xla: bool | None) -> None:
        if strategy is None and tf.distribute.has_strategy():
            strategy = tf.distribute.get_strategy()
        if strategy is None and os.environ.get("TF_CONFIG"):
            strategy = _workers_strategy()
        if isinstance(strategy, tf.distribute.TPUStrategy):
            raise UsageError("TPUStrategy is not supported. On a TPU, set KERAS_BACKEND=jax and pass no strategy.")
        self.can_use_fewer = strategy is None
        self.unused = 0
        self._adopt(strategy or _local_strategy(local_gpus()))
        # On a CPU, oneDNN's kernels are faster than XLA's.
        self.xla = self.accelerated and hardware.xla_works() if xla is None else xla
        self._side_by_side = 1

    def _adopt(self, strategy: tf.distribute.Strategy) -> None:
        private.reserve_collective_keys()
        self.strategy = strategy
        self.replicas: int = strategy.num_replicas_in_sync
        numbers = strategy.experimental_distribute_values_from_function(lambda c: c.replica_id_in_sync_group)
        self.local_replicas: Sequence[int] = [int(n) for n in strategy.experimental_local_results(numbers)]
        own = len(self.local_replicas)
        self.workers = Workers(self.local_replicas[0] // own, self.replicas // own, self._add)
        self._device_names = self._places()
        places = [tf.DeviceSpec.from_string(place) for place in self._device_names]
        self.devices = list(map(_name, places))
        self.accelerated = any(place.device_type != "CPU" for place in places)

    def use(self, devices: int) -> None:
        if devices < self.replicas:
            self.unused = self.replicas - devices
            self._adopt(_local_strategy(local_gpus()[:devices]))

    def _add(self, values: np.ndarray) -> np.ndarray:
        """In float64, which holds any int32 and which every kind of collective can sum."""

        def of_replica(context: Any) -> Tensor:
            is_first = context.replica_id_in_sync_group == self.local_replicas[0]
            return tf.constant(values * is_first, tf.float64)

        with _explaining_failures():
            shares = self.strategy.experimental_distribute_values_from_function(of_replica)
            return self.strategy.reduce("SUM", shares, axis=None).numpy().astype(np.int32)

    def _places(self) -> Sequence[str]:
        if isinstance(self.strategy, type(tf.distribute.get_strategy())) and not tf.distribute.has_strategy():
            return [(tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU"))[0].name]
        return self.strategy.extended.worker_devices

    def divide_cpu(self, replicas: int) -> None:
        if self.replicas == 1 and not (self.accelerated or self.xla):
            self.replicas, self.local_replicas, self._side_by_side = replicas, range(replicas), replicas

    def scan(
        self,
        function: Callable[..., tuple[Tensor, Tensor]],
        x: Tensor,
        rows: Sequence[Tensor],
        recompute: bool,
    ) -> tuple[Tensor, Tensor]:
        count = rows[0].shape[0]
        # Only the weights need a gradient. Read from a TensorArray, a row's gradient is a row and not a matrix.
        weights = tf.TensorArray(rows[0].dtype, count).unstack(rows[0])

        def body(i: Tensor, x: Tensor, ys: tf.TensorArray) -> tuple[Tensor, Tensor, tf.TensorArray]:
            others = [tf.stop_gradient(matrix)[i] for matrix in rows[1:]]

            def unit(x: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
                return function(x, weights, *others)

            x, y = (tf.recompute_grad(unit) if recompute else unit)(x, weights.read(i))
            return i + 1, x, ys.write(i, tf.stop_gradient(y))

        start = (0, x, tf.TensorArray(tf.float32, count))
        _, x, ys = tf.while_loop(lambda i, *_: i < count, body, start, parallel_iterations=1, maximum_iterations=count)
        return x, tf.stop_gradient(ys.stack())

    def share(self, record: dict[str, Any]) -> dict[str, Any]:
        if len(self.local_replicas) == self.replicas:
            return record
        text = np.frombuffer(json.dumps(record).encode(), np.uint8).astype(np.int32)
        length = int(self._first(self._copies(np.array(len(text), np.int32))))
        return json.loads(self._first(self._copies(np.resize(text, length))).astype(np.uint8).tobytes())

    def _copies(self, value: np.ndarray) -> tf.Variable:
        """A copy of the chief's value on each replica. All workers must make theirs in one order."""
        with self.strategy.scope():
            return tf.Variable(
                value,
                trainable=False,
                synchronization=tf.VariableSynchronization.ON_READ,
                aggregation=tf.VariableAggregation.ONLY_FIRST_REPLICA,
            )

    def _first(self, variable: tf.Variable) -> np.ndarray:
        """Without a copy on a CPU, as TensorFlow never writes to a buffer that is in use."""
        return np.asarray(self.strategy.experimental_local_results(variable)[0].value())

    def start(self, step: Step, state: Arrays) -> None:
        # Each replica applies the same sums to its copy, so the copies stay equal unaided.
        variables = self._variables = {name: self._copies(state[name]) for name in sorted(state)}
        strategy = self.strategy
        compiled: Any = partial(_traced, jit_compile=True) if self.xla else lambda function: function
        gradients, update, logits = compiled(step.gradients), compiled(step.update), compiled(step.logits)
        if not (self.xla or self.accelerated) and _fuses_update(step, state):
            update = _traced(step.update, jit_compile=True)
        if self._side_by_side > 1:  # traced once for all of them
            gradients, logits = _traced(gradients), _traced(logits)

        def values() -> Tensors:
            return {name: tf.convert_to_tensor(variable) for name, variable in variables.items()}

        def train_device(shards: Sequence[Tensors], numbers: Tensor, phase: Phase) -> None:
            state, (rate, thaw, stop) = values(), tf.unstack(numbers)
            shares = _sum([gradients(state, shard, phase) | {"stop": stop} for shard in shards])
            summed = tf.distribute.get_replica_context().all_reduce("SUM", shares)
            for name, value in update(state, summed, rate, thaw).items():
                variables[name].assign(value)

        def logits_device(shards: Sequence[Tensors]) -> Tensor:
            return tf.concat([logits(values(), shard) for shard in shards], axis=0)

        def train_all(batch: Any, numbers: Tensor, phase: Phase) -> None:
            strategy.run(train_device, (batch, numbers, phase))

        def logits_all(batch: Any) -> Tensor:
            return strategy.gather(strategy.run(logits_device, (batch,)), axis=0)

        rules = () if self.xla or self.accelerated else (small_maps.as_product, one_dnn.for_training)
        self._train, self._logits = (_traced(swapping(*rules)(function)) for function in (train_all, logits_all))

    def train(self, batch: Any, rate: float, thaw: float, stop: int, phase: Phase) -> None:
        with _explaining_failures():
            self._train(batch, on_host(np.array([rate, thaw, stop], np.float32)), phase)

    def logits(self, batch: Any) -> np.ndarray:
        with _explaining_failures():
            return self._logits(batch).numpy()

    def read(self, name: str) -> np.ndarray:
        return self._first(self._variables[name])

    def write(self, name: str, value: np.ndarray) -> None:
        for copy in self.strategy.experimental_local_results(self._variables[name]):
            copy.assign(value)

    def place(self, shards: Sequence[Arrays]) -> Any:
        count, first = self._side_by_side, self.local_replicas[0]

        def of_device(context: Any) -> list[Tensors]:
            local = context.replica_id_in_sync_group - first
            own = shards[count * local : count * (local + 1)]
            return [{name: to_device(v, self._device_names[local]) for name, v in shard.items()} for shard in own]

        with _explaining_failures():
            return self.strategy.experimental_distribute_values_from_function(of_device)


def _fuses_update(step: Step, state: Arrays) -> bool:
    """On a CPU, XLA makes one pass of the optimiser's many over the weights. That pays once they exceed its caches."""
    return platform.system() == "Linux" and state["weights"].size > 2**21 and step.recipe.optimizer != "muon"


def _name(place: tf.DeviceSpec) -> str:
    physical = tf.config.get_visible_devices(place.device_type)[place.device_index or 0 :][:1]
    model = tf.config.experimental.get_device_details(physical[0]).get("device_name") if physical else None
    return f"{place.device_type}:{place.device_index or 0}" + (f" ({model})" if model else "")


def _sum(results: Sequence[Any]) -> Any:
    """A new tensor even for one result: an input that is passed through has no device, and the all-reduce needs one."""
    return tf.nest.map_structure(lambda *values: tf.identity(tf.add_n(values)), *results)


def _traced(function: Callable[..., Any], **options: Any) -> Any:
    """As a partial, so that TensorFlow does not take the traces of many runs for one function's, and warn."""
    return tf.function(partial(function), autograph=False, **options)


@contextmanager
def _explaining_failures() -> Iterator[None]:
    try:
        yield
    except tf.errors.ResourceExhaustedError as error:
        raise MemoryError("The device ran out of memory. Use a smaller batch or image size.") from error
    except (tf.errors.UnavailableError, tf.errors.AbortedError) as error:
        raise ConnectionError("Another worker has stopped. Start all workers again to continue the run.") from error

"""Keras' own callbacks. They see the model, not the trainer's vectors, and a continued run finds them as they were."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np

from keras_resnets._backend.tracing import Snapshot
from keras_resnets.errors import UsageError
from keras_resnets.tasks.task import Metric
from keras_resnets.training.engines import Engine
from keras_resnets.training.flat import FlatNet
from keras_resnets.training.step import Arrays

_REFUSED = {
    keras.callbacks.LearningRateScheduler: "the recipe sets the learning rate",
    keras.callbacks.ReduceLROnPlateau: "the recipe sets the learning rate",
    keras.callbacks.BackupAndRestore: "the same call continues a run",
    keras.callbacks.SwapEMAWeights: "there is no Keras optimiser",
}
_PATIENCE = ("wait", "stopped_epoch")
_BATCH_HOOKS = ("on_batch_begin", "on_batch_end", "on_train_batch_begin", "on_train_batch_end")


def need_validation(callbacks: Sequence[keras.callbacks.Callback], metric: Metric) -> bool:
    """Check them, and tell those that watch our metric which way is better."""
    known = ("loss", "val_loss", f"val_{metric.name}", *(["accuracy"] if metric.name == "accuracy" else []))
    for callback in callbacks:
        name, monitor = type(callback).__name__, _monitor(callback)
        if not isinstance(callback, keras.callbacks.Callback):
            raise UsageError(f"callbacks takes instances of keras.callbacks.Callback, and not a {name}.")
        if reason := next((reason for kind, reason in _REFUSED.items() if isinstance(callback, kind)), None):
            raise UsageError(f"{name} has no use in train, where {reason}.")
        if monitor and monitor not in known and type(callback).__module__.startswith("keras."):
            raise UsageError(
                f"{name} can monitor {', '.join(known)}, and not {monitor}. The test split is never shown."
            )
        if monitor.endswith(metric.name) and getattr(callback, "mode", None) == "auto":
            callback.mode = "max" if metric.higher_is_better else "min"
    return any(_monitor(callback).startswith("val_") for callback in callbacks)


def _monitor(callback: Any) -> str:
    return getattr(callback, "monitor", "") if getattr(callback, "save_best_only", True) else ""


def _watches_batches(callback: keras.callbacks.Callback) -> bool:
    """Showing the weights at each step takes time, so it is done only for those that may look."""
    if isinstance(callback, keras.callbacks.ModelCheckpoint | keras.callbacks.TensorBoard):
        return isinstance(getattr(callback, "save_freq", None) or getattr(callback, "update_freq", None), int)
    hooks = ((getattr(callback, name), getattr(keras.callbacks.Callback, name)) for name in _BATCH_HOOKS)
    return any(getattr(own, "__func__", own) is not default for own, default in hooks)


class Callbacks:
    def __init__(self, callbacks: Sequence[keras.callbacks.Callback], engine: Engine, flat: FlatNet) -> None:
        if callbacks and len(engine.local_replicas) < engine.replicas:
            raise UsageError("callbacks work on one machine, and not with several workers.")
        self._callbacks, self._engine, self._flat, self._model = list(callbacks), engine, flat, flat.net.model
        self.watch_batches = any(map(_watches_batches, callbacks))
        self.stop = False
        self._at_start: dict[str, dict[str, Any]] = {}

    def __bool__(self) -> bool:
        return bool(self._callbacks)

    def begin(self, numbers: dict[str, Any], arrays: Arrays, is_continued: bool, **params: Any) -> None:
        """With what `state` last gave, if anything. In an extension of the run, only the patience starts anew."""
        if not self:
            return
        vars(self._model).setdefault("optimizer", None)  # which TensorBoard looks at
        self._list = keras.callbacks.CallbackList(self._callbacks, model=self._model, verbose=0, **params)
        for callback in self._callbacks if numbers else ():
            if isinstance(callback, keras.callbacks.CSVLogger):
                callback.append = True
        self.stop = is_continued and numbers["stop"]
        self.call("on_train_begin")
        unclaimed = list(numbers)
        for name, callback in self._named():
            earlier = next((key for key in unclaimed if re.fullmatch(rf"{type(callback).__name__}\d+", key)), "")
            unclaimed = [key for key in unclaimed if key != earlier]
            kept = {k: v for k, v in numbers.get(earlier, {}).items() if is_continued or k not in _PATIENCE}
            self._at_start[name] = {key: value for key, value in vars(callback).items() if key not in kept}
            vars(callback).update(kept)
            if best := [arrays[key] for n in range(len(arrays)) if (key := f"{earlier}.{n}") in arrays]:
                callback.best_weights = best

    def call(self, hook: str, *arguments: Any) -> None:
        if self:
            with self._showing():
                getattr(self._list, hook)(*arguments)

    def state(self) -> tuple[dict[str, Any], Arrays]:
        """The public numbers that have changed, such as a count of bad epochs, and the best weights so far."""
        numbers: dict[str, Any] = {"stop": self.stop}
        arrays: Arrays = {}
        for name, callback in self._named():
            numbers[name] = {
                key: np.asarray(value).item()
                for key, value in vars(callback).items()
                if isinstance(value, int | float | np.number)
                and key not in ("min_delta", "append_header")  # which Keras derives again
                and not key.startswith("_")
                and value is not self._at_start[name].get(key)
            }
            arrays |= {f"{name}.{n}": array for n, array in enumerate(getattr(callback, "best_weights", None) or ())}
        return numbers, arrays

    def _named(self) -> Iterator[tuple[str, Any]]:
        return ((f"{type(callback).__name__}{n}", callback) for n, callback in enumerate(self._callbacks))

    @contextmanager
    def _showing(self) -> Iterator[None]:
        """The model has the present weights meanwhile, and what is done to them counts."""
        kinds = ("weights", "averages")
        self._flat.unpack({kind: self._engine.read(kind) for kind in kinds})
        before, vars(self._model)["stop_training"] = Snapshot(self._model.weights), self.stop
        yield
        self.stop = bool(self._model.stop_training)
        for kind in kinds if Snapshot(self._model.weights) != before else ():
            self._engine.write(kind, self._flat.pack(kind))

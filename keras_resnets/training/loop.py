"""The loop over steps and epochs: checkpoints, callbacks, and stopping safely."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np

from keras_resnets._backend.threads import ahead
from keras_resnets._support import progress
from keras_resnets.errors import DivergedError, UnreadableError
from keras_resnets.recipes import Phase
from keras_resnets.training.batches import TrainingBatches
from keras_resnets.training.callbacks import Callbacks
from keras_resnets.training.engines import Engine
from keras_resnets.training.run import RunFolder
from keras_resnets.training.scoring import Scorer
from keras_resnets.training.step import Step

CHECKPOINT_SECONDS = 120
GLANCE = 2000  # test images that are scored after an epoch, until the last


class Loop:
    """Trains from a folder's checkpoint, or from the start. `state` is always the last good one.

    `tracing` puts the layers into the state in which the step must be traced.
    """

    def __init__(
        self,
        engine: Engine,
        step: Step,
        scorer: Scorer,
        batches: TrainingBatches,
        folder: RunFolder,
        callbacks: Callbacks,
        tracing: Callable[[], AbstractContextManager[None]],
    ) -> None:
        self.scorer, self.batches, self.folder, self.callbacks = scorer, batches, folder, callbacks
        self.engine, self.step, self.recipe, self.metric = engine, step, step.recipe, step.task.metric
        self.steps = self.recipe.length(batches.per_epoch)
        self.epochs = math.ceil(self.steps / batches.per_epoch)
        self.state = folder.load_checkpoint(step.first_state())
        self.engine.start(step, self.state | step.constants())
        self.position = int(self.engine.read("step"))  # the chief's, on every worker
        self._tracing, self._signal = tracing, 0
        self._steady_steps, self._steady_seconds = 0, 0.0
        self._traced: set[Phase] = set()
        self._saved_at = self._drawn_at = time.monotonic()

    def finish(self, first_step: int) -> None:
        """The recipe's schedule runs from `first_step`, which is 0 unless a finished run is extended."""
        self._first_step = first_step
        numbers, arrays = self.folder.callback_state
        is_begun = numbers.get("steps") == self.steps  # by callbacks, and not only before the run was extended
        if numbers.get("ended") if is_begun else self.position == self.steps and not self._is_unscored:
            return
        if 0 < self.position < self.steps:
            progress.note(f"Continuing from step {self.position:,} of {self.steps:,}.")
        with self._catching_signals():
            self.callbacks.begin(numbers, arrays, is_begun, epochs=self.epochs, steps=self.batches.per_epoch)
            try:
                if self._is_unscored:
                    self._close_epoch(math.ceil(self.position / self.batches.per_epoch), time.monotonic())
                while self.position < self.steps and not self.callbacks.stop:
                    self._epoch()
            except UnreadableError:
                self._checkpoint()
                raise
            if self.callbacks:
                self.callbacks.call("on_train_end", _logs(self.folder.history[-1] if self.folder.history else {}))
                self.scorer.forget()
                self._checkpoint(ended=True)

    @property
    def images_per_second(self) -> float | None:
        """Over the steady steps only: without tracing, scoring and saving."""
        images = self._steady_steps * self.batches.sharding.batch_size
        return round(images / self._steady_seconds, 1) if images else self.folder.record.get("images_per_second")

    @property
    def _is_unscored(self) -> bool:
        """Whether the run had stopped between an epoch's last step and its scores."""
        is_at_an_end = self.position == self.steps or self.position % self.batches.per_epoch == 0
        return is_at_an_end and bool(self.engine.read("totals").any())

    def _scheduled(self, position: int) -> tuple[int, int]:
        return position - self._first_step, self.steps - self._first_step

    def _epoch(self) -> None:
        number, started = self.position // self.batches.per_epoch + 1, time.monotonic()
        end = min(number * self.batches.per_epoch, self.steps)
        stream = ahead(self.engine.place, self.batches.between(self.position, end), threads=1)
        # Reading from an accelerator makes it wait, so it takes more steps between looks.
        between_looks = 20 if self.engine.accelerated and not self.callbacks.watch_batches else 1
        stop = False
        self.scorer.forget()
        self.callbacks.call("on_epoch_begin", number - 1)
        with progress.bar(f"Epoch {number}/{self.epochs}", self.steps, self.position) as bar:
            while self.position < end and not (stop or self.callbacks.stop):
                stop = self._advance(stream, count := min(between_looks, end - self.position))
                bar.update(count)
                if self.position < end and time.monotonic() - self._saved_at > CHECKPOINT_SECONDS:
                    self._checkpoint()
        if self.position == end or self.callbacks.stop:
            self._close_epoch(number, started)
        else:
            self._checkpoint()
        if stop:
            progress.note(f"Stopped at step {self.position:,}. Run the same command again to resume.")
            raise SystemExit(128 + self._signal) if self._signal == signal.SIGTERM else KeyboardInterrupt

    def _advance(self, stream: Iterator[Any], count: int) -> bool:
        """Take some steps. A worker's wish to stop travels with the gradients, so that all stop together."""
        started, traced, batch = time.perf_counter(), len(self._traced), self.position % self.batches.per_epoch
        if self.callbacks.watch_batches:
            self.callbacks.call("on_train_batch_begin", batch)
        for _ in range(count):
            when = self._scheduled(self.position)
            phase, placed = self.recipe.phase(*when), next(stream)
            with nullcontext() if phase in self._traced else self._tracing():
                self.engine.train(placed, self.recipe.rate(*when), self.recipe.thaw(*when), self._signal, phase)
            self.position += 1
            self._traced.add(phase)
        self.check_finite(self.engine.read("totals"))
        if traced == len(self._traced):
            self._steady_steps += count
            self._steady_seconds += time.perf_counter() - started
        if self.callbacks.watch_batches:
            self.callbacks.call("on_train_batch_end", batch, self._training_means())
        return bool(self.engine.read("stop"))

    def _training_means(self) -> dict[str, float]:
        loss, correct, images = map(float, self.engine.read("totals"))
        return {"loss": loss / images} | ({"accuracy": correct / images} if self.metric.name == "accuracy" else {})

    def _close_epoch(self, number: int, started: float) -> None:
        """The last run of a cross-validation may have no split to score."""
        metric, train, held_out = self.metric, self._training_means(), {}
        said = [f"loss {train['loss']:.4f}", *([f"accuracy {train['accuracy']:.2%}"] if "accuracy" in train else [])]
        if split := next(iter(self.scorer.held_out), None):
            is_glance = split == "test" and self.position < self.steps and not self.callbacks.stop
            scores = self.scorer.score(split, most=GLANCE if is_glance else None)
            self.check_finite(scores["loss"])
            held_out = {f"{split}_{name}": scores[name] for name in ("loss", metric.name)}
            said.append(f"{split} {metric.title} {metric.show(scores[metric.name])}")
        row = {
            "epoch": number,
            "step": self.position,
            "learning_rate": self.recipe.rate(*self._scheduled(self.position - 1)),
            **train,
            **held_out,
            "seconds": round(time.monotonic() - started, 2),
        }
        self.engine.write("totals", np.zeros(3, np.float32))
        self.callbacks.call("on_epoch_end", number - 1, _logs(row))
        self._checkpoint(row)
        progress.note(f"Epoch {number}/{self.epochs}: {', '.join(said)}, {row['seconds']:.1f} s")
        if time.monotonic() - self._drawn_at > CHECKPOINT_SECONDS:
            self.folder.save_tables()
            self._drawn_at = time.monotonic()

    def _checkpoint(self, *rows: dict[str, Any], ended: bool = False) -> None:
        state = {name: self.engine.read(name) for name in self.state}
        self.check_finite(*state.values())
        self.state = state
        self.folder.history += rows
        if self.callbacks:
            numbers, arrays = self.callbacks.state()
            self.folder.callback_state = numbers | {"steps": self.steps, "ended": ended}, arrays
        self.folder.save_checkpoint(state)
        self._saved_at = time.monotonic()

    def check_finite(self, *arrays: np.ndarray) -> None:
        if not all(np.isfinite(array).all() for array in arrays):
            raise DivergedError(
                f"The loss became NaN or infinite at step {self.position:,}, so the run has stopped. It keeps its "
                f"last good state, from step {self.state['step']:,}. Try a lower learning rate or a warm-up."
            )

    @contextmanager
    def _catching_signals(self) -> Iterator[None]:
        """The first Ctrl-C or SIGTERM stops the run after a checkpoint. A second one stops it at once."""
        caught = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        before = {number: signal.getsignal(number) for number in caught}

        def remember(number: Any, frame: Any) -> None:
            self._signal = number
            signal.signal(number, before[number])

        try:
            for number in caught:
                signal.signal(number, remember)
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)


def _logs(row: dict[str, Any]) -> dict[str, Any]:
    """What a callback is told of an epoch. Nothing may be chosen by the test split."""
    return {key: value for key, value in row.items() if not key.startswith(("epoch", "step", "seconds", "test_"))}

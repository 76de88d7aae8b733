"""The loop over steps and epochs: scoring, checkpoints, and stopping safely."""

import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from keras_resnets._support import progress
from keras_resnets.data.decoding import Decoded
from keras_resnets.errors import DivergedError
from keras_resnets.training.batches import TrainingBatches, evaluation_batches
from keras_resnets.training.engines import Engine
from keras_resnets.training.run import RunFolder
from keras_resnets.training.step import Step

CHECKPOINT_SECONDS = 120

HeldOut = dict[str, tuple[Decoded, np.ndarray]]


class Loop:
    """Trains from a folder's checkpoint, or from the start. `state` is always the last good one."""

    def __init__(
        self,
        engine: Engine,
        step: Step,
        batches: TrainingBatches,
        held_out: HeldOut,
        folder: RunFolder,
    ) -> None:
        self.engine, self.recipe, self.batches, self.held_out = engine, step.recipe, batches, held_out
        self.folder = folder
        self.steps = step.recipe.steps or step.recipe.epochs * batches.per_epoch
        self.epochs = math.ceil(self.steps / batches.per_epoch)
        self.state = folder.load_checkpoint(step.first_state())
        engine.start(step, self.state | step.constants())
        self.position = int(engine.read("step"))  # the chief's, on every worker
        self._signal = 0
        self._steady_steps, self._steady_seconds = 0, 0.0
        self._traced: set[bool] = set()
        self._saved_at = self._drawn_at = time.monotonic()

    def finish(self) -> tuple[dict[str, Any], DivergedError | None]:
        """Gives the final scores on each held-out split, or else why there are none."""
        if 0 < self.position < self.steps:
            progress.note(f"Continuing from step {self.position:,} of {self.steps:,}.")
        try:
            with self._catching_signals():
                while self.position < self.steps:
                    self._epoch()
            return {split: self.score(split) for split in self.held_out}, None
        except DivergedError as error:
            return {}, error

    def score(self, split: str) -> dict[str, Any]:
        batches = evaluation_batches(*self.held_out[split], self.batches.sharding)
        totals = sum(map(self.engine.score, batches), np.zeros(3))
        self._check_finite(totals)
        return _means(totals)

    @property
    def images_per_second(self) -> float | None:
        """Over the steady steps only: without tracing, scoring and saving."""
        images = self._steady_steps * self.batches.sharding.batch_size
        return round(images / self._steady_seconds, 1) if images else self.folder.record.get("images_per_second")

    def _epoch(self) -> None:
        number, started = self.position // self.batches.per_epoch + 1, time.monotonic()
        end = min(number * self.batches.per_epoch, self.steps)
        stream = self.batches.between(self.position, end)
        stop = False
        with progress.bar() as bar:
            task = bar.add_task(f"Epoch {number}/{self.epochs}", total=self.steps, completed=self.position)
            while self.position < end and not stop:
                # Reading from an accelerator makes it wait, so it takes more steps between looks.
                stop = self._advance(stream, min(20 if self.engine.accelerated else 1, end - self.position))
                bar.update(task, completed=self.position)
                if self.position < end and time.monotonic() - self._saved_at > CHECKPOINT_SECONDS:
                    self._checkpoint()
        if self.position == end:
            self._close_epoch(number, started)
        else:
            self._checkpoint()
        if stop:
            progress.note(f"Stopped at step {self.position:,}. The same command continues the run.")
            raise SystemExit(128 + self._signal) if self._signal == signal.SIGTERM else KeyboardInterrupt

    def _advance(self, stream: Iterator[list[dict[str, Any]]], count: int) -> bool:
        """Take some steps. A worker's wish to stop travels with the gradients, so that all stop together."""
        started, traced = time.perf_counter(), len(self._traced)
        for _ in range(count):
            thaw = self.recipe.thaw(self.position, self.steps)
            shards = [shard | {"stop": np.array(self._signal, np.float32)} for shard in next(stream)]
            self.engine.train(shards, self.recipe.rate(self.position, self.steps), thaw)
            self.position += 1
            self._traced.add(thaw == 0)
        self._check_finite(self.engine.read("totals"))
        if traced == len(self._traced):
            self._steady_steps += count
            self._steady_seconds += time.perf_counter() - started
        return bool(self.engine.read("stop"))

    def _close_epoch(self, number: int, started: float) -> None:
        split = "val" if "val" in self.held_out else "test"
        train, scores = _means(self.engine.read("totals")), self.score(split)
        row = {
            "epoch": number,
            "step": self.position,
            "learning_rate": self.recipe.rate(self.position - 1, self.steps),
            **{name: train[name] for name in ("loss", "accuracy")},
            **{f"{split}_{name}": scores[name] for name in ("loss", "accuracy")},
            "seconds": round(time.monotonic() - started, 2),
        }
        self.engine.write("totals", np.zeros(3, np.float32))
        self._checkpoint(row)
        progress.note(
            f"Epoch {number}/{self.epochs}: loss {train['loss']:.4f}, accuracy {train['accuracy']:.2%}, "
            f"{split} accuracy {scores['accuracy']:.2%}, {row['seconds']:.1f} s"
        )
        if time.monotonic() - self._drawn_at > CHECKPOINT_SECONDS:
            self.folder.save_tables()
            self._drawn_at = time.monotonic()

    def _checkpoint(self, *rows: dict[str, Any]) -> None:
        state = {name: self.engine.read(name) for name in self.state}
        self._check_finite(*state.values())
        self.state = state
        self.folder.history += rows
        self.folder.save_checkpoint(state)
        self._saved_at = time.monotonic()

    def _check_finite(self, *arrays: np.ndarray) -> None:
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


def _means(totals: np.ndarray) -> dict[str, Any]:
    loss, correct, images = map(float, totals)
    return {"accuracy": correct / images, "loss": loss / images, "images": int(images)}

"""The run folder: its record, checkpoint, history, curves and model."""

import errno
import filecmp
import json
import platform
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import keras
import safetensors.numpy

from keras_resnets._support import figures, files
from keras_resnets._support.progress import note
from keras_resnets._support.records import RUN
from keras_resnets.data.manifest import Manifest
from keras_resnets.errors import UsageError
from keras_resnets.migration.models import check_format
from keras_resnets.migration.runs import record_from
from keras_resnets.nets.net import Net
from keras_resnets.tasks import task_named
from keras_resnets.tasks.task import Metric
from keras_resnets.training.engines import Engine
from keras_resnets.training.step import Arrays

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CHECKPOINT, HISTORY, CURVES, MODEL = RUN.outputs
MANIFEST = ".manifest.npz"

History = list[dict[str, Any]]


@dataclass(frozen=True)
class Run:
    """What `train` returns.

    Attributes:
        folder: The run folder.
        model: The trained model, as after the last epoch.
        history: The rows of `history.csv`, one for each epoch.
        record: The contents of `run.json`. Its `"results"` hold the final scores on each held-out split.
    """

    folder: Path
    model: keras.Model = field(repr=False)
    history: History = field(repr=False)
    record: dict[str, Any] = field(repr=False)

    @property
    def accuracy(self) -> float:
        """The `score` of a run with one label for each image."""
        if self.metric.name != "accuracy":
            raise UsageError(f"This run has no accuracy. Its score is the {self.metric.title}.")
        return self.score

    @property
    def metric(self) -> Metric:
        return task_named(self.record.get("task")).metric

    @property
    def score(self) -> float:
        """The task's final score on the test split, or else on the validation split, or else over the folds."""
        results = self.record["results"]
        return next(results[name] for name in ("test", "val", "folds") if name in results)[self.metric.name]

    def plot(self) -> "Figure":
        """The figure of `curves.png`."""
        return figures.curves(self.history)


def peek(path: Path) -> dict[str, Any]:
    """A folder's record without its lock, which is empty unless it holds a run."""
    return RUN.read(path, record_from) if RUN.holds_one(path) else {}


class RunFolder:
    """Reads and writes a run folder. Only the chief writes, and the other workers get its record."""

    def __init__(self, path: Path, record: dict[str, Any], is_chief: bool) -> None:
        self.path, self.record, self.is_chief = path, record, is_chief
        self.history: History = []
        self.callback_state: tuple[dict[str, Any], Arrays] = {}, {}

    @classmethod
    @contextmanager
    def open(cls, path: Path, engine: Engine) -> Iterator["RunFolder"]:
        is_chief = engine.workers.number == 0
        with ExitStack() as stack:
            record = stack.enter_context(RUN.claim(path, record_from)) if is_chief else {}
            yield cls(path, engine.share(record), is_chief)

    def load_manifest(self) -> Manifest | None:
        return Manifest.load(self.path / MANIFEST)

    def save_manifest(self, manifest: Manifest) -> None:
        if self.is_chief:
            manifest.save(self.path / MANIFEST)

    @property
    def is_finished(self) -> bool:
        """Whether the run has ended, and its model is there whole."""
        return bool(self.is_chief and self.record.get("status") == "finished" and zipfile.is_zipfile(self.path / MODEL))

    @property
    def has_tables(self) -> bool:
        """Whether the history and the curves are there whole. The user may have added to them."""
        history, curves = (
            path.read_bytes() if path.exists() else b"" for path in (self.path / HISTORY, self.path / CURVES)
        )
        return len(history.splitlines()) > len(self.history) and b"IEND" in curves

    @property
    def first_step(self) -> int:
        """Of the present schedule: 0, or where the run had ended before it was last extended."""
        return earlier[-1]["step"] if (earlier := self.record.get("earlier")) else 0

    def keep_result(self, step: int, new_steps: int) -> None:
        """Before a finished run is extended, give its model another name, and note its results for the record."""
        epochs = self.record.get("last_epoch", {}).get("epoch")
        if new_steps <= step:
            raise UsageError(
                f"{self.path} holds this run after {epochs} epochs. Ask for more, or choose another --out."
            )
        if not self.is_chief:
            return
        if not self.is_finished:
            raise UsageError(f"{self.path / MODEL} is missing. Run the first command again to restore it.")
        model, name = self.path / MODEL, f"model-{epochs}-epochs.keras"
        kept = files.Output("model of this run", lambda path: filecmp.cmp(path, model, shallow=False))
        with files.replacing(kept.claim(self.path / name)) as partial:
            shutil.copyfile(model, partial)
        result = {"epochs": epochs, "step": step, "model": name, "results": self.record.pop("results")}
        self.record["earlier"] = [*self.record.get("earlier", ()), result]

    def update(self, **fields: Any) -> None:
        self.record |= json.loads(json.dumps(fields))
        if self.is_chief:
            files.write_json(self.path / RUN.record, self.record)

    def load_checkpoint(self, first: Arrays) -> Arrays:
        """The stored state, which must be like the `first`, or that one if there is none."""
        if not self.is_chief:
            return first
        path = self.path / CHECKPOINT
        usable = f"The run is finished, so use its {MODEL}, or choose another --out."
        if not path.exists():
            if self.is_finished:
                raise UsageError(f"{path} is missing. {usable}")
            if (self.path / HISTORY).exists():
                note(f"{path} is missing, so the run starts again.")
            return first
        try:
            with safetensors.safe_open(path, "numpy") as file:
                metadata, state = file.metadata(), {name: file.get_tensor(name) for name in first}
                others = {name: file.get_tensor(name) for name in set(file.keys()) - first.keys()}
            self.callback_state = json.loads(metadata.get("callbacks", "{}")), others
            found, self.history = int(metadata["format"]), json.loads(metadata["history"])
            if any(state[name].shape != first[name].shape for name in first):
                raise ValueError("it is of another net")
        except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
            remedy = usable if self.is_finished else "Delete it to start the run again."
            raise UsageError(f"{path} is damaged ({error}). {remedy}") from error
        check_format(path, found)
        return state

    def save_checkpoint(self, state: Arrays) -> None:
        """The history goes inside, so that the two can never disagree. `history.csv` is a copy."""
        if not self.is_chief:
            return
        with files.replacing(self.path / CHECKPOINT) as partial:
            metadata = {"format": str(self.record["format"]), "history": json.dumps(self.history)}
            numbers, arrays = self.callback_state
            try:
                safetensors.numpy.save_file(state | arrays, partial, metadata | {"callbacks": json.dumps(numbers)})
            except safetensors.SafetensorError as error:
                raise OSError(errno.EIO, str(error)) from error
            shutil.copymode(self.path / RUN.record, partial)  # safetensors makes it private
        self.save_tables(draw=False)

    def save_tables(self, draw: bool = True) -> None:
        if not (self.is_chief and self.history):
            return
        try:
            files.write_csv(self.path / HISTORY, self.history)
            if draw:
                figures.save(figures.curves(self.history), self.path / CURVES)
        except PermissionError as error:  # Windows locks a file that a spreadsheet has open
            note(f"{error.filename} is in use, so it is not updated. The same command writes it again at the end.")

    def save_model(self, net: Net) -> None:
        if self.is_chief:
            with files.replacing(self.path / MODEL) as partial:
                net.save(partial)


def versions() -> dict[str, str]:
    backend = keras.backend.backend()
    return {
        "keras_resnets": version("keras-resnets"),
        "python": platform.python_version(),
        **{name: __import__(name).__version__ for name in ("keras", backend, "numpy")},
    }

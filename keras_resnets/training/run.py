"""The run folder: its record, checkpoint, history, curves and model."""

import json
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import keras
import safetensors.numpy

from keras_resnets import figures, files
from keras_resnets.errors import UsageError, check_format
from keras_resnets.model import ResNet, overriding
from keras_resnets.training.step import Arrays

if TYPE_CHECKING:
    from matplotlib.figure import Figure

RUN_FORMAT = 1
RECORD, CHECKPOINT, HISTORY, CURVES, MODEL = OUTPUTS = (
    "run.json",
    "checkpoint.safetensors",
    "history.csv",
    "curves.png",
    "model.keras",
)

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
    model: ResNet = field(repr=False)
    history: History = field(repr=False)
    record: dict[str, Any] = field(repr=False)

    @property
    def accuracy(self) -> float:
        """The final accuracy on the test split, or on the validation split if there is no other."""
        results = self.record["results"]
        return results.get("test", results.get("val"))["accuracy"]

    def plot(self) -> "Figure":
        """The figure of `curves.png`."""
        return figures.curves(self.history)


class RunFolder:
    """Reads and writes a run folder. Only the chief has a `path`: for the other workers this does nothing."""

    def __init__(self, path: Path | None, record: dict[str, Any]) -> None:
        self.path, self.record = path, record
        self.history: History = []

    @classmethod
    @contextmanager
    def open(cls, path: Path | None, settings: dict[str, Any]) -> Iterator["RunFolder"]:
        if path is None:
            yield cls(None, {})
            return
        with files.claim(path / RECORD, RUN_FORMAT, settings, OUTPUTS) as record:
            folder = cls(path, record)
            if folder.is_finished and not (path / CHECKPOINT).exists():
                raise UsageError(f"{path} holds this run, finished. Use its {MODEL}, or choose another --out.")
            yield folder

    @property
    def is_finished(self) -> bool:
        return bool(self.path and self.record.get("status") == "finished" and (self.path / MODEL).exists())

    def update(self, **fields: Any) -> None:
        self.record = {"format": RUN_FORMAT} | self.record | fields
        if self.path:
            files.write_json(self.path / RECORD, self.record)

    def load_checkpoint(self) -> Arrays:
        if not self.path or not (path := self.path / CHECKPOINT).exists():
            return {}
        try:
            with safetensors.safe_open(path, "numpy") as file:
                metadata, state = file.metadata(), {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        except safetensors.SafetensorError as error:
            raise UsageError(f"{path} is damaged ({error}). Delete it to start the run again.") from error
        check_format(path, int(metadata["format"]), RUN_FORMAT)
        self.history = json.loads(metadata["history"])
        return state

    def save_checkpoint(self, state: Arrays) -> None:
        """The history goes inside, so that the two can never disagree. `history.csv` is a copy."""
        if not self.path:
            return
        with files.replacing(self.path / CHECKPOINT) as partial:
            metadata = {"format": str(RUN_FORMAT), "history": json.dumps(self.history)}
            partial.write_bytes(safetensors.numpy.save(state, metadata))
        self.save_tables(draw=False)

    def save_tables(self, draw: bool = True) -> None:
        if not (self.path and self.history):
            return
        files.write_csv(self.path / HISTORY, self.history)
        if draw:
            figures.save(figures.curves(self.history), self.path / CURVES)

    def save_model(self, model: ResNet) -> None:
        if not self.path:
            return
        with (
            overriding(model.chain.layers, dtype_policy="float32"),
            files.replacing(self.path / MODEL) as partial,
        ):
            model.save(partial)


def versions() -> dict[str, str]:
    backend = keras.backend.backend()
    return {
        "keras_resnets": version("keras-resnets"),
        "python": platform.python_version(),
        **{name: __import__(name).__version__ for name in ("keras", backend, "numpy")},
    }

"""The folders of runs and searches. Each has a record of its settings, and serves one process at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from keras_resnets._support.files import json_object
from keras_resnets._support.values import plain
from keras_resnets.errors import UsageError, check_format

MODEL, CHECKPOINT = "model.keras", "checkpoint.safetensors"


class Folder(NamedTuple):
    kind: str
    version: int
    outputs: tuple[str, ...]
    keys: frozenset[str]  # that every record has

    @property
    def record(self) -> str:
        return f"{self.kind}.json"

    def holds_one(self, folder: Path) -> bool:
        return self.keys <= json_object(folder / self.record).keys()

    def read(self, folder: Path) -> dict[str, Any]:
        record = json_object(path := folder / self.record)
        if "format" in record:
            check_format(path, record["format"], self.version)
        if not self.keys <= record.keys():
            raise UsageError(f"{path} is damaged, or was not written by keras-resnets. {self._without_record(folder)}")
        return record

    @contextmanager
    def claim(self, folder: Path) -> Iterator[dict[str, Any]]:
        """Lock a folder, and give the record that it holds, which is empty in a new one."""
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(folder / ".lock").acquire(timeout=0)
        except Timeout:
            raise UsageError(f"Another process is using {folder}. Wait for it, or choose another --out.") from None
        with lock:
            if (folder / self.record).exists():
                yield self.read(folder)
            elif taken := [name for name in self.outputs if (folder / name).exists()]:
                raise UsageError(
                    f"{folder} already holds {taken[0]} but no {self.record}. {self._without_record(folder)}"
                )
            else:
                yield {}

    def _without_record(self, folder: Path) -> str:
        model = f" Its {MODEL} can still be used." * (folder / MODEL).exists()
        advice = f"restore it, move {folder} away, or choose another --out"
        return f"Without that file no {self.kind} can go on there: {advice}.{model}"


RUN = Folder("run", 2, (CHECKPOINT, "history.csv", "curves.png", MODEL), frozenset({"format", "settings", "status"}))
SEARCH = Folder(
    "search", 2, ("trials.csv", "ranking.csv", "ranking.png", MODEL, "trials"), frozenset({"format", "settings"})
)


def check_settings(folder: Path, stored: dict[str, Any], settings: dict[str, Any]) -> None:
    if changes := _changes(plain(stored), plain(settings)):
        raise UsageError(f"{folder} was made with other settings: {'; '.join(changes)}. Choose another --out.")


def _changes(old: Any, new: Any, name: str = "") -> list[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        return [change for key in old | new for change in _changes(old.get(key), new.get(key), key)]
    return [] if old == new else [f"{name} was {old!r} and is now {new!r}"]

"""The folders of runs and searches. Each has a record of its settings, and serves one process at a time."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from keras_resnets._support.files import json_object
from keras_resnets._support.values import plain
from keras_resnets.errors import UsageError

MODEL, CHECKPOINT = "model.keras", "checkpoint.safetensors"
FOLDS = "folds"  # the folder of a cross-validated run's other runs
TEACHER = "teacher"  # and that of the run by which a run teaches itself
_LOCK = ".lock"

Migration = Callable[[Path, dict[str, Any]], dict[str, Any]]


class Folder(NamedTuple):
    kind: str
    outputs: tuple[str, ...]
    keys: frozenset[str]  # that every record has

    @property
    def record(self) -> str:
        return f"{self.kind}.json"

    def holds_one(self, folder: Path) -> bool:
        return self.keys <= json_object(folder / self.record).keys()

    def read(self, folder: Path, migrate: Migration) -> dict[str, Any]:
        """The record in the present format, which is empty if there is none."""
        if not (path := folder / self.record).exists():
            return {}
        record = json_object(path)
        with suppress(KeyError, TypeError):
            if self.keys <= (record := migrate(path, record)).keys():
                return record
        raise UsageError(f"{path} is damaged, or was not written by keras-resnets. {self._without_record(folder)}")

    @contextmanager
    def claim(self, folder: Path, migrate: Migration) -> Iterator[dict[str, Any]]:
        """Lock a folder, and give its record. If nothing is written, the folders that were made for it go again."""
        made = [path for path in (folder, *folder.parents) if not path.exists()]
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(folder / _LOCK).acquire(timeout=0)
        except Timeout:
            raise UsageError(f"Another process is using {folder}. Wait for it, or choose another --out.") from None
        try:
            with lock:
                record = self.read(folder, migrate)
                if not record and (taken := [name for name in self.outputs if (folder / name).exists()]):
                    advice = self._without_record(folder)
                    raise UsageError(f"{folder} already holds {taken[0]} but no {self.record}. {advice}")
                yield record
        finally:
            if not (folder / self.record).exists():
                with suppress(OSError):
                    (folder / _LOCK).unlink(missing_ok=True)
                    for path in made:
                        path.rmdir()

    def _without_record(self, folder: Path) -> str:
        model = f" Its {MODEL} can still be used." * (folder / MODEL).exists()
        advice = f"restore it, move {folder} away, or choose another --out"
        return f"Without that file no {self.kind} can go on there: {advice}.{model}"


RUN = Folder("run", (CHECKPOINT, "history.csv", "curves.png", MODEL), frozenset({"format", "settings", "status"}))
SEARCH = Folder(
    "search", ("trials.csv", "ranking.csv", "ranking.png", MODEL, "trials"), frozenset({"format", "settings"})
)


def fold_folder(run: Path, number: int) -> Path:
    return run / FOLDS / str(number + 1)


def check_settings(folder: Path, stored: dict[str, Any], settings: dict[str, Any]) -> None:
    """Only the settings that the folder's release recorded are compared, unless they are of another kind of model."""
    if "architecture" in stored.keys() ^ settings.keys():
        raise UsageError(f"{folder} was made with another model. Choose another --out.")
    if differences := _differences(plain(stored), plain({key: settings.get(key) for key in stored})):
        raise UsageError(f"{folder} was made with other settings: {'; '.join(differences)}. Choose another --out.")


def _differences(old: Any, new: Any, name: str = "") -> list[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        return [found for key in old | new for found in _differences(old.get(key), new.get(key), key)]
    if old != new and name in ("fingerprint", "data"):
        return ["the images, their labels, their groups or their splits differ"]
    if old != new and name in ("teacher", "unlabelled"):
        return ["the teacher differs" if name == "teacher" else "the unlabelled images differ"]
    return [] if old == new else [f"{name} was {old!r} and is now {new!r}"]

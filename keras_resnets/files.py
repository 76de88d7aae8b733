"""Writing results so that a kill or a full disk loses nothing, and so that users' text stays text."""

import csv
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from keras_resnets.errors import UsageError, check_format

PathLike = str | os.PathLike[str]


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a path to write to, which replaces `path` in one step once it is whole and on the disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".partial.{path.name}")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    with replacing(path) as partial:
        partial.write_text(json.dumps(value, indent=2) + "\n")


def write_csv(path: Path, rows: Sequence[Mapping[str, Any]], encoding: str = "utf-8") -> None:
    columns = list(dict.fromkeys(column for row in rows for column in row))
    with (
        replacing(path) as partial,
        partial.open("w", newline="", encoding=encoding, errors="replace") as file,
    ):
        writer = csv.DictWriter(file, columns)
        writer.writeheader()
        writer.writerows({column: _cell(value) for column, value in row.items()} for row in rows)


def _cell(value: Any) -> Any:
    """A spreadsheet runs text that begins like a formula, unless an apostrophe comes first."""
    is_formula = isinstance(value, str) and value.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r", "\n"))
    return f"'{value}" if is_formula else value


@contextmanager
def claim(record: Path, version: int, settings: dict[str, Any], outputs: Sequence[str]) -> Iterator[dict[str, Any]]:
    """Lock the folder of a run or a search, and give the record that it holds, which is empty in a new one.

    The folder is refused if it is in use, was made with other settings, or holds `outputs` that are not ours.
    """
    folder = record.parent
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout:
        raise UsageError(f"Another process is using {folder}. Wait for it, or choose another --out.") from None
    with lock:
        stored = read_record(record, version) if record.exists() else {}
        if stored and (changes := _changes(stored["settings"], json.loads(json.dumps(settings)))):
            raise UsageError(f"{folder} was made with other settings: {'; '.join(changes)}. Choose another --out.")
        if not stored and (taken := [name for name in outputs if (folder / name).exists()]):
            raise UsageError(f"{folder} already holds {taken[0]} but no {record.name}. Choose another --out.")
        yield stored


def read_record(path: Path, version: int) -> dict[str, Any]:
    try:
        record = json.loads(path.read_bytes())
        found = record["format"]
    except (ValueError, KeyError, TypeError) as error:
        raise UsageError(f"{path} is damaged, or was not written by keras-resnets: {error}") from error
    check_format(path, found, version)
    return record


def _changes(old: Any, new: Any, name: str = "") -> list[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        return [change for key in old | new for change in _changes(old.get(key), new.get(key), key)]
    return [] if old == new else [f"{name} was {old!r} and is now {new!r}"]

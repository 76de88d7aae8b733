"""Writing results so that nothing of the user's is lost, and so that users' text stays text."""

import csv
import json
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from keras_resnets.errors import UsageError

PathLike = str | os.PathLike[str]


def as_path(path: PathLike) -> Path:
    """A path as a user typed it. A name such as `~lock.png`, which is nobody's home, stays as it is."""
    if match := re.match(r"(gs|s3|hdfs|https?):/", str(path)):
        raise UsageError(f"{match[1]}:// paths are not supported. Copy {path} to a local folder, or mount it.")
    return Path(os.path.expanduser(path))  # noqa: PTH111


class Output(NamedTuple):
    """A kind of file that we write, and how an earlier one is told from a file of the user's."""

    name: str
    recognise: Callable[[Path], bool] | None = None  # by default, by its mark

    @property
    def mark(self) -> str:
        """What the writer puts into the file's metadata."""
        return f"keras-resnets {self.name}"

    def is_ours(self, path: Path) -> bool:
        if self.recognise:
            return self.recognise(path)
        if not path.is_file():
            return False
        with path.open("rb") as file:  # metadata stands at one end or the other
            head = file.read(2**14)
            file.seek(max(path.stat().st_size - 2**14, 0))
            return self.mark.encode() in head + file.read()

    def claim(self, path: PathLike, force: bool = False, inputs: Iterable[Any] = ()) -> Path:
        """The path, if writing there loses nothing. Ask before the work is done."""
        path = as_path(path)
        if not path.exists():
            return path
        if any(isinstance(other, Path) and other.exists() and path.samefile(other) for other in inputs):
            raise UsageError(f"{path} is one of the inputs, so it is not replaced. Choose another path.")
        if not (self.is_ours(path) or (force and path.is_file())):
            advice = "Choose another path" + ", or pass --force" * path.is_file()
            raise UsageError(f"{path} exists and is not an earlier {self.name}, so it is not replaced. {advice}.")
        return path


def table(of: str, header: str) -> Output:
    """A kind of `write_table`'s files, which is known by a pattern for its header."""

    def recognise(path: Path) -> bool:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return bool(re.fullmatch(f"\ufeff{header}\r\n", file.readline(2**26).decode(errors="replace")))

    return Output(f"table of {of}", recognise)


@contextmanager
def replacing(path: Path, suffix: str | None = None) -> Iterator[Path]:
    """Give a path to write a file or a folder to, which replaces `path` once it is whole and on the disk.

    What is replaced keeps its mode, and a link is written through. `suffix` is for writers that need their own.
    """
    target = path.resolve()
    name = path.name if suffix is None else path.stem + suffix
    partial, replaced = (target.with_name(f".{state}.{name}") for state in ("partial", "replaced"))
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        _remove(partial)
        yield partial
        if partial.is_file():
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, partial)
        if target.is_dir() and partial.is_dir():
            _remove(replaced)
            target.rename(replaced)
        partial.replace(target)
        _remove(replaced)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error
    finally:
        _remove(partial)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    elif path.exists():
        path.unlink()


def json_object(path: Path) -> dict[str, Any]:
    """The JSON object in a file, which is empty if there is no such file or it holds something else."""
    try:
        value = json.loads(path.read_bytes()) if path.is_file() else {}
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}


def write_json(path: Path, value: Any) -> None:
    with replacing(path) as partial:
        partial.write_text(json.dumps(value, indent=2) + "\n", "utf-8")


def write_csv(path: Path, rows: Sequence[Mapping[str, Any]], encoding: str = "utf-8") -> None:
    columns = list(dict.fromkeys(column for row in rows for column in row))
    with (
        replacing(path) as partial,
        partial.open("w", newline="", encoding=encoding, errors="replace") as file,
    ):
        writer = csv.DictWriter(file, columns)
        writer.writeheader()
        writer.writerows({column: _cell(value) for column, value in row.items()} for row in rows)


def write_table(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    """For a spreadsheet. Excel reads UTF-8 only after a byte order mark."""
    write_csv(path, rows, encoding="utf-8-sig")


def _cell(value: Any) -> Any:
    """A spreadsheet runs text that begins like a formula, unless an apostrophe comes first."""
    is_formula = isinstance(value, str) and value.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r", "\n"))
    return f"'{value}" if is_formula else value

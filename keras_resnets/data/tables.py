"""Tables with a row for each image: files as people save them, and DataFrames."""

import csv
import io
import json
import os
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from keras_resnets.data.formats import suffixes
from keras_resnets.data.labelling import Labelled, Target
from keras_resnets.data.splits import SPLIT_NAMES
from keras_resnets.errors import UsageError, some
from keras_resnets.tasks import task_named
from keras_resnets.tasks.cells import Cells

_DELIMITERS = ",;\t|"
_SAMPLE = 200  # rows, to find the delimiter, the header and the column of files
_USUAL_LABELS = ("label", "labels", "class", "target")
_USUAL_FILES = ("image", "path", "file", "filename")
_SPLIT_COLUMNS = ("split", "set", "subset")


class Files(Sequence[Path]):
    """Paths below a folder, each made when it is asked for."""

    def __init__(self, folder: Path, names: list[str]) -> None:
        self._folder, self._names = folder, names

    def __len__(self) -> int:
        return len(self._names)

    def __getitem__(self, number: Any) -> Any:
        if isinstance(number, slice):
            return Files(self._folder, self._names[number])
        return _path(self._folder, self._names[number])


def _path(folder: Path, name: str) -> Path:
    return folder / os.path.expanduser(name.strip().replace("\\", "/"))  # noqa: PTH111


def read_table(table: Path | pd.DataFrame, target: Target) -> dict[str | None, Labelled]:
    """By split, if the table has a column for that, and otherwise under `None`."""
    if isinstance(table, Path):
        folder, cells = table.parent, _parse(table, target)
    else:
        folder, cells = Path(), cells_of(table, "the DataFrame", target)
    if cells.frame.empty:
        raise UsageError(f"{cells.source} has no rows.")
    files, group, split = _file_column(cells, folder), _column(cells, target.group), _split_column(cells)
    columns = _label_columns(cells, target, [column for column in cells.columns if column not in (files, group, split)])
    labels, names = task_named(target.task).read(cells.of(columns))
    paths = cells.text(files).str.replace("\\", "/")
    if not Path("C:/").is_absolute():
        cells.refuse(paths.str.match("[A-Za-z]:/"), files, "That is on a Windows drive. Make it relative to the table.")
    cells.refuse(
        paths.str.match("[a-z0-9]+://"), files, "That is an address. Download the images, and give their paths."
    )
    _check_repeats(cells, files, paths, labels)
    groups = None if group is None else pd.util.hash_array(cells.names(group).str.casefold().to_numpy(object))
    splits = cells.frame[split].str.lower().map(SPLIT_NAMES).to_numpy() if split else np.full(len(paths), None)
    return {
        name: Labelled(
            Files(folder, paths[rows].tolist()), labels[rows], names, None if groups is None else groups[rows], columns
        )
        for name in pd.unique(splits)
        for rows in [splits == name]
    }


def cells_of(frame: pd.DataFrame, source: str, target: Target, keeps_empty_rows: bool = False) -> Cells:
    """Python's values as text. A list of names is joined by the separator."""

    def text(value: Any) -> str:
        is_list = isinstance(value, list | tuple | set | np.ndarray)
        return (target.separator or "\n").join(map(str, value)) if is_list else str(value)

    has_lists = any(isinstance(value, list | tuple | set | np.ndarray) for value in frame.iloc[:1].to_numpy().ravel())
    frame = frame.astype(object).where(frame.notna(), "").map(text).set_axis(range(len(frame)))
    tidy = _tidy(frame, list(map(str, frame.columns)), source)
    separator = target.separator or ("\n" if has_lists else None)
    return Cells(tidy.reindex(frame.index, fill_value="") if keeps_empty_rows else tidy, source, separator)


class Layout(NamedTuple):
    evidence: tuple[
        int, int, int
    ]  # the rows that name a file that exists, that name any image, and that have two cells
    delimiter: str
    rows: list[list[str]]


def _parse(path: Path, target: Target) -> Cells:
    content = path.read_bytes()
    try:
        text = content.decode(json.detect_encoding(content))
        _, delimiter, rows = max((_layout(text, mark, path.parent) for mark in _DELIMITERS), key=lambda found: found[0])
        start, header = _header(rows, path)
        options = {"dtype": str, "keep_default_na": False, "skipinitialspace": True, "skip_blank_lines": False}
        width = max(map(len, rows)) + 1
        frame = pd.read_csv(io.StringIO(text, None), sep=delimiter, names=range(width), index_col=False, **options)
    except UnicodeError as error:
        raise UsageError(f"{path} is not in UTF-8, so its names could be misread. Save it as CSV UTF-8.") from error
    except (csv.Error, pd.errors.ParserError) as error:
        raise UsageError(f"{path} is not a table of equal rows: {error}") from error
    frame = frame.set_axis(range(1, len(frame) + 1)).iloc[start:].fillna("")
    names = [*header, *(f"column {number + 1}" for number in range(len(header), width))]
    cells = Cells(_tidy(frame, names, str(path)), str(path), target.separator, has_decimal_point=delimiter != ";")
    named = max((number + 1 for number, name in enumerate(header) if name.strip()), default=width)
    for number, name in enumerate(cells.columns):
        if name.startswith("column ") and name not in header and int(name.split()[1]) > named and number:
            cells.refuse(
                cells.frame[name] != "", name, f"The header ends before it. Quote a cell with a {delimiter!r}."
            )
    return cells


def _layout(text: str, delimiter: str, folder: Path) -> Layout:
    rows = list(
        islice(csv.reader(io.StringIO(text[: 2**22], None), delimiter=delimiter, skipinitialspace=True), _SAMPLE)
    )
    found = sum(any(_exists(folder, cell) for cell in row[:50]) for row in rows)
    named = sum(any(map(_names_an_image, row)) and len(row) > 1 for row in rows)
    return Layout((found, named, sum(len(row) > 1 for row in rows)), delimiter, rows)


def _names_an_image(cell: str) -> bool:
    return f".{cell.strip().lower().rpartition('.')[2]}" in suffixes() and "." in cell


def _exists(folder: Path, cell: str) -> bool:
    return os.path.isfile(_path(folder, cell))  # noqa: PTH113 (a cell may be too long for a path)


def _header(rows: list[list[str]], path: Path) -> tuple[int, list[str]]:
    """How many rows precede the images, and the fullest of those. A title or a note has fewer cells."""

    def filled(row: list[str]) -> int:
        return sum(bool(cell.strip()) for cell in row)

    files = [
        (number, column)
        for number, row in enumerate(rows)
        for column, cell in enumerate(row[:50])
        if _exists(path.parent, cell) or (len(row) > 1 and _names_an_image(cell))
    ]
    if not files:
        raise UsageError(f"No column of {path} names image files, such as photos/1.jpg, relative to {path.parent}.")
    first, column = files[0]
    above = [
        number for number in range(first) if filled(rows[number]) > 1 and filled(rows[number][column : column + 1])
    ]
    if not above:
        return first, []
    number = max(reversed(above), key=lambda number: filled(rows[number]))
    return number + 1, rows[number]


def _tidy(frame: pd.DataFrame, names: list[str], source: str) -> pd.DataFrame:
    """Without stray spaces, empty rows, repeated headers, and columns that have neither a name nor cells."""
    names = [name.strip() or f"column {number + 1}" for number, name in enumerate(names)]
    frame = frame.astype(str).apply(lambda column: column.str.strip())
    filled = (frame != "").to_numpy()
    has_name = np.array([name != f"column {number + 1}" for number, name in enumerate(names)])
    is_header = ((frame == names).to_numpy() | ~has_name).all(axis=1) & has_name.any()
    frame = frame.set_axis(names, axis=1).loc[filled.any(axis=1) & ~is_header, filled.any(axis=0) | has_name]
    if frame.columns.has_duplicates:
        raise UsageError(f"{source} has two columns named {frame.columns[frame.columns.duplicated()][0]!r}.")
    return frame


def _find(cells: Cells, name: str) -> str | None:
    def key(text: str) -> list[str]:
        return text.casefold().replace("_", " ").split()

    return name if name in cells.columns else next((c for c in cells.columns if key(c) == key(name)), None)


def _column(cells: Cells, name: str | None) -> str | None:
    if name is not None and _find(cells, name) is None:
        raise UsageError(f"{cells.source} has no column {name!r}. It has: {some(cells.columns, 30)}.")
    return name and _find(cells, name)


def _file_column(cells: Cells, folder: Path) -> str:
    sample = cells.frame.iloc[:_SAMPLE]
    evidence = {
        column: (sum(_exists(folder, cell) for cell in sample[column]), sum(map(_names_an_image, sample[column])))
        for column in cells.columns
    }
    best = [column for column, found in evidence.items() if found == max(evidence.values())]
    if not any(evidence[best[0]]):
        raise UsageError(f"No column of {cells.source} names image files, such as photos/1.jpg.")
    if len(best) > 1 and len(best := [column for column in best if column.lower() in _USUAL_FILES] or best) > 1:
        raise UsageError(f"The columns {some(best)} of {cells.source} each name images. Call the right one 'image'.")
    return best[0]


def _split_column(cells: Cells) -> str | None:
    """One that is named so, and holds a split's name. It must then hold nothing else."""
    for column in filter(None, (_find(cells, name) for name in _SPLIT_COLUMNS)):
        if (known := cells.frame[column].str.lower().isin(SPLIT_NAMES)).any():
            cells.refuse(~known, column, "That column holds train, val or test.")
            return column
    return None


def _label_columns(cells: Cells, target: Target, free: list[str]) -> list[str]:
    """Those that were asked for, or else those that the model learned, or else the only ones that it can be."""
    if target.label:
        names = [part for name in target.label for part in ([name] if _find(cells, name) else name.split(","))]
        return list(dict.fromkeys(str(_column(cells, name)) for name in names))
    if target.learned and all(found := [_find(cells, name) for name in target.learned]):
        return list(map(str, found))
    named = [column for column in free if not column.startswith(("column ", "Unnamed: "))] or free
    usual = [column for column in named if column.lower() in _USUAL_LABELS]
    if len(named) == 1 or (named and target.task == "multilabel" and all(map(cells.are_flags, named))):
        return named
    if len(usual) == 1 and not target.learned:
        return usual
    missing = f"The model learned {some(target.learned)}, which is not there. " * bool(target.learned)
    raise UsageError(
        f"{missing}Name the column of {cells.source} with --label: {some(named, 30) or 'it has no other'}."
    )


def _check_repeats(cells: Cells, files: str, paths: pd.Series, labels: np.ndarray) -> None:
    numbers, _ = paths.factorize()
    firsts = np.unique(numbers, return_index=True)[1][numbers]
    differs = (labels != labels[firsts]).reshape(len(labels), -1).any(axis=1)
    cause = "An earlier row gives that image another label. Give each image one row."
    cells.refuse(pd.Series(differs, paths.index), files, cause)

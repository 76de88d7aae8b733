"""From a table's file, as people save it, or from a DataFrame, to its cells under their headings."""

import csv
import io
import json
import os
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from keras_resnets.errors import UsageError
from keras_resnets.images.formats import suffixes
from keras_resnets.tasks.cells import Cells

SAMPLE = 200  # rows, to find the delimiter, the header and the column of files
UNNAMED = "column "  # and its number
_DELIMITERS = ",;\t|"
_COLUMNS_TO_TRY = 50  # for a file that exists

Rows = list[list[str]]


def path_of(folder: Path, cell: str) -> Path:
    return folder / os.path.expanduser(cell.strip().replace("\\", "/"))  # noqa: PTH111


def names_a_file(folder: Path, cell: str) -> bool:
    return os.path.isfile(path_of(folder, cell))  # noqa: PTH113 (a cell may be too long for a path)


def names_an_image(cell: str) -> bool:
    return "." in cell and f".{cell.strip().lower().rpartition('.')[2]}" in suffixes()


def frame_cells(frame: pd.DataFrame, source: str, separator: str | None) -> Cells:
    """Python's values as text, with all rows. A list of names is joined by the separator."""

    def is_list(value: Any) -> bool:
        return isinstance(value, list | tuple | set | np.ndarray)

    def text(value: Any) -> str:
        return (separator or "\n").join(map(str, value)) if is_list(value) else str(value)

    frame = frame.astype(object).where(frame.notna(), "").set_axis(range(len(frame)))
    has_lists = any(map(is_list, frame.iloc[:SAMPLE].to_numpy().ravel()))
    tidy = _tidy(frame.map(text), list(map(str, frame.columns)), source)
    return Cells(tidy, source, separator or ("\n" if has_lists else None))


def file_cells(path: Path, separator: str | None) -> Cells:
    content = path.read_bytes()
    try:
        text = content.decode(json.detect_encoding(content))
        readings = {mark: _first_rows(text, mark) for mark in _DELIMITERS}
        delimiter = max(readings, key=lambda mark: _evidence(readings[mark], path.parent))
        start, header = _header(readings[delimiter], path)
        width = max(map(len, readings[delimiter])) + 1
        options = {"dtype": str, "keep_default_na": False, "skipinitialspace": True, "skip_blank_lines": False}
        frame = pd.read_csv(io.StringIO(text, None), sep=delimiter, names=range(width), index_col=False, **options)
    except UnicodeError as error:
        raise UsageError(f"{path} is not in UTF-8, so its names could be misread. Save it as CSV UTF-8.") from error
    except (csv.Error, pd.errors.ParserError) as error:
        raise UsageError(f"{path} is not a table of equal rows: {error}") from error
    frame = frame.set_axis(range(1, len(frame) + 1)).iloc[start:].fillna("")
    frame = _tidy(frame, [*header, *[""] * (width - len(header))], str(path))
    named = [column for column in frame if column in map(str.strip, header)]
    if named:  # tables that were joined repeat their header
        frame = frame[(frame[named] != named).any(axis=1)]
    cells = Cells(frame, str(path), separator, has_decimal_point=delimiter != ";")
    for column in cells.columns[cells.columns.index(named[-1]) + 1 :] if named else ():
        cells.refuse(frame[column] != "", column, f"The header ends before it. Quote a cell with a {delimiter!r}.")
    return cells


def _first_rows(text: str, delimiter: str) -> Rows:
    lines = io.StringIO(text[: 2**22], None)
    return list(islice(csv.reader(lines, delimiter=delimiter, skipinitialspace=True), SAMPLE))


def _evidence(rows: Rows, folder: Path) -> tuple[int, int, int]:
    """For a delimiter: the rows that name a file, those that name any image, and those with several cells."""
    found = sum(any(names_a_file(folder, cell) for cell in row[:_COLUMNS_TO_TRY]) for row in rows)
    several = [row for row in rows if len(row) > 1]
    return found, sum(any(map(names_an_image, row)) for row in several), len(several)


def _header(rows: Rows, path: Path) -> tuple[int, list[str]]:
    """Where the cells begin, and the fullest of the rows before the first image. A title or a note has fewer cells."""

    def filled(row: list[str]) -> int:
        return sum(bool(cell.strip()) for cell in row)

    files = (
        (number, column)
        for number, row in enumerate(rows)
        for column, cell in enumerate(row)
        if (len(row) > 1 and names_an_image(cell)) or (column < _COLUMNS_TO_TRY and names_a_file(path.parent, cell))
    )
    first, column = next(files, (None, 0))
    if first is None:
        raise UsageError(f"No column of {path} names image files, such as photos/1.jpg, relative to {path.parent}.")
    above = [n for n, row in enumerate(rows[:first]) if filled(row) > 1 and filled(row[column : column + 1])]
    if not above:
        return first, []
    number = max(reversed(above), key=lambda number: filled(rows[number]))
    return number + 1, rows[number]


def _tidy(frame: pd.DataFrame, names: list[str], source: str) -> pd.DataFrame:
    """Without stray spaces, and without the columns that have neither a name nor cells."""
    frame = frame.astype(str).apply(lambda column: column.str.strip())
    is_used = (frame != "").any().to_numpy() | np.array([bool(name.strip()) for name in names], bool)
    names = [name.strip() or f"{UNNAMED}{number + 1}" for number, name in enumerate(names)]
    frame = frame.set_axis(names, axis=1).loc[:, is_used]
    if frame.columns.has_duplicates:
        raise UsageError(f"{source} has two columns named {frame.columns[frame.columns.duplicated()][0]!r}.")
    return frame

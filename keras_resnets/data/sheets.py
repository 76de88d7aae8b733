"""From a table's file, as people save it, or from a DataFrame, to its cells under their headings."""

import csv
import io
import json
import re
from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from keras_resnets.data.finding import SAMPLE, Finder
from keras_resnets.errors import UsageError, some
from keras_resnets.images.formats import has_image_suffix
from keras_resnets.tasks.cells import Cells

UNNAMED = "column "  # and its number
_DELIMITERS = ",;\t|"
_COLUMNS_TO_TRY = 50  # for a file that exists

Rows = list[list[str]]


def file_cells(paths: list[Path], finder: Finder) -> Cells:
    """Of one table, or of its shards."""
    path = paths[0]
    try:
        if (suffix := path.suffix.lower()) in _FRAMES:
            return frame_cells(pd.concat(map(_FRAMES[suffix], paths)), str(path), first_row=1)
        return _spreadsheet_cells(path, finder) if suffix == ".xlsx" else _text_cells(path, finder)
    except UsageError:
        raise
    except UnicodeError as error:
        raise UsageError(f"{path} is not in UTF-8, so its names could be misread. Save it in UTF-8.") from error
    except Exception as error:  # each format's reader raises its own
        raise UsageError(f"{path} is damaged, or its rows differ in length: {error}") from error


def frame_cells(frame: pd.DataFrame, source: str, first_row: int = 0) -> Cells:
    """Python's values as text, with all rows. A list becomes JSON, and an image is kept apart."""
    frame = frame.reset_index(drop=pd.api.types.is_integer_dtype(frame.index) or frame.index.name in frame)
    frame = frame.astype(object).where(frame.notna(), "").set_axis(range(first_row, first_row + len(frame)))
    images = {str(name): column.map(_image) for name, column in frame.items() if any(map(_is_image, column[:SAMPLE]))}
    return Cells(_tidy(frame.map(_text), list(map(str, frame.columns)), source), source, images=images)


def _text(value: Any) -> str:
    if isinstance(value, list | tuple | set | np.ndarray):
        return json.dumps([str(item) for item in value], ensure_ascii=False)
    if isinstance(value, dict) and "path" in value:  # an image, as Hugging Face stores it
        return value["path"] or "an image"
    return "an image" if _is_image(value) else str(value)


def _image(value: Any) -> Any:
    return value.get("bytes") if isinstance(value, dict) else value


def _is_image(value: Any) -> bool:
    return isinstance(_image(value), bytes | Image.Image)


def _read_parquet(path: Path) -> pd.DataFrame:
    """Hugging Face numbers the classes, with -1 for none, and keeps their names in the file's metadata."""
    from pyarrow.parquet import read_schema

    frame = pd.read_parquet(path)
    stated = json.loads((read_schema(path).metadata or {}).get(b"huggingface", "{}"))
    for column, feature in stated.get("info", {}).get("features", {}).items():
        inner = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        if isinstance(inner, dict) and inner.get("_type") == "ClassLabel":
            name = dict(enumerate(inner["names"])).get
            frame[column] = frame[column].map(name if inner is feature else lambda row, name=name: list(map(name, row)))
    return frame


def _read_json_lines(path: Path) -> pd.DataFrame:
    options = {"dtype": False, "convert_dates": False, "precise_float": True}
    return pd.read_json(io.StringIO(_decoded(path), None), lines=True, **options)


_FRAMES: dict[str, Callable[[Path], pd.DataFrame]] = {".parquet": _read_parquet, ".jsonl": _read_json_lines}


def _decoded(path: Path) -> str:
    content = path.read_bytes()
    return content.decode(json.detect_encoding(content))


def _spreadsheet_cells(path: Path, finder: Finder) -> Cells:
    """Of the one sheet that names images."""
    sheets = pd.read_excel(path, sheet_name=None, header=None, dtype=str, na_filter=False)
    sheets = {name: frame.fillna("#N/A") for name, frame in sheets.items()}  # which stands for a formula's error
    rows = {name: frame[:SAMPLE].to_numpy().tolist() for name, frame in sheets.items()}
    named = [name for name in sheets if _first_image(rows[name], finder)] or list(sheets)[:1]
    if len(named) > 1:
        raise UsageError(f"The sheets {some(named)} of {path} each name images. Save the right one by itself.")
    return _under_header(sheets[named[0]], *_header(rows[named[0]], path, finder), path)


def _text_cells(path: Path, finder: Finder) -> Cells:
    text = _decoded(path)
    readings = {mark: _first_rows(text, mark) for mark in _DELIMITERS}
    delimiter = max(readings, key=lambda mark: _evidence(readings[mark], finder))
    start, header = _header(readings[delimiter], path, finder)
    width = max(map(len, readings[delimiter])) + 1
    options = {"dtype": str, "keep_default_na": False, "skipinitialspace": True, "skip_blank_lines": False}
    frame = pd.read_csv(io.StringIO(text, None), sep=delimiter, names=range(width), index_col=False, **options)
    cells = _under_header(frame.fillna(""), start, header, path)
    named = [column for column in cells.columns if column in map(str.strip, header)]
    for column in cells.columns[cells.columns.index(named[-1]) + 1 :] if named else ():
        cause = f"The header ends before it. Quote a cell with a {delimiter!r}."
        cells.refuse(cells.frame[column] != "", column, cause)
    return replace(cells, has_decimal_point=delimiter != ";")


def _under_header(frame: pd.DataFrame, start: int, header: list[str], path: Path) -> Cells:
    frame = frame.set_axis(range(1, len(frame) + 1)).iloc[start:]
    frame = _tidy(frame, [*header, *[""] * (frame.shape[1] - len(header))], str(path))
    if named := [column for column in frame if column in map(str.strip, header)]:
        frame = frame[(frame[named] != named).any(axis=1)]  # tables that were joined repeat their header
    return Cells(frame, str(path))


def _first_rows(text: str, delimiter: str) -> Rows:
    lines = io.StringIO(text[: 2**22], None)
    return list(islice(csv.reader(lines, delimiter=delimiter, skipinitialspace=True), SAMPLE))


def _evidence(rows: Rows, finder: Finder) -> tuple[int, int, int]:
    """For a delimiter: the rows that name a file, those that name any image, and those with several cells."""
    found = sum(any(map(finder.is_path, row[:_COLUMNS_TO_TRY])) for row in rows)
    several = [row for row in rows if len(row) > 1]
    return found, sum(any(map(has_image_suffix, row)) for row in several), len(several)


def _first_image(rows: Rows, finder: Finder) -> tuple[int, int] | None:
    """The row and the column of the first cell that names a file, or else of the first id."""
    cells = [(n, column, cell, len(row)) for n, row in enumerate(rows) for column, cell in enumerate(row)]
    for n, column, cell, width in cells:
        if (width > 1 and has_image_suffix(cell)) or (column < _COLUMNS_TO_TRY and finder.is_path(cell)):
            return n, column
    ids = [(n, column, cell) for n, column, cell, _ in cells if finder.is_name(cell)]
    distinct = {column: len({cell for _, own, cell in ids if own == column}) for column in {own for _, own, _ in ids}}
    return next(((n, column) for n, column, _ in ids if distinct[column] == max(distinct.values())), None)


def _header(rows: Rows, path: Path, finder: Finder) -> tuple[int, list[str]]:
    """Where the cells begin, and the fullest of the rows before the first image. A title or a note has fewer cells.

    A row that is like those below is no header, although it names no image.
    """
    if (place := _first_image(rows, finder)) is None:
        raise UsageError(
            f"No column of {path} names image files, such as photos/1.jpg, in or below {finder.folder}. "
            "If they lie elsewhere, name their folder with --images."
        )
    first, files = place
    rows = [[cell.strip() for cell in row] + [""] * (files + 1 - len(row)) for row in rows]

    def filled(row: list[str]) -> int:
        return sum(bool(cell) for column, cell in enumerate(row) if column != files)

    def recurs(row: list[str]) -> bool:
        """Whether each of its other cells is a number, or stands below in its column too."""
        below = {pair for other in rows[first:] if other != row for pair in enumerate(other)}
        others = [pair for pair in enumerate(row) if pair[1] and pair[0] != files]
        return bool(others) and all(pair in below or re.fullmatch(r"[-+]?[\d.,]+", pair[1]) for pair in others)

    def is_data(row: list[str]) -> bool:
        return recurs(row) and bool(re.search(r"[\d/\\]", row[files]) or not (row[files] or row is rows[0]))

    def may_be_header(row: list[str]) -> bool:
        least = min(filled(rows[first]), 1) if row[files] else max(filled(rows[first]), 1)
        return filled(row) >= least and not is_data(row)

    if above := [n for n in range(first) if may_be_header(rows[n])]:
        number = max(above, key=lambda n: (filled(rows[n]), not recurs(rows[n]), n))
        return number + 1, rows[number]
    return next((n for n in range(first) if is_data(rows[n])), first), []


def _tidy(frame: pd.DataFrame, names: list[str], source: str) -> pd.DataFrame:
    """Without stray spaces, and without the columns that have neither a name nor cells."""
    frame = frame.astype(str).apply(lambda column: column.str.strip())
    is_used = (frame != "").any().to_numpy() | np.array([bool(name.strip()) for name in names], bool)
    names = [name.strip() or f"{UNNAMED}{number + 1}" for number, name in enumerate(names)]
    frame = frame.set_axis(names, axis=1).loc[:, is_used]
    if frame.columns.has_duplicates:
        raise UsageError(f"{source} has two columns named {frame.columns[frame.columns.duplicated()][0]!r}.")
    return frame

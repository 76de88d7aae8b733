"""Tables with a row for each image: which column is the file, the label, the group and the split."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from keras_resnets.data import sheets
from keras_resnets.data.labelling import Labelled, Target
from keras_resnets.data.sets import column_key
from keras_resnets.data.splits import SPLIT_NAMES
from keras_resnets.errors import UsageError, some
from keras_resnets.tasks import MULTILABEL, task_named
from keras_resnets.tasks.cells import Cells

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
        return sheets.path_of(self._folder, self._names[number])


def read_table(table: Path | pd.DataFrame, target: Target) -> dict[str | None, Labelled]:
    """By split, if the table has a column for that, and otherwise under `None`."""
    if isinstance(table, Path):
        folder, cells = table.parent, sheets.file_cells(table, target.separator)
    else:
        folder, cells = Path(), sheets.frame_cells(table, "the DataFrame", target.separator)
    cells = replace(cells, frame=cells.frame[(cells.frame != "").any(axis=1)])
    if cells.frame.empty:
        raise UsageError(f"{cells.source} has no rows.")
    files, group, split = _file_column(cells, folder), _column(cells, target.group), _split_column(cells)
    columns = _label_columns(cells, target, [column for column in cells.columns if column not in (files, group, split)])
    labels, names = task_named(target.task).read(cells.of(columns))
    paths = _paths(cells, files)
    _check_repeats(cells, files, paths, labels)
    groups = None if group is None else cells.text(group).to_numpy(object)
    others = {
        column_key(name): cells.frame[name].to_numpy(object) for name in cells.columns if name not in (files, *columns)
    }
    splits = cells.frame[split].str.lower().map(SPLIT_NAMES).to_numpy() if split else np.full(len(paths), None)

    def part(rows: np.ndarray) -> Labelled:
        images = Files(folder, paths[rows].tolist())
        own = {name: values[rows] for name, values in others.items()}
        return Labelled(images, labels[rows], names, None if groups is None else groups[rows], columns, own)

    return {name: part(splits == name) for name in pd.unique(splits)}


def _find(cells: Cells, name: str) -> str | None:
    same = (column for column in cells.columns if column_key(column) == column_key(name))
    return name if name in cells.columns else next(same, None)


def _column(cells: Cells, name: str | None) -> str | None:
    if name is not None and _find(cells, name) is None:
        raise UsageError(f"{cells.source} has no column {name!r}. It has: {some(cells.columns, 30)}.")
    return name and _find(cells, name)


def _file_column(cells: Cells, folder: Path) -> str:
    sample = cells.frame.iloc[: sheets.SAMPLE]
    evidence = {
        column: (sum(sheets.names_a_file(folder, cell) for cell in values), sum(map(sheets.names_an_image, values)))
        for column, values in sample.items()
    }
    best = [column for column, found in evidence.items() if found == max(evidence.values())]
    if not any(evidence[best[0]]):
        raise UsageError(f"No column of {cells.source} names image files, such as photos/1.jpg.")
    if len(best) > 1 and len(best := [column for column in best if column.lower() in _USUAL_FILES] or best) > 1:
        raise UsageError(f"The columns {some(best)} of {cells.source} each name images. Call the right one 'image'.")
    return best[0]


def _paths(cells: Cells, column: str) -> pd.Series:
    paths = cells.text(column).str.replace("\\", "/")
    cells.refuse(paths.str.match("[a-z0-9]+://"), column, "That is an address. Download the image, and give its path.")
    if not Path("C:/").is_absolute():
        cells.refuse(paths.str.match("[A-Za-z]:/"), column, "That is on a Windows drive. Make it relative.")
    return paths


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
    named = [column for column in free if not column.startswith((sheets.UNNAMED, "Unnamed: "))]
    usual, choices = [column for column in named if column.lower() in _USUAL_LABELS], named or free
    if target.learned and named and usual != named:  # another name may well mean another thing
        lacking = f"{cells.source} lacks {some(target.learned)}, which the model learned."
        raise UsageError(f"{lacking} If it has another name there, pass --label: {some(choices, 30)}.")
    if len(choices) == 1 or (choices and target.task == MULTILABEL.name and all(map(cells.are_flags, choices))):
        return choices
    if len(usual) == 1:
        return usual
    raise UsageError(f"Name the column of {cells.source} with --label: {some(choices, 30) or 'it has no other'}.")


def _check_repeats(cells: Cells, files: str, paths: pd.Series, labels: np.ndarray) -> None:
    numbers, _ = paths.factorize()
    firsts = np.unique(numbers, return_index=True)[1][numbers]
    differs = (labels != labels[firsts]).reshape(len(labels), -1).any(axis=1)
    cause = "An earlier row gives that image another label. Give each image one row."
    cells.refuse(pd.Series(differs, paths.index), files, cause)

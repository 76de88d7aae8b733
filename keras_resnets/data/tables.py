"""Tables with a row for each image: which column is the file, the label, the group and the split."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from keras_resnets._support.files import PathLike, as_path
from keras_resnets._support.progress import note
from keras_resnets.data import sheets
from keras_resnets.data.finding import SAMPLE, Finder
from keras_resnets.data.labelling import Labelled, Target, read_labels
from keras_resnets.data.sets import column_key
from keras_resnets.data.splits import SPLIT_NAMES, split_in, words_of
from keras_resnets.errors import UnlabelledError, UsageError, some
from keras_resnets.images.formats import has_image_suffix
from keras_resnets.images.reading import Source
from keras_resnets.tasks import CLASSIFICATION, task_named
from keras_resnets.tasks.cells import Cells

_USUAL_LABELS = ("label", "labels", "class", "target")
_USUAL_FILES = ("image", "path", "file", "filename")
_WORDS_FOR_FILES = {*_USUAL_FILES, "img", "id"}
_SPLIT_COLUMNS = ("split", "set", "subset")


def read_table(
    table: list[Path] | pd.DataFrame, target: Target, split: str | None, may_be_all: bool = False
) -> dict[str | None, Labelled]:
    """By split, if the table has a column for that, and otherwise under `None`. `split` is what it was given as.

    If it `may_be_all` of a download, the folders that its files lie in may be the splits.
    """
    if isinstance(table, list):
        finder = Finder(target.images or table[0].parent)
        cells = sheets.file_cells(table, finder)
        split = split or split_in(table[0].stem)
    else:
        finder = Finder(target.images or Path(), may_search=bool(target.images))
        cells = sheets.frame_cells(table, "the DataFrame")
    cells = _without_blank_rows(cells)
    files, group, split_column = _file_column(cells, finder), _column(cells, target.group), _split_column(cells, target)
    free = [column for column in cells.columns if column not in (files, group, split_column)]
    columns = _label_columns(cells, target, free)
    cells = _without_unlabelled(cells, columns, split_column)
    labels, names = read_labels(cells.of(columns), target)
    splits = np.full(len(labels), None)
    if split_column:
        splits = cells.frame[split_column].str.lower().map(SPLIT_NAMES).to_numpy(object)
    if files in cells.images:
        images = cells.images[files][cells.frame.index].tolist()
    else:
        images = finder.files(_paths(cells, files, finder), [own or split for own in splits], cells.source)
        _check_repeats(cells, files, pd.Series(images.names, cells.frame.index), labels)
        if may_be_all and not split_column:
            splits = _splits_of_paths(images.names)
    groups = None if group is None else cells.text(group).to_numpy(object)
    others = {
        column_key(name): cells.frame[name].to_numpy(object) for name in cells.columns if name not in (files, *columns)
    }

    def part(rows: np.ndarray) -> Labelled:
        chosen = images if rows.all() else [images[row] for row in np.flatnonzero(rows).tolist()]
        own = {name: values[rows] for name, values in others.items()}
        return Labelled(chosen, labels[rows], names, None if groups is None else groups[rows], columns, own)

    return {name: part(splits == name) for name in pd.unique(splits)}


def read_answers(
    table: PathLike | pd.DataFrame, choose: Callable[[list[str]], list[str]], folders: list[Path]
) -> tuple[Sequence[Source], np.ndarray]:
    """The images of a table that a program wrote, and the numbers in the columns that a function chooses.

    Its paths start from its own folder, from one of `folders` or from the present one.
    """
    path = None if isinstance(table, pd.DataFrame) else as_path(table)
    finders = [Finder(folder) for folder in (*([path.parent] if path else []), *folders)]
    finders.append(Finder(Path(), may_search=False))
    cells = sheets.file_cells([path], finders[0]) if path else sheets.frame_cells(table, "the DataFrame")
    cells = _without_blank_rows(cells)
    searching = finders[-2:][0]
    finder = next((one for one in finders if any(map(one.is_path, cells.frame.iloc[0]))), searching)
    files = _file_column(cells, finder)
    columns = choose([column for column in cells.columns if column != files])
    values = np.column_stack([cells.numbers(column) for column in columns])
    images = finder.files(_paths(cells, files, finder), [None] * len(values), cells.source)
    _check_repeats(cells, files, pd.Series(images.names, cells.frame.index), values)
    return images, values


def _without_blank_rows(cells: Cells) -> Cells:
    frame = cells.frame[(cells.frame != "").any(axis=1)]
    if frame.empty:
        raise UsageError(f"{cells.source} has no rows.")
    return replace(cells, frame=frame)


def _find(cells: Cells, name: str) -> str | None:
    same = (column for column in cells.columns if column_key(column) == column_key(name))
    return name if name in cells.columns else next(same, None)


def _column(cells: Cells, name: str | None) -> str | None:
    if name is not None and _find(cells, name) is None:
        raise UsageError(f"{cells.source} has no column {name!r}. It has: {some(cells.columns, 30)}.")
    return name and _find(cells, name)


def _file_column(cells: Cells, finder: Finder) -> str:
    """The one with the most images, paths or, failing those, different ids."""
    sample = cells.frame.iloc[:SAMPLE]
    evidence = {
        column: (column in cells.images, sum(map(finder.is_path, values)), sum(map(has_image_suffix, values)))
        for column, values in sample.items()
    }
    if not any(map(any, evidence.values())):
        evidence = {column: (False, 0, sum(map(finder.is_name, set(values)))) for column, values in sample.items()}
    best = [column for column, found in evidence.items() if found == max(evidence.values())]
    if not any(evidence[best[0]]):
        raise UsageError(
            f"No column of {cells.source} names image files, such as photos/1.jpg. For ids, pass --images FOLDER."
        )
    best = [column for column in best if column.lower() in _USUAL_FILES] or best
    best = [column for column in best if _WORDS_FOR_FILES.intersection(words_of(column))] or best
    if len(best) > 1:
        raise UsageError(
            f"The columns {some(best)} of {cells.source} each name images. Rename the right one to 'image'."
        )
    return best[0]


def _paths(cells: Cells, column: str, finder: Finder) -> list[str]:
    paths = cells.text(column).str.replace("\\", "/")
    causes = {"[a-z0-9]+://": "That is an address. Download the image, and give its path."}
    if not Path("C:/").is_absolute():
        causes["[A-Za-z]:/"] = "That is on a Windows drive. Make it relative, or name the images' folder with --images."
    for pattern, cause in causes.items():
        if not paths.str.match(pattern).all() or not finder.is_name(paths.iloc[0]):
            cells.refuse(paths.str.match(pattern), column, cause)
    return paths.tolist()


def _split_column(cells: Cells, target: Target) -> str | None:
    """One that is named so and holds a split's name, or the only one that holds nothing but several such."""
    for column in filter(None, (_find(cells, name) for name in _SPLIT_COLUMNS)):
        if (known := cells.frame[column].str.lower().isin(SPLIT_NAMES)).any():
            cells.refuse(~known, column, "That column holds train, val or test.")
            return column
    asked = {_find(cells, name) for name in (*target.label, target.group or "")}
    kinds = {
        column: {SPLIT_NAMES.get(cell.lower()) for cell in values.unique()} for column, values in cells.frame.items()
    }
    found = [column for column, own in kinds.items() if len(own) > 1 and None not in own and column not in asked]
    if len(found) > 1:
        raise UsageError(
            f"The columns {some(found)} of {cells.source} each hold splits. Rename the right one to 'split'."
        )
    return found[0] if found else None


def _splits_of_paths(paths: list[str]) -> np.ndarray:
    found = [
        next((SPLIT_NAMES[part] for part in path.lower().split("/")[:-1] if part in SPLIT_NAMES), None)
        for path in paths
    ]
    return np.array(found if {"train"} < set(found) and None not in found else [None] * len(paths), object)


def _without_unlabelled(cells: Cells, columns: list[str], split_column: str | None) -> Cells:
    """Without a held-out split whose labels are all empty or -1, as a competition's test split has them."""
    is_empty = cells.frame[columns].isin(("", "-1", "?")).all(axis=1)
    if is_empty.all():
        raise UnlabelledError(f"{cells.source} has no labels under {some(columns)}.")
    if split_column:
        splits = cells.frame[split_column].str.lower().map(SPLIT_NAMES)
        unlabelled = is_empty.groupby(splits).transform("all") & (splits != "train")
        if unlabelled.any():
            names = some(splits[unlabelled].unique())
            note(f"Left out, as its images have no labels: the {names} split of {cells.source}")
        return replace(cells, frame=cells.frame[~unlabelled])
    return cells


def _label_columns(cells: Cells, target: Target, free: list[str]) -> list[str]:
    """Those that were asked for, or else those that the model learned, or else the only ones that it can be."""
    if target.label:
        names = [part for name in target.label for part in ([name] if _find(cells, name) else name.split(","))]
        if not any(_find(cells, name) for name in names):
            raise UnlabelledError(f"{cells.source} has no column {names[0]!r}. It has: {some(cells.columns, 30)}.")
        return list(dict.fromkeys(str(_column(cells, name)) for name in names))
    if target.learned and all(found := [_find(cells, name) for name in target.learned]):
        return list(map(str, found))
    named = [column for column in free if not column.startswith((sheets.UNNAMED, "Unnamed: "))]
    usual, choices = [column for column in named if column.lower() in _USUAL_LABELS], named or free
    if not free:
        raise UnlabelledError(f"{cells.source} has no column of labels.")
    if target.learned and named and usual != named:  # another name may well mean another thing
        lacking = f"{cells.source} lacks {some(target.learned)}, which the model learned."
        raise UsageError(f"{lacking} If it has another name there, pass --label: {some(choices, 30)}.")
    may_be_flags = not task_named(target.task).is_scaled and not (
        usual and len(choices) < 3 and target.task == CLASSIFICATION.name
    )
    are_flags = may_be_flags and all(map(cells.are_flags, choices))
    if are_flags and usual and target.task == CLASSIFICATION.name:  # as a class may be called "target"
        are_flags = bool(np.all(np.sum(cells.of(choices).flags() > 0, axis=1) == 1))
    if len(choices) == 1 or are_flags:
        return choices
    if len(usual) == 1:
        return usual
    raise UsageError(f"Name the column of {cells.source} with --label: {some(choices, 30)}.")


def _check_repeats(cells: Cells, files: str, paths: pd.Series, labels: np.ndarray) -> None:
    numbers, _ = paths.factorize()
    firsts = np.unique(numbers, return_index=True)[1][numbers]
    differs = (labels != labels[firsts]).reshape(len(labels), -1).any(axis=1)
    cause = "An earlier row gives that image another label. Give each image one row."
    cells.refuse(pd.Series(differs, paths.index), files, cause)

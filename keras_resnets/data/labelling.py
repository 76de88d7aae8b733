"""From each split's images and labels, however they were given, to `Data` with one list of classes."""

import re
from collections.abc import Mapping, Sequence, Sized
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from keras_resnets.data.sets import Data, column_key
from keras_resnets.data.splits import Split
from keras_resnets.errors import UsageError, some
from keras_resnets.images.reading import Source
from keras_resnets.tasks import CLASSIFICATION, MULTILABEL, task_named
from keras_resnets.tasks.cells import Cells, check_spellings
from keras_resnets.tasks.task import MAX_CLASSES, Labels


class Target(NamedTuple):
    """What the caller said about the labels. See `load_data`."""

    task: str = CLASSIFICATION.name
    label: tuple[str, ...] = ()
    group: str | None = None
    separator: str | None = None
    learned: tuple[str, ...] = ()  # the label columns of the model that the data is for
    classes: tuple[str, ...] = ()  # that model's
    images: Path | None = None
    is_task_known: bool = False  # and not only the default


class Labelled(NamedTuple):
    """One split, by itself."""

    images: Sequence[Source]
    labels: np.ndarray
    names: Sequence[str] | None = None
    groups: np.ndarray | None = None
    columns: Sequence[str] = ()  # of the labels
    other_columns: Mapping[str, np.ndarray] = {}


def labelled(images: Sequence[Source], labels: Any, target: Target, names: Any = None) -> Labelled:
    """From labels in an array or a list. `names` are those of the numbers, or of the columns."""
    names = None if names is None else np.asarray(names).astype(str).tolist()
    if not isinstance(labels, Sized) or len(labels) != len(images):
        raise UsageError(f"There are {len(images)} images, but labels of shape {np.shape(labels)}.")
    is_matrix = isinstance(labels, np.ndarray) and labels.ndim == 2 and labels.dtype.kind in "buif"
    if is_matrix and target.task == MULTILABEL.name and np.isin(np.asarray(labels), (0, 1)).all():  # it may be wide
        return Labelled(images, np.asarray(labels, np.int8), names)
    if target.task != CLASSIFICATION.name:
        return Labelled(images, *_by_task(labels, target, names))
    if isinstance(next(iter(labels), None), list | tuple | set) and not _is_table_of_numbers(labels):  # type: ignore[call-overload]
        return Labelled(images, *_by_task(labels, target, names))
    if (labels := flat_labels(np.asarray(labels), len(images))).dtype.kind == "U":
        names, labels = np.unique(labels, return_inverse=True)
        check_spellings(names.tolist(), "The list of labels")
        return Labelled(images, labels, names.tolist())
    if names is not None and labels.max() >= len(names):
        raise UsageError(f"There are {len(names)} class names, but labels as high as {labels.max()}.")
    return Labelled(images, labels, names)


def read_labels(cells: Cells, target: Target) -> Labels:
    cells = replace(cells, separator=target.separator).unpacked()
    if target.task == CLASSIFICATION.name and not target.is_task_known:
        cells.check_one_label()
    return task_named(target.task).read(cells)


def _by_task(labels: Any, target: Target, names: list[str] | None) -> tuple[np.ndarray, Sequence[str] | None]:
    """As the columns of a table. Lists of names are one column."""
    import pandas as pd

    from keras_resnets.data.sheets import frame_cells

    is_ragged = all(isinstance(row, list | tuple | set) for row in labels) and not _is_table_of_numbers(labels)
    frame = pd.DataFrame({0: labels} if is_ragged else labels, columns=None if is_ragged else names)
    values, found = read_labels(frame_cells(frame.reset_index(drop=True), "the labels"), target)
    return values, None if found == list(map(str, range(len(found or ())))) and values.ndim > 1 else found


def _is_table_of_numbers(rows: Any) -> bool:
    is_even = isinstance(rows, list | tuple) and len(set(map(len, rows))) == 1
    return is_even and not any(isinstance(value, str) for row in rows for value in row)


def flat_labels(labels: np.ndarray, count: int) -> np.ndarray:
    if labels.ndim not in (1, 2) or len(labels) != count:
        raise UsageError(f"There are {count} images, but labels of shape {labels.shape}.")
    if labels.ndim == 2 and labels.shape[1] > 1:
        if not (np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all()):
            raise UsageError(
                f"Labels of shape {labels.shape} must be one-hot, unless the task is multilabel or regression."
            )
        return labels.argmax(axis=1)
    labels = labels.reshape(count)
    if labels.dtype.kind == "O" and any(isinstance(label, float) and label % 1 > 0 for label in labels):
        labels = np.array([label for label in labels if isinstance(label, float)])
    if labels.dtype.kind in "SUO":
        names = np.array([label.decode() if isinstance(label, bytes) else str(label) for label in labels])
        names = np.char.strip(names)
        missing = np.isin(names, ("", "nan", "NaN", "<NA>", "NaT")) | [x is None for x in labels]
        if missing.any():
            raise UsageError(f"These images have no label: {some(np.flatnonzero(missing))}. Label or remove them.")
        return names
    if set(np.unique(labels).tolist()) == {-1, 1}:
        return labels.astype(int).astype(str)
    if (wrong := ~((labels >= 0) & (labels < MAX_CLASSES) & (labels == np.floor(labels)))).any():
        raise UsageError(
            f"Labels must be whole numbers from 0 to {MAX_CLASSES - 1:,}, not {labels[wrong][0]}. "
            "To predict numbers, pass --task regression."
        )
    return labels.astype(np.int64)


def joined(name: str, parts: Mapping[str, Labelled], target: Target) -> Data:
    first = next(iter(parts.values()))
    own = {split: _names(part) for split, part in parts.items()}
    everything = {name for names in own.values() for name in names}
    named, is_as_given = any(part.names is not None for part in parts.values()), len(set(own.values())) == 1
    if task_named(target.task).is_scaled and any(set(names) != everything for names in own.values()):
        raise UsageError(f"The splits have different targets: {some(sorted(everything))}.")
    if (first.columns and first.labels.ndim == 1) or not is_as_given:
        by_value = (first.columns or not named) and all(re.fullmatch(r"[-+]?\d+", name) for name in everything)
        classes = tuple(sorted(everything, key=(lambda name: (int(name), name)) if by_value else None))
    else:
        classes = own[next(iter(own))]
    numbers = {name: number for number, name in enumerate(classes)}
    splits = {split: Split(part.images, part.labels, part.groups, part.other_columns) for split, part in parts.items()}
    for split, names in own.items():
        if names != classes:
            splits[split] = splits[split].relabelled(np.array([numbers[name] for name in names], int), len(classes))
    columns = tuple(first.columns), target.separator, column_key(target.group or "")
    return Data(name, splits, classes, named, False, task_named(target.task), *columns)


def _names(part: Labelled) -> tuple[str, ...]:
    count = part.labels.shape[1] if part.labels.ndim == 2 else part.labels.max() + 1
    return tuple(map(str, range(count)) if part.names is None else part.names)

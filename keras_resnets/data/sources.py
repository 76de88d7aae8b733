"""Telling the kinds of data apart."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from keras_resnets._support.files import PathLike, as_path
from keras_resnets._support.progress import note
from keras_resnets.data import arrays, layouts
from keras_resnets.data.folders import has_classes, read_folder
from keras_resnets.data.labelling import Labelled, Target, joined, labelled
from keras_resnets.data.sets import Data
from keras_resnets.data.splits import SPLIT_NAMES
from keras_resnets.data.streams import read_dataset
from keras_resnets.data.tfds import read_tfds
from keras_resnets.errors import UnlabelledError, UsageError, check_choice
from keras_resnets.metadata import Card
from keras_resnets.tasks import CLASSIFICATION, MULTILABEL, task_named

_SPREADSHEETS = (".xls", ".ods", ".numbers")

Columns = str | Sequence[str]


def load_data(
    source: Any,
    *,
    label: Columns | None = None,
    task: str | None = None,
    group: Any = None,
    separator: str | None = None,
    images: PathLike | None = None,
    card: Card | None = None,
) -> Data:
    """Labelled images from any source that `train`, `evaluate` and the others take.

    Args:
        source: `"digits"`, a TensorFlow Datasets name, a folder of class folders or the root of a download, an
            `.npz` file, a `.csv`, `.tsv`, `.xlsx`, `.jsonl` or `.parquet` file, a DataFrame,
            a pair `(images, labels)` or `(paths, labels)`, or a `tf.data.Dataset`. The last four
            can be given for each split, as `{"train": ..., "val": ..., "test": ...}` or as `(train, test)`.
        label: A table's column to learn, or several. The default is the only one, or the one called `label`.
        task: `"classification"` for one label each, which is the default, `"multilabel"` or `"regression"`.
        group: A table's column, or else a value for each training image. Images that share one stay on one side
            of a split, and a model that has learned one is not scored on the others.
        separator: What stands between the names in a cell, for `"multilabel"`. The default is spaces.
        images: The folder of a table's images, if they are not in or below its own.
        card: A model's `card`, whose task, label, separator and group stand for those that are not given.
    """
    columns = (label,) if isinstance(label, str) else tuple(label or ())
    own_task = source.task.name if isinstance(source, Data) else card.task if card else None
    target = Target(task_named(task or own_task).name, columns, group if isinstance(group, str) else None, separator)
    target = target._replace(images=None if images is None else as_path(images), is_task_known=bool(task or own_task))
    if target.images and not target.images.is_dir():
        raise UsageError(f"--images needs a folder, and {images} is not one.")
    target = target._replace(classes=(card and card.class_names) or ())
    if card and card.task == target.task:
        target = target._replace(learned=card.label, separator=separator or card.separator)
    if separator is not None and (target.task != MULTILABEL.name or not separator):
        raise UsageError("--separator needs --task multilabel. It separates the labels within a cell.")
    data = source if isinstance(source, Data) else _read(source, target)
    if (columns or target.group or images) and (data is source or not data.label):
        raise UsageError(f"label, group and images are for the columns of a table, which {data.name} is not.")
    if group is not None and not target.group:
        data = data.grouped(group)
    return _for_task(data.grouped_as(card) if card else data, target)


def _read(source: Any, target: Target) -> Data:
    if isinstance(source, str | os.PathLike) and not is_table(source):
        return _from_text(source, target)
    if isinstance(source, tuple | list) and len(source) == 2 and all(map(_is_split, source)):
        source = {"train": source[0], "test": source[1]}
    sources = source if isinstance(source, dict) and source else {None: source}
    parts: dict[str, Labelled] = {}
    for name, split in sources.items():
        check_choice("split", name or "train", SPLIT_NAMES)
        parts |= _by_split(name and SPLIT_NAMES[name], _read_split(split, target, SPLIT_NAMES.get(name or "")))
    # Keras' image_dataset_from_directory numbers the classes of each folder by itself.
    if len({tuple(split.class_names) for split in sources.values() if _is_dataset(split) and _names(split)}) > 1:
        raise UsageError("The datasets have different class_names, so their labels disagree. Pass the folder instead.")
    names = next((part.names for part in parts.values() if part.names and not part.columns), None)
    if names and all(map(_is_dataset, sources.values())):  # a mapped dataset has lost them
        parts = {split: part._replace(names=part.names or names) for split, part in parts.items()}
    return joined(_name(next(iter(sources.values())), target), parts, target)


def _by_split(name: str | None, found: dict[str | None, Labelled]) -> dict[str, Labelled]:
    if name and found.keys() - {None, name}:
        raise UsageError(f"The table that is given as {name} has a column with other splits. Give it by itself.")
    return {own or name or "train": part for own, part in found.items()}


def _from_folder(root: Path, target: Target) -> Data:
    """Class folders come before tables, unless a table is asked for, or has the splits that the folders lack."""
    root = layouts.unwrapped(root, target.classes)
    wants_table = target.label or target.group or target.images or target.learned or task_named(target.task).is_scaled
    if wants_table or not has_classes(root):
        return _from_tables(root, tables, target) if (tables := layouts.tables_of(root)) else read_folder(root)
    tables = layouts.tables_of(root, [layouts.named_after_splits])
    try:
        data = read_folder(root)
    except UsageError as error:
        advice = f" Or name a column of {tables['train'][0]} with --label." if "train" in tables else ""
        raise UsageError(f"{error}{advice}") from None
    return _from_tables(root, tables, target) if len(data.splits) == 1 and {"train"} < tables.keys() else data


def _from_tables(root: Path, tables: layouts.Tables, asked: Target) -> Data:
    """The training table decides the columns. A held-out one that lacks them has no labels."""
    from keras_resnets.data.tables import read_table

    target = asked
    parts: dict[str, Labelled] = {}
    for name, paths in sorted(tables.items(), key=lambda item: item[0] != "train"):
        try:
            parts |= _by_split(
                name,
                read_table(
                    layouts.one_table(paths, target.label or target.learned), target, name, may_be_all=name is None
                ),
            )
        except UnlabelledError:
            if not parts:
                raise
            note(f"Left out, as its images have no labels: {paths[0]}")
        target = target._replace(label=tuple(next(iter(parts.values())).columns), is_task_known=True)
    return joined(_name(root / "train", asked), parts, target)


def _from_text(source: str | os.PathLike[str], target: Target) -> Data:
    path = as_path(source)
    if path.is_dir() and source != "":
        return _from_folder(path, target)
    if path.suffix.lower() in _SPREADSHEETS:
        raise UsageError(f"{path} is a spreadsheet. Save it as .xlsx, or its sheet as CSV UTF-8.")
    if path.is_file():
        return arrays.read_npz(path, target)
    if source == "digits":
        return arrays.digits()
    if isinstance(source, str) and re.fullmatch(r"[a-z]\w*(/[\w.=,-]+)?(:[\d.*]+)?", source):
        return read_tfds(source)
    raise UsageError(f"{source} does not exist.")


def _read_split(split: Any, target: Target, name: str | None) -> dict[str | None, Labelled]:
    if is_table(split):
        from keras_resnets.data.tables import read_table

        return read_table(split if hasattr(split, "columns") else [as_path(split)], target, name)
    if _is_dataset(split):
        return {None: labelled(*read_dataset(split), target, _names(split))}
    if isinstance(split, tuple | list) and len(split) == 2:
        return {None: labelled(arrays.as_images_or_paths(split[0]), split[1], target)}
    if isinstance(split, str | os.PathLike):
        raise UsageError(f"{split} {'is not a table' if as_path(split).exists() else 'does not exist'}.")
    raise UsageError(
        f"Data must be a name, a path, a table, (images, labels) or a tf.data.Dataset, not {type(split).__name__}."
    )


def _for_task(data: Data, target: Target) -> Data:
    """One label for each image is a case of several."""
    if (data.task.name, target.task) == (CLASSIFICATION.name, MULTILABEL.name):
        splits = {
            name: replace(split, labels=np.equal.outer(split.labels, np.arange(len(data.classes))).astype(np.int8))
            for name, split in data.splits.items()
        }
        return replace(data, splits=splits, task=MULTILABEL)
    if data.task.name != target.task:
        raise UsageError(f"{data.name} has the labels of {data.task.name}, and {target.task} needs a table of its own.")
    return data


def _name(source: Any, target: Target) -> str:
    """Of `coffee/train.csv` with the label `severity`, it is `coffee-severity`."""
    if not isinstance(source, str | os.PathLike):
        return "data"
    path = as_path(source).resolve()
    parts = [path.parent.name if path.stem.lower() in SPLIT_NAMES else path.stem, *target.label[:1]]
    return re.sub(r"[^\w.-]+", "_", "-".join(parts))[:80]


def _names(dataset: Any) -> list[str] | None:
    return getattr(dataset, "class_names", None)


def is_table(value: Any) -> bool:
    if isinstance(value, str | os.PathLike):
        return Path(value).suffix.lower() in layouts.TABLE_SUFFIXES and as_path(value).is_file()
    return hasattr(value, "columns") and hasattr(value, "iloc")


def _is_dataset(value: Any) -> bool:
    return hasattr(value, "element_spec") and not is_table(value)


def _is_split(value: Any) -> bool:
    is_pair = isinstance(value, tuple) and len(value) == 2 and not isinstance(value[0], str | os.PathLike)
    return is_pair or _is_dataset(value) or is_table(value)


def inputs_of(given: Any, data: Data) -> Iterator[Any]:
    """What some data was loaded from, which no result may replace."""
    sources = given.values() if isinstance(given, dict) else given if isinstance(given, tuple | list) else [given]
    yield from (as_path(source) for source in sources if isinstance(source, str | os.PathLike))
    yield from (image for split in data.splits.values() for image in split.images)

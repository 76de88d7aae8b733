"""Telling the kinds of data apart."""

import os
import re
from typing import Any

from keras_resnets._support.files import as_path
from keras_resnets.data import arrays
from keras_resnets.data.folders import read_folder
from keras_resnets.data.splits import SPLIT_NAMES, Data
from keras_resnets.data.streams import read_dataset
from keras_resnets.data.tfds import read_tfds
from keras_resnets.errors import UsageError, check_choice


def load_data(source: Any) -> Data:
    """Labelled images from any source that `train`, `evaluate` and the others take.

    Args:
        source: `"digits"`, a TensorFlow Datasets name, a folder of class folders, an `.npz` file, a pair
            `(images, labels)` of arrays, or a `tf.data.Dataset`. The last two can be given for each split,
            as `{"train": ..., "val": ..., "test": ...}` or as `(train, test)`.
    """
    if isinstance(source, Data):
        return source
    if isinstance(source, str | os.PathLike):
        return _from_text(source)
    if isinstance(source, tuple | list) and len(source) == 2 and all(map(_is_split, source)):
        source = {"train": source[0], "test": source[1]}
    splits = source if isinstance(source, dict) and source else {"train": source}
    for name in splits:
        check_choice("split", name, SPLIT_NAMES)
    pairs = {SPLIT_NAMES[name]: _read_split(split) for name, split in splits.items()}
    # Keras' image_dataset_from_directory numbers the classes of each folder by itself.
    names = {tuple(split.class_names) for split in splits.values() if hasattr(split, "class_names")}
    if len(names) > 1:
        raise UsageError("The datasets have different class_names, so their labels disagree. Pass the folder instead.")
    return arrays.labelled("data", pairs, names.pop() if names else None)


def _from_text(source: str | os.PathLike[str]) -> Data:
    path = as_path(source)
    if path.is_dir() and source != "":
        return read_folder(path)
    if path.is_file():
        return arrays.read_npz(path)
    if source == "digits":
        return arrays.digits()
    if isinstance(source, str) and re.fullmatch(r"[a-z]\w*(/[\w.=,-]+)?(:[\d.*]+)?", source):
        return read_tfds(source)
    raise UsageError(f"{source} does not exist.")


def _is_dataset(value: Any) -> bool:
    return hasattr(value, "element_spec")


def _is_split(value: Any) -> bool:
    return _is_dataset(value) or (isinstance(value, tuple) and len(value) == 2)


def _read_split(split: Any) -> tuple[Any, Any]:
    if _is_dataset(split):
        return read_dataset(split)
    if isinstance(split, tuple | list) and len(split) == 2:
        return arrays.as_images(split[0]), split[1]
    raise UsageError(f"Data must be a name, a path, (images, labels) or a tf.data.Dataset, not {type(split).__name__}.")

"""TensorFlow Datasets by name, read in place and in any order."""

import contextlib
import os
import sys
from array import array
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from keras_resnets._backend import private, startup
from keras_resnets._support import caches
from keras_resnets._support.progress import track
from keras_resnets.data.labelling import Target, joined, labelled
from keras_resnets.data.scanning import hash_of, stamp_of
from keras_resnets.data.sets import Data
from keras_resnets.data.splits import SPLIT_NAMES
from keras_resnets.errors import UsageError, some
from keras_resnets.images.reading import Record


def read_tfds(name: str) -> Data:
    _import_tfds(name)
    with private.impatient_tfds():
        builder = _prepared(name)
    image_key, label_key = _keys(builder.info)
    if (kind := builder.info.file_format.value) not in ("array_record", "tfrecord"):
        raise UsageError(f"{builder.name} is stored as {kind}. Prepare it as tfrecord.")
    pairs = {}
    for split in sorted(builder.info.splits.keys() & SPLIT_NAMES.keys()):  # workers must score them in one order
        if not _is_labelled(builder, split, label_key):
            continue
        records = _Records(builder, split, image_key, label_key)
        if len(numbers := np.flatnonzero(records.labels >= 0)):
            pairs[SPLIT_NAMES[split]] = [Record(records, n) for n in numbers.tolist()], records.labels[numbers]
    if not pairs:
        raise UsageError(f"{name} has no labelled train, validation or test split, only {some(builder.info.splits)}.")
    parts = {split: labelled(*pair, Target(), builder.info.features[label_key].names) for split, pair in pairs.items()}
    return replace(joined(builder.name, parts, Target()), is_public=True)


def _import_tfds(name: str) -> None:
    try:
        import tensorflow as tf
        import tensorflow_datasets  # noqa: F401
    except ImportError as error:
        raise UsageError(f"{name!r} is not a path, and data sets by name need TensorFlow and TFDS: {error}") from error
    if startup.backend() != "tensorflow":  # it would take the GPUs' memory at its first op
        with contextlib.suppress(RuntimeError):  # the caller has used it already
            tf.config.set_visible_devices([], "GPU")


def _prepared(name: str) -> Any:
    import tensorflow_datasets as tfds

    unknown = f"{name} does not exist as a folder or file, and is neither `digits` nor a TensorFlow Datasets name."
    try:
        builder = tfds.builder(name, data_dir=os.environ.get("TFDS_DATA_DIR"))  # TFDS reads it only on import
    except (tfds.core.DatasetNotFoundError, ValueError, TypeError) as error:
        raise UsageError(unknown) from error
    try:
        if not builder.is_prepared():
            _keys(builder.info)
            with contextlib.redirect_stdout(sys.stderr):
                builder.download_and_prepare()
    except UsageError:
        raise
    except Exception as error:  # each data set downloads in its own way
        raise UsageError(
            f"TensorFlow Datasets could not prepare {name}. Check the network, or download the files that it "
            f"names, or set TFDS_DATA_DIR to a folder with a prepared copy. It said: {error}"
        ) from error
    return builder


def _is_labelled(builder: Any, split: str, label_key: str) -> bool:
    """A test split with secret labels has -1 throughout, so its first few examples tell."""
    is_array_record = builder.info.file_format.value == "array_record"
    examples = builder.as_data_source(split) if is_array_record else builder.as_dataset(split)
    return any(example[label_key] >= 0 for example in islice(examples, 8))


def _keys(info: Any) -> tuple[str, str]:
    import tensorflow_datasets as tfds

    keys = info.supervised_keys or ("image", "label")
    kinds = (tfds.features.Image, tfds.features.ClassLabel)
    features = dict(info.features.items())
    if len(keys) != 2 or not all(isinstance(features.get(str(k)), kind) for k, kind in zip(keys, kinds, strict=True)):
        raise UsageError(f"{info.name} is not an image classification set. Its features are: {some(features)}.")
    return keys


class _Records:
    """The examples of a split by number. TFDS offers that for ArrayRecord files, but not for its TFRecords.

    To learn their places and labels takes a pass over the files, so both are cached for as long as those stay the same.
    """

    def __init__(self, builder: Any, split: str, image_key: str, label_key: str) -> None:
        kind = builder.info.file_format.value
        self._image_key = image_key
        self._paths = [Path(path) for path in builder.info.splits[split].filepaths]
        self._ends = np.cumsum(builder.info.splits[split].shard_lengths)
        self._source = builder.as_data_source(split).data_source if kind == "array_record" else None
        stamps = np.array([stamp_of(path) for path in self._paths], np.uint64)
        name = hash_of(str(Path(builder.data_dir).resolve()), split, label_key)
        index = caches.read(cache := caches.home() / f"tfds-version2-{name:016x}.npz")
        if np.array_equal(index.get("stamps", ()), stamps):
            self._places, self.labels = index["places"], index["labels"]
            return
        self._places = self._find_places() if self._source is None else np.empty(0)
        numbers = track(range(count := builder.info.splits[split].num_examples), "Indexing", count)
        self.labels = np.array([self.feature(number, label_key).int64_list.value[0] for number in numbers])
        with contextlib.suppress(OSError):  # a cluster's nodes may have no home to write to
            caches.write(cache, {"stamps": stamps, "places": self._places, "labels": self.labels})

    def _find_places(self) -> np.ndarray:
        """File, offset and length of each record: 8 bytes of length, a checksum of 4, the data, and 4 more."""
        places = array("q")
        for number, path in enumerate(self._paths):
            with path.open("rb") as file:
                while header := file.read(12):
                    length = int.from_bytes(header[:8], "little")
                    places.extend((number, file.tell(), length))
                    file.seek(length + 4, 1)
        return np.reshape(places, (-1, 3))

    def file_of(self, number: int) -> Path:
        return self._paths[np.searchsorted(self._ends, number, "right")]

    def feature(self, number: int, key: str) -> Any:
        import tensorflow as tf

        if self._source is not None:
            content = self._source[number]
        else:
            file_number, offset, length = self._places[number]
            with self._paths[file_number].open("rb") as file:
                file.seek(offset)
                content = file.read(length)
        return tf.train.Example.FromString(content).features.feature[key]

    def __call__(self, number: int) -> bytes:
        return self.feature(number, self._image_key).bytes_list.value[0]

"""A teacher, which is a model or a table of another tool's answers, as a function from images to answers."""

import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from keras_resnets._support import files
from keras_resnets._support.progress import note
from keras_resnets.data import Data, Split
from keras_resnets.data.manifest import Manifest
from keras_resnets.data.sources import is_table
from keras_resnets.errors import UsageError, some
from keras_resnets.images.reading import Source
from keras_resnets.inference import labels
from keras_resnets.inference.exported import ExportedModel
from keras_resnets.inference.opening import is_exported, load_model, open_classifier
from keras_resnets.inference.reading import Readable
from keras_resnets.metadata import Seen
from keras_resnets.migration.runs import seen_by
from keras_resnets.nets import identity
from keras_resnets.nets.net import net_of
from keras_resnets.tasks import CLASSIFICATION
from keras_resnets.zoo.loading import load_trained


class Teacher(NamedTuple):
    """Attributes:
    answers: A row for each image, with a column for each of the data's classes. It is NaN if the teacher has none.
    digest: It differs from any other teacher's.
    images: Those that a table has rows for.
    is_recorded: Whether a model knows which images it has learned.
    """

    answers: Callable[[Manifest], np.ndarray]
    digest: str
    seen: Seen = Seen()
    images: Sequence[Source] = ()
    is_recorded: bool = True


def open_teacher(source: Any, data: Data, unlabelled: Any) -> Teacher:
    return _from_table(source, data, unlabelled) if is_table(source) else _from_model(source, data)


def _from_model(source: Any, data: Data) -> Teacher:
    model = load_model(source) if is_exported(source) else load_trained(source).model
    classifier = open_classifier(model, None, "float32").for_task(data.task)
    columns = labels.outputs_for(classifier.card, classifier.outputs, data, np.arange(len(data.classes)))
    labels.check_named_alike(classifier.card, data)

    def answers(rows: Manifest) -> np.ndarray:
        found = np.full((len(rows), len(columns)), np.nan, np.float32)
        readable = Readable(rows.sources.tolist(), classifier.card.transform, classifier.channels)
        for numbers, images in readable.batches(classifier.batch_size, "Asking the teacher"):
            found[list(numbers)] = classifier(images)[:, columns]
        return _normalised(found, data)

    is_file = isinstance(model, ExportedModel)
    digest = hashlib.sha256(model.content).hexdigest()[:16] if is_file else identity.digest_of(net_of(model).weights)
    seen = classifier.card.seen
    return Teacher(answers, digest, seen_by(seen, data), is_recorded=seen.unrecorded != {})


def _from_table(table: Any, data: Data, unlabelled: Any) -> Teacher:
    """Its rows are matched with the images by their content."""
    from keras_resnets.data.tables import read_answers

    folders = [files.as_path(unlabelled)] if isinstance(unlabelled, str | Path) else []
    images, values = read_answers(table, lambda columns: labels.columns_for(columns, data), folders)
    if not data.task.is_scaled and not ((values >= 0) & (values <= 1)).all():
        raise UsageError("The teacher's table must hold probabilities from 0 to 1, and not percentages or logits.")
    if data.task is CLASSIFICATION and not (0 < values.sum(axis=1).min() <= values.sum(axis=1).max() < 1.25):
        raise UsageError("The probabilities in each row of the teacher's table must add up to 1.")
    scanned, failures = Data("teacher", {"train": Split(images, np.zeros(len(images), int))}, ()).scan()
    if len(failures) == len(images):
        raise UsageError(f"No image of the teacher's table can be read: {some(failures, 3)}")
    by_digest = dict(zip(scanned.digests.tolist(), _normalised(values.astype(np.float32), data), strict=True))
    by_digest.pop(0, None)  # of those that cannot be read
    note("A table does not say which images its teacher trained on. If any is held out here, the score is optimistic.")

    def answers(rows: Manifest) -> np.ndarray:
        lacking = np.full(len(data.classes), np.nan, np.float32)
        return np.array([by_digest.get(digest, lacking) for digest in rows.digests.tolist()]).reshape(-1, len(lacking))

    content = b"".join(digest.to_bytes(8) + row.round(4).tobytes() for digest, row in sorted(by_digest.items()))
    return Teacher(answers, hashlib.sha256(content).hexdigest()[:16], images=images)


def _normalised(answers: np.ndarray, data: Data) -> np.ndarray:
    """The teacher may know more classes than the data has."""
    if data.task is not CLASSIFICATION:
        return answers
    return (answers + 1e-20) / (answers + 1e-20).sum(axis=1, keepdims=True)

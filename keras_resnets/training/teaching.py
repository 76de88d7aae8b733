"""Knowledge distillation and pseudo-labels: which unlabelled images may train, and what each image's target is."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from keras_resnets._support.progress import note
from keras_resnets.data import Data, Split
from keras_resnets.data.manifest import Manifest
from keras_resnets.data.scanning import Keep, is_read
from keras_resnets.errors import UsageError, some
from keras_resnets.images.reading import Source, can_convert, name_of
from keras_resnets.tasks import linear
from keras_resnets.tasks.cells import UNKNOWN
from keras_resnets.training.teachers import Teacher

TEACHERS_SHARE = 0.5  # of a labelled image's target


class Lessons(NamedTuple):
    """The images that train, with their targets, which are their labels unless there is a teacher."""

    rows: Manifest
    targets: np.ndarray


def usable(sources: Sequence[Source], manifest: Manifest, channels: int, keep: Keep) -> Manifest:
    """The unlabelled images that can train: each once, and none that is like an image of the data which does not."""
    labels = np.zeros((len(sources), *manifest.labels.shape[1:]), manifest.labels.dtype)
    rows, failures = Data("unlabelled", {"train": Split(sources, labels)}, ()).scan(keep)
    fits = is_read(rows.scans) & can_convert(rows.scans["shape"][:, 2], channels)
    if not fits.all():
        names = failures or (name_of(sources, number) for number in np.flatnonzero(~fits).tolist())
        note(f"The model cannot read {np.sum(~fits):,} of the unlabelled images, so it skips: {some(names, 5)}")
    rows = replace(rows.take(fits), threshold=manifest.threshold)
    rows = rows.take(np.unique(rows.digests, return_index=True)[1])
    rows = rows.take(~np.isin(rows.digests, manifest.split("train").digests))
    leaks = rows.is_seen(manifest.take(manifest.splits != "train").as_seen())
    if leaks.any():
        note(f"{leaks.sum():,} unlabelled images are copies or look-alikes of held-out ones, and are left out.")
    return rows.take(~leaks)


def lessons_of(teacher: Teacher | None, labelled: Manifest, unlabelled: Manifest | None, classes: int) -> Lessons:
    if not teacher:
        return Lessons(labelled, labelled.labels)
    rows = labelled if unlabelled is None else labelled.joined(unlabelled)
    said, guessed = np.split(teacher.answers(rows), [len(labelled)])
    if len(lacking := np.flatnonzero(np.isnan(guessed).any(axis=1))):
        names = some((name_of(rows.sources, len(labelled) + number) for number in lacking.tolist()), 5)  # type: ignore[arg-type]
        raise UsageError(f"The teacher has no answer for {len(lacking):,} of the unlabelled images: {names}")
    given = linear.as_rows(labelled.labels, classes)
    is_unknown = (given == UNKNOWN) & (labelled.labels.dtype.kind != "f")
    mixed = np.where(is_unknown, said, given + TEACHERS_SHARE * (said - given))
    targets = np.concatenate([np.where(np.isnan(said), given, mixed), guessed])
    if labelled.labels.ndim == 1:  # for weighting the classes
        rows = replace(rows, labels=np.concatenate([labelled.labels, guessed.argmax(axis=1)]))
    return Lessons(rows, targets)

"""What a run says of its data before it starts."""

from collections.abc import Iterator

import numpy as np

from keras_resnets.data import Data
from keras_resnets.data.manifest import LEAKS, SEEN, Manifest
from keras_resnets.data.splits import memberships
from keras_resnets.errors import some
from keras_resnets.images.identity import THRESHOLD
from keras_resnets.images.reading import name_of

_SMALLEST, _CONFLICTS = 3, 5  # to name


def summary(data: Data, manifest: Manifest) -> Iterator[str]:
    counts = ", ".join(f"{count:,} in {name}" for name, count in manifest.counts.items())
    groups = len(np.unique(manifest.groups[manifest.groups != 0]))
    yield f"Found {len(manifest):,} images{f' in {groups:,} groups' if groups else ''}: {counts}."
    if not data.task.is_scaled:
        yield from _classes(data, manifest)
    yield from _look_alikes(data, manifest)
    if leaks := np.sum(manifest.splits == LEAKS):
        kinds = "copies or look-alikes of held-out ones" + ", or of their groups" * bool(groups)
        yield f"{leaks:,} training images are {kinds}, and are left out to prevent leakage."
    if seen := np.sum(manifest.splits == SEEN):
        yield f"The weights were trained on {seen:,} of the held-out images, or on look-alikes. Those are not scored."


def _classes(data: Data, manifest: Manifest) -> Iterator[str]:
    images, classes = memberships(manifest.labels)
    count = len(data.classes)
    trained = np.bincount(classes[manifest.splits[images] == "train"], minlength=count)[:count]
    held = np.bincount(classes[manifest.is_held_out[images]], minlength=count)[:count]
    present = np.flatnonzero(trained)
    smallest = present[np.argsort(trained[present], kind="stable")][:_SMALLEST]
    sizes = (
        f"{data.classes[n]} ({trained[n]:,} to train on{f', {held[n]:,} held out' * bool(held.any())})"
        for n in smallest
    )
    yield f"The smallest classes are {', '.join(sizes)}."
    if held.any() and len(lacking := present[held[present] == 0]):
        yield f"The score omits the classes without a held-out image: {some(data.classes[n] for n in lacking)}."


def _look_alikes(data: Data, manifest: Manifest) -> Iterator[str]:
    if manifest.threshold < THRESHOLD:
        yield (
            "Look-alikes would chain most of the images together, as the frames of a video or of a fixed camera do. So "
            "only closer copies count, and the score may be optimistic. Pass --group, or make the splits yourself."
        )
    has_signatures = manifest.signatures.any()  # tiny images have none, nor has a benchmark that stays whole
    kinds = "copies or look-alikes" if has_signatures else "exact copies"
    sets = manifest.look_alikes()
    if not sets:
        yield f"No images are {kinds} of others."
        return
    yield f"{sum(map(len, sets)):,} images are {kinds} of others, in {len(sets):,} sets."
    if conflicts := manifest.conflicts():
        yield f"In {len(conflicts):,} of those sets the labels conflict. keras-resnets check shows them all:"
    for rows in conflicts[:_CONFLICTS]:
        yield "  " + some((name_of(manifest.sources, row) for row in rows), 3)  # type: ignore[arg-type]

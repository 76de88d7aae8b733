"""The findings as one page of pictures."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from keras import ops

from keras_resnets import recipes
from keras_resnets._support import files, pages
from keras_resnets.checking.findings import Findings
from keras_resnets.data import Data
from keras_resnets.data.dataset import Cache, Dataset
from keras_resnets.data.manifest import Manifest
from keras_resnets.data.splits import memberships
from keras_resnets.images.identity import THRESHOLD
from keras_resnets.images.reading import Reader
from keras_resnets.images.transform import Transform
from keras_resnets.inference.pictures import picture
from keras_resnets.training import plan
from keras_resnets.training.augmentations import augment
from keras_resnets.training.batches import Colours, TrainingBatches
from keras_resnets.training.models import PHOTO_SIZE, SMALL_IMAGE, Profile
from keras_resnets.training.preparation import readers_for
from keras_resnets.training.sharding import Sharding

PAGE = files.Output("data check")
# The most that the page shows. The CSV file has all.
MOST = {"classes": 60, "sets": 8, "row": 6, "pictures": 24, "files": 200}
_BATCH, _SIDE = 12, 160


def write_report(
    path: Path,
    findings: Findings,
    data: Data,
    profile: Profile,
    manifest: Manifest,
    labels: dict[str, str],
    reader: Reader,
) -> None:
    """`labels` has each image's label by its name, in the manifest's order."""
    names, sources = list(labels), dict(zip(labels, manifest.sources, strict=False))
    whole = replace(reader, transform=replace(reader.transform, size=(_SIDE, _SIDE), mode="pad", fill=(238,)))
    values = {
        "data": data.name,
        "findings": findings,
        "labels": labels,
        "most": MOST,
        "splits": manifest.counts,
        "is_chained": manifest.threshold < THRESHOLD,
        "examples": {name: [names[n] for n in rows] for name, rows in _examples(findings, manifest).items()},
        "batch": _batch(data, profile, manifest, reader, list(labels.values())),
        "picture": cache(lambda name: pages.embedded(picture(whole(sources[name])))),
    }
    pages.write(path, __package__, PAGE, values)


def _examples(findings: Findings, manifest: Manifest) -> dict[str, list[int]]:
    """Some images of each class that are not alike, for the smallest classes if there are many."""
    images, classes = memberships(manifest.labels)
    counts = list(findings.classes.values())
    found = {}
    for number, name in sorted(enumerate(findings.classes), key=lambda item: counts[item[0]])[: MOST["classes"]]:
        own = images[classes == number]
        found[name] = own[np.unique(manifest.clusters[own], return_index=True)[1]][: MOST["row"]].tolist()
    return found


def _batch(data: Data, profile: Profile, manifest: Manifest, reader: Reader, labels: Sequence[str]) -> list[Any]:
    """A picture and a label for some images, resized and augmented as by a `train` without options."""
    is_photo = profile.suits_imagenet_weights
    size = (PHOTO_SIZE, PHOTO_SIZE) if is_photo else profile.size
    channels = reader.channels if is_photo else profile.channels
    outline = recipes.Outline((*size, channels), "cifar" if max(size) <= SMALL_IMAGE else "imagenet")
    recipe = plan.choose_recipe(plan.Request(None, {}), outline, is_photo, profile.images, data.task)
    rows = np.argsort(manifest.digests)[:_BATCH]
    transform = Transform(size, mode="squash", pixel_range=reader.transform.pixel_range)
    images = Dataset(manifest.take(rows), readers_for(transform, channels, recipe)["train"], Cache())
    (batch,) = TrainingBatches(images, rows, recipe, Sharding(len(rows), 1, [0]), 0, Colours.of(images)).at(0)
    tensors = {name: ops.convert_to_tensor(values) for name, values in batch.items()}
    seen = augment(ops.cast(tensors["images"], "float32"), recipe, tensors, tensors["fill"], on_device=True)
    pairs = zip(ops.convert_to_numpy(seen).clip(0, 255), batch["labels"].tolist(), strict=True)
    return [(pages.embedded(picture(image)), labels[row]) for image, row in pairs]

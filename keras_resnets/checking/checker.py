"""`check`: one scan and one forward pass."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import batched
from typing import Any

import numpy as np

from keras_resnets._support import files
from keras_resnets._support.progress import note
from keras_resnets.checking import probe
from keras_resnets.checking.findings import Findings, Row
from keras_resnets.checking.oddities import is_two_toned, oddities
from keras_resnets.checking.report import PAGE, write_report
from keras_resnets.data import Data, load_data
from keras_resnets.data.clusters import units_of, with_look_alikes
from keras_resnets.data.dataset import Cache
from keras_resnets.data.manifest import Manifest
from keras_resnets.data.scanning import is_read
from keras_resnets.data.sources import Columns, inputs_of
from keras_resnets.data.splits import memberships
from keras_resnets.errors import DownloadError, Failure, UnreadableError
from keras_resnets.images.reading import Reader, attempts_at, name_of
from keras_resnets.images.transform import Transform
from keras_resnets.training.models import PHOTO_NET, Profile
from keras_resnets.training.plan import pixel_range_of
from keras_resnets.zoo.loading import load_model

_COLUMNS = ("file", "problem", "label", "suggested", "detail")
TABLE = files.table("problems", ",".join(_COLUMNS))
SIZE = 160  # of the images that the features are of
_BATCH = 32
_FEWEST_OUTLIERS, _OUTLIERS = 10, 0.02  # to list


def check(
    data: Any,
    *,
    label: Columns | None = None,
    task: str | None = None,
    group: Any = None,
    separator: str | None = None,
    images: files.PathLike | None = None,
    report: files.PathLike | None = None,
    csv: files.PathLike | None = None,
    force: bool = False,
) -> Findings:
    """Find duplicates, conflicting and likely wrong labels, outliers and bad files. It changes none of the data.

    Args:
        data: Anything that `load_data` takes. All its splits are checked together.
        label: As for `load_data`, as are `task`, `group`, `separator` and `images`.
        report: An `.html` file that shows the findings as pictures.
        csv: A file with a row for each problem, for mending them.
        force: Replace those files although they are not earlier results.
    """
    given = data
    data = load_data(given, label=label, task=task, group=group, separator=separator, images=images)
    page, table = (
        kind.claim(path, force, inputs_of(given, data)) if path else None
        for kind, path in ((PAGE, report), (TABLE, csv))
    )
    profile, cache = Profile.of(data, None), Cache()
    reader = Reader(Transform((SIZE, SIZE), mode="squash"), 3 if profile.channels == 1 else profile.channels)
    scanned, failures = data.scan(lambda split, digest, pixels: cache.offer(reader, digest, pixels))
    if not (readable := is_read(scanned.scans)).any():
        raise UnreadableError(failures)
    names = np.array([name_of(scanned.sources, number) for number in range(len(scanned))], object)
    manifest, names = scanned.take(readable), names[readable]
    reader = replace(reader, transform=replace(reader.transform, pixel_range=pixel_range_of(manifest)))
    features, two_toned, others = _look_at(manifest, reader, cache)
    unreadable = [{"file": failure.image, "cause": failure.cause} for failure in failures]
    unreadable += [{"file": names[number], "cause": cause} for number, cause in others.items()]
    usable = np.delete(np.arange(len(manifest)), list(others))
    manifest, names = with_look_alikes(manifest.take(usable)), names[usable]

    labels = [_shown(data, label) for label in manifest.labels]
    odd = oddities(manifest, two_toned)
    findings = Findings(
        len(manifest),
        _counts(data, manifest),
        [names[rows].tolist() for rows in manifest.look_alikes()],
        [names[rows].tolist() for rows in manifest.conflicts()],
        [{"file": names[n], "label": labels[n]} | rest for n, rest in _suspects(data, manifest, features)],
        [{"file": names[n], "label": labels[n]} for n in _outliers(manifest, features)],
        [{"file": names[n], "label": labels[n], "cause": cause} for n, cause in odd.items()],
        unreadable,
    )
    by_name = dict(zip(names, labels, strict=True))
    if table:
        files.write_table(table, list(findings.rows(by_name)) or [dict.fromkeys(_COLUMNS, "")])
    if page:
        write_report(page, findings, data, profile, manifest, by_name, reader)
    return findings


def _look_at(manifest: Manifest, reader: Reader, cache: Cache) -> tuple[np.ndarray | None, np.ndarray, dict[int, str]]:
    """The features of the images that the net can take, whether each has two tones, and why it refuses others."""
    try:
        model = load_model({"depth": 18, "input_shape": (SIZE, SIZE, reader.channels)}, "imagenet")
        extract = probe.extractor(model)
    except DownloadError as error:
        note(f"Labels and outliers are not checked, as that needs the weights of {PHOTO_NET}. {error}")
        extract = None
    cached, digests, sources = cache.of(reader), manifest.digests.tolist(), manifest.sources.tolist()
    failures: dict[int, str] = {}

    def pixels_of(number: int) -> np.ndarray:
        return cached[digests[number]] if digests[number] in cached else reader(sources[number])

    def readable() -> Iterator[np.ndarray]:
        for number, result in enumerate(attempts_at(pixels_of, sources, range(len(sources)), "Checking images")):
            if isinstance(result, Failure):
                failures[number] = result.cause
            else:
                yield result

    features: list[np.ndarray] = []
    two_toned: list[bool] = []
    for batch in batched(readable(), _BATCH):
        two_toned += map(is_two_toned, batch)
        features += [extract(np.stack(batch))] if extract else []
    return probe.standardised(np.concatenate(features)) if features else None, np.array(two_toned), failures


def _counts(data: Data, manifest: Manifest) -> dict[str, int]:
    counts = np.bincount(memberships(manifest.labels)[1], minlength=len(data.classes)).tolist()
    return {} if data.task.is_scaled else dict(zip(data.classes, counts, strict=False))


def _suspects(data: Data, manifest: Manifest, features: np.ndarray | None) -> Iterator[tuple[int, Row]]:
    if features is None:
        return
    suggested, doubts = probe.opinion(data.task, features, manifest.labels, units_of(manifest))
    for number in np.argsort(-doubts, kind="stable")[: np.sum(doubts > 0)].tolist():
        yield number, {"suggested": _shown(data, suggested[number]), "doubt": round(float(doubts[number]), 3)}


def _outliers(manifest: Manifest, features: np.ndarray | None) -> list[int]:
    if features is None:
        return []
    most = max(_FEWEST_OUTLIERS, round(_OUTLIERS * len(manifest)))
    return np.argsort(-probe.strangeness(features, manifest.clusters), kind="stable")[:most].tolist()


def _shown(data: Data, label: np.ndarray) -> str:
    if data.task.is_scaled:
        return "; ".join(f"{value:.4g}" for value in label)
    return "; ".join(data.classes[number] for number in (np.flatnonzero(label > 0) if label.ndim else [label]))

"""Run and search folders of formats 1 and 2. They had no manifest, so their splits are drawn again as they were."""

import hashlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from keras_resnets._support import caches
from keras_resnets._support.progress import note
from keras_resnets.data import Data
from keras_resnets.data.clusters import least_connected, with_look_alikes
from keras_resnets.data.holdout import without_seen
from keras_resnets.data.manifest import LEAKS, SEEN, Manifest, deleted
from keras_resnets.data.scanning import SCAN, is_read
from keras_resnets.data.splits import strata_of
from keras_resnets.errors import UsageError
from keras_resnets.images.pixels import HighBitDepth, eight_bits
from keras_resnets.metadata import Seen
from keras_resnets.migration.models import FORMAT, check_format

Record = dict[str, Any]

# The length of each named recipe in format 1, whose records do not say what was asked for.
_FIRST_EPOCHS = {"fast": (30,), "finetune": (15,), "paper": (30, 90)}


def record_from(path: Path, record: Record) -> Record:
    """A `run.json` or a `search.json` in the present format.

    `defaults` are those of its release that have changed since, and `migrated` is how it recognises its data.
    """
    version = record["format"]
    check_format(path, version)
    if version == FORMAT:
        return record
    settings = dict(record["settings"])
    data, recipe = settings.pop("data"), settings["recipe"]
    defaults = {"resize": "crop"} if version == 1 else {}
    is_small = max(settings.get("transform", {}).get("size", (0,))) <= 64
    if settings.get("start") == "random" and (version == 1 or is_small):
        defaults["weights"] = "none"
    is_usual = recipe["steps"] or recipe["epochs"] in _FIRST_EPOCHS.get(recipe["name"], ())
    return record | {
        "format": FORMAT,
        "settings": settings,
        "asked": record.get("asked", {} if is_usual else {"epochs": recipe["epochs"]}),
        "defaults": defaults,
        "migrated": {"format": version, "fingerprint": data["fingerprint"] if isinstance(data, dict) else data},
    }


def run_manifest(folder: Path, record: Record, data: Data, scanned: Manifest, seen: Seen) -> Manifest:
    """A migrated run's own splits. Held-out images that look like its training images are no longer scored."""
    validation = record["settings"]["recipe"]["validation"]
    if record["migrated"]["format"] == 1:
        manifest = _split_1(data, scanned, validation)
    else:
        manifest, groups = _with_deleted(scanned, _groups_2(data), caches.read(folder / ".images.npz"))
        manifest = _split_2(manifest, groups, seen, validation)
    _check(folder, record, data, manifest)
    manifest = with_look_alikes(manifest)
    manifest = without_seen(manifest, manifest.seen().including(seen))
    if not manifest.is_held_out.any():
        raise UsageError(
            f"The weights in {folder} learn all their held-out images, or look-alikes of them. "
            "Start a new run, with another --out."
        )
    return manifest


def search_manifest(folder: Path, record: Record, data: Data, scanned: Manifest) -> Manifest:
    manifest = _search_split(record["migrated"]["format"], data, scanned)
    _check(folder, record, data, manifest.moving(manifest.splits == "test", SEEN))
    return manifest


def seen_by(seen: Seen, data: Data) -> Seen:
    """Weights of format 1 recorded no images, but know them if this is the data of the folder that they lie in."""
    if seen.unrecorded is None:
        return seen
    if (settings := seen.unrecorded) and "train" in data.splits:
        stored = settings["data"]["fingerprint"] if isinstance(settings["data"], dict) else settings["data"]
        scanned = data.scanned()
        for manifest in (_split_1(data, scanned, settings["recipe"]["validation"]), _search_split(1, data, scanned)):
            if _fingerprint_1(data.classes, manifest) == stored:
                return manifest.seen(ranked="tuner" in settings)
    advice = " An export's is in the JSON file that was written beside it." * bool(seen)
    note(f"These weights kept no record of their training images, so a score may include them.{advice}")
    return replace(seen, unrecorded=None)


def _check(folder: Path, record: Record, data: Data, manifest: Manifest) -> None:
    fingerprint = {1: _fingerprint_1, 2: _fingerprint_2}[record["migrated"]["format"]]
    if fingerprint(data.classes, manifest) != record["migrated"]["fingerprint"]:
        raise UsageError(f"{folder} was made with other images, labels or groups. Choose another --out.")


def _search_split(version: int, data: Data, manifest: Manifest) -> Manifest:
    if version == 1:
        manifest = _split_1(data, manifest.moving(manifest.splits == "test", SEEN), 0.1)
        return replace(manifest, order=np.arange(len(manifest), dtype=np.uint64))  # which its trials know
    groups = _groups_2(data)
    if len(data.splits) > 1:
        return _split_2(manifest, groups, Seen(), 0.2)
    manifest = _split_2(manifest, groups, Seen(), 0.0)
    held = manifest.splits == "test"
    places = _units_2(manifest.digests[held], groups[held]) / 2.0**64
    held[held] = (places < 0.1) | (places == places.min())
    return manifest.moving(held, "val")


def _split_1(data: Data, manifest: Manifest, validation: float) -> Manifest:
    """By each class's order in the listing, which was also the order of training."""
    trains = manifest.splits == "train"
    if ("val" in data.splits) if validation else len(data.splits) > 1:
        held = np.zeros(len(manifest), bool)
    else:
        train = data.split("train")
        labels = strata_of(train.labels)
        counts = np.bincount(labels)
        wanted = np.minimum(np.maximum(np.rint(counts * (validation or 0.2)), counts >= 3), counts - 1)
        wanted = wanted if wanted.max() >= 1 else np.minimum(1, counts - 1)
        held = trains.copy()
        held[trains] = train.ranks() < (wanted / np.maximum(counts, 1))[labels]
    order = np.where(trains & ~held, np.arange(len(manifest), dtype=np.uint64), manifest.digests)
    return replace(manifest.moving(held, "val" if validation else "test"), order=order)


def _fingerprint_1(classes: tuple[str, ...], manifest: Manifest) -> str:
    content = hashlib.sha256(repr(classes).encode())
    for name in sorted(manifest.counts):
        split = manifest.take(manifest.splits == name)
        content.update(name.encode() + split.labels.astype("<i8").tobytes())
        for image in split.sources:
            if isinstance(image, np.ndarray | HighBitDepth):
                content.update(eight_bits(image).tobytes())
            elif isinstance(image, Path) and image.exists():
                content.update(ascii((image.name, image.stat().st_size)).encode())
    return content.hexdigest()[:16]


def _groups_2(data: Data) -> np.ndarray:
    """Each image's hash, or 0. Only a table's groups were in any case."""
    import pandas as pd

    def hashed(names: np.ndarray) -> np.ndarray:
        texts = pd.Series(names, dtype=object)
        return pd.util.hash_array((texts.str.normalize("NFC").str.casefold() if data.group else texts).to_numpy(object))

    splits = data.splits.values()
    return np.concatenate([np.zeros(len(s), np.uint64) if s.groups is None else hashed(s.groups) for s in splits])


def _with_deleted(manifest: Manifest, groups: np.ndarray, listed: Record) -> tuple[Manifest, np.ndarray]:
    """With a row for each image that the run listed as it began, and that can no longer be read."""
    manifest, groups = manifest.take(readable := is_read(manifest.scans)), groups[readable]
    for key, rows in listed.items():
        rows = rows[~np.isin(rows["digest"], manifest.digests)]
        if len(rows) and rows["label"].shape[1:] == manifest.labels.shape[1:]:
            scans, splits = np.zeros(len(rows), SCAN), np.full(len(rows), key.removeprefix("version2."), "U5")
            scans["digest"] = digests = rows["digest"]
            lost = Manifest(
                deleted(len(rows)),
                scans,
                rows["label"].astype(manifest.labels.dtype),
                rows["group"],
                splits,
                splits,
                digests,
                digests,
            )
            columns = {name: values for name, values in vars(lost).items() if isinstance(values, np.ndarray)}
            joined: Any = {name: np.concatenate([getattr(manifest, name), values]) for name, values in columns.items()}
            manifest, groups = replace(manifest, **joined), np.concatenate([groups, rows["group"]])
    return manifest, groups


def _split_2(manifest: Manifest, groups: np.ndarray, seen: Seen, validation: float) -> Manifest:
    """Each image's digest or group decided its side alone."""
    given, digests = manifest.counts, manifest.digests
    is_copy = (manifest.splits == "train") & np.isin(digests, digests[manifest.is_held_out])
    manifest = manifest.moving(is_copy, LEAKS)
    if len(given) == 1 or (validation and "val" not in given):
        held = manifest.splits == "train"
        share = max(0.2, validation) if len(given) == 1 else validation
        held[held] = _draw_2(manifest.take(held), groups[held], share, seen)
        manifest = manifest.moving(held, "val" if validation else "test")
    return manifest.moving(manifest.is_held_out & seen.holds(digests, "train"), SEEN)


def _draw_2(pool: Manifest, groups: np.ndarray, share: float, seen: Seen) -> np.ndarray:
    units, strata = _units_2(pool.digests, groups), strata_of(pool.labels)
    unlearned = ~np.isin(units, units[seen.holds(pool.digests, "train")])
    held = unlearned & ((units / 2.0**64 < share) | np.isin(units, units[seen.holds(pool.digests, "val", "test")]))
    last = np.zeros(strata.max() + 1, np.uint64)
    np.maximum.at(last, strata, units)
    held &= ~np.isin(units, last[np.setdiff1d(strata, strata[~held])])
    if not held.any() and (spare := unlearned & ~np.isin(units, last)).any():
        return units == units[spare].min()
    return held


def _units_2(digests: np.ndarray, groups: np.ndarray) -> np.ndarray:
    return least_connected(groups, groups, digests) if groups.any() else digests


def _fingerprint_2(classes: tuple[str, ...], manifest: Manifest) -> str:
    content = hashlib.sha256(repr(classes).encode())
    for name in sorted(manifest.counts):
        split = manifest.split(name)
        labels = split.labels.astype("<i8") if split.labels.ndim == 1 else split.labels
        content.update(name.encode() + labels.tobytes() + split.digests.astype("<u8").tobytes())
    return content.hexdigest()[:16]

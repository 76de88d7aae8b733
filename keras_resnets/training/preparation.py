"""From a request to a plan, and from the plan to batches. Nothing here changes the model or the run folder."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from keras_resnets._support.progress import note
from keras_resnets.data import Data, holdout
from keras_resnets.data.dataset import Cache, Dataset, has_tf_data
from keras_resnets.data.manifest import SPLITS, Manifest
from keras_resnets.data.scanning import Keep, is_read
from keras_resnets.data.splits import strata_of
from keras_resnets.errors import UnreadableError, UsageError
from keras_resnets.images.pixels import Pixels
from keras_resnets.images.reading import Reader, Source, TrainingReader, can_convert, each
from keras_resnets.images.transform import Transform
from keras_resnets.inference.unseen import note_unknown_groups
from keras_resnets.metadata import Seen
from keras_resnets.migration import runs
from keras_resnets.nets.net import Net
from keras_resnets.recipes import Recipe
from keras_resnets.training import plan, sharding, teaching
from keras_resnets.training.batches import Colours, TrainingBatches
from keras_resnets.training.engines import Engine
from keras_resnets.training.models import Profile, needs_of
from keras_resnets.training.plan import Plan, Record, Request
from keras_resnets.training.run import RunFolder
from keras_resnets.training.sharding import Sharding
from keras_resnets.training.teachers import Teacher
from keras_resnets.training.teaching import Lessons


@dataclass(frozen=True)
class Prepared:
    data: Data  # with its classes in the order of the model's outputs
    plan: Plan
    channels: int
    cache: Cache
    streams: bool  # the training images would not fit in the cache

    def as_evaluated(self, rows: Manifest, is_a_sample: bool = False) -> Dataset:
        return Dataset(rows, Reader(self.plan.card.transform, self.channels), self.cache, is_a_sample=is_a_sample)

    def held_out(self) -> dict[str, Dataset]:
        manifest = self.plan.manifest
        return {name: self.as_evaluated(manifest.split(name)) for name in manifest.counts if name != "train"}


def prepare(
    request: Request,
    data: Data,
    profile: Profile,
    net: Net,
    engine: Engine,
    folder: RunFolder,
    teacher: Teacher | None,
    unlabelled: Sequence[Source],
) -> Prepared:
    """The recipe and the transform come before the scan, so that one decoding of an image also fills the cache."""
    stored, channels = folder.record, net.input_shape[2]
    size = profile.size_for(net)
    recipe = _recipe(request, data, len(unlabelled), net, size, engine, stored)
    transform = plan.choose_transform(request, net, size, data, recipe, stored)
    readers, cache = readers_for(transform, channels, recipe), Cache()
    streams = stored.get("streams", _would_stream(profile, readers["train"], cache))
    streams = engine.share({"streams": streams})["streams"]

    def keep(split: str, digest: int, pixels: Pixels) -> None:
        if not (streams and split == "train"):
            cache.offer(readers[split], digest, pixels)

    seen = runs.seen_by(net.card.seen, data).taught_by(teacher.seen if teacher else Seen())
    manifest = _manifest(data, request, recipe, profile, seen, folder, engine, keep)
    is_other_column = manifest.column and not seen.groups.keys() & {"", manifest.column}
    note_unknown_groups(seen, net.card.group, data.has_groups and not is_other_column)
    _check_channels(manifest, readers["val"])
    resolved = plan.resolve(request, net, data, manifest, recipe, transform, seen, stored)
    if teacher or len(unlabelled):
        rows = teaching.usable(unlabelled, manifest, channels, keep) if len(unlabelled) else None
        resolved = resolved.taught(teacher, rows)
    engine.workers.check_same(resolved.settings["data"]["fingerprint"], "images, labels or splits")
    return Prepared(data, resolved, channels, cache, streams)


def feed(prepared: Prepared, lessons: Lessons, engine: Engine, stored: Record) -> TrainingBatches:
    plan, cache = prepared.plan, prepared.cache
    recipe = plan.recipe
    readers = readers_for(plan.card.transform, prepared.channels, recipe)
    train = Dataset(lessons.rows, readers["train"], cache, prepared.streams and has_tf_data())
    is_enough = min(recipe.batch_size, len(train)) >= recipe.cpu_replicas * sharding.FEWEST_ON_A_CPU
    if is_enough and recipe.batch_size % recipe.cpu_replicas == 0 and not plan.request.sync_bn:
        engine.divide_cpu(recipe.cpu_replicas)
    shards = Sharding.of(recipe.batch_size, len(train), engine.replicas, engine.local_replicas)
    colours = Colours.stored_in(stored) or Colours.of(train)
    return TrainingBatches(train, plan.scale.targets(lessons.targets), recipe, shards, plan.request.seed, colours)


def readers_for(transform: Transform, channels: int, recipe: Recipe) -> dict[str, Reader]:
    readers = dict.fromkeys(SPLITS, Reader(transform, channels))
    return readers | {"train": TrainingReader(transform, channels, recipe.zoom[1])} if recipe.zoom else readers


def _recipe(
    request: Request, data: Data, unlabelled: int, net: Net, size: tuple[int, int], engine: Engine, stored: Record
) -> Recipe:
    """With its batch size, which also decides how many of the devices the engine uses."""
    labels = data.split("train").labels
    images, counts = len(labels) + unlabelled, np.unique(strata_of(labels), return_counts=True)[1]
    recipe = plan.choose_recipe(
        request, needs_of(net, size), net.is_trained, images, data.task, engine.accelerated, counts.max() / counts.min()
    )
    own = plan.stored_recipe(stored, request, recipe.name)
    recipe = own or recipe
    if request.validates and not recipe.validation and "val" not in data.splits:
        recipe = recipe.replace(validation=holdout.RANKING_SHARE)
    if "batch_size" in request.changes or (request.asked is None and recipe.batch_size % engine.replicas == 0):
        devices = sharding.devices_for(recipe.batch_size, engine.replicas, can_use_fewer=False)  # the caller's
    elif own or request.asked is None or (recipe.name == "paper" and engine.can_use_fewer):
        devices = sharding.devices_for(recipe.batch_size, engine.replicas, engine.can_use_fewer)
    else:
        batch_size, devices = sharding.default_batch(recipe.batch_size, images, engine.replicas, engine.can_use_fewer)
        recipe = recipe.replace(batch_size=batch_size)
    engine.use(devices)
    return recipe


def _would_stream(profile: Profile, reader: Reader, cache: Cache) -> bool:
    """Whether the training images are cropped anew at each step, and would not fit in the cache."""
    if not reader.zoom or reader.transform.mode == "pad" or reader.channels != 3 or not has_tf_data():
        return False
    shapes = [np.broadcast_to(0, header[:2]) for header in profile.headers]
    covering = [np.prod(reader.transform.covering(image, reader.zoom)) for image in shapes]
    kept = np.minimum(covering, [image.size for image in shapes]) if reader.transform.mode == "crop" else covering
    return bool(np.mean(kept) * reader.channels * profile.images > cache.room)


def _manifest(
    data: Data,
    request: Request,
    recipe: Recipe,
    profile: Profile,
    seen: Seen,
    folder: RunFolder,
    engine: Engine,
    keep: Keep,
) -> Manifest:
    """A stored run's own, which may by now lack a few files, or else a new one."""
    stored = folder.record
    scanned, failures = data.scan(keep, engine.workers)
    earlier = folder.load_manifest() if stored else None
    if earlier and (found := earlier.found_in(scanned, stored["status"] == "unfinished" or request.is_a_fold)):
        for failure in failures:
            note(f"Cannot read {failure}")
        return found
    if "migrated" in stored and not earlier:
        return runs.run_manifest(folder.path, stored, data, scanned, seen)
    if failures:
        raise UnreadableError(failures)
    if earlier:
        new = np.sum(~np.isin(scanned.digests, earlier.digests))
        gone = np.sum(~np.isin(earlier.digests, scanned.digests))
        counts = f" (new images: {new:,}, missing ones: {gone:,})" if new or gone else ""
        raise UsageError(f"{folder.path} was made with other images, labels or splits{counts}. Choose another --out.")
    validation = None if request.folds else recipe.validation
    return holdout.for_training(scanned, seen, validation, recipe.name == "paper" and profile.is_benchmark)


def _check_channels(manifest: Manifest, reader: Reader) -> None:
    """What seemed transparency to the scan may be a band, which only the model's own reader can tell."""
    is_doubtful = is_read(manifest.scans) & ~can_convert(manifest.scans["shape"][:, 2], reader.channels)
    stretching = replace(reader, transform=replace(reader.transform, pixel_range=(0, 1)))
    for _ in each(stretching, manifest.sources[is_doubtful].tolist(), "Checking channels"):
        pass

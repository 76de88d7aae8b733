"""Reading a run's images, and sharing its batches among the replicas."""

import math
from typing import NamedTuple

from keras_resnets.data import Data, holdout
from keras_resnets.data.decoding import SPARE, Reader, centre_reader, whole_reader
from keras_resnets.data.images import DIGEST_SIZE, Source, check_channels, digest, load, read
from keras_resnets.data.ledger import Ledger, stamp_of
from keras_resnets.data.shelf import Decoded, Shelf
from keras_resnets.data.splits import identify
from keras_resnets.data.transform import Transform
from keras_resnets.errors import UsageError
from keras_resnets.nets.model import ResNet
from keras_resnets.recipes import Recipe
from keras_resnets.training.batches import Colours, Sharding, TrainingBatches
from keras_resnets.training.distort import QuickTransform
from keras_resnets.training.engines import Engine
from keras_resnets.training.job import Job
from keras_resnets.training.scoring import HeldOut

FEWEST_FOR_BN = 32  # images of a replica on a CPU


class Fed(NamedTuple):
    batches: TrainingBatches
    held_out: HeldOut


def meet(data: Data, readers: tuple[Reader, Reader], shelf: Shelf, ledger: Ledger, has_begun: bool) -> None:
    """Learn each image's digest, from the ledger or else by the same decoding that fills the shelf.

    In a run that has begun, a file that has gone bad stays what it was, so that the data is still the run's.
    """
    to_train = set(map(id, data.split("train").images))

    def known_by(source: Source) -> int:
        stamp, reader = stamp_of(source), readers[id(source) not in to_train]
        try:
            found = digest(pixels := load(source, at_least=DIGEST_SIZE))
        except Exception:  # decoders raise all kinds
            if not has_begun or (earlier := ledger.recall(source, even_if_changed=True)) is None:
                raise
            return earlier
        may_be_a_band = reader.channels in (2, 4) and pixels.shape[2] < reader.channels  # what seemed transparency
        check_channels(load(source, reader.channels) if may_be_a_band else pixels, reader.channels)
        shelf.offer(source, pixels, reader)
        ledger.enter(source, stamp, found)
        return found

    identify(*data.splits.values(), by=known_by, recall=ledger.recall)


def readers_for(transform: Transform, channels: int, recipe: Recipe) -> tuple[Reader, Reader]:
    """For the training images and for the held-out ones. The first decodes as a digest does, if that is enough."""
    centre = centre_reader(transform, channels)
    if not recipe.zoom:
        return centre, centre
    at_least = max(DIGEST_SIZE, round(max(transform.size) * max(recipe.zoom[1], SPARE)))
    quick = QuickTransform(**vars(transform)) if channels <= 4 else transform
    return Reader(quick, channels, at_least, recipe.zoom[1]), centre


def feed(job: Job, engine: Engine, shelf: Shelf, colours: Colours | None) -> Fed:
    """A new model takes its normalisation from the training images' colours, unless it was given one."""
    model, train, recipe = job.net.model, job.data.split("train"), job.recipe
    transform, channels = job.net.card.transform, job.net.input_shape[2]
    reader, centre = readers_for(transform, channels, recipe)
    if job.version > 1:
        images = Decoded(train.images, reader, shelf, reader.use)
    elif recipe.zoom:
        images = Decoded(train.images, whole_reader(transform, channels, recipe.zoom[1], spare=1), shelf, "train")
    else:  # format 1 cropped an image even if it had the right size
        images = Decoded(train.images, lambda source: transform.centre(read(source, channels)), shelf, "train")
    crop = (reader.transform if job.version > 1 else transform).crop
    labels, sharding = job.scale.targets(train.labels), _sharding(job, len(train), engine)
    batches = TrainingBatches(images, labels, recipe, crop, sharding, job.seed, colours or Colours.of(images))
    if isinstance(model, ResNet) and not model.is_trained:
        estimates = {"mean": batches.colours.mean, "std": batches.colours.std}
        model.normalize_with(**{name: value for name, value in estimates.items() if name not in model.card.given})
    held_out = holdout.scorable(job.data, job.memory)
    return Fed(batches, {name: (Decoded(part.images, centre, shelf), part.labels) for name, part in held_out.items()})


def _sharding(job: Job, images: int, engine: Engine) -> Sharding:
    batch_size, replicas = job.recipe.batch_size, job.recipe.cpu_replicas
    if batch_size % replicas == 0 and min(batch_size, images) >= replicas * FEWEST_FOR_BN and not job.sync_bn:
        engine.divide_cpu(replicas)
    if batch_size % engine.replicas:
        raise UsageError(f"The batch size, {batch_size}, must be a multiple of the {engine.replicas} replicas.")
    everything = math.ceil(images / engine.replicas) * engine.replicas
    return Sharding(min(batch_size, everything), engine.replicas, engine.local_replicas)

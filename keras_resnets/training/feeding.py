"""Reading a run's images, and sharing its batches among the replicas."""

import math

from keras_resnets.data import holdout
from keras_resnets.data.decoding import SPARE, Decoded, centre_reader, whole_reader
from keras_resnets.data.images import read
from keras_resnets.errors import UsageError
from keras_resnets.nets.model import ResNet
from keras_resnets.training.batches import Sharding, TrainingBatches
from keras_resnets.training.engines import Engine
from keras_resnets.training.job import Job
from keras_resnets.training.scoring import HeldOut

FEWEST_FOR_BN = 32  # images of a replica on a CPU


def feed(job: Job, engine: Engine) -> tuple[TrainingBatches, HeldOut]:
    """Decode every split. A new model takes its normalisation from the training images, unless it was given one."""
    model, train = job.net.model, job.data.split("train")
    transform, channels = job.net.card.transform, job.net.input_shape[2]
    centre = centre_reader(transform, channels)
    if job.recipe.zoom:
        spare = 1 if job.version == 1 else SPARE
        images = Decoded(train.images, whole_reader(transform, channels, job.recipe.zoom[1], spare))
    elif job.version == 1:  # which cropped an image even if it had the right size
        images = Decoded(train.images, lambda source: transform.centre(read(source, channels)))
    else:
        images = Decoded(train.images, centre)
    labels, sharding = job.scale.targets(train.labels), _sharding(job, len(train), engine)
    batches = TrainingBatches(images, labels, job.recipe, transform, sharding, job.seed)
    if isinstance(model, ResNet) and not model.is_trained:
        estimates = {"mean": batches.colours.mean, "std": batches.colours.std}
        model.normalize_with(**{name: value for name, value in estimates.items() if name not in model.card.given})
    held_out = holdout.scorable(job.data, job.memory)
    return batches, {name: (Decoded(split.images, centre), split.labels) for name, split in held_out.items()}


def _sharding(job: Job, images: int, engine: Engine) -> Sharding:
    batch_size, replicas = job.recipe.batch_size, job.recipe.cpu_replicas
    if batch_size % replicas == 0 and min(batch_size, images) >= replicas * FEWEST_FOR_BN and not job.sync_bn:
        engine.divide_cpu(replicas)
    if batch_size % engine.replicas:
        raise UsageError(f"The batch size, {batch_size}, must be a multiple of the {engine.replicas} replicas.")
    everything = math.ceil(images / engine.replicas) * engine.replicas
    return Sharding(min(batch_size, everything), engine.replicas, engine.local_replicas)

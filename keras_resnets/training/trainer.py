"""`train`: from data and a few choices to a finished run folder."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import keras

from keras_resnets._backend import hardware
from keras_resnets._support import files, records
from keras_resnets._support.progress import note
from keras_resnets.data import Data, holdout, load_data
from keras_resnets.data.decoding import SPARE, Decoded, centre_reader, whole_reader
from keras_resnets.data.images import read
from keras_resnets.errors import UsageError, check_count
from keras_resnets.inference.evaluation import score
from keras_resnets.inference.forward import classifier_of
from keras_resnets.nets.layers import overriding
from keras_resnets.nets.model import ResNet
from keras_resnets.recipes import Recipe
from keras_resnets.training import plan
from keras_resnets.training.batches import Sharding, TrainingBatches
from keras_resnets.training.engines import Engine, create_engine
from keras_resnets.training.flat import FlatNet
from keras_resnets.training.job import Job, lay_out, own_recipe, parsed, request
from keras_resnets.training.loop import HeldOut, Loop
from keras_resnets.training.run import Run, RunFolder, versions
from keras_resnets.training.step import Step


def train(
    data: Any,
    model: keras.Model | files.PathLike | dict[str, Any] | None = None,
    *,
    weights: files.PathLike | None = None,
    recipe: Recipe | str | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    image_size: plan.ImageSize | None = None,
    resize: str | None = None,
    precision: str = "auto",
    seed: int = 0,
    out: files.PathLike | None = None,
    strategy: Any = None,
    xla: bool | None = None,
    sync_bn: bool = False,
) -> Run:
    """Train a model into a run folder, or continue the run that is there.

    Args:
        data: Anything that `load_data` takes.
        model: Anything that `load_model` takes. A name, or a dict of builder keywords, gets its input shape
            and classes from the data. A model object is trained in place, unless it needs a fresh head or
            another shape: `Run.model` is always the result. Any `keras.Model` from pixels to one number for each
            class will do. The default is ResNet-20 for images of up to
            64 pixels, and ResNet-18 for larger ones.
        weights: The weights to start from, as the builders take them, or `"none"`. With no model and no recipe
            either, your own images of more than 64 pixels start from `"imagenet"`.
        recipe: `"fast"`, `"paper"`, `"finetune"` or a `Recipe`. The default is `"finetune"` for a model
            that is already trained, and otherwise `"fast"`.
        epochs: In place of the recipe's. Its schedule is stretched to fit.
        batch_size: In place of the recipe's. It counts the images on all devices together.
        image_size: The height and width of the model's input, as `128`, `(128, 256)` or `"128x256"`.
        resize: How an image gets that size: `"squash"`, `"pad"` or `"crop"`. The default is to squash, but the
            `paper` recipe crops, and a model that knows the classes keeps its way.
        precision: `"auto"` is mixed where the hardware has it. Also `"float32"`, `"mixed"`, `"bfloat16"`
            and `"float16"`. The weights are float32 in any case.
        seed: Decides the initial weights, the order of the data and the augmentation. It is also passed to
            `keras.utils.set_random_seed`.
        out: The run folder, by default `runs/DATA-MODEL`.
        strategy: A `tf.distribute` strategy. The default uses the workers in `TF_CONFIG`, or all local GPUs.
        xla: Whether XLA compiles the step. By default it does on GPUs.
        sync_bn: Whether BN normalises over the whole batch, and not over each replica's share. This turns
            XLA off.

    Raises:
        UsageError: If the folder holds a run with other settings, or is in use.
        DivergedError: If the loss stops being finite.
    """
    return train_in_format(records.RUN.version, **locals())


def train_in_format(
    version: int,
    data: Any,
    model: Any,
    *,
    weights: files.PathLike | None = None,
    recipe: Recipe | str | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    image_size: plan.ImageSize | None = None,
    resize: str | None = None,
    precision: str = "auto",
    seed: int = 0,
    out: files.PathLike | None = None,
    strategy: Any = None,
    xla: bool | None = None,
    sync_bn: bool = False,
) -> Run:
    """`version` is the format of a new folder. A search keeps to its own, so that its trials stay comparable."""
    check_count("seed", seed, low=0, high=2**32 - 1)
    if sync_bn and xla:
        raise UsageError("XLA cannot compile the exchange between replicas that sync_bn needs. Use one of them.")
    engine = create_engine(strategy, False if sync_bn else xla)  # workers must connect before any other op
    policy = hardware.choose_policy(precision, engine.xla)
    hardware.keep_freed_memory()
    data = load_data(data)
    profile = plan.Profile.of(data, image_size)
    keras.utils.set_random_seed(int(seed))
    gets_weights = model is None and weights is None and recipe is None and profile.suits_imagenet_weights
    if gets_weights and not _began_from_scratch(_folder(out, data, plan.PHOTO_NET), engine):
        net = plan.pretrained_for_photos(profile)
    else:
        net = plan.choose_model(model, None if weights == "none" else weights, profile)
    asked = request(recipe, epochs=epochs, batch_size=batch_size)
    recipe = plan.choose_recipe(
        recipe, plan.needs_of(net), net.is_trained, len(data.split("train")), epochs=epochs, batch_size=batch_size
    )
    path = _folder(out, data, net.name)
    with RunFolder.open(path if 0 in engine.local_replicas else None) as folder:
        stored = engine.share(folder.record)
        version, recipe = stored.get("format", version), own_recipe(stored, asked, recipe)
        job = Job(net, *lay_out(net, data, recipe, resize, version), recipe, precision, seed, sync_bn, version)
        plan.check_classes(job.data)
        settings = job.settings()
        if stored:
            records.check_settings(
                path, ({"changes": {}} if version == 1 else {}) | parsed(stored["settings"]), settings
            )
        batches, held_out = _read(job, engine)
        with _training_mode(job, policy):
            # Synchronised BN exchanges sums between replicas, which a loop or a skipped branch cannot hold.
            flat = FlatNet(net, None if sync_bn else engine.scan)
            step = Step(flat, recipe, engine.replicas, scales_loss=policy == "mixed_float16")
            loop = Loop(engine, step, batches, held_out, folder)
            if not (was_finished := folder.is_finished):
                note(f"Training {net.name} on {data.name} by the {recipe.name} recipe, in {policy}.")
                folder.update(
                    format=version,
                    status="unfinished",
                    model=net.name,
                    data=data.name,
                    classes=job.data.classes,
                    precision=policy,
                    xla=engine.xla,
                    replicas=engine.replicas,
                    batch_size=batches.sharding.batch_size,
                    versions=versions(),
                    asked=asked,
                    settings=settings,
                )
            results, failure = loop.finish()
        flat.unpack(loop.state)
        net.card = replace(net.card, memory=job.memory.after(**job.data.parts()))
        if not (was_finished and folder.has_tables):
            folder.save_tables()
        if was_finished:
            note(f"{path} holds this run, finished.")
        else:
            _conclude(job, folder, results, loop.images_per_second)
    if failure:
        raise failure
    return Run(path, net.model, folder.history, folder.record)


def _folder(out: files.PathLike | None, data: Data, model: str) -> Path:
    return files.as_path(out or Path("runs", f"{data.name}-{model}"))


def _began_from_scratch(folder: Path, engine: Engine) -> bool:
    """Whether the folder holds a run of format 1, which started from random weights by default."""
    record = engine.share(files.json_object(folder / records.RUN.record))
    return record.get("format") == 1 and record.get("settings", {}).get("start") == "random"


def _read(job: Job, engine: Engine) -> tuple[TrainingBatches, HeldOut]:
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
    sharding = _sharding(job.recipe.batch_size, len(train), engine)
    batches = TrainingBatches(images, train.labels, job.recipe, transform, sharding, job.seed)
    if isinstance(model, ResNet) and not model.is_trained:
        estimates = {"mean": batches.colours.mean, "std": batches.colours.std}
        model.normalize_with(**{name: value for name, value in estimates.items() if name not in model.card.given})
    held_out = holdout.scorable(job.data, job.memory)
    return batches, {name: (Decoded(split.images, centre), split.labels) for name, split in held_out.items()}


def _conclude(job: Job, folder: RunFolder, results: dict[str, Any], images_per_second: float | None) -> None:
    """A run that diverged has no results. The record comes last, as it says that all else is there."""
    folder.save_model(job.net)
    if folder.path and (views := job.recipe.views) != "center" and results:
        for name, split in holdout.scorable(job.data, job.memory).items():
            results[name][f"{views}_accuracy"] = score(classifier_of(job.net, "float32"), split, views).accuracy
    folder.update(
        status="finished" if results else "diverged",
        images_per_second=images_per_second,
        last_epoch=folder.history[-1] if folder.history else {},
        results=results,
    )


def _sharding(batch_size: int, images: int, engine: Engine) -> Sharding:
    if batch_size % engine.replicas:
        raise UsageError(f"The batch size, {batch_size}, must be a multiple of the {engine.replicas} replicas.")
    everything = math.ceil(images / engine.replicas) * engine.replicas
    return Sharding(min(batch_size, everything), engine.replicas, engine.local_replicas)


@contextmanager
def _training_mode(job: Job, policy: str) -> Iterator[None]:
    """The layers as the step must trace them. The model is left as it was."""
    net = job.net
    frozen = [norm for norm in net.norms if norm in net.backbone and job.recipe.freeze_bn]
    with (
        overriding(net.body, dtype_policy=policy),
        overriding(net.norms, synchronized=job.sync_bn),
        overriding(frozen, trainable=False),
    ):
        yield

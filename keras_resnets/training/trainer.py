"""`train`: from data and a few choices to a finished run folder."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import keras

from keras_resnets._backend import hardware, startup
from keras_resnets._support import files, records
from keras_resnets._support.progress import note
from keras_resnets.data import Data, holdout, load_data, roster
from keras_resnets.data.shelf import Shelf
from keras_resnets.data.sources import Columns
from keras_resnets.errors import DivergedError, UsageError, check_count
from keras_resnets.inference.evaluation import score
from keras_resnets.inference.forward import classifier_of
from keras_resnets.nets.layers import overriding
from keras_resnets.recipes import CPU_REPLICAS, FAST, Recipe
from keras_resnets.training import engines, plan
from keras_resnets.training.batches import Colours
from keras_resnets.training.callbacks import Callbacks, need_validation
from keras_resnets.training.engines import Engine
from keras_resnets.training.feeding import Fed, feed, meet, readers_for
from keras_resnets.training.flat import FlatNet
from keras_resnets.training.job import Job, lay_out, own_recipe, request, view_of
from keras_resnets.training.loop import Loop
from keras_resnets.training.run import ROSTER, Run, RunFolder, versions
from keras_resnets.training.scale import Scale
from keras_resnets.training.scoring import Scorer
from keras_resnets.training.step import Step


def train(
    data: Any,
    model: keras.Model | files.PathLike | dict[str, Any] | None = None,
    *,
    label: Columns | None = None,
    task: str | None = None,
    group: Any = None,
    separator: str | None = None,
    weights: files.PathLike | None = None,
    recipe: Recipe | str | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    lr: float | None = None,
    changes: Mapping[str, Any] | None = None,
    image_size: plan.ImageSize | None = None,
    resize: str | None = None,
    callbacks: Sequence[keras.callbacks.Callback] | None = None,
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
        label: As for `load_data`, as are `task`, `group` and `separator`.
        weights: The weights to start from, as the builders take them, or `"none"`. With no model and no recipe
            either, your own images of more than 64 pixels start from ImageNet weights.
        recipe: `"fast"`, `"paper"`, `"finetune"` or a `Recipe`. The default is `"finetune"` for a model
            that is already trained, and otherwise `"fast"`.
        epochs: In place of the recipe's. Its schedule is stretched to fit. More than a finished run has extend it.
        batch_size: In place of the recipe's. It counts the images on all devices together.
        lr: In place of the recipe's peak learning rate.
        changes: Other values for any of the recipe's fields, such as `{"mixup": 0.2}`.
        image_size: The height and width of the model's input, as `128`, `(128, 256)` or `"128x256"`.
        resize: How an image gets that size: `"squash"`, `"pad"` or `"crop"`. The default is to squash, but the
            `paper` recipe crops, and a model that knows the classes keeps its way.
        callbacks: Keras' own. They are told the training and validation scores, and never those of the test split.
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
    check_count("seed", seed, low=0, high=2**32 - 1)
    if sync_bn and xla:
        raise UsageError("XLA cannot compile the exchange between replicas that sync_bn needs. Use one of them.")
    engines.connect_workers(strategy)
    data, callbacks = load_data(data, label=label, task=task, group=group, separator=separator), callbacks or ()
    profile, validates = plan.Profile.of(data, image_size), need_validation(callbacks, data.task.metric)
    if profile.suits_cpu_replicas and weights in (None, "none") and recipe in (None, FAST.name):
        startup.leave_cores_to(CPU_REPLICAS)
    engine = engines.create_engine(strategy, False if sync_bn else xla)
    if sync_bn and engine.replicas > 1 and keras.backend.backend() != "tensorflow":
        raise UsageError("sync_bn needs KERAS_BACKEND=tensorflow.")
    policy = hardware.choose_policy(precision, engine.xla)
    hardware.keep_freed_memory()
    keras.utils.set_random_seed(int(seed))
    gets_weights = model is None and weights is None and recipe is None and profile.suits_imagenet_weights
    if gets_weights and not _began_from_scratch(_folder(out, data, plan.PHOTO_NET), engine):
        net = plan.pretrained_for_photos(profile)
    else:
        net = plan.choose_model(model, None if weights == "none" else weights, profile)
    changes = plan.changes_of(changes, epochs=epochs, batch_size=batch_size, learning_rate=lr)
    asked, images = request(recipe, changes), len(data.split("train"))
    recipe = plan.choose_recipe(recipe, plan.needs_of(net), net.is_trained, images, **changes)
    if validates and asked is not None and "sizes" not in asked:  # a score after small images would mislead them
        recipe = recipe.replace(sizes=(1.0,))
    path = _folder(out, data, net.name)
    with RunFolder.open(path if 0 in engine.local_replicas else None) as folder:
        stored = engine.share(folder.record)
        version, recipe = stored.get("format") or _format_for(path), own_recipe(stored, asked, recipe)
        if validates and not recipe.validation and "val" not in data.splits:
            recipe = recipe.replace(validation=holdout.RANKING_SHARE)
        view, shelf = view_of(net, data, recipe, resize, version), Shelf()
        with folder.ledger(path) as ledger:
            meet(data, readers_for(view, net.input_shape[2], recipe), shelf, ledger, has_begun=bool(stored))
        if stored.get("status") == "unfinished":
            data = roster.completed(data, path / ROSTER)
        elif folder.path and not stored:
            roster.save(data, path / ROSTER)
        job = lay_out(net, data, recipe, view, version, precision=precision, seed=seed, sync_bn=sync_bn)
        plan.check_classes(job.data)
        is_longer = bool(stored) and job.extends(path, stored)
        loop = _loop(job, engine, policy, folder, callbacks, feed(job, engine, shelf, Colours.stored_in(stored)))
        if is_longer:
            folder.keep_result(loop.position, loop.steps)
        if not (was_finished := folder.is_finished and not is_longer):
            where = f"in {policy}, on {', '.join(engine.devices)}"
            note(f"Training {net.name} on {data.name} by the {recipe.name} recipe, {where}.")
            hardware.note_idle_gpu()
            folder.update(
                format=version,
                status="unfinished",
                model=net.name,
                data=data.name,
                task=data.task.name,
                classes=job.data.classes,
                precision=policy,
                xla=engine.xla,
                devices=engine.devices,
                replicas=engine.replicas,
                batch_size=loop.batches.sharding.batch_size,
                colours=loop.batches.colours.plain(),
                versions=versions(),
                asked=asked,
                settings=job.settings(),
            )
        results, failure = _finish(job, loop)
        if not (was_finished and folder.has_tables):
            folder.save_tables()
        if was_finished:
            note(f"{path} holds this run, finished.")
        else:
            _conclude(job, loop, results)
    if failure:
        raise failure
    return Run(path, net.model, folder.history, folder.record)


def _folder(out: files.PathLike | None, data: Data, model: str) -> Path:
    return files.as_path(out or Path("runs", f"{data.name}-{model}"))


def _format_for(folder: Path) -> int:
    """That of a new run. A search's trial has the search's own, so that all its trials stay comparable."""
    search = files.json_object(folder.parent.parent / records.SEARCH.record) if folder.parent.name == "trials" else {}
    return search.get("format", records.RUN.version)


def _began_from_scratch(folder: Path, engine: Engine) -> bool:
    """Whether the folder holds a run of format 1, which started from random weights by default."""
    record = engine.share(files.json_object(folder / records.RUN.record))
    return record.get("format") == 1 and record.get("settings", {}).get("start") == "random"


def _loop(job: Job, engine: Engine, policy: str, folder: RunFolder, callbacks: Sequence[Any], fed: Fed) -> Loop:
    tracing = partial(_training_mode, job, policy)
    with tracing():
        # Synchronised BN exchanges sums between replicas, which a loop or a skipped branch cannot hold.
        flat = FlatNet(job.net, None if job.sync_bn else engine.scan, job.scale)
    step = Step(flat, job.recipe, job.data.task, engine.replicas, scales_loss=policy == "mixed_float16")
    scorer = Scorer(engine, step, fed.held_out, fed.batches.sharding)
    return Loop(scorer, fed.batches, folder, Callbacks(callbacks, engine, flat), tracing)


def _finish(job: Job, loop: Loop) -> tuple[dict[str, Any], DivergedError | None]:
    """Leaves the result in the model. Gives its scores on each held-out split, or else why there are none."""
    net, step, first_card = job.net, loop.scorer.step, job.net.card
    first = {kind: step.flat.pack(kind) for kind in ("weights", "averages")} if loop.callbacks else None
    net.card = replace(first_card, memory=job.memory.after(**job.data.parts()), temperature=1.0)
    results, failure, temperature = {}, None, 1.0
    try:
        loop.finish(loop.engine.share({"step": loop.folder.first_step})["step"])
        if job.recipe.calibrate and "val" in loop.scorer.held_out and net.head and not step.task.is_scaled:
            temperature = loop.scorer.temperature()
        results = {split: loop.score(split, temperature) for split in loop.scorer.held_out}
    except DivergedError as error:
        failure = error
    except BaseException:  # the same call with the same model must find the run to be the same
        net.card = first_card
        if first:
            step.flat.unpack(first)
        raise
    step.flat.unpack(loop.state)
    if temperature != 1:
        Scale(std=1 / temperature).apply(net.head)
        net.card = replace(net.card, temperature=temperature)
    return results, failure


def _conclude(job: Job, loop: Loop, results: dict[str, Any]) -> None:
    """A run that diverged has no results. The record comes last, as it says that all else is there."""
    (folder := loop.folder).save_model(job.net)
    if folder.path and (views := job.recipe.views) != "center" and results:
        for name, split in holdout.scorable(job.data, job.memory).items():
            readable = split.take(loop.scorer.held_out[name][0].still_readable())
            metric, found = job.data.task.metric.name, score(classifier_of(job.net, "float32"), readable, views)
            results[name][f"{views}_{metric}"] = getattr(found, metric)
    folder.update(
        status="finished" if results else "diverged",
        images_per_second=loop.images_per_second,
        last_epoch=folder.history[-1] if folder.history else {},
        temperature=job.net.card.temperature,
        results=results,
    )


@contextmanager
def _training_mode(job: Job, policy: str) -> Iterator[None]:
    """The layers as the step must trace them. The model is left as it was."""
    net, recipe = job.net, job.recipe
    first_to_train = min(recipe.frozen_stages, max(net.backbone.values(), default=0))
    frozen = [norm for norm in net.norms if norm in net.backbone and recipe.freeze_bn]
    frozen += [layer for layer, stage in net.backbone.items() if stage < first_to_train and layer in net.leaves]
    with (
        overriding(net.body, dtype_policy=policy),
        overriding(net.norms, synchronized=job.sync_bn),
        overriding(dict.fromkeys(frozen), trainable=False),
    ):
        yield

"""`train`: from data and a few choices to a finished run folder."""

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import keras

from keras_resnets._backend import hardware, startup
from keras_resnets._support import files
from keras_resnets._support.progress import note
from keras_resnets.data import Data, holdout, load_data
from keras_resnets.data.sources import Columns
from keras_resnets.errors import DivergedError, UsageError, check_count
from keras_resnets.nets.layers import overriding
from keras_resnets.nets.model import ResNet
from keras_resnets.nets.net import Net
from keras_resnets.recipes import CPU_REPLICAS, FAST, Recipe
from keras_resnets.tasks import task_named
from keras_resnets.training import engines, recording
from keras_resnets.training.batches import Colours
from keras_resnets.training.callbacks import Callbacks, need_validation
from keras_resnets.training.detection import fit_detector
from keras_resnets.training.engines import Engine
from keras_resnets.training.flat import FlatNet
from keras_resnets.training.folds import cross_validate
from keras_resnets.training.loop import Loop
from keras_resnets.training.models import ImageSize, Profile, choose_model, pretrained_for_photos
from keras_resnets.training.plan import Plan, Request, changes_of, check_classes
from keras_resnets.training.preparation import Fed, Prepared, feed, prepare
from keras_resnets.training.run import Run, RunFolder, peek
from keras_resnets.training.scale import Scale
from keras_resnets.training.scoring import Scorer
from keras_resnets.training.step import Step

MAX_FOLDS = 100


def train(
    data: Any,
    model: keras.Model | files.PathLike | dict[str, Any] | None = None,
    *,
    label: Columns | None = None,
    task: str | None = None,
    group: Any = None,
    separator: str | None = None,
    images: files.PathLike | None = None,
    weights: files.PathLike | None = None,
    recipe: Recipe | str | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    lr: float | None = None,
    changes: Mapping[str, Any] | None = None,
    image_size: ImageSize | None = None,
    resize: str | None = None,
    callbacks: Sequence[keras.callbacks.Callback] | None = None,
    precision: str = "auto",
    seed: int = 0,
    out: files.PathLike | None = None,
    strategy: Any = None,
    xla: bool | None = None,
    sync_bn: bool = False,
    folds: int | None = None,
) -> Run:
    """Train a model into a run folder, or continue the run that is there.

    Args:
        data: Anything that `load_data` takes.
        model: Anything that `load_model` takes. A name, or a dict of builder keywords, gets its input shape
            and classes from the data. A model object is trained in place, unless it needs a fresh head or
            another shape: `Run.model` is always the result. Any `keras.Model` from pixels to one number for each
            class will do. The default is ResNet-20 for images of up to
            64 pixels, and ResNet-18 for larger ones.
        label: As for `load_data`, as are `task`, `group`, `separator` and `images`.
        weights: The weights to start from, as the builders take them, or `"none"`. With no model and no recipe
            either, your own images of more than 64 pixels start from ImageNet weights.
        recipe: `"fast"`, `"paper"`, `"finetune"` or a `Recipe`. The default is `"finetune"` for a model
            that is already trained, and otherwise `"fast"`.
        epochs: In place of the recipe's. Its schedule is stretched to fit. More than a finished run has extend it.
        batch_size: In place of the recipe's. It counts the images on all devices together, and must divide among
            them. By default it is fitted to them.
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
        sync_bn: Whether batch norm normalises over the whole batch, and not over each replica's share. This turns
            XLA off.
        folds: Cross-validate in so many folds first. The model then learns all the training images, and `evaluate`
            scores each of them by the fold that did not.

    Raises:
        UsageError: If the folder holds a run with other settings, or is in use. The model is then as it was.
        DivergedError: If the loss stops being finite.
    """
    check_count("seed", seed, low=0, high=2**32 - 1)
    engines.connect_workers(strategy)
    data = load_data(data, label=label, task=task, group=group, separator=separator, images=images)
    changes = changes_of(changes, epochs=epochs, batch_size=batch_size, learning_rate=lr)
    validates = need_validation(callbacks or (), data.task.metric)
    if folds is not None:
        check_count("folds", folds, low=2, high=MAX_FOLDS)
        if callbacks or os.environ.get("TF_CONFIG"):
            raise UsageError("folds works on one machine, and without callbacks, which would mix the folds' results.")
    check_classes(data, data.split("train").labels)
    request = Request(recipe, changes, resize, precision, seed, sync_bn, validates, folds)
    return _train(request, _Means(model, weights, image_size, callbacks or (), strategy, xla), data, out)


class _Means(NamedTuple):
    """What a run is made with."""

    model: Any
    weights: Any
    image_size: ImageSize | None
    callbacks: Sequence[keras.callbacks.Callback]
    strategy: Any
    xla: bool | None


def _train(request: Request, means: _Means, data: Data, out: files.PathLike | None) -> Run:
    """Open the run, scan, split and resolve, compare with what is stored, apply to the model, and loop."""
    profile = Profile.of(data, means.image_size)
    engine = _start_engine(request, profile, means.weights, means.strategy, means.xla)
    policy = hardware.choose_policy(request.precision, engine.xla)
    keras.utils.set_random_seed(int(request.seed))
    net = _starting_model(means.model, means.weights, request, profile, engine, out)
    path = _folder(out, data.name, net.name)

    with RunFolder.open(path, engine) as folder:
        prepared = prepare(request, data, profile, net, engine, folder)
        plan = prepared.plan
        is_longer = plan.extends(path, folder.record)
        temperature = _train_folds(request, means, prepared, net, folder) if request.folds else None
        fed = feed(prepared, engine, folder.record)
        with net.undone_on_error():
            _apply(plan, net, fed.batches.colours)
            loop = _loop(plan, net, engine, policy, folder, means.callbacks, fed)
            if is_longer:
                folder.keep_result(loop.position, loop.steps)
            was_finished = folder.is_finished and not is_longer
            if not was_finished:
                recording.begin(prepared, net, policy, loop)
            results, failure = _finish(plan, net, loop, temperature)
            if not failure:
                detector = fit_detector(
                    net, plan.manifest, lambda rows: loop.scorer.features(prepared.as_evaluated(rows))
                )
                net.card = replace(net.card, detector=detector)
        if not (was_finished and folder.has_tables):
            folder.save_tables()
        if was_finished:
            note(f"{path} holds this run, finished.")
        else:
            recording.conclude(prepared, net, loop, results, has_diverged=bool(failure))
    if failure:
        raise failure
    return Run(path, net.model, folder.history, folder.record)


def _start_engine(request: Request, profile: Profile, weights: Any, strategy: Any, xla: bool | None) -> Engine:
    if request.sync_bn and xla:
        raise UsageError("XLA cannot compile the exchange between replicas that sync_bn needs. Use one of them.")
    is_fast = weights in (None, "none") and request.recipe in (None, FAST.name)
    if is_fast and profile.suits_cpu_replicas and not hardware.has_accelerator():
        startup.leave_cores_to(CPU_REPLICAS)
    engine = engines.create_engine(strategy, False if request.sync_bn else xla)
    if request.sync_bn and engine.replicas > 1 and keras.backend.backend() != "tensorflow":
        raise UsageError("sync_bn needs KERAS_BACKEND=tensorflow.")
    hardware.keep_freed_memory()
    return engine


def _starting_model(model: Any, weights: Any, request: Request, profile: Profile, engine: Engine, out: Any) -> Net:
    """Photos start from ImageNet weights, unless their folder holds a run that began from scratch by default."""
    if model is None and weights is None and request.recipe is None and profile.suits_imagenet_weights:
        folder = _folder(out, profile.name, profile.name_from_scratch)
        if engine.share(peek(folder)).get("defaults", {}).get("weights") != "none":
            return pretrained_for_photos(profile)
    return choose_model(model, None if weights == "none" else weights, profile)


def _folder(out: files.PathLike | None, data: str, model: str) -> Path:
    return files.as_path(out or Path("runs", f"{data}-{model}"))


def _train_folds(request: Request, means: _Means, prepared: Prepared, net: Net, folder: RunFolder) -> float:
    """Each starts from a copy of the last run's start, so that all have one size, one net and one order of classes."""
    numbers = holdout.folds_of(prepared.plan.manifest.split("train"), request.folds or 0)
    if not folder.record:
        recording.record_plan(prepared, net, folder)
    request = replace(request, folds=None, is_a_fold=True)
    with tempfile.TemporaryDirectory() as scratch:
        net.save(start := Path(scratch, "start.keras"))
        means = means._replace(model=start, weights=None, image_size=prepared.plan.card.transform.size)
        return cross_validate(prepared.plan, prepared.data, numbers, folder, partial(_train, request, means))


def _apply(plan: Plan, net: Net, colours: Colours) -> None:
    """The first change to the model. A new one takes its normalisation from the images, unless it was given one."""
    is_new = isinstance(net.model, ResNet) and not net.is_trained
    net.card = plan.card
    if plan.scales_head:
        plan.scale.apply(net.head)
    if is_new:
        estimates = {"mean": colours.mean, "std": colours.std}
        net.model.normalize_with(**{name: value for name, value in estimates.items() if name not in plan.card.given})


def _loop(
    plan: Plan, net: Net, engine: Engine, policy: str, folder: RunFolder, callbacks: Sequence[Any], fed: Fed
) -> Loop:
    tracing = partial(_training_mode, plan, net, policy)
    with tracing():
        # Synchronised BN exchanges sums between replicas, which a loop or a skipped branch cannot hold.
        flat = FlatNet(net, None if plan.request.sync_bn else engine.scan, plan.scale)
    scales_loss = policy == "mixed_float16"
    step = Step(flat, plan.recipe, task_named(plan.card.task), engine.replicas, scales_loss, fed.batches.labels)
    scorer = Scorer(engine, step, fed.held_out, fed.batches.sharding)
    return Loop(scorer, fed.batches, folder, Callbacks(callbacks, engine, flat), tracing)


def _finish(plan: Plan, net: Net, loop: Loop, temperature: float | None) -> tuple[dict[str, Any], DivergedError | None]:
    """Leaves the result in the model. Gives its scores on each held-out split, or else why there are none.

    A `temperature` is that of the folds.
    """
    step = loop.scorer.step
    results: dict[str, Any] = {}
    failure = None
    temperature = temperature or 1.0
    try:
        loop.finish(loop.engine.share({"step": loop.folder.first_step})["step"])
        if plan.recipe.calibrate and "val" in loop.scorer.held_out and net.head and not step.task.is_scaled:
            temperature = loop.scorer.temperature()
        results = {split: loop.score(split, temperature) for split in loop.scorer.held_out}
    except DivergedError as error:
        failure = error
    step.flat.unpack(loop.state)
    if temperature != 1:
        Scale(std=1 / temperature).apply(net.head)
        net.card = replace(net.card, temperature=temperature)
    return results, failure


@contextmanager
def _training_mode(plan: Plan, net: Net, policy: str) -> Iterator[None]:
    """The layers as the step must trace them. The model is left as it was."""
    recipe = plan.recipe
    first_to_train = min(recipe.frozen_stages, max(net.backbone.values(), default=0))
    frozen = [norm for norm in net.norms if norm in net.backbone and recipe.freeze_bn]
    frozen += [layer for layer, stage in net.backbone.items() if stage < first_to_train and layer in net.leaves]
    with (
        overriding(net.body, dtype_policy=policy),
        overriding(net.norms, synchronized=plan.request.sync_bn),
        overriding(dict.fromkeys(frozen), trainable=False),
    ):
        yield

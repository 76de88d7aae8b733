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
from keras_resnets._support import files, records
from keras_resnets._support.progress import note
from keras_resnets.data import Data, holdout, load_data
from keras_resnets.data.sources import Columns
from keras_resnets.errors import UsageError, check_choice, check_count
from keras_resnets.inference.reading import as_sources
from keras_resnets.nets.net import Net
from keras_resnets.recipes import CPU_REPLICAS, FAST, PROBE, Recipe
from keras_resnets.training import engines, recording
from keras_resnets.training.callbacks import need_validation
from keras_resnets.training.descent import descend
from keras_resnets.training.engines import Engine
from keras_resnets.training.folds import cross_validate
from keras_resnets.training.models import ImageSize, Profile, choose_model, pretrained_for_photos
from keras_resnets.training.plan import Request, changes_of, check_classes, in_order_of_outputs
from keras_resnets.training.preparation import Prepared, prepare
from keras_resnets.training.probing import FeatureCache, check_can_probe, probe
from keras_resnets.training.run import Run, RunFolder, peek
from keras_resnets.training.teachers import Teacher, open_teacher
from keras_resnets.training.teaching import lessons_of
from keras_resnets.zoo.loading import load_model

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
    teacher: Any = None,
    unlabelled: Any = None,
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
        recipe: `"fast"`, `"paper"`, `"finetune"`, `"probe"` or a `Recipe`. The default is `"finetune"` for a model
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
        teacher: Anything that `predict` takes as its model, or a table with a file and each class's probability in a
            row. Its answers are half of a labelled image's target, and all of an unlabelled one's.
        unlabelled: More images, as `predict` takes them. Without a `teacher`, the same run on the labelled images
            alone becomes one. By default, they are those of the teacher's table that the data lacks.

    Raises:
        UsageError: If the folder holds a run with other settings, or is in use. The model is then as it was.
        DivergedError: If the loss stops being finite.
    """
    check_count("seed", seed, low=0, high=2**32 - 1)
    check_choice("precision", precision, hardware.PRECISIONS)
    engines.connect_workers(strategy)
    data = load_data(data, label=label, task=task, group=group, separator=separator, images=images)
    changes = changes_of(changes, epochs=epochs, batch_size=batch_size, learning_rate=lr)
    validates = need_validation(callbacks or (), data.task.metric)
    if folds is not None:
        check_count("folds", folds, low=2, high=MAX_FOLDS)
        if callbacks or os.environ.get("TF_CONFIG"):
            raise UsageError("folds works on one machine, and without callbacks, which would mix the folds' results.")
    if isinstance(unlabelled, Iterator):
        unlabelled = list(unlabelled)
    check_classes(data, data.split("train").labels)
    request = Request(recipe, changes, resize, precision, seed, sync_bn, validates, folds)
    means = _Means(model, weights, image_size, callbacks or (), strategy, xla, teacher, unlabelled, features={})
    return _train(request, means, data, out)


class _Means(NamedTuple):
    """What a run is made with."""

    model: Any
    weights: Any
    image_size: ImageSize | None
    callbacks: Sequence[keras.callbacks.Callback]
    strategy: Any
    xla: bool | None
    teacher: Any
    unlabelled: Any
    features: FeatureCache  # a probe's folds and its own teacher have the same frozen layers, and share this


def _train(request: Request, means: _Means, data: Data, out: files.PathLike | None) -> Run:
    """Open the run, scan, split and resolve, compare with what is stored, apply to the model, and loop."""
    profile = Profile.of(data, means.image_size)._replace(head="three_stages" if request.name == PROBE.name else None)
    engine = _start_engine(request, profile, means.weights, means.strategy, means.xla)
    keras.utils.set_random_seed(int(request.seed))
    net = _starting_model(means.model, means.weights, request, profile, engine, out)
    path = _folder(out, data.name, net.name + "-probe" * bool(profile.head))

    with RunFolder.open(path, engine) as folder:
        data = in_order_of_outputs(data.grouped_as(net.card), net, folder.record)
        teacher = None if means.teacher is None else open_teacher(means.teacher, data, means.unlabelled)
        unlabelled = (teacher.images if teacher else ()) if means.unlabelled is None else as_sources(means.unlabelled)
        prepared = prepare(request, data, profile, net, engine, folder, teacher, unlabelled)
        plan = prepared.plan
        if plan.recipe.is_probe:
            check_can_probe(net, means.callbacks)
        is_longer = plan.extends(path, folder.record)
        if plan.recipe.is_probe and folder.is_finished:
            note(f"{path} holds this run, which has already finished.")
            return Run(path, load_model(path), [folder.record["last_epoch"]], folder.record)
        temperature = _train_folds(request, means, prepared, net, folder) if request.folds else None
        if plan.unlabelled and not teacher:
            teacher = _train_teacher(request, means, prepared, net, folder)
        lessons = lessons_of(teacher, plan.manifest.split("train"), plan.unlabelled, len(data.classes))
        if plan.recipe.is_probe:
            probe(prepared, lessons, net, folder, temperature, means.features)
        else:
            descend(prepared, lessons, net, folder, temperature, engine, means.callbacks, is_longer)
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
    if model is None and weights is None and request.name == PROBE.name:
        return pretrained_for_photos(profile)
    if model is None and weights is None and request.recipe is None and profile.suits_imagenet_weights:
        folder = _folder(out, profile.name, profile.name_from_scratch)
        if engine.share(peek(folder)).get("defaults", {}).get("weights") != "none":
            return pretrained_for_photos(profile)
    return choose_model(model, None if weights == "none" else weights, profile)


def _folder(out: files.PathLike | None, data: str, model: str) -> Path:
    return files.as_path(out or Path("runs", f"{data}-{model}"))


@contextmanager
def _from_the_start(means: _Means, prepared: Prepared, net: Net, folder: RunFolder) -> Iterator[_Means]:
    """For runs inside this one. Each starts from a copy of its start, and so has its size, net and order of classes."""
    if not folder.record:
        recording.record_plan(prepared, net, folder)
    with tempfile.TemporaryDirectory() as scratch:
        net.save(start := Path(scratch, "start.keras"))
        yield means._replace(model=start, weights=None, image_size=prepared.plan.card.transform.size, callbacks=())


def _train_folds(request: Request, means: _Means, prepared: Prepared, net: Net, folder: RunFolder) -> float:
    numbers = holdout.folds_of(prepared.plan.manifest.split("train"), request.folds or 0)
    request = replace(request, folds=None, is_a_fold=True)
    with _from_the_start(means, prepared, net, folder) as inner:
        return cross_validate(prepared.plan, prepared.data, numbers, folder, partial(_train, request, inner))


def _train_teacher(request: Request, means: _Means, prepared: Prepared, net: Net, folder: RunFolder) -> Teacher:
    """The same run without the unlabelled images, on the same splits."""
    note("Training a teacher on the labelled images first.")
    with _from_the_start(means, prepared, net, folder) as inner:
        run = _train(
            replace(request, folds=None), inner._replace(unlabelled=None), prepared.data, folder.path / records.TEACHER
        )
    return open_teacher(run.model, prepared.data, None)

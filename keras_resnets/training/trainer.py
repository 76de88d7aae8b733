"""`train`: from data and a few choices to a finished run folder."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any

import keras

from keras_resnets import files, hardware
from keras_resnets.data import Data, load_data
from keras_resnets.data.decoding import centre_reader, decode, whole_reader
from keras_resnets.errors import DivergedError, UsageError, check_count
from keras_resnets.evaluation import evaluate
from keras_resnets.model import ResNet, overriding
from keras_resnets.progress import note
from keras_resnets.recipes import Recipe
from keras_resnets.training import plan
from keras_resnets.training.batches import Sharding, TrainingBatches
from keras_resnets.training.engine import Engine, create_engine
from keras_resnets.training.flat import FlatNet
from keras_resnets.training.loop import Loop
from keras_resnets.training.run import OUTPUTS, RECORD, RUN_FORMAT, Run, RunFolder, versions
from keras_resnets.training.step import Step


def train(
    data: Any,
    model: ResNet | files.PathLike | dict[str, Any] | None = None,
    *,
    weights: files.PathLike | None = None,
    recipe: Recipe | str | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    image_size: int | None = None,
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
            another shape: `Run.model` is always the result. The default is ResNet-20 for images of up to
            64 pixels, and ResNet-18 for larger ones.
        weights: The weights to start from, as the builders take them.
        recipe: `"fast"`, `"paper"`, `"finetune"` or a `Recipe`. The default is `"finetune"` for a model
            that is already trained, and otherwise `"fast"`.
        epochs: In place of the recipe's. Its schedule is stretched to fit.
        batch_size: In place of the recipe's. It counts the images on all devices together.
        image_size: The height and width of the model's input.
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
    engine = create_engine(strategy, False if sync_bn else xla)  # workers must connect before any other op
    policy = hardware.choose_policy(precision)
    hardware.keep_freed_memory()
    data = load_data(data)
    plan.check_classes(data)
    keras.utils.set_random_seed(seed)
    net = plan.choose_model(model, weights, data, image_size)
    recipe = plan.choose_recipe(recipe, net, epochs=epochs, batch_size=batch_size)
    data = plan.choose_splits(data, recipe)
    path = Path(out or Path("runs", f"{data.name}-{net.architecture.name}")).expanduser()
    settings = {
        "data": {"fingerprint": data.fingerprint(), "images": {k: len(v) for k, v in data.splits.items()}},
        "architecture": net.architecture.to_json(),
        "transform": asdict(net.transform),
        "start": plan.starting_point(net),
        "frozen": net.get_config()["frozen"],
        "recipe": asdict(recipe),
        "precision": precision,
        "seed": seed,
        "sync_bn": sync_bn,
    }
    with _opening(path if 0 in engine.local_replicas else None, settings) as folder:
        _train_into(folder, engine, net, data, recipe, policy, settings)
    return Run(path, net, folder.history, folder.record)


@contextmanager
def _opening(path: Path | None, settings: dict[str, Any]) -> Iterator[RunFolder]:
    with files.claim(path / RECORD, RUN_FORMAT, settings, OUTPUTS) if path else nullcontext({}) as record:
        yield RunFolder(path, record)


def _train_into(
    folder: RunFolder,
    engine: Engine,
    model: ResNet,
    data: Data,
    recipe: Recipe,
    policy: str,
    settings: dict[str, Any],
) -> None:
    channels = model.architecture.input_shape[2]
    centre = centre_reader(model.transform, channels)
    readers = dict.fromkeys(data.splits, centre)
    if recipe.zoom:
        readers["train"] = whole_reader(model.transform, channels, recipe.zoom[1])
    images = decode(*((split.images, readers[name]) for name, split in data.splits.items()))
    splits = {name: (pixels, split.labels) for (name, split), pixels in zip(data.splits.items(), images, strict=True)}
    sharding = _sharding(recipe.batch_size, len(data.split("train")), engine)
    batches = TrainingBatches(*splits.pop("train"), recipe, model.transform, sharding, settings["seed"])
    if not model.is_trained:
        model.normalize_with(batches.colours.mean, batches.colours.std)

    with _training_mode(model, policy, recipe.freeze_bn, settings["sync_bn"]):
        # Synchronised BN exchanges sums between replicas, which a loop or a skipped branch cannot hold.
        net = FlatNet(model, None if settings["sync_bn"] else engine.scan)
        step = Step(net, recipe, engine.replicas, scales_loss=policy == "mixed_float16")
        loop = Loop(engine, step, batches, splits, folder)
        was_finished = folder.record.get("status") == "finished" and loop.position == loop.steps
        if not was_finished:
            note(f"Training {model.architecture.name} on {data.name} by the {recipe.name} recipe, in {policy}.")
            what = {"model": model.architecture.name, "data": data.name, "classes": data.classes}
            how = {
                "precision": policy,
                "xla": engine.xla,
                "replicas": engine.replicas,
                "batch_size": sharding.batch_size,
            }
            folder.update(status="unfinished", **what, **how, versions=versions(), settings=settings)
        try:
            loop.run()
            results, failure = {split: loop.score(split) for split in splits}, None
        except DivergedError as error:
            results, failure = {}, error

    for kind in ("weights", "averages"):
        net.unpack(kind, loop.state[kind])
    if was_finished and folder.holds_model:
        return note(f"{folder.path} holds this run, finished.")
    folder.save_model(model)
    folder.save_tables()
    for split, scores in results.items() if folder.path and recipe.views != "center" else ():
        scores[f"{recipe.views}_accuracy"] = evaluate(model, data, split=split, views=recipe.views).accuracy
    folder.update(
        status="diverged" if failure else "finished",
        images_per_second=loop.images_per_second,
        last_epoch=folder.history[-1] if folder.history else {},
        results=results,
    )
    if failure:
        raise failure


def _sharding(batch_size: int, images: int, engine: Engine) -> Sharding:
    if batch_size % engine.replicas:
        raise UsageError(f"The batch size, {batch_size}, must be a multiple of the {engine.replicas} replicas.")
    everything = math.ceil(images / engine.replicas) * engine.replicas
    return Sharding(min(batch_size, everything), engine.replicas, engine.local_replicas)


@contextmanager
def _training_mode(model: ResNet, policy: str, freeze_bn: bool, sync_bn: bool) -> Iterator[None]:
    """The layers as the step must trace them. The model is left as it was."""
    layers = model.chain.layers
    norms = [layer for layer in layers if isinstance(layer, keras.layers.BatchNormalization)]
    with (
        overriding(layers, dtype_policy=policy),
        overriding(norms, synchronized=sync_bn),
        overriding(norms if freeze_bn else (), trainable=False),
    ):
        yield

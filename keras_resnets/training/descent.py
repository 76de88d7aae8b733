"""Training by gradient descent: from a plan to a loop on the engine's devices, and from its end to the result."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from keras_resnets._backend import hardware
from keras_resnets._backend.threads import ahead
from keras_resnets._support.progress import note
from keras_resnets.data.dataset import Dataset
from keras_resnets.errors import DivergedError
from keras_resnets.nets.layers import overriding
from keras_resnets.nets.model import ResNet
from keras_resnets.nets.net import Net
from keras_resnets.training import recording
from keras_resnets.training.batches import Colours, TrainingBatches, evaluation_batches
from keras_resnets.training.callbacks import Callbacks
from keras_resnets.training.engines import Engine
from keras_resnets.training.flat import FlatNet
from keras_resnets.training.loop import Loop
from keras_resnets.training.plan import Plan
from keras_resnets.training.preparation import Prepared, feed
from keras_resnets.training.run import RunFolder
from keras_resnets.training.scoring import Scorer
from keras_resnets.training.sharding import Sharding
from keras_resnets.training.step import Step
from keras_resnets.training.teaching import Lessons


def descend(
    prepared: Prepared,
    lessons: Lessons,
    net: Net,
    folder: RunFolder,
    temperature: float | None,
    engine: Engine,
    callbacks: Sequence[Any],
    is_longer: bool,
) -> None:
    """Leaves the result in the model and in the folder. A `temperature` is that of the folds."""
    plan, failure = prepared.plan, None
    policy = hardware.choose_policy(plan.request.precision, engine.xla)
    batches = feed(prepared, lessons, engine, folder.record)
    with net.undone_on_error():
        _apply(plan, net, batches.colours)
        loop = _loop(prepared, net, engine, policy, folder, callbacks, batches)
        if is_longer:
            folder.keep_result(loop.position, loop.steps)
        was_finished = folder.is_finished and not is_longer
        if not was_finished:
            _begin(prepared, net, policy, loop)
        try:
            loop.finish(engine.share({"step": folder.first_step})["step"])
            loop.check_finite(*(loop.scorer.score(split)["loss"] for split in loop.scorer.held_out))
        except DivergedError as error:
            failure = error
        loop.step.flat.unpack(loop.state)
        results = {} if failure else recording.finish(prepared, net, loop.scorer, temperature)
    if not (was_finished and folder.has_tables):
        folder.save_tables()
    if was_finished:
        note(f"{folder.path} holds this run, which has already finished.")
    else:
        speed = loop.images_per_second
        recording.conclude(prepared, net, folder, loop.scorer, results, bool(failure), images_per_second=speed)
    if failure:
        raise failure


def _begin(prepared: Prepared, net: Net, policy: str, loop: Loop) -> None:
    engine, batch_size = loop.engine, loop.batches.sharding.batch_size
    unused = f" ({engine.unused} more would leave each too few images)" if engine.unused else ""
    recording.begin(
        prepared,
        net,
        loop.folder,
        f"in batches of {batch_size}, in {policy}, on {', '.join(engine.devices)}{unused}",
        precision=policy,
        xla=engine.xla,
        devices=engine.devices,
        replicas=engine.replicas,
        batch_size=batch_size,
        colours=loop.batches.colours.plain(),
    )


def _loop(
    prepared: Prepared,
    net: Net,
    engine: Engine,
    policy: str,
    folder: RunFolder,
    callbacks: Sequence[Any],
    batches: TrainingBatches,
) -> Loop:
    plan = prepared.plan
    tracing = partial(_training_mode, plan, net, policy)
    with tracing():
        # Synchronised batch norm exchanges sums between replicas, which a loop or a skipped branch cannot hold.
        flat = FlatNet(net, None if plan.request.sync_bn else engine.scan, plan.scale)
    step = Step(flat, plan.recipe, plan.task, engine.replicas, policy == "mixed_float16", batches.images.labels)
    scorer = Scorer(net, plan, prepared.held_out(), partial(_outputs, engine, batches.sharding))
    return Loop(engine, step, scorer, batches, folder, Callbacks(callbacks, engine, flat), tracing)


def _outputs(engine: Engine, sharding: Sharding, images: Dataset, count: int) -> Iterator[tuple[int, np.ndarray]]:
    batches = ahead(engine.place, evaluation_batches(images, count, sharding), threads=1)
    for start, batch in zip(range(0, count, sharding.batch_size), batches, strict=True):
        yield start, engine.logits(batch)[: count - start]


def _apply(plan: Plan, net: Net, colours: Colours) -> None:
    """The first change to the model. A new one takes its normalisation from the images, unless it was given one."""
    is_new = isinstance(net.model, ResNet) and not net.is_trained
    net.card = plan.card
    if plan.scales_head:
        plan.scale.apply(net.head)
    if is_new:
        estimates = {"mean": colours.mean, "std": colours.std}
        net.model.normalize_with(**{name: value for name, value in estimates.items() if name not in plan.card.given})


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

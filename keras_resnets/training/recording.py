"""What a run says and records as it begins and as it ends."""

from typing import Any

from keras_resnets._backend import hardware
from keras_resnets._support.progress import note
from keras_resnets.data import Split
from keras_resnets.inference.evaluation import score
from keras_resnets.inference.keras_models import classifier_of
from keras_resnets.migration.models import FORMAT
from keras_resnets.nets.net import Net
from keras_resnets.training.folds import score_of_folds
from keras_resnets.training.loop import Loop
from keras_resnets.training.preparation import Prepared
from keras_resnets.training.run import RunFolder, versions
from keras_resnets.training.summary import summary


def begin(prepared: Prepared, net: Net, policy: str, loop: Loop) -> None:
    """Say what was found and chosen, and record it."""
    plan, data, engine = prepared.plan, prepared.data, loop.engine
    batch_size = loop.batches.sharding.batch_size
    for line in summary(data, plan.manifest):
        note(line)
    start = "from scratch" if plan.settings["start"] == "random" else "from trained weights"
    unused = f" ({engine.unused} more would leave each too few images)" if engine.unused else ""
    note(
        f"Training {net.name} on {data.name} by the {plan.recipe.name} recipe, {start}, in batches of {batch_size}, "
        f"in {policy}, on {', '.join(engine.devices)}{unused}."
    )
    hardware.note_idle_gpu()
    record_plan(prepared, net, loop.folder)
    loop.folder.update(
        precision=policy,
        xla=engine.xla,
        devices=engine.devices,
        replicas=engine.replicas,
        batch_size=batch_size,
        colours=loop.batches.colours.plain(),
    )


def record_plan(prepared: Prepared, net: Net, folder: RunFolder) -> None:
    plan, data = prepared.plan, prepared.data
    folder.save_manifest(plan.manifest)
    folder.update(
        format=FORMAT,
        status="unfinished",
        model=net.name,
        data=data.name,
        task=data.task.name,
        classes=data.classes,
        streams=prepared.streams,
        versions=versions(),
        asked=plan.request.asked,
        settings=plan.settings,
    )


def conclude(prepared: Prepared, net: Net, loop: Loop, results: dict[str, Any], has_diverged: bool) -> None:
    """A run that diverged has no results. The record comes last, as it says that all else is there."""
    plan, folder = prepared.plan, loop.folder
    views = plan.recipe.views
    folder.save_model(net)
    for name in results if folder.is_chief and views != "center" else ():
        rows = plan.manifest.split(name).take(loop.scorer.held_out[name].still_readable())
        found = score(classifier_of(net, "float32"), Split(rows.sources.tolist(), rows.labels), views)
        results[name][f"{views}_{loop.metric.name}"] = getattr(found, loop.metric.name)
    if plan.request.folds and not has_diverged:
        results["folds"] = score_of_folds(plan, prepared.data, folder)
    for name in results.keys() & loop.scorer.held_out.keys():
        if plan.card.seen.holds(plan.manifest.split(name).digests, "ranked").any():
            results[name]["chose_the_model"] = True
            note(f"A callback or a search chose the model by the {name} images, so their score may flatter it.")
    folder.update(
        status="diverged" if has_diverged else "finished",
        images_per_second=loop.images_per_second,
        last_epoch=folder.history[-1] if folder.history else {},
        temperature=net.card.temperature,
        results=results,
    )

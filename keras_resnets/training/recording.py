"""What a run says and records as it begins and as it ends."""

from dataclasses import replace
from functools import partial
from typing import Any

from keras_resnets._backend import hardware
from keras_resnets._support.progress import note
from keras_resnets.data import Split
from keras_resnets.inference.evaluation import score
from keras_resnets.inference.keras_models import classifier_of
from keras_resnets.migration.models import FORMAT
from keras_resnets.nets.net import Net
from keras_resnets.training.detection import fit_detector
from keras_resnets.training.folds import score_of_folds
from keras_resnets.training.preparation import Prepared
from keras_resnets.training.run import RunFolder, versions
from keras_resnets.training.scale import Scale
from keras_resnets.training.scoring import Scorer
from keras_resnets.training.summary import summary


def begin(prepared: Prepared, net: Net, folder: RunFolder, how: str, **fields: Any) -> None:
    """Say what was found and chosen, and record it with these fields."""
    plan, data = prepared.plan, prepared.data
    for line in summary(data, plan.manifest):
        note(line)
    if plan.unlabelled is not None:
        note(f"{len(plan.unlabelled):,} unlabelled images train too, on the teacher's pseudo-labels.")
    start = "from scratch" if plan.settings["start"] == "random" else "from trained weights"
    note(f"Training {net.name} on {data.name} by the {plan.recipe.name} recipe, {start}, {how}.")
    hardware.note_idle_gpu()
    record_plan(prepared, net, folder)
    folder.update(**fields)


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


def finish(prepared: Prepared, net: Net, scorer: Scorer, temperature: float | None) -> dict[str, Any]:
    """Give the trained model its temperature, unless the folds have, and its detector. Gives its scores."""
    plan = prepared.plan
    temperature = temperature or 1.0
    if plan.recipe.calibrate and "val" in scorer.held_out and net.head and not plan.task.is_scaled:
        temperature = scorer.temperature()
    results = {split: scorer.score(split, temperature) for split in scorer.held_out}
    sample_of = partial(prepared.as_evaluated, is_a_sample=True)
    detector = fit_detector(net, plan.manifest, lambda rows: scorer.features(sample_of(rows)))
    if temperature != 1:
        Scale(std=1 / temperature).apply(net.head)
    net.card = replace(net.card, temperature=temperature, detector=detector)
    return results


def conclude(
    prepared: Prepared,
    net: Net,
    folder: RunFolder,
    scorer: Scorer,
    results: dict[str, Any],
    has_diverged: bool = False,
    **fields: Any,
) -> None:
    """A run that diverged has no results. The record comes last, as it says that all else is there."""
    plan = prepared.plan
    views = plan.recipe.views
    folder.save_model(net)
    for name in results if folder.is_chief and views != "center" else ():
        rows = plan.manifest.split(name).take(scorer.held_out[name].still_readable())
        found = score(classifier_of(net, "float32"), Split(rows.sources.tolist(), rows.labels), views)
        results[name][f"{views}_{scorer.metric}"] = getattr(found, scorer.metric)
    if plan.request.folds and not has_diverged:
        results["folds"] = score_of_folds(plan, prepared.data, folder)
    for name in results.keys() & scorer.held_out.keys():
        if plan.card.seen.holds(plan.manifest.split(name).digests, "ranked").any():
            results[name]["chose_the_model"] = True
            note(
                f"A callback, a search or shrink chose the model by the {name} images, so the score may be optimistic."
            )
    folder.update(
        status="diverged" if has_diverged else "finished",
        last_epoch=folder.history[-1] if folder.history else {},
        temperature=net.card.temperature,
        results=results,
        **fields,
    )

"""`search`: keras-tuner's oracles choose the variants, and our trainer runs them."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import keras_tuner

from keras_resnets._backend import hardware
from keras_resnets._support import figures, files, records
from keras_resnets._support.progress import note
from keras_resnets._support.records import MODEL, SEARCH
from keras_resnets._support.values import plain
from keras_resnets.data import Data, holdout, load_data
from keras_resnets.data.manifest import SEEN, Manifest
from keras_resnets.data.scanning import is_read
from keras_resnets.data.sources import Columns
from keras_resnets.errors import UnreadableError, UsageError, check_choice, check_count
from keras_resnets.migration.models import FORMAT
from keras_resnets.migration.runs import record_from, search_manifest
from keras_resnets.nets.architecture import Architecture, expand, keyword_names
from keras_resnets.nets.model import ResNet
from keras_resnets.recipes import Outline, Recipe
from keras_resnets.search import distributed, oracles
from keras_resnets.search.results import SearchResult
from keras_resnets.search.space import ResNetHyperModel, named_options
from keras_resnets.search.trials import Trials
from keras_resnets.training import engines, plan, sharding
from keras_resnets.training.models import ImageSize, Profile
from keras_resnets.training.summary import summary
from keras_resnets.zoo.loading import load_model


def search(
    data: Any,
    model: str | Mapping[str, Any] | ResNet | None = None,
    *,
    label: Columns | None = None,
    task: str | None = None,
    group: Any = None,
    separator: str | None = None,
    images: files.PathLike | None = None,
    space: str | Sequence[str] = "both",
    depths: Sequence[int] | None = None,
    learning_rates: Sequence[float] | None = None,
    choices: Mapping[str, Sequence[Any]] | None = None,
    tuner: str = "grid",
    max_trials: int | None = None,
    seeds: int = 1,
    recipe: Recipe | str | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    changes: Mapping[str, Any] | None = None,
    image_size: ImageSize | None = None,
    precision: str = "auto",
    out: files.PathLike | None = None,
    strategy: Any = None,
) -> SearchResult:
    """Train variants of a net and rank them on a validation split, or continue the search in `out`.

    The test split is never scored. Data without a validation split gives up a tenth of its training images, and
    data without any splits keeps another tenth aside for `evaluate`.
    `space`, `depths`, `learning_rates` and `choices` are as for `ResNetHyperModel`, and the arguments that are
    not listed here as for `train`. Trials run side by side on this machine's GPUs, or on keras-tuner's workers.

    Args:
        model: The name of the net to vary, a dict of builder keywords, or a model whose architecture is taken.
        tuner: `"grid"`, `"random"` or `"bayesian"`.
        max_trials: The most variants to try. The default is all for a grid, and otherwise 10.
        seeds: How many runs each variant gets. Their median counts.
        out: The search folder, by default `searches/DATA-MODEL-SPACE`.
    """
    arguments = dict(locals())
    check_choice("tuner", tuner, oracles.ORACLES)
    check_count("seeds", seeds)
    check_count("max_trials", 1 if max_trials is None else max_trials)
    if os.environ.get("TF_CONFIG"):
        raise UsageError(f"A search shares its trials among machines by {distributed.IP}. Unset TF_CONFIG.")
    role = distributed.role()
    gpus = [] if role else _gpus_for_workers(arguments)
    whole = load_data(data, label=label, task=task, group=group, separator=separator, images=images)
    plan.check_classes(whole, whole.split("train").labels)
    base = Profile.of(whole.only("train", "val"), image_size).keywords(None if model is None else named_options(model))
    hypermodel = ResNetHyperModel(base, space, depths=depths, learning_rates=learning_rates, choices=choices)
    arch = _expand(base)
    spaces = space if isinstance(space, str) else ",".join(space)
    folder = files.as_path(out or Path("searches", f"{whole.name}-{arch.name}-{spaces}"))
    request = plan.Request(recipe, plan.changes_of(changes, epochs=epochs, batch_size=batch_size))

    with distributed.as_worker(folder) if role == "worker" else SEARCH.claim(folder, record_from) as opened:
        stored = SEARCH.read(folder, record_from)
        if role == "worker" and not stored:
            raise UsageError(f"The chief's search is not in {folder}. Give all the same --out, on a shared disk.")
        manifest = _manifest(whole, folder, stored)
        ranked = whole.arranged(manifest).only("train", "val")
        recipe = _recipe(request, arch, ranked, stored, None if role or gpus else engines.create_engine(strategy, None))
        settings = {
            "data": manifest.moving(manifest.splits == "test", SEEN).fingerprint(whole.classes),
            "architecture": arch.keywords(),
            "space": hypermodel.searched,
            "choices": hypermodel.choices,
            "tuner": tuner,
            "seeds": seeds,
            "recipe": recipe,
            "precision": precision,
        }
        if stored:
            records.check_settings(folder, plan.with_defaults(stored["settings"]), settings)
        else:
            record = {"format": FORMAT, "asked": request.asked, "settings": settings}
            files.write_json(folder / SEARCH.record, plain(record))
        options = {"precision": precision, "strategy": strategy, "resize": stored.get("defaults", {}).get("resize")}
        trials = Trials(SearchResult(folder, [], whole.task.metric), ranked, hypermodel, recipe, seeds, options)
        if role == "worker":
            oracles.work(opened, os.environ[distributed.TUNER_ID], trials.run)
            return trials.result
        for line in summary(whole, manifest):
            note(line)
        with oracles.oracle_for(tuner, max_trials or (None if tuner == "grid" else 10), hypermodel) as oracle:
            result = _run(oracle, trials, role, gpus, _as_json(arguments | {"out": folder}))
        _conclude(result, manifest, whole.group)
    return result


def _expand(keywords: Mapping[str, Any]) -> Architecture:
    return expand(**{key: value for key, value in keywords.items() if key in keyword_names()})


def _gpus_for_workers(arguments: dict[str, Any]) -> list[str]:
    """None unless there are several, and another process can be told the search, as it can of data on disk."""
    gpus = distributed.local_gpus()
    return gpus if len(gpus) > 1 and _as_json(arguments) else []


def _as_json(arguments: dict[str, Any]) -> dict[str, Any]:
    """They are empty if one of them is an object of this process."""
    try:
        return json.loads(json.dumps(arguments, default=os.fspath))
    except TypeError:
        return {}


def _manifest(data: Data, folder: Path, stored: dict[str, Any]) -> Manifest:
    """The test split is never scored, so a file there that cannot be read is no obstacle."""
    scanned, failures = data.scan()
    if not (is_read(scanned.scans) | (scanned.splits == "test")).all():
        raise UnreadableError(failures)
    return search_manifest(folder, stored, data, scanned) if "migrated" in stored else holdout.for_search(scanned)


def _recipe(
    request: plan.Request, arch: Architecture, data: Data, stored: dict[str, Any], engine: engines.Engine | None
) -> Recipe:
    """All variants get one. That of a v2 net has the warm-up which Identity Mappings gives them all.

    Its batch is fitted to the engine's devices, if the trials run on those.
    """
    images, v2 = len(data.split("train")), Outline(arch.input_shape, arch.stem)
    recipe = plan.choose_recipe(request, v2, False, images, data.task, hardware.has_accelerator())
    if engine and request.asked is not None and "batch_size" not in request.asked and recipe.name != "paper":
        recipe = recipe.replace(batch_size=sharding.default_batch(recipe.batch_size, images, engine.replicas, False)[0])
    return plan.stored_recipe(stored, request, recipe.name) or recipe


def _run(
    oracle: keras_tuner.Oracle, trials: Trials, role: str | None, gpus: list[str], arguments: dict[str, Any]
) -> SearchResult:
    """The result has the trials in the oracle's order, whoever ran them."""
    collected = replace(trials, result=replace(trials.result, trials=[]))
    reported = 0

    def report() -> None:
        nonlocal reported
        while reported < len(oracle.start_order) and oracle.start_order[reported] in oracle.end_order:
            collected.collect(oracle.trials[oracle.start_order[reported]].hyperparameters)
            files.write_csv(trials.result.folder / "trials.csv", collected.result.trials)
            reported += 1

    def score(chosen: keras_tuner.HyperParameters) -> float:
        report()
        return trials.run(chosen)

    if role or gpus:
        distributed.lead(oracle, trials.result.folder, score, report, gpus, arguments)
    else:
        oracles.work(oracle, "chief", score)
    report()
    return collected.result


def _conclude(result: SearchResult, manifest: Manifest, group: str) -> None:
    """Write the ranking, and the best run of the best variant, which remembers the images that it was chosen by."""
    files.write_csv(result.folder / "ranking.csv", result.ranking)
    figures.save(result.plot(), result.folder / "ranking.png")
    ranks = {row["variant"]: row["rank"] for row in result.ranking}
    finished = [trial for trial in result.trials if trial["status"] == "finished"]
    if not finished:
        return note("Every trial diverged, so there is no best model. Try a lower learning rate.")
    best = min(finished, key=lambda trial: (ranks[trial["variant"]], -result.merit(trial)))
    model = load_model(result.folder / best["folder"])
    model.adopt(replace(model.card, seen=manifest.seen(ranked=True), group=group))
    with files.replacing(result.folder / MODEL) as partial:
        model.save(partial)

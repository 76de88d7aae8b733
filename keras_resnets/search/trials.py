"""`search`: keras-tuner's oracles choose the variants, and our trainer runs them.

The oracle's own state is never stored, as keras-tuner cannot restore a grid. A search is seeded and each trial is
a run folder, so starting again replays the finished trials in a moment and continues the unfinished one.
"""

import os
import tempfile
import zipfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

import keras
import keras_tuner

from keras_resnets._support import figures, files, records
from keras_resnets._support.progress import note
from keras_resnets._support.records import MODEL, RUN, SEARCH
from keras_resnets._support.values import plain
from keras_resnets.data import Data, holdout, load_data, version1
from keras_resnets.data.memory import Memory
from keras_resnets.data.sources import Columns
from keras_resnets.errors import DivergedError, UsageError, check_choice, check_count
from keras_resnets.nets.architecture import Architecture, all_settings, expand, keyword_names
from keras_resnets.nets.model import ResNet
from keras_resnets.recipes import Outline, Recipe
from keras_resnets.search.results import SearchResult
from keras_resnets.search.space import ResNetHyperModel, label_of, named_options
from keras_resnets.tasks.task import Metric
from keras_resnets.training import job, plan
from keras_resnets.training.trainer import train
from keras_resnets.zoo.loading import load_model

ORACLES = {
    "grid": keras_tuner.oracles.GridSearchOracle,
    "random": keras_tuner.oracles.RandomSearchOracle,
    "bayesian": keras_tuner.oracles.BayesianOptimizationOracle,
}


def search(
    data: Any,
    model: str | Mapping[str, Any] | ResNet | None = None,
    *,
    label: Columns | None = None,
    task: str | None = None,
    group: Any = None,
    separator: str | None = None,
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
    image_size: plan.ImageSize | None = None,
    precision: str = "auto",
    out: files.PathLike | None = None,
    strategy: Any = None,
) -> SearchResult:
    """Train variants of a net and rank them on a validation split, or continue the search in `out`.

    The test split is never scored. Data without a validation split gives up a tenth of its training images, and
    data without any splits keeps another tenth aside for `evaluate`.
    `space`, `depths`, `learning_rates` and `choices` are as for `ResNetHyperModel`, and the arguments that are
    not listed here as for `train`.

    Args:
        model: The name of the net to vary, a dict of builder keywords, or a model whose architecture is taken.
        tuner: `"grid"`, `"random"` or `"bayesian"`.
        max_trials: The most variants to try. The default is all for a grid, and otherwise 10.
        seeds: How many runs each variant gets. Their median counts.
        out: The search folder, by default `searches/DATA-MODEL-SPACE`.
    """
    check_choice("tuner", tuner, ORACLES)
    check_count("seeds", seeds)
    check_count("max_trials", 1 if max_trials is None else max_trials)
    if os.environ.get("TF_CONFIG"):
        raise UsageError("A search uses the devices of one machine. Unset TF_CONFIG.")
    whole = load_data(data, label=label, task=task, group=group, separator=separator)
    metric, changes = whole.task.metric, plan.changes_of(changes, epochs=epochs, batch_size=batch_size)
    data = whole.only("train", "val")
    options = None if model is None else named_options(model)
    name = _expand(plan.Profile.of(data, image_size).keywords(options)).name
    folder = files.as_path(
        out or Path("searches", f"{data.name}-{name}-{space if isinstance(space, str) else ','.join(space)}")
    )
    stored = SEARCH.read(folder) if (folder / SEARCH.record).exists() else {}
    version = stored.get("format", SEARCH.version)
    splits = version1.for_search(whole) if version == 1 else holdout.for_search(whole)
    data = splits.only("train", "val")
    base = plan.Profile.of(data, image_size).keywords(options)
    hypermodel = ResNetHyperModel(base, space, depths=depths, learning_rates=learning_rates, choices=choices)
    net, asked = _expand(base), job.request(recipe, changes)
    # All variants get one recipe. That of a v2 net has the warm-up which Identity Mappings gives them all.
    v2 = Outline(net.input_shape, net.stem)
    recipe = job.own_recipe(
        stored,
        asked,
        plan.choose_recipe(recipe, v2, False, len(data.split("train")), **changes),
    )
    settings = {
        "data": version1.fingerprint(data) if version == 1 else data.fingerprint(),
        "architecture": net.keywords(),
        "space": hypermodel.searched,
        "choices": hypermodel.choices,
        "tuner": tuner,
        "seeds": seeds,
        "recipe": recipe,
        "precision": precision,
    }
    result = SearchResult(folder, [], metric)

    def try_variant(values: dict[str, Any]) -> float:
        variant = " ".join(v if k in ("placement", "shortcut") else f"{k}={label_of(v)}" for k, v in values.items())
        rate = values.get("learning_rate", recipe.learning_rate)
        for seed in range(seeds if all(trial["variant"] != variant for trial in result.trials) else 0):
            path = folder / "trials" / f"{variant.replace(' ', '-')}-seed{seed}"
            if not _is_over(path):
                note(f"Trial {len(result.trials) + 1}: {variant}, seed {seed}")
                options = {"precision": precision, "seed": seed, "out": path, "strategy": strategy}
                with suppress(DivergedError):
                    train(data, hypermodel.keywords(values), recipe=recipe.replace(learning_rate=rate), **options)
                keras.backend.clear_session()
            result.trials.append({"trial": len(result.trials) + 1, "variant": variant} | _row(path, metric))
            files.write_csv(folder / "trials.csv", result.trials)
        return median(result.merit(trial) for trial in result.trials if trial["variant"] == variant)

    with SEARCH.claim(folder) as stored:
        if stored:
            records.check_settings(folder, job.parsed(stored["settings"]), settings)
        else:
            files.write_json(folder / SEARCH.record, plain({"format": version, "asked": asked, "settings": settings}))
        _consult(tuner, max_trials or (None if tuner == "grid" else 10), hypermodel, try_variant)
        _conclude(result, splits)
    return result


def _expand(keywords: Mapping[str, Any]) -> Architecture:
    return expand(**{key: value for key, value in keywords.items() if key in keyword_names()})


def _consult(
    tuner: str, most: int | None, hypermodel: ResNetHyperModel, score: Callable[[dict[str, Any]], float]
) -> None:
    """What a tuner's own loop does, except that it would take a user's mistake for a failed trial."""
    hypermodel.sample(space := keras_tuner.HyperParameters())
    oracle = ORACLES[tuner](keras_tuner.Objective("merit", "max"), max_trials=most, hyperparameters=space, seed=1)
    with tempfile.TemporaryDirectory() as scratch:
        oracle._set_project_dir(scratch, "oracle")
        oracle.verbose = 0
        while (trial := oracle.create_trial("tuner0")).status == "RUNNING":
            oracle.update_trial(trial.trial_id, {"merit": score(hypermodel.sample(trial.hyperparameters))})
            trial.status = "COMPLETED"
            oracle.end_trial(trial)


def _is_over(path: Path) -> bool:
    status = RUN.read(path)["status"] if (path / RUN.record).exists() else "unfinished"
    return status == "diverged" or (status == "finished" and zipfile.is_zipfile(path / MODEL))


def _row(path: Path, metric: Metric) -> dict[str, Any]:
    record = RUN.read(path)
    settings, results = record["settings"], record["results"]
    return {
        **{name: settings["architecture"].get(name) for name in ("placement", "shortcut", *all_settings())},
        "model": record["model"],
        "learning_rate": settings["recipe"]["learning_rate"],
        "seed": settings["seed"],
        "status": record["status"],
        **{f"val_{name}": results.get("val", {}).get(name) for name in (metric.name, "loss")},
        **{f"train_{name}": record["last_epoch"].get(name) for name in (metric.name, "loss")},
        "folder": f"trials/{path.name}",
    }


def _conclude(result: SearchResult, data: Data) -> None:
    """Write the ranking, and the best run of the best variant, which remembers the images that it was chosen by."""
    files.write_csv(result.folder / "ranking.csv", result.ranking)
    figures.save(result.plot(), result.folder / "ranking.png")
    ranks = {row["variant"]: row["rank"] for row in result.ranking}
    finished = [trial for trial in result.trials if trial["status"] == "finished"]
    if not finished:
        return note("Every trial diverged, so there is no best model. Try a lower learning rate.")
    best = min(finished, key=lambda trial: (ranks[trial["variant"]], -result.merit(trial)))
    model = load_model(result.folder / best["folder"])
    memory = Memory().after(**data.parts(), ranked=data.split("val").digests)
    model.adopt(replace(model.card, memory=memory))
    with files.replacing(result.folder / MODEL) as partial:
        model.save(partial)

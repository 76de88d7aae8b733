"""The trials of a search. Each is a run folder of our trainer."""

import zipfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import keras
import keras_tuner

from keras_resnets._support.progress import note
from keras_resnets._support.records import MODEL, RUN
from keras_resnets.data import Data
from keras_resnets.errors import DivergedError
from keras_resnets.migration.runs import record_from
from keras_resnets.nets.architecture import all_settings
from keras_resnets.recipes import Recipe
from keras_resnets.search.results import SearchResult
from keras_resnets.search.space import ResNetHyperModel, label_of
from keras_resnets.tasks.task import Metric
from keras_resnets.training.trainer import train


@dataclass(frozen=True)
class Trials:
    """`options` are for each `train`."""

    result: SearchResult
    data: Data
    hypermodel: ResNetHyperModel
    recipe: Recipe
    seeds: int
    options: dict[str, Any]

    def run(self, chosen: keras_tuner.HyperParameters) -> float:
        """Train a variant with each seed, as far as that is not done, and give its merit."""
        values = self.hypermodel.sample(chosen)
        recipe = self.recipe.replace(learning_rate=values.get("learning_rate", self.recipe.learning_rate))
        variant, paths = self._paths(values)
        for seed, path in enumerate(paths):
            if not _is_over(path):
                note(f"Trial {variant}, seed {seed}")
                with suppress(DivergedError):
                    train(
                        self.data, self.hypermodel.keywords(values), recipe=recipe, seed=seed, out=path, **self.options
                    )
                keras.backend.clear_session()
        self.collect(chosen)
        return median(self.result.merit(trial) for trial in self.result.trials if trial["variant"] == variant)

    def collect(self, chosen: keras_tuner.HyperParameters) -> None:
        """Add the runs of a variant that has ended to the result, once."""
        variant, paths = self._paths(self.hypermodel.sample(chosen))
        rows = self.result.trials
        for path in paths if all(trial["variant"] != variant for trial in rows) else ():
            rows.append({"trial": len(rows) + 1, "variant": variant} | _row(path, self.result.metric))

    def _paths(self, values: dict[str, Any]) -> tuple[str, list[Path]]:
        variant = " ".join(v if k in ("placement", "shortcut") else f"{k}={label_of(v)}" for k, v in values.items())
        stem = variant.replace(" ", "-")
        return variant, [self.result.folder / "trials" / f"{stem}-seed{seed}" for seed in range(self.seeds)]


def _is_over(path: Path) -> bool:
    status = RUN.read(path, record_from).get("status")
    return status == "diverged" or (status == "finished" and zipfile.is_zipfile(path / MODEL))


def _row(path: Path, metric: Metric) -> dict[str, Any]:
    record = RUN.read(path, record_from)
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

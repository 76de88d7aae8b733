"""Cross-validation: a run for each fold, in a folder of its own, and their score together."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from keras_resnets._support.progress import note
from keras_resnets._support.records import fold_folder
from keras_resnets.data import Data, Split
from keras_resnets.images.reading import measure
from keras_resnets.inference.evaluation import evaluate
from keras_resnets.training.plan import Plan
from keras_resnets.training.run import Run, RunFolder


def cross_validate(
    plan: Plan, data: Data, numbers: np.ndarray, folder: RunFolder, train: Callable[[Data, Path], Run]
) -> float:
    """Train or continue each fold, given each training image's number. Gives their mean temperature."""
    count = numbers.max() + 1
    images = training_split(plan)
    temperatures = []
    for number in range(count):
        note(f"Fold {number + 1} of {count}")
        splits = {"train": images.take(numbers != number), "test": images.take(numbers == number)}
        run = train(replace(data, splits=splits, group=plan.manifest.column), fold_folder(folder.path, number))
        temperatures.append(run.record["temperature"])
    note("All folds are done. The final model now trains on all of their images.")
    return float(np.exp(np.mean(np.log(temperatures))))


def score_of_folds(plan: Plan, data: Data, folder: RunFolder) -> dict[str, Any]:
    """Of each training image, by the fold that held it out."""
    images = training_split(plan)
    readable = np.array([bool(measure(image)) for image in images.images])
    result = evaluate(folder.path, replace(data, splits={"train": images.take(readable)}))
    metric = data.task.metric.name
    return {metric: getattr(result, metric), "images": result.images}


def training_split(plan: Plan) -> Split:
    """In the manifest's order. Its groups are their hashes, which need no hashing again."""
    rows = plan.manifest.split("train")
    return Split(rows.sources.tolist(), rows.labels, rows.groups if rows.groups.any() else None, scans=rows.scans)

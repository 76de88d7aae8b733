"""An evaluation as one page: its scores, its figures and its worst mistakes."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from keras_resnets._support import files, pages
from keras_resnets.images.reading import Reader, Source, name_of
from keras_resnets.inference.classifier import Classifier
from keras_resnets.inference.pictures import picture
from keras_resnets.tasks.task import Evaluation
from keras_resnets.tasks.thresholds import THRESHOLDS

PAGE = files.Output("evaluation report")
MISTAKES = 24


def write_report(
    path: Path, result: Evaluation, models: Sequence[Classifier], sources: Sequence[Source], **about: Any
) -> None:
    """`models` has the one that scored each image."""
    values = {
        "result": result,
        "intervals": result.intervals(),
        "figures": {title: pages.embedded(figure) for title, figure in result.figures().items()},
        "thresholds": THRESHOLDS,
        "at_thresholds": {result.names[n]: one.at_thresholds() for n, one in result.one_against_rest.items()},
        "mistakes": _mistakes(result, models, sources),
    }
    pages.write(path, __package__, PAGE, values | {"model": models[0].name} | about)


def _mistakes(result: Evaluation, models: Sequence[Classifier], sources: Sequence[Source]) -> list[dict[str, Any]]:
    explainers = cache(lambda explainer: explainer())
    shown = []
    for mistake in result.mistakes(MISTAKES):
        model = models[mistake.image]
        image = Reader(model.card.transform, model.channels)(sources[mistake.image])
        heats = explainers(model.explainer)(image[None], np.array([mistake.output])) if model.explainer else []
        pictures = [pages.embedded(picture(image, heat)) for heat in (None, *heats)]
        shown.append({"caption": mistake.caption, "file": name_of(sources, mistake.image), "pictures": pictures})
    return shown

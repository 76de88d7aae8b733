"""An evaluation as one page: its scores, its figures and its worst mistakes."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keras_resnets._support import files, pages
from keras_resnets.images.reading import Reader, Source, name_of
from keras_resnets.inference.classifier import Classifier
from keras_resnets.inference.pictures import picture
from keras_resnets.tasks.task import Evaluation

PAGE = files.Output("evaluation report")
MISTAKES = 24


def write_report(path: Path, result: Evaluation, model: Classifier, sources: Sequence[Source], **about: Any) -> None:
    values = {
        "result": result,
        "intervals": result.intervals(),
        "figures": {title: pages.embedded(figure) for title, figure in result.figures().items()},
        "mistakes": _mistakes(result, model, sources),
    }
    pages.write(path, __package__, PAGE, values | {"model": model.name} | about)


def _mistakes(result: Evaluation, model: Classifier, sources: Sequence[Source]) -> list[dict[str, Any]]:
    if not (mistakes := result.mistakes(MISTAKES)):
        return []
    read = Reader(model.card.transform, model.channels)
    images = np.stack([read(sources[mistake.image]) for mistake in mistakes])
    heats: Any = (
        model.explainer()(images, np.array([mistake.output for mistake in mistakes])) if model.explainer else []
    )
    return [
        {
            "caption": mistake.caption,
            "file": name_of(sources, mistake.image),
            "pictures": [pages.embedded(picture(images[place], heat)) for heat in (None, *heats[place : place + 1])],
        }
        for place, mistake in enumerate(mistakes)
    ]

"""`evaluate`: how well a model does on labelled images."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from keras_resnets._backend.threads import batched
from keras_resnets._support import figures, files
from keras_resnets._support.files import PathLike, as_path
from keras_resnets.data import Data, Split
from keras_resnets.data.dataset import Cache
from keras_resnets.data.sources import Columns, load_data
from keras_resnets.data.splits import SPLIT_NAMES
from keras_resnets.errors import UsageError, check_choice
from keras_resnets.images.pixels import Pixels
from keras_resnets.images.reading import Reader, Source, each, name_of
from keras_resnets.images.transform import Transform
from keras_resnets.inference.classifier import Classifier
from keras_resnets.inference.labels import for_model, output_names
from keras_resnets.inference.opening import open_classifier
from keras_resnets.inference.report import PAGE, write_report
from keras_resnets.inference.unseen import unseen
from keras_resnets.tasks.task import Evaluation

TABLE = files.table(
    "scored images", r'file,(label,predicted,correct,"?probability.*|"?label_.*,"?predicted_.*,"?error_.*)'
)


def _ten_crop(image: np.ndarray, transform: Transform) -> Iterator[np.ndarray]:
    resized, (height, width) = transform.zoomed(image, 256 / 224), transform.size
    bottom, right = resized.shape[0] - height, resized.shape[1] - width
    corners = ((0, 0), (0, right), (bottom, 0), (bottom, right), (bottom // 2, right // 2))
    yield np.stack([resized[top : top + height, left : left + width] for top, left in corners])


def _multi_scale(image: np.ndarray, transform: Transform) -> Iterator[np.ndarray]:
    for side in (224, 256, 384, 480, 640):
        yield transform.zoomed(image, side / 224)[None]


# The views of an image in Deep Residual Learning, section 3.4, and the largest zoom that they need.
# Each is also mirrored, and their probabilities are averaged.
VIEWS: dict[str, tuple[Callable[[np.ndarray, Transform], Iterator[np.ndarray]], float]] = {
    "ten_crop": (_ten_crop, 256 / 224),
    "multi_scale": (_multi_scale, 640 / 224),
}


def evaluate(
    model: Any,
    data: Any,
    *,
    weights: PathLike | None = None,
    split: str | None = None,
    label: Columns | None = None,
    task: str | None = None,
    group: Any = None,
    separator: str | None = None,
    views: str = "center",
    precision: str = "float32",
    confusion: PathLike | None = None,
    csv: PathLike | None = None,
    report: PathLike | None = None,
    force: bool = False,
) -> Evaluation:
    """Score a model on labelled images that it was not trained on. Labels are matched with its classes by name.

    Args:
        model: Anything that `load_model` takes, or an exported `.onnx` or `.tflite` file.
        data: Anything that `load_data` takes.
        weights: Weights for a model given by name.
        split: By default the test split, or else the validation split, or else all the images. It can be one that
            the model's own run drew. Only `"train"` is scored whole, learned or not.
        label: As for `load_data`, as are `task`, `group` and `separator`. A model remembers those of its own run.
        views: `"center"` is the model's own transform, and `"test_size"` the larger one of published weights.
            `"ten_crop"` and `"multi_scale"` are the paper's.
        precision: `"float32"`, or as for `train`.
        confusion: A `.png`, `.svg` or `.pdf` file to draw the confusion matrix into.
        csv: A file to write each image's label and answer to.
        report: An `.html` file for the scores with their intervals, the figures, and the worst mistakes.
        force: Replace those files although they are not earlier results.
    """
    check_choice("views", views, ("center", "test_size", *VIEWS))
    if confusion:
        check_choice("picture format", as_path(confusion).suffix.lower(), figures.SUFFIXES)
    classifier = open_classifier(model, weights, precision)
    given = data
    data = load_data(given, label=label, task=task, group=group, separator=separator, card=classifier.card)
    classifier = _for_task(classifier, data)
    picture, table, page = (
        kind.claim(path, force, _inputs(given, data)) if path else None
        for kind, path in ((figures.CONFUSION, confusion), (TABLE, csv), (PAGE, report))
    )
    chosen, decoded = _to_score(classifier, data, split, views)
    result = score(classifier, for_model(classifier.card, classifier.outputs, data, decoded), views)
    if picture:
        figures.save(result.plot(), picture, figures.CONFUSION)
    if table:
        files.write_table(table, [{"file": name_of(chosen.images, i)} | row for i, row in enumerate(result.rows())])
    if page:
        write_report(
            page,
            result,
            classifier,
            chosen.images,
            data=data.name,
            is_training_split=SPLIT_NAMES.get(split or "") == "train",
        )
    return result


def _for_task(classifier: Classifier, data: Data) -> Classifier:
    if classifier.card.rules_out(data.task.name):
        raise UsageError(f"The model was trained for {classifier.card.task}, and not for {data.task.name}.")
    return classifier._replace(card=replace(classifier.card, task=data.task.name))


def _to_score(classifier: Classifier, data: Data, name: str | None, views: str) -> tuple[Split, Split]:
    """The images to score, and the same with their pixels in place of those that were decoded to tell which."""
    reader, cache = Reader(classifier.card.transform, classifier.channels), Cache()
    learned = set(classifier.card.seen.digests.get("train", np.empty(0)).tolist())

    def keep(split: str, digest: int, pixels: Pixels) -> None:
        if digest not in learned and views == "center":
            cache.offer(reader, digest, pixels)

    split = unseen(data, classifier.card, name, keep)
    if split.scans is None:
        return split, split
    images = list(map(cache.of(reader).get, split.scans["digest"].tolist(), split.images))
    return split, replace(split, images=images)


def _inputs(given: Any, data: Data) -> Iterator[Any]:
    sources = given.values() if isinstance(given, dict) else given if isinstance(given, tuple | list) else [given]
    yield from (as_path(source) for source in sources if isinstance(source, str | os.PathLike))
    yield from (image for split in data.splits.values() for image in split.images)


def score(classifier: Classifier, split: Split, views: str) -> Evaluation:
    """Score all of a split whose classes are numbered as the model's are."""
    kind, kept, done = classifier.task.evaluation, [], 0
    for answers in _answers(classifier, split.images, views):
        kept.append(kind.keep(answers, split.labels[done : (done := done + len(answers))]))
    return kind(split.labels, np.concatenate(kept), output_names(classifier.card, classifier.outputs))


def _answers(classifier: Classifier, sources: Sequence[Source], views: str) -> Iterator[np.ndarray]:
    transform = classifier.card.test_transform if views == "test_size" else classifier.card.transform
    if transform is None:
        raise UsageError("test_size needs weights whose publisher states one.")
    if views in ("test_size", "multi_scale") and not classifier.takes_any_size:
        raise UsageError(f"The {views} views need other sizes than the one that this model takes.")
    if views not in VIEWS:
        images = each(Reader(transform, classifier.channels), sources, "Predicting")
        yield from (classifier(batch) for batch in batched(images, classifier.batch_size))
        return
    cut, zoom = VIEWS[views]
    for image in each(Reader(transform, classifier.channels, zoom), sources, "Predicting"):
        seen = [classifier([*view, *view[:, :, ::-1]]) for view in cut(image, transform)]
        yield np.concatenate(seen).mean(axis=0, keepdims=True)

"""`evaluate`: how well a model does on labelled images."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import batched
from typing import Any

import numpy as np

from keras_resnets._support import figures, files
from keras_resnets._support.files import PathLike, as_path
from keras_resnets.data import Data, Split
from keras_resnets.data.dataset import Cache
from keras_resnets.data.scanning import Keep
from keras_resnets.data.sources import Columns, inputs_of, load_data
from keras_resnets.data.splits import SPLIT_NAMES
from keras_resnets.errors import UsageError, check_choice
from keras_resnets.images.pixels import Pixels
from keras_resnets.images.reading import Reader, Source, each, name_of
from keras_resnets.images.transform import Transform
from keras_resnets.inference.classifier import Classifier
from keras_resnets.inference.labels import for_model, output_names
from keras_resnets.inference.opening import open_with_folds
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
    images: files.PathLike | None = None,
    views: str = "center",
    precision: str = "float32",
    against: Any = None,
    confusion: PathLike | None = None,
    csv: PathLike | None = None,
    report: PathLike | None = None,
    force: bool = False,
) -> Evaluation:
    """Score a model on labelled images that it was not trained on. Labels are matched with its classes by name.

    Args:
        model: Anything that `load_model` takes, or an exported `.onnx` or `.tflite` file. A cross-validated
            run scores each image by a fold that did not learn it.
        data: Anything that `load_data` takes.
        weights: Weights for a model given by name.
        split: By default the test split, or else the validation split, or else all the images. It can be one that
            the model's own run drew. Only `"train"` is scored whole, learned or not.
        label: As for `load_data`, as are `task`, `group`, `separator` and `images`. A model remembers its own.
        views: `"center"` is the model's own transform, and `"test_size"` the larger one of published weights.
            `"ten_crop"` and `"multi_scale"` are the paper's.
        precision: `"float32"`, or as for `train`.
        against: A second model. Both are scored on the images that neither has learned, and the result's `against`
            has their paired difference.
        confusion: A `.png`, `.svg` or `.pdf` file to draw the confusion matrix into.
        csv: A file to write each image's label and answer to.
        report: An `.html` file for the scores with their intervals, the figures, and the worst mistakes.
        force: Replace those files although they are not earlier results.
    """
    check_choice("views", views, ("center", "test_size", *VIEWS))
    if confusion:
        check_choice("picture format", as_path(confusion).suffix.lower(), figures.SUFFIXES)
    models = open_with_folds(model, weights, precision)
    given = data
    data = load_data(
        given, label=label, task=task, group=group, separator=separator, images=images, card=models[0].card
    )
    others = [] if against is None else [open_with_folds(against, None, precision)]
    data = data.grouped_as(others[0][0].card) if others else data
    contenders = [[classifier.for_task(data.task) for classifier in own] for own in (models, *others)]
    picture, table, page = (
        kind.claim(path, force, inputs_of(given, data)) if path else None
        for kind, path in ((figures.CONFUSION, confusion), (TABLE, csv), (PAGE, report))
    )
    cache = Cache()
    cards = [[classifier.card for classifier in own] for own in contenders]
    chosen = unseen(data, cards, split, _keeping(contenders[0], cache) if views == "center" else None)
    result, *other = (
        _score_by(own, scorers, data, chosen.split, views, cache)
        for own, scorers in zip(contenders, chosen.scorers, strict=True)
    )
    result = replace(result, units=chosen.units, other=other[0] if other else None)
    sources = chosen.split.images
    if picture:
        figures.save(result.plot(), picture, figures.CONFUSION)
    if table:
        files.write_table(table, [{"file": name_of(sources, i)} | row for i, row in enumerate(result.rows())])
    if page:
        scorers = [contenders[0][number] for number in chosen.scorers[0].tolist()]
        about = {"is_training_split": SPLIT_NAMES.get(split or "") == "train", "chose_a_model": chosen.chose_a_model}
        write_report(page, result, scorers, sources, data=data.name, **about)
    return result


def _keeping(models: Sequence[Classifier], cache: Cache) -> Keep:
    """So that an image is decoded once, both to tell whether it was learned and to score it."""
    reader = Reader(models[0].card.transform, models[0].channels)
    learned = set(models[0].card.seen.digests.get("train", np.empty(0)).tolist()) if len(models) == 1 else set()

    def keep(split: str, digest: int, pixels: Pixels) -> None:
        if digest not in learned:
            cache.offer(reader, digest, pixels)

    return keep


def _score_by(
    models: Sequence[Classifier], scorers: np.ndarray, data: Data, split: Split, views: str, cache: Cache
) -> Evaluation:
    """Each image by the model of its number."""
    assert split.scans is not None
    digests = split.scans["digest"].tolist()
    split = for_model(models[0].card, models[0].outputs, data, split)
    parts = []
    for number in np.unique(scorers).tolist():
        cached = cache.of(Reader(models[number].card.transform, models[number].channels))
        decoded = replace(split, images=list(map(cached.get, digests, split.images)))
        parts.append(score(models[number], decoded.take(scorers == number), views))
    places = np.argsort(np.argsort(scorers, kind="stable"))
    return replace(parts[0], labels=split.labels, answers=np.concatenate([part.answers for part in parts])[places])


def score(classifier: Classifier, split: Split, views: str) -> Evaluation:
    """Score all of a split whose classes are numbered as the model's are."""
    kind, kept, done = classifier.task.evaluation, [], 0
    for answers in _answers(classifier, split.images, views):
        kept.append(kind.keep(answers, split.labels[done : (done := done + len(answers))]))
    return kind(split.labels, np.concatenate(kept), output_names(classifier.card, classifier.outputs))


def _answers(classifier: Classifier, sources: Sequence[Source], views: str) -> Iterator[np.ndarray]:
    transform = classifier.card.test_transform if views == "test_size" else classifier.card.transform
    if transform is None:
        raise UsageError("test_size needs weights that were published with a test size.")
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

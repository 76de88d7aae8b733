"""Training by a linear probe: one forward pass, and a last layer that is fitted on the frozen features."""

import time
from collections.abc import Sequence
from itertools import batched

import numpy as np

from keras_resnets._backend.threads import ahead
from keras_resnets._support.progress import track
from keras_resnets.data.dataset import Dataset
from keras_resnets.errors import UsageError
from keras_resnets.images.reading import Reader
from keras_resnets.inference.classifier import batch_size_for
from keras_resnets.inference.forward import Forward, on_arrays
from keras_resnets.nets.net import Net
from keras_resnets.tasks import linear
from keras_resnets.training import recording
from keras_resnets.training.batches import class_weights
from keras_resnets.training.plan import Plan
from keras_resnets.training.preparation import Prepared
from keras_resnets.training.run import RunFolder
from keras_resnets.training.scoring import Scorer
from keras_resnets.training.step import logit_offsets
from keras_resnets.training.teaching import Lessons

FeatureCache = dict[tuple[Reader, bool], dict[int, np.ndarray]]
"""One frozen net's features: by how an image is read and whether it is mirrored, and then by its digest."""


class _Features:
    """Of any images, each of which passes through the net only once."""

    def __init__(self, forward: Forward, batch_size: int, cache: FeatureCache, is_mirrored: bool = False) -> None:
        self._forward, self._batch_size, self._cache, self._is_mirrored = forward, batch_size, cache, is_mirrored

    def __call__(self, images: Dataset, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Of the first so many, with zeros for those that cannot be read, and whether each can."""
        digests, known = images.digests[:count], self._cache.setdefault((images.reader, self._is_mirrored), {})
        new = [number for number, digest in enumerate(digests) if digest not in known]
        read = zip(new, ahead(images.__getitem__, new, images.threads), strict=True)
        readable = (pair for pair in track(read, "Computing features", len(new)) if pair[1] is not None)
        for batch in batched(readable, self._batch_size):
            numbers, pixels = zip(*batch, strict=True)
            features = self._forward(np.stack([one[:, ::-1] for one in pixels] if self._is_mirrored else pixels))
            known.update(zip((digests[n] for n in numbers), features, strict=True))
        blank = np.zeros_like(next(iter(known.values())))
        is_readable = np.array([one in known for one in digests])
        return np.stack([known.get(one, blank) for one in digests]), is_readable

    def mirrored(self) -> "_Features":
        return _Features(self._forward, self._batch_size, self._cache, is_mirrored=True)


def check_can_probe(net: Net, callbacks: Sequence[object]) -> None:
    if callbacks:
        raise UsageError("A probe has no epochs, so it takes no callbacks.")
    if not (net.head and net.has_few_features):
        raise UsageError("A probe needs a model that ends with a Dense layer with a bias, on pooled features.")


def probe(
    prepared: Prepared, lessons: Lessons, net: Net, folder: RunFolder, temperature: float | None, cache: FeatureCache
) -> None:
    """Leaves the result in the model and in the folder. A `temperature` is that of the folds."""
    plan, started = prepared.plan, time.monotonic()
    assert net.head
    with net.undone_on_error():
        net.card = plan.card
        recording.begin(prepared, net, folder, "in one pass, in float32", precision="float32")
        folded = net.for_inference()
        forward = on_arrays(lambda images: folded.forward(images).features, folded.layers)
        features_of = _Features(forward, batch_size_for(net.card), cache)
        views = [features_of, features_of.mirrored()] if plan.recipe.flip else [features_of]
        train = prepared.as_evaluated(lessons.rows)
        features, is_readable = map(np.concatenate, zip(*(view(train, len(train)) for view in views), strict=True))
        numbers = np.flatnonzero(is_readable) % len(train)
        width = net.head.kernel.shape[0]  # a net's usual head sees only the last stage, whose features come last
        head = _fit(plan, net, features[is_readable, -width:], lessons, numbers)

        def outputs_of(images: Dataset, count: int) -> list[tuple[int, np.ndarray]]:
            features, is_readable = features_of(images, count)
            return [(0, np.column_stack([head(features[:, -width:]), features, np.float32(is_readable)]))]

        net.head.set_weights(list(head))
        plan.scale.apply(net.head)
        scorer = Scorer(net, plan, prepared.held_out(), outputs_of)
        results = recording.finish(prepared, net, scorer, temperature)
    scores = {f"{split}_{name}": results[split][name] for split in [*results][:1] for name in ("loss", scorer.metric)}
    folder.history = [{"epoch": 1, "step": 1, **scores, "seconds": round(time.monotonic() - started, 2)}]
    folder.save_tables(draw=False)
    recording.conclude(prepared, net, folder, scorer, results)


def _fit(plan: Plan, net: Net, features: np.ndarray, lessons: Lessons, chosen: np.ndarray) -> linear.Linear:
    """It gives the numbers of a regression standardised, as the step of gradient descent does."""
    recipe, task, labels = plan.recipe, plan.task, lessons.rows.labels[chosen]
    classes = task.classes_of(net.classes)
    targets = linear.as_rows(plan.scale.targets(lessons.targets[chosen]), classes)
    offsets = logit_offsets(labels, classes, recipe.logit_adjustment)
    head = linear.fit(task, features, targets, recipe.weight_decay, class_weights(labels, recipe.balance), offsets)
    is_binary = classes > net.classes  # one output is the second class against the first
    return linear.Linear(*map(np.diff, head)) if is_binary else head

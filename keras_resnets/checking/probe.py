"""What a pretrained net's features say of some images: which labels are doubtful, and which images are strange."""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from keras import ops

from keras_resnets._backend import hardware
from keras_resnets._backend.tensors import Tensor
from keras_resnets.inference.forward import frozen
from keras_resnets.nets.folding import fold
from keras_resnets.nets.model import ResNet
from keras_resnets.tasks import CLASSIFICATION, MULTILABEL, REGRESSION, Task

_FOLDS = 10
_PENALTIES = (3, 9)  # scikit-learn's C times the standardised features, for the first fit and for the second
_DOUBTED = 0.15  # a label with less than this share of the best one's probability is left out of the second
_ERRORS = 2.0  # a number is doubtful from so many times the usual error
_NEIGHBOUR, _REFERENCES = 10, 4000  # an image is as strange as it is far from its tenth neighbour among so many


class Opinion(NamedTuple):
    """For each image, the label that the others suggest, and how far that speaks against its own, if above 0."""

    suggested: np.ndarray
    doubts: np.ndarray


def extractor(model: ResNet) -> Callable[[np.ndarray], np.ndarray]:
    """From pixels to the mean and the maximum of each channel of the last three stages."""
    hardware.keep_freed_memory()
    chain = fold(model.chain, hardware.choose_policy("auto"))

    def pooled(images: Tensor) -> Tensor:
        stages = chain.stages(images, training=False)[-3:]
        return ops.concatenate(
            [pool(ops.cast(maps, "float32"), (1, 2)) for pool in (ops.mean, ops.max) for maps in stages], axis=1
        )

    forward = frozen(pooled, chain.layers)
    return lambda images: ops.convert_to_numpy(forward(ops.convert_to_tensor(images, "float32")))


def standardised(features: np.ndarray) -> np.ndarray:
    """A root first, as a ReLU's means have long tails."""
    roots = np.sqrt(np.maximum(features, 0))
    return (roots - roots.mean(axis=0)) / (roots.std(axis=0) + 1e-3)


def strangeness(features: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Each set of look-alikes and each group counts once as a neighbour, so that copies do not vouch for each other."""
    import faiss

    references = features[np.unique(units, return_index=True)[1][:_REFERENCES]]
    return faiss.knn(features, references, min(_NEIGHBOUR, len(references)))[0][:, -1]


def opinion(task: Task, features: np.ndarray, labels: np.ndarray, units: np.ndarray) -> Opinion:
    """By a linear model of the other folds. An image's look-alikes and its group are in its own fold."""
    folds = np.unique(units, return_inverse=True)[1] % _FOLDS
    with warnings.catch_warnings(action="ignore"):  # that a fit has not quite converged
        return _OPINIONS[task.name](features, labels, [folds == fold for fold in np.unique(folds)])


def _chances(features: np.ndarray, labels: np.ndarray, folds: list[np.ndarray], classes: int) -> np.ndarray:
    """Each class's probability for each image, which is NaN for a class that the other folds lack."""
    from sklearn.linear_model import LogisticRegression

    chances, trusted = np.full((len(labels), classes), np.nan, np.float32), labels >= 0
    for penalty in _PENALTIES:
        for held in folds:
            if len(np.unique(labels[known := ~held & trusted])) > 1:
                model = LogisticRegression(C=penalty / features.shape[1], tol=1e-3).fit(features[known], labels[known])
                chances[np.ix_(held, model.classes_)] = model.predict_proba(features[held])
        trusted &= ~(chances[np.arange(len(labels)), labels] < _DOUBTED * np.nan_to_num(chances).max(axis=1))
    return chances


def _of_classes(features: np.ndarray, labels: np.ndarray, folds: list[np.ndarray]) -> Opinion:
    chances = _chances(features, labels, folds, labels.max() + 1)
    own, chances = chances[np.arange(len(labels)), labels], np.nan_to_num(chances)
    return Opinion(chances.argmax(axis=1), np.nan_to_num(1 - own / np.maximum(chances.max(axis=1), 1e-30)))


def _of_flags(features: np.ndarray, labels: np.ndarray, folds: list[np.ndarray]) -> Opinion:
    chances = np.column_stack([_chances(features, column, folds, 2)[:, 1] for column in labels.T])
    chances = np.where(np.isnan(chances) | (labels < 0), labels, chances)
    return Opinion(chances >= 0.5, (2 * np.abs(chances - labels) - 1).max(axis=1))


def _of_numbers(features: np.ndarray, labels: np.ndarray, folds: list[np.ndarray]) -> Opinion:
    from sklearn.linear_model import Ridge

    said = labels.copy()
    for held in folds if len(folds) > 1 else ():
        model = Ridge(alpha=features.shape[1] / 2).fit(features[~held], labels[~held])
        said[held] = model.predict(features[held]).reshape(held.sum(), -1)
    errors = np.abs(said - labels)
    usual = 1.5 * np.median(errors, axis=0) + 1e-30
    return Opinion(said, 1 - _ERRORS / np.maximum(errors / usual, 1).max(axis=1))


_OPINIONS = {CLASSIFICATION.name: _of_classes, MULTILABEL.name: _of_flags, REGRESSION.name: _of_numbers}

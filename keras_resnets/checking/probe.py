"""What a pretrained net's features say of some images: which labels are doubtful, and which images are strange."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from keras import ops

from keras_resnets._backend import hardware
from keras_resnets._backend.tensors import Tensor
from keras_resnets.inference.forward import on_arrays
from keras_resnets.nets.chain import features_of
from keras_resnets.nets.folding import fold
from keras_resnets.nets.model import ResNet
from keras_resnets.tasks import CLASSIFICATION, MULTILABEL, REGRESSION, Task, linear

_FOLDS = 10
_PENALTIES = (1 / 3, 1 / 9)  # of the first fit and of the second
_DOUBTED = 0.15  # a label with less than this share of the best one's probability is left out of the second
_ERRORS = 2.0  # a number is doubtful from so many times the usual error
_NEIGHBOUR, _REFERENCES = 10, 4000  # an image is as strange as it is far from its tenth neighbour among so many


class Opinion(NamedTuple):
    """For each image, the label that the others suggest, and how far that speaks against its own, if above 0."""

    suggested: np.ndarray
    doubts: np.ndarray


def extractor(model: ResNet) -> Callable[[np.ndarray], np.ndarray]:
    """From pixels to a probe's features, and to the maximum of each of their channels, which shows small flaws."""
    chain = fold(model.chain, hardware.choose_policy("auto"))

    def features(images: Tensor) -> Tensor:
        stages = chain.stages(images, training=False)
        return ops.concatenate([features_of(stages, pool) for pool in (ops.mean, ops.max)], axis=1)

    return on_arrays(features, chain.layers)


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
    return _OPINIONS[task.name](features, labels, [folds == fold for fold in np.unique(folds)])


def _chances(features: np.ndarray, labels: np.ndarray, folds: list[np.ndarray], classes: int) -> np.ndarray:
    """Each class's probability for each image, which is NaN for a class that the other folds lack."""
    chances, trusted = np.full((len(labels), classes), np.nan, np.float32), labels >= 0
    for penalty in _PENALTIES:
        for held in folds:
            known = ~held & trusted
            present, numbers = np.unique(labels[known], return_inverse=True)
            if len(present) > 1:
                model = linear.fit(CLASSIFICATION, features[known], linear.as_rows(numbers, len(present)), penalty)
                chances[np.ix_(held, present)] = CLASSIFICATION.answers(model(features[held]))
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
    labels_mean, labels_std = labels.mean(axis=0), labels.std(axis=0) + 1e-30
    said = labels.copy()
    for held in folds if len(folds) > 1 else ():
        model = linear.fit(REGRESSION, features[~held], (labels[~held] - labels_mean) / labels_std, 1 / 2)
        said[held] = labels_mean + labels_std * model(features[held])
    errors = np.abs(said - labels)
    usual = 1.5 * np.median(errors, axis=0) + 1e-30
    return Opinion(said, 1 - _ERRORS / np.maximum(errors / usual, 1).max(axis=1))


_OPINIONS = {CLASSIFICATION.name: _of_classes, MULTILABEL.name: _of_flags, REGRESSION.name: _of_numbers}

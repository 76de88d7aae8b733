"""Fitting a trained model's detector of unfamiliar images. The test split has no part in it."""

from collections.abc import Callable

import numpy as np

from keras_resnets.data.clusters import units_of
from keras_resnets.data.manifest import Manifest
from keras_resnets.nets.net import Net
from keras_resnets.unfamiliar import FEWEST_IMAGES, Detector

_FOR_AXES = (192, 2048)  # the fewest and the most images. Between those, it is a tenth of all
_FOR_THRESHOLD = (128, 1024)


def fit_detector(net: Net, manifest: Manifest, features_of: Callable[[Manifest], np.ndarray]) -> Detector | None:
    """Too few validation images for the threshold are joined by training images, of other groups than the axes'."""
    train = manifest.split("train")
    if len(train) < FEWEST_IMAGES or not net.has_few_features:
        return None
    val = manifest.split("val")
    by_unit = np.argsort(units_of(train), kind="stable")
    for_axes, spare = np.split(by_unit, [3 * len(train) // 4])
    for_axes = _evenly(for_axes, int(np.clip(len(train) // 10, *_FOR_AXES)))
    spare = _evenly(spare, _FOR_THRESHOLD[0] - len(val))
    features = features_of(train.take(np.concatenate([for_axes, spare])))
    others = [features[len(for_axes) :]]
    if len(val):
        others.append(features_of(val.take(_evenly(np.arange(len(val)), _FOR_THRESHOLD[1]))))
    parts = [part[np.isfinite(part).all(axis=1)] for part in (features[: len(for_axes)], np.concatenate(others))]
    return Detector.fit(parts[0], parts[1], net.features_digest) if features.size and min(map(len, parts)) > 1 else None


def _evenly(numbers: np.ndarray, most: int) -> np.ndarray:
    return numbers[np.linspace(0, len(numbers) - 1, np.clip(most, 0, len(numbers))).astype(int)]

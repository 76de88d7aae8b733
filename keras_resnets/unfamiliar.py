"""Out-of-distribution detection: how far an image's features lie from the principal axes of the training images'."""

import base64
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from keras_resnets.tasks.linear import moments

FALSE_ALARMS = 0.05
FEWEST_IMAGES = 8
_MOST_AXES = 64
_ROUNDING = 1.001  # the image that sets the threshold must stay familiar in any runtime
_ARRAYS = {"mean": "<f4", "std": "<f4", "axes": "<f2"}


@dataclass(frozen=True, eq=False)
class Detector:
    """Attributes:
    mean: That of each feature, as `std` is its standard deviation.
    axes: The principal axes of the standardised features, as columns.
    threshold: An image at a larger distance is unfamiliar.
    weights: A digest of the weights that gave the features. It says nothing of any others.
    """

    mean: np.ndarray
    std: np.ndarray
    axes: np.ndarray
    threshold: float
    weights: str

    @classmethod
    def fit(cls, features: np.ndarray, others: np.ndarray, weights: str) -> "Detector":
        """The features of some training images give the axes, and those of other familiar images the threshold."""
        mean, std = moments(features)
        count = min(_MOST_AXES, len(features) // 4, features.shape[1] // 4)
        standard = (features - mean) / std
        values, vectors = np.linalg.eigh(standard @ standard.T)  # of the images, as they are fewer than the features
        axes = standard.T @ vectors[:, ::-1][:, :count] / np.sqrt(np.maximum(values[::-1][:count], 1e-3))
        detector = cls(mean, std, axes.astype(_ARRAYS["axes"]).astype(np.float32), 0.0, weights)
        return replace(detector, threshold=_threshold(np.sort(detector.distances(others), axis=None)))

    def distances(self, features: Any, array: Callable[[np.ndarray], Any] = np.asarray) -> Any:
        """A column with the mean square of what the axes leave over. `array` makes tensors like the features."""
        residual = (features - array(self.mean)) / array(self.std)
        if self.axes.size:
            residual = residual - residual @ array(self.axes) @ array(self.axes.T.copy())
        return (residual * residual) @ array(np.full((len(self.mean), 1), 1 / len(self.mean), np.float32))

    def to_json(self) -> dict[str, Any]:
        arrays = {name: getattr(self, name).astype(dtype).tobytes() for name, dtype in _ARRAYS.items()}
        return vars(self) | {name: base64.b64encode(content).decode() for name, content in arrays.items()}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Detector":
        mean, std, axes = (
            np.frombuffer(base64.b64decode(fields[name]), dtype).astype(np.float32) for name, dtype in _ARRAYS.items()
        )
        return cls(mean, std, axes.reshape(len(mean), -1), fields["threshold"], fields["weights"])


def _threshold(distances: np.ndarray) -> float:
    """The conformal quantile of sorted distances. Too few for that are taken to be log-normal."""
    count = len(distances)
    if (rank := math.ceil((1 - FALSE_ALARMS) * (count + 1))) <= count:
        return float(distances[rank - 1]) * _ROUNDING
    from scipy.special import stdtrit

    logarithms = np.log(distances + 1e-12)
    margin = stdtrit(count - 1, 1 - FALSE_ALARMS) * logarithms.std(ddof=1) * math.sqrt(1 + 1 / count)
    return float(max(distances[-1] * _ROUNDING, np.exp(logarithms.mean() + margin)))

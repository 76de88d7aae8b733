"""Whether probabilities come true as often as they say (Guo et al., 2017)."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from keras_resnets._support.figures import panels

if TYPE_CHECKING:
    from matplotlib.figure import Figure

BINS = 10


def _bins(said: np.ndarray, true: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Of each bin that is not empty: its share of the answers, their mean probability, and how many came true."""
    places = np.clip(np.ceil(said.ravel() * BINS).astype(int), 1, BINS)
    counts, probabilities, hits = (np.bincount(places, weights) for weights in (None, said.ravel(), true.ravel()))
    used = counts > 0
    return counts[used] / said.size, probabilities[used] / counts[used], hits[used] / counts[used]


def error(said: np.ndarray, true: np.ndarray) -> float:
    """The expected calibration error."""
    shares, probabilities, frequencies = _bins(said, true)
    return float(shares @ np.abs(probabilities - frequencies))


def diagram(said: np.ndarray, true: np.ndarray) -> "Figure":
    shares, probabilities, frequencies = _bins(said, true)
    figure, (axes,) = panels(width=4.4, height=4)
    axes.bar((np.clip(np.ceil(probabilities * BINS), 1, BINS) - 0.5) / BINS, shares, 0.9 / BINS, color="0.85")
    axes.plot((0, 1), (0, 1), "--", color="0.5")
    axes.plot(probabilities, frequencies, "o-", clip_on=False)
    axes.set(xlabel="probability given (bars: share of the answers)", ylabel="share that came true")
    axes.set(xlim=(0, 1), ylim=(0, 1))
    return figure


def temperature(loss: Callable[[float], float]) -> float:
    """The one at which a summed log loss is least. A prior holds it near 1 where a few images are all right."""
    temperatures = np.geomspace(1 / 4, 4, 41)
    return float(temperatures[np.argmin([loss(t) + 2 * np.log(t) ** 2 for t in temperatures.tolist()])])

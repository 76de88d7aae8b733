"""How each class's probability separates its images from the others, at any threshold."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from keras_resnets._support import figures

if TYPE_CHECKING:
    from matplotlib.figure import Figure

THRESHOLDS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
MOST_CURVES = 10


class OneClass(NamedTuple):
    """Whether each image has it, and the probability that the image was given."""

    truth: np.ndarray
    said: np.ndarray

    def placements(self) -> np.ndarray:
        """For each image, the share of those on the other side that it is rightly ranked against (DeLong et al., 1988).

        On either side, their mean is the area under the ROC curve.
        """
        found = np.empty(len(self.truth))
        for side, sign in ((self.truth, 1), (~self.truth, -1)):
            own, others = sign * self.said[side], np.sort(sign * self.said[~side])
            found[side] = (np.searchsorted(others, own) + np.searchsorted(others, own, "right")) / (2 * len(others))
        return found

    def at_thresholds(self) -> list[tuple[float | None, float | None]]:
        """The precision and the recall, or `None` where no image counts for one."""
        chosen = (self.said >= threshold for threshold in THRESHOLDS)
        return [(_mean(self.truth[given]), _mean(given[self.truth])) for given in chosen]


def curves(classes: Sequence[OneClass], names: Sequence[str]) -> "Figure":
    from sklearn.metrics import precision_recall_curve

    figure, (axes,) = figures.panels(width=5.5, height=4)
    points = (precision_recall_curve(*one) for one in classes)
    lines = [axes.step(recall, precision, where="post")[0] for precision, recall, _ in points]
    for text in axes.legend(lines, list(map(figures.short, names)), loc="lower left").texts:
        text.set_parse_math(False)
    axes.set(xlabel="recall", ylabel="precision", xlim=(0, 1.01), ylim=(0, 1.02))
    return figure


def _mean(flags: np.ndarray) -> float | None:
    return float(flags.mean()) if len(flags) else None

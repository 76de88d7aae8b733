"""Whether some runs agree with a paper on one net's being above or below another."""

from collections.abc import Mapping, Sequence
from statistics import mean
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy.stats import t

FAILED = 20.0  # Identity Mappings gives no figure for an error above this
LEVEL = 2.0  # a training error has levelled off if its last fall is of so many points at most
_SMALLEST_GAP = {"training": 1.0, "test": 0.0, "response": 0.0}  # nets that fit all their images have no spread


def last_fall(curve: Sequence[float]) -> float:
    """From the last tenth but one of the epochs at the full rate to the last tenth."""
    tenth = max(len(curve) // 10, 1)
    return mean(curve[-2 * tenth : -tenth] or [100]) - mean(curve[-tenth:])


def margin(one: Sequence[float], other: Sequence[float]) -> float:
    """How far the means of so many runs of the same net lie apart, 19 times in 20, by Student's t."""
    freedom, squares = len(one) + len(other) - 2, sum(np.var(runs) * len(runs) for runs in (one, other))
    return float(t.ppf(0.975, freedom) * (squares / freedom * (1 / len(one) + 1 / len(other))) ** 0.5)


def verdict(
    runs: Sequence[Mapping[str, Any]], baseline: Sequence[Mapping[str, Any]], key: str, paper_gap: float
) -> str:
    """`paper_gap` is the net's measure less the baseline's, in the paper."""
    if any(run["fall"] > LEVEL for run in (*runs, *baseline)):
        return "none: still learning"
    own, others = ([run[key] for run in some] for some in (runs, baseline))
    if len(own) + len(others) < 3 or abs(gap := mean(own) - mean(others)) <= max(
        margin(own, others), _SMALLEST_GAP[key]
    ):
        return "too close to tell"
    return "agrees" if gap * paper_gap > 0 else "disagrees"


def beside(errors: Mapping[str, Sequence[float]], paper: Mapping[str, float]) -> Figure:
    """Each run's error, and the paper's errors. The line is the baseline's."""
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    ours, theirs = figure.subplots(1, 2, sharey=True)
    for label, values in errors.items():
        ours.plot(values, [label] * len(values), "o", color="C0")
        theirs.plot([paper[label]], [label], "o" if paper[label] < FAILED else ">", color="C1")
    ours.axvline(mean(errors["baseline"]), color="0.8", zorder=0)
    theirs.axvline(paper["baseline"], color="0.8", zorder=0)
    ours.set(title="here", xlabel="test error (%)")
    theirs.set(title="the paper's ResNet-110", xlabel="test error (%)")
    ours.invert_yaxis()
    return figure

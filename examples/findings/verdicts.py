"""Whether a variant's runs agree with a paper on its being better or worse than a baseline."""

from collections.abc import Mapping, Sequence
from statistics import mean, stdev

from matplotlib.figure import Figure
from scipy.stats import t

FAILED = 20.0  # Identity Mappings gives no figure for an error above this


def margin(baseline: Sequence[float], runs: int) -> float:
    """How far the mean of so many more runs of the baseline lies from its mean so far, 19 times in 20."""
    return float(t.ppf(0.975, len(baseline) - 1) * stdev(baseline) * (1 / len(baseline) + 1 / runs) ** 0.5)


def verdict(errors: Sequence[float], baseline: Sequence[float], paper_gap: float) -> str:
    """`paper_gap` is the variant's error less the baseline's, in the paper."""
    gap = mean(errors) - mean(baseline)
    if abs(gap) <= margin(baseline, len(errors)):
        return "too close to tell"
    return "agrees" if gap * paper_gap > 0 else "disagrees"


def beside(errors: Mapping[str, Sequence[float]], paper: Mapping[str, float], reach: float) -> Figure:
    """Each run's error, with a band of `reach` around the baseline's mean, and the paper's errors."""
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    ours, theirs = figure.subplots(1, 2, sharey=True)
    for label, values in errors.items():
        ours.plot(values, [label] * len(values), "o", color="C0")
        theirs.plot([paper[label]], [label], "o" if paper[label] < FAILED else ">", color="C1")
    ours.axvspan(mean(errors["baseline"]) - reach, mean(errors["baseline"]) + reach, color="0.9", zorder=0)
    theirs.axvline(paper["baseline"], color="0.8", zorder=0)
    ours.set(title="here", xlabel="validation error (%)")
    theirs.set(title="the paper's ResNet-110", xlabel="test error (%)")
    ours.invert_yaxis()
    return figure

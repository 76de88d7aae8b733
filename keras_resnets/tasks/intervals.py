"""95% confidence intervals, over units that are independent: groups and sets of look-alikes, and not photos."""

from collections.abc import Callable
from statistics import NormalDist

import numpy as np

Interval = tuple[float, float]
_NORMAL = NormalDist().inv_cdf(0.975)


def of_share(hits: np.ndarray, units: np.ndarray, weights: np.ndarray | None = None) -> Interval:
    """Of the share of some images, or of a weighted share. For independent images it is Wilson's."""
    weights = np.full(len(hits), 1 / len(hits)) if weights is None else weights / weights.sum()
    share = float(weights @ hits)
    rarer = len(np.unique(units[hits != (share > 0.5)]))
    return of_influences(share, weights * (hits - share), units, weights, rarer)


def of_influences(
    score: float, influences: np.ndarray, units: np.ndarray, weights: np.ndarray, evidence: int
) -> Interval:
    """Wilson's interval for as many independent images as would make a score from 0 to 1 vary as much as it does.

    That number lies between the images and the units. The spread between the units tells where, as far as there is
    `evidence`: units with the rarer outcome. Without any, the images of a unit count as one.
    """
    _, units = np.unique(units, return_inverse=True)
    count, most, least = units.max() + 1, 1 / np.sum(weights**2), 1 / np.sum(np.bincount(units, weights) ** 2)
    variance = np.sum(np.bincount(units, influences) ** 2)
    measured = np.clip(variance / max(score * (1 - score), 1e-12), 1 / most, None)
    images = (evidence + 1) / (evidence * measured + 1 / least)
    return wilson(score, images, _NORMAL if count == len(units) else _student(int(count)))


def wilson(share: float, images: float, quantile: float = _NORMAL) -> Interval:
    extra = quantile**2 / images
    margin = (extra * max(share * (1 - share), 0) + extra**2 / 4) ** 0.5
    low, high = np.clip((share + extra / 2 + np.array([-margin, margin])) / (1 + extra), 0, 1).tolist()
    return low, high


def margin(score: Callable[[np.ndarray], float | None], units: np.ndarray, rounds: int) -> float:
    """Half the width, by the bootstrap. `score` takes the numbers of the images of units that are drawn again."""
    order = np.argsort(units, kind="stable")
    _, starts, sizes = np.unique(units[order], return_index=True, return_counts=True)
    random, scores = np.random.default_rng(0), []
    for _ in range(rounds):
        drawn = random.integers(len(sizes), size=len(sizes))
        offsets = np.repeat(starts[drawn] - np.cumsum(sizes[drawn]) + sizes[drawn], sizes[drawn])
        scores.append(score(order[offsets + np.arange(len(offsets))]))
    scores = [found for found in scores if found is not None]  # a draw may lack what a score needs
    if min(len(sizes), len(scores)) < 2:
        return np.inf
    return float(_student(len(sizes)) * np.std(np.array(scores), ddof=1) * (len(sizes) / (len(sizes) - 1)) ** 0.5)


def _student(units: int) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(max(units - 1, 2), 0.975))

"""The unravelled view: a net of n units is 2^n paths, and a path's length is the number of branches it enters."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from keras import ops

from keras_resnets._backend import tracing
from keras_resnets._backend.tensors import Tensor
from keras_resnets._support.progress import track
from keras_resnets.analysis.edits import check_shortcuts, checked_places
from keras_resnets.analysis.samples import checked_images, checked_labels
from keras_resnets.errors import UsageError, check_count
from keras_resnets.nets.chain import Unit
from keras_resnets.nets.folding import fold
from keras_resnets.nets.model import ResNet


def path_counts(units: int) -> list[int]:
    """The exact number of paths of each length from 0 to `units`."""
    check_count("units", units, low=0)
    return [math.comb(units, length) for length in range(units + 1)]


def surviving_paths(units: int, deleted: int) -> list[float]:
    """The share of the paths of each length that is left when `deleted` units are gone."""
    check_count("deleted", deleted, low=0, high=units)
    return [math.comb(units - deleted, length) / count for length, count in enumerate(path_counts(units))]


def path_gradient(model: ResNet, images: Any, labels: Any, units: Iterable[int]) -> np.ndarray:
    """The gradient of the mean loss that reaches the images along one path.

    The forward pass is the normal one, with batch norm in inference mode. Going back, the path takes the branch of
    `units` and the shortcut of all others. The gradients of all paths add up to the ordinary one.
    """
    images = checked_images(model, images)
    return _tracer(model)(images, checked_labels(model, labels, len(images)), checked_places(model, units))


def path_gradients(
    model: ResNet,
    images: Any,
    labels: Any,
    lengths: Iterable[int] | None = None,
    samples: int = 20,
    batch_size: int = 16,
    seed: int = 0,
) -> dict[int, float]:
    """The mean Euclidean norm of `path_gradient` for each length, by default all of them.

    Each of the `samples` is a random path of that length on a random batch. The paper takes 1,000.
    """
    return means(sampled_norms(model, images, labels, lengths, samples, batch_size, seed))


def means(norms: Mapping[int, Sequence[float]]) -> dict[int, float]:
    return {length: float(np.mean(values)) for length, values in norms.items()}


def sampled_norms(
    model: ResNet, images: Any, labels: Any, lengths: Iterable[int] | None, samples: int, batch_size: int, seed: int
) -> dict[int, list[float]]:
    check_count("samples", samples)
    images = checked_images(model, images)
    labels, random = checked_labels(model, labels, len(images)), np.random.default_rng(seed)
    trace, places = _tracer(model), branch_places(model)
    lengths = list(range(len(places) + 1) if lengths is None else lengths)
    for length in lengths:
        check_count("A path's length", length, low=0, high=len(places))

    def norm(length: int) -> float:
        batch = random.choice(len(images), min(batch_size, len(images)), replace=False)
        gradient = trace(images[batch], labels[batch], random.choice(places, length, replace=False).tolist())
        return float(np.linalg.norm(gradient.astype(np.float64)))

    return {int(k): [norm(k) for _ in range(samples)] for k in track(lengths, "Sampling paths")}


def gradient_shares(norms: Mapping[int, float], units: int) -> list[float]:
    """Each length's share of the total gradient: its number of paths times their mean norm.

    Between the lengths in `norms` the logarithm is interpolated, and beyond them the share is 0.
    """
    lengths = sorted(norms)
    if not any(norm > 0 for norm in norms.values()):
        raise UsageError("No gradient reaches the input along any of these paths.")
    logs = np.log(np.maximum([norms[length] for length in lengths], 1e-300))
    # In logarithms, as a deep net's counts are too large for a float.
    totals = np.interp(range(units + 1), lengths, logs, -np.inf, -np.inf) + list(map(math.log, path_counts(units)))
    shares = np.exp(totals - totals.max())
    return (shares / shares.sum()).tolist()


def effective_range(shares: list[float], coverage: float = 0.95) -> dict[str, Any]:
    """The narrowest run of lengths that carries `coverage` of the gradient.

    Returns:
        Its `"shortest"` and `"longest"` length, and its share of the `"gradient"` and of the `"paths"`.
    """
    sums, units = np.concatenate([[0], np.cumsum(shares)]), len(shares) - 1
    for width in range(1, len(sums)):
        covered = sums[width:] - sums[:-width]
        if covered.max() >= coverage:
            break
    start = int(covered.argmax())
    paths = sum(path_counts(units)[start : start + width]) / 2**units
    return {"shortest": start, "longest": start + width - 1, "gradient": float(covered.max()), "paths": paths}


def effective_intervals(norms: Mapping[int, Sequence[float]], units: int, seed: int = 0) -> dict[str, list[float]]:
    """A 95% interval for each number of `effective_range`, by drawing each length's sampled norms again."""
    random = np.random.default_rng(seed)
    draws = [means({k: random.choice(values, len(values)).tolist() for k, values in norms.items()}) for _ in range(200)]
    ranges = [effective_range(gradient_shares(draw, units)) for draw in draws if any(draw.values())]
    return {key: np.quantile([r[key] for r in ranges], (0.025, 0.975), method="nearest").tolist() for key in ranges[0]}


def branch_places(model: ResNet) -> list[int]:
    return [place for place, unit in enumerate(model.chain.units) if unit.branch is not None]


def mean_loss(logits: Tensor, labels: Tensor) -> Tensor:
    return ops.mean(ops.sparse_categorical_crossentropy(labels, logits, from_logits=True))


def _tracer(model: ResNet) -> Callable[[np.ndarray, np.ndarray, list[int]], np.ndarray]:
    """One compiled function for all paths, which takes the route as an input."""
    check_shortcuts(model)
    chain = fold(model.chain)

    def gradient(images: Tensor, labels: Tensor, route: Tensor) -> Tensor:
        def visit(unit: Unit, x: Tensor, factors: Tensor) -> Tensor:
            (h, f), is_taken = unit.split(x, False), route[chain.units.index(unit)]
            return unit.join(_passing(h, ~is_taken), None if f is None else _passing(f, is_taken), False)

        def loss(x: Tensor) -> tuple[Tensor, None]:
            return mean_loss(chain.logits(chain.stages(x, False, visit)), labels), None

        return tracing.gradient(loss, images)[0]

    compiled = tracing.compiled(gradient)

    def trace(images: np.ndarray, labels: np.ndarray, places: list[int]) -> np.ndarray:
        route = np.isin(np.arange(len(chain.units)), places)
        return ops.convert_to_numpy(compiled(*map(ops.convert_to_tensor, (images.astype(np.float32), labels, route))))

    return trace


def _passing(x: Tensor, is_open: Tensor) -> Tensor:
    """x itself, but its gradient passes only if `is_open`."""
    return ops.stop_gradient(x) + ops.cast(is_open, x.dtype) * (x - ops.stop_gradient(x))

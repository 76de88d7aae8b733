"""The lesion experiments of Veit, Wilber and Belongie: what a trained net loses when parts go or move."""

from collections.abc import Iterable, Sequence
from typing import Any

import keras
import numpy as np
from scipy.stats import kendalltau

from keras_resnets.analysis.edits import check_shortcuts
from keras_resnets.analysis.sweep import Sweep
from keras_resnets.errors import UsageError, check_count
from keras_resnets.nets.chain import Steps, Unit, layers_of
from keras_resnets.nets.model import ResNet


def delete_each_unit(model: ResNet, images: Any, labels: Any) -> dict[str, Any]:
    """The error without each unit's branch in turn.

    The result has `"intact"`, the error of the whole net, `"errors"`, with one for each unit, and `"downsampling"`,
    the units that change the shape.
    """
    check_shortcuts(model)
    sweep = Sweep(model, images, labels)
    intact, errors = sweep.errors(_without(sweep.units, [[i] for i in range(len(sweep.units))]), "Deleting each unit")
    downsampling = [place for place, unit in enumerate(sweep.units) if not unit.keeps_shape]
    return {"intact": intact, "errors": errors, "downsampling": downsampling}


def delete_random_units(
    model: ResNet,
    images: Any,
    labels: Any,
    counts: Iterable[int] | None = None,
    trials: int = 5,
    seed: int = 0,
) -> dict[str, Any]:
    """The error without k random branches, for each k of `counts` (by default 1 to 20).

    Returns:
        `"intact"`, and `"errors"`: for each k, a list with one error for each trial.
    """
    check_shortcuts(model)
    check_count("trials", trials)
    sweep, random = Sweep(model, images, labels), np.random.default_rng(seed)
    total = len(sweep.units)
    counts = list(range(1, min(20, total) + 1) if counts is None else counts)
    for count in counts:
        check_count("The number of units to delete", count, low=0, high=total)
    draws = [random.choice(total, count, replace=False).tolist() for count in counts for _ in range(trials)]
    intact, errors = sweep.errors(_without(sweep.units, draws), "Deleting random units")
    return {"intact": intact, "errors": {int(k): errors[i * trials : (i + 1) * trials] for i, k in enumerate(counts)}}


def swap_random_units(
    model: ResNet,
    images: Any,
    labels: Any,
    swaps: Iterable[int] = range(1, 11),
    trials: int = 5,
    seed: int = 0,
) -> dict[str, Any]:
    """The error after swapping k random pairs of units within their stages, for each k of `swaps`.

    Returns:
        `"intact"`, and `"cases"`: the `"swaps"`, `"order"`, Kendall's `"tau"` over all units and `"error"` of each.
    """
    check_count("trials", trials)
    sweep, random = Sweep(model, images, labels), np.random.default_rng(seed)
    if not (pairs := swappable(sweep.units)):
        raise UsageError("No stage of this net has two units of the same shape, so none can be swapped.")
    cases: list[dict[str, Any]] = []
    for count in np.repeat(list(swaps), trials):
        order = list(range(len(sweep.units)))
        for a, b in random.choice(pairs, count):
            order[a], order[b] = order[b], order[a]
        cases.append({"swaps": int(count), "order": order, "tau": float(kendalltau(sorted(order), order).statistic)})
    intact, errors = sweep.errors([[sweep.units[i] for i in case["order"]] for case in cases], "Swapping units")
    return {"intact": intact, "cases": [case | {"error": error} for case, error in zip(cases, errors, strict=True)]}


def delete_each_layer(model: ResNet, images: Any, labels: Any) -> dict[str, Any]:
    """The error without each conv and its batch norm in turn: the contrast, for a net without shortcuts.

    The stem and the convs that change the shape cannot go.

    Returns:
        `"intact"`, and `"errors"` by the conv's name.
    """
    sweep, cases = Sweep(model, images, labels), {}
    for place, unit in enumerate(sweep.units):
        for conv in filter(_keeps_shape, layers_of(unit.branch or ())):
            bn = conv.name.replace(f"{unit.name}_conv", f"{unit.name}_bn")
            cases[conv.name] = [*sweep.units[:place], _unit_without(unit, {conv.name, bn}), *sweep.units[place + 1 :]]
    intact, errors = sweep.errors(list(cases.values()), "Deleting each layer")
    return {"intact": intact, "errors": dict(zip(cases, errors, strict=True))}


def swappable(units: Sequence[Unit]) -> list[tuple[int, int]]:
    regular = [(place, unit.stage) for place, unit in enumerate(units) if unit.is_regular]
    return [(a, b) for a, stage in regular for b, other in regular if a < b and stage == other]


def _without(units: Sequence[Unit], deletions: Iterable[list[int]]) -> list[list[Unit]]:
    bare = [unit.without_branch() for unit in units]
    return [[bare[place] if place in places else unit for place, unit in enumerate(units)] for places in deletions]


def _keeps_shape(step: Any) -> bool:
    return (
        isinstance(step, keras.layers.Conv2D)
        and step.strides == (1, 1)
        and step.kernel.shape[2] * step.groups == step.filters
    )


def _unit_without(unit: Unit, names: set[str]) -> Unit:
    def edit(path: Steps) -> Steps:
        return tuple(step for step in path if getattr(step, "name", None) not in names)

    return unit.map(edit)

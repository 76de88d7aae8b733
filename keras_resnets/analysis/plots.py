"""A matplotlib figure for each analysis, in the manner of the paper's. Dicts hold several nets, by name."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from keras_resnets._support.figures import panels
from keras_resnets.analysis import paths

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def single_deletions(results: Mapping[str, Mapping[str, Any]]) -> "Figure":
    """The results of `delete_each_unit` and `delete_each_layer`, with the intact errors dashed."""
    figure, (axes,) = panels(width=7.5)
    for name, result in results.items():
        errors = list(result["errors"].values()) if isinstance(result["errors"], dict) else result["errors"]
        (line,) = axes.plot(errors, ".-", label=name)
        axes.axhline(result["intact"], color=line.get_color(), linestyle="--", linewidth=0.8)
        if marked := result.get("downsampling"):
            axes.plot(marked, np.take(errors, marked), "o", color=line.get_color(), fillstyle="none", markersize=10)
    axes.set(xlabel="deleted unit or layer (circled: downsampling)", ylabel="error (%)", ylim=0)
    axes.locator_params("x", integer=True)
    axes.legend()
    return figure


def random_deletions(result: Mapping[str, Any]) -> "Figure":
    """The result of `delete_random_units`, as a box for each number of deleted units."""
    figure, (axes,) = panels(width=7.5)
    axes.boxplot(list(result["errors"].values()), positions=list(map(int, result["errors"])), widths=0.6)
    axes.axhline(result["intact"], linestyle="--", linewidth=0.8)
    axes.set(xlabel="units deleted", ylabel="error (%)", ylim=0)
    return figure


def swaps(result: Mapping[str, Any]) -> "Figure":
    """The result of `swap_random_units`: error against Kendall's tau."""
    figure, (axes,) = panels(width=7.5)
    axes.plot(*([case[key] for case in result["cases"]] for key in ("tau", "error")), "o", alpha=0.7)
    axes.axhline(result["intact"], linestyle="--", linewidth=0.8)
    axes.set(xlabel="Kendall's tau of the new order", ylabel="error (%)", ylim=0)
    axes.invert_xaxis()
    return figure


def path_gradients(norms: Mapping[int, float], units: int) -> "Figure":
    """The paths of each length, the result of `path_gradients`, and their product."""
    figure, (counts, each, total) = panels(3, width=3.5, height=3.1)
    shares = paths.gradient_shares(norms, units)
    effective = paths.effective_range(shares)
    counts.bar(range(units + 1), [count / 2**units for count in paths.path_counts(units)])
    each.semilogy(list(norms), list(norms.values()), ".-")
    total.bar(range(units + 1), shares)
    total.axvspan(effective["shortest"] - 0.5, effective["longest"] + 0.5, color="C1", alpha=0.15)
    for axes, label in (
        (counts, "share of paths"),
        (each, "gradient norm of a path"),
        (total, "share of the gradient"),
    ):
        axes.set(xlabel="path length", ylabel=label)
        axes.locator_params("x", integer=True)
    return figure


def surviving_paths(units: int, deletions: Iterable[int] = (1, 10, 20)) -> "Figure":
    """The share of the paths of each length that each number of deletions leaves."""
    figure, (axes,) = panels(width=7.5)
    for deleted in (count for count in deletions if count <= units):
        axes.plot(paths.surviving_paths(units, deleted), label=f"{deleted} deleted")
    axes.set(xlabel="path length", ylabel="share of paths left")
    axes.locator_params("x", integer=True)
    axes.legend()
    return figure


def layer_responses(responses: Mapping[str, Mapping[str, float]]) -> "Figure":
    """The results of `layer_responses`, in layer order and sorted."""
    figure, (ordered, ranked) = panels(2)
    for name, by_layer in responses.items():
        ordered.plot(list(by_layer.values()), label=name)
        ranked.plot(np.sort(list(by_layer.values()))[::-1])
    ordered.set(xlabel="layer, in order", ylabel="standard deviation", ylim=0)
    ranked.set(xlabel="layer, sorted by response", ylim=0)
    ordered.legend()
    return figure


def unit_gradients(norms: Mapping[str, Sequence[float]]) -> "Figure":
    """The results of `unit_gradients`."""
    figure, (axes,) = panels(width=7.5)
    for name, by_unit in norms.items():
        axes.semilogy(by_unit, ".-", label=name)
    axes.set(xlabel="unit", ylabel="gradient norm at its input")
    axes.locator_params("x", integer=True)
    axes.legend()
    return figure

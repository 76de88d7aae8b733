"""A report's main numbers with their 95% intervals, beside those of Veit, Wilber and Belongie."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import stats

from keras_resnets.tasks.intervals import wilson

Row = tuple[str, str, str, str]
COLUMNS = ("measure", "here", "95% interval", "the paper's ResNetV2-110")
_PAPER_WITHOUT = {10: "about 20", 20: "severe"}  # so many units


def summary(numbers: Mapping[str, Any]) -> list[dict[str, str]]:
    return [dict(zip(COLUMNS, row, strict=True)) for row in (*_lesions(numbers), *_paths(numbers))]


def _lesions(numbers: Mapping[str, Any]) -> Iterator[Row]:
    single, images = numbers["single_deletions"][numbers["model"]], numbers["images"]
    yield "Error (%), intact", *_error([single["intact"]], images), "6.10"
    if isinstance(errors := single["errors"], dict):
        if errors:
            yield "Without one layer, on average", *_error(list(errors.values()), images), "chance, for a plain net"
        return
    if regular := np.delete(errors, single["downsampling"]).tolist():
        yield "Without one unit that keeps the shape, on average", *_error(regular, images), "almost unchanged"
    for place in single["downsampling"]:
        yield f"Without unit {place}, which changes the shape", *_error([errors[place]], images), "a modest peak"
    for count, draws in numbers["random_deletions"]["errors"].items():
        if count in (4, *_PAPER_WITHOUT):
            yield f"Without {count} random units", *_error(draws, images), _PAPER_WITHOUT.get(count, "rises smoothly")
    for swaps in (1, 4, 10) if "swaps" in numbers else ():
        cases = [case for case in numbers["swaps"]["cases"] if case["swaps"] == swaps]
        measure = f"After {swaps} swap{'s' * (swaps > 1)}, at a mean tau of {np.mean([c['tau'] for c in cases]):.2f}"
        yield measure, *_error([case["error"] for case in cases], images), "rises smoothly"


def _paths(numbers: Mapping[str, Any]) -> Iterator[Row]:
    if paths := numbers.get("paths"):
        for measure, key, form, paper in (
            ("Shortest effective path", "shortest", ".0f", "5"),
            ("Longest effective path", "longest", ".0f", "17"),
            ("Their share of all paths", "paths", ".2%", "0.45%"),
        ):
            low, high = paths["intervals"][key]
            yield measure, f"{paths['effective'][key]:{form}}", f"{low:{form}} to {high:{form}}", paper


def _error(errors: Sequence[float], images: int) -> tuple[str, str]:
    low, high = error_interval(errors, images)
    return f"{np.mean(errors):.1f}", f"{low:.1f} to {high:.1f}"


def error_interval(errors: Sequence[float], images: int) -> tuple[float, float]:
    """For the mean error of some random edits on the same images, in percent.

    It is Wilson's interval for the choice of the images and Student's for that of the edits, added in quadrature.
    """
    mean, count = float(np.mean(errors)), len(errors)
    low, high = 100 * np.array(wilson(mean / 100, images))
    of_edits = stats.t.ppf(0.975, count - 1) * stats.sem(errors) if count > 1 else 0.0
    return max(mean - np.hypot(mean - low, of_edits), 0.0), min(mean + np.hypot(high - mean, of_edits), 100.0)

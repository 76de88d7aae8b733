"""`analyze`: every analysis of one model, within a time budget, as one HTML page."""

import time
import timeit
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from keras_resnets._support import files, pages
from keras_resnets._support.progress import note
from keras_resnets.analysis import lesions, paths, plots, signals
from keras_resnets.analysis.samples import read_sample, to_analyse
from keras_resnets.analysis.summary import summary
from keras_resnets.data import load_data
from keras_resnets.errors import UsageError
from keras_resnets.inference.forward import predictor
from keras_resnets.nets.model import ResNet, require_ours
from keras_resnets.zoo.loading import load_trained

MAX_IMAGES, MIN_IMAGES = 1000, 16
_DELETIONS, _SWAPS = (1, 2, 4, 6, 8, 10, 15, 20), (1, 2, 4, 6, 8, 10)
_TRIALS, _PATH_BATCH = 5, 8
_SECONDS_TO_TRACE_A_LAYER = 0.25  # over all the analyses
_PLANNED = 0.85  # of the budget, as one timed batch is a rough guide
_PAGE = files.Output("report")
_NUMBERS = files.Output("report", lambda path: {"single_deletions", "budget"} <= files.json_object(path).keys())


@dataclass(frozen=True)
class Report:
    """What `analyze` returns: the `path` of `report.html`, and its `numbers`, which `report.json` holds too."""

    path: Path
    numbers: dict[str, Any] = field(repr=False)


def analyze(
    model: ResNet | files.PathLike,
    data: Any,
    *,
    weights: files.PathLike | None = None,
    contrast: ResNet | files.PathLike | None = None,
    budget: float = 300,
    seed: int = 0,
    out: files.PathLike | None = None,
    force: bool = False,
    images: files.PathLike | None = None,
) -> Report:
    """Run every analysis that applies to a model, and write `report.html` and `report.json`.

    Args:
        model: Anything that `load_model` takes.
        data: Anything that `load_data` takes. Up to 1,000 held-out images are used.
        weights: Weights for a model given by name.
        contrast: A trained net without shortcuts, to show beside the model.
        budget: About how many seconds to take. A timed batch decides how many images and paths fit.
        seed: Decides the random deletions, swaps and paths.
        out: The folder, by default `reports/DATA-MODEL`.
        force: Replace files of those names although they are not an earlier report.
        images: As for `load_data`.
    """
    if not budget > 0:
        raise UsageError(f"budget must be a positive number of seconds, not {budget}.")
    started = time.monotonic()
    model = require_ours(load_trained(model, weights).model)
    data = load_data(data, images=images, card=model.card)
    name = model.architecture.name
    models = {name: model}
    if contrast is not None:
        other = require_ours(load_trained(contrast).model)
        models[f"{other.architecture.name} (contrast)"] = other
    folder = files.as_path(out or Path("reports", f"{data.name}-{name}"))
    page_path, numbers_path = _PAGE.claim(folder / "report.html", force), _NUMBERS.claim(folder / "report.json", force)
    splits = {label: to_analyse(each, data) for label, each in models.items()}
    folder.mkdir(parents=True, exist_ok=True)
    count, path_samples = _afford(model, read_sample(model, splits[name], 64)[0], budget / len(models))
    numbers: dict[str, Any] = {"model": name, "data": data.name, "budget": budget, "seed": seed}
    numbers |= {"single_deletions": {}, "layer_responses": {}, "unit_gradients": {}}
    for label, each in models.items():
        pixels, labels = read_sample(each, splits[label], count)
        note(f"Analysing {label} on {len(pixels):,} images.")
        is_plain = each.architecture.shortcut == "none"
        delete_each = lesions.delete_each_layer if is_plain else lesions.delete_each_unit
        numbers["single_deletions"][label] = delete_each(each, pixels, labels)
        numbers["layer_responses"][label] = signals.layer_responses(each, pixels)
        numbers["unit_gradients"][label] = signals.unit_gradients(each, pixels[:128], labels[:128])
        if each is model and not is_plain:
            numbers |= _unravel(each, pixels, labels, path_samples, seed)
    numbers |= {"images": len(pixels), "seconds": round(time.monotonic() - started)}
    numbers["summary"] = summary(numbers)
    files.write_json(numbers_path, numbers)
    plot = {"plot": lambda name, *arguments: pages.embedded(getattr(plots, name)(*arguments))}
    pages.write(page_path, __package__, _PAGE, numbers | plot)
    return Report(page_path, numbers)


def _spread(low: int, high: int, most: int) -> list[int]:
    return np.unique(np.linspace(low, high, most).round().astype(int)).tolist()


def _afford(model: ResNet, images: np.ndarray, budget: float) -> tuple[int, int]:
    """The images for the sweeps and the samples for each path length, which get two thirds and a third of the time."""
    forward = predictor(model)
    fastest = min(timeit.repeat(lambda: forward(images), repeat=4, number=1))  # the first traces; any may be held up
    seconds_each = 1.5 * fastest / len(images)  # sweeps run unit by unit
    passes = max(_PLANNED * budget - _SECONDS_TO_TRACE_A_LAYER * model.architecture.depth, 0) / seconds_each
    units = len(model.chain.units)
    per_image = units / 2 + (len(_DELETIONS) + len(_SWAPS)) * _TRIALS + 10
    per_sample = min(units + 1, 28) * _PATH_BATCH * 5
    count = np.clip(passes * 2 / 3 / per_image, MIN_IMAGES, MAX_IMAGES)
    return int(count), int(np.clip(passes / 3 / per_sample, 2, 40))


def _unravel(model: ResNet, images: np.ndarray, labels: np.ndarray, path_samples: int, seed: int) -> dict[str, Any]:
    units = len(paths.branch_places(model))
    counts = [count for count in _DELETIONS if count <= len(model.chain.units)]
    numbers = {"random_deletions": lesions.delete_random_units(model, images, labels, counts, _TRIALS, seed)}
    if lesions.swappable(model.chain.units):
        numbers["swaps"] = lesions.swap_random_units(model, images, labels, _SWAPS, _TRIALS, seed)
    sampled = paths.sampled_norms(model, images, labels, _spread(0, units, 28), path_samples, _PATH_BATCH, seed)
    if any((norms := paths.means(sampled)).values()):
        shares = paths.gradient_shares(norms, units)
        effective = paths.effective_range(shares)
        numbers["paths"] = {
            "units": units,
            "samples": path_samples,
            "norms": norms,
            "shares": shares,
            "effective": effective,
            "intervals": paths.effective_intervals(sampled, units, seed),
        }
    return numbers

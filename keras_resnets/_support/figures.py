"""The figures of training and evaluation. They use no pyplot state, and matplotlib loads with the first."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from keras_resnets._support import files

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SUFFIXES = (".png", ".svg", ".pdf", ".jpg")
CONFUSION, GRAD_CAM = files.Output("confusion matrix"), files.Output("Grad-CAM picture")
_MOST_CELLS = 1000  # a side of the confusion matrix


def panels(count: int = 1, width: float = 5.0, height: float = 3.4, grid: bool = True) -> tuple["Figure", list[Any]]:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(width * count, height), layout="constrained")
    axes = list(figure.subplots(1, count, squeeze=False)[0])
    for panel in axes if grid else ():
        panel.grid(alpha=0.25)
        panel.spines[["top", "right"]].set_visible(False)
    return figure, axes


def render(figure: "Figure", target: Path | IO[bytes], **options: Any) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")  # names in any script
        figure.savefig(target, dpi=120, **options)


def save(figure: "Figure", path: Path, kind: files.Output | None = None) -> None:
    """`kind` marks the picture as ours, in the field that its format has for that."""
    suffix, mark = path.suffix.lower(), kind.mark if kind else "keras-resnets"
    options = {"pil_kwargs": {"comment": mark}} if suffix == ".jpg" else {"metadata": {"Creator": mark}}
    with files.replacing(path) as partial:
        render(figure, partial, **options)


def short(name: str) -> str:
    return name if len(name) <= 24 else name[:23] + "…"


def curves(history: Sequence[Mapping[str, Any]]) -> "Figure":
    """The loss and the task's score by epoch, from the rows of a run's history. An accuracy is drawn as an error."""
    figure, (loss, score) = panels(2)
    columns = {key: np.array([row[key] for row in history]) for key in history[0]}
    metric = next((key.partition("_")[2] for key in reversed(columns) if key.startswith(("val_", "test_"))), "accuracy")
    for colour, (label, prefix) in enumerate((("training", ""), ("validation", "val_"), ("test", "test_"))):
        style = {"marker": ".", "color": f"C{min(colour, 1)}", "label": label}
        if f"{prefix}loss" in columns:
            loss.plot(columns["epoch"], columns[f"{prefix}loss"], **style)
        if (values := columns.get(prefix + metric)) is not None:
            score.plot(columns["epoch"], 100 * (1 - values) if metric == "accuracy" else values, **style)
    loss.set(xlabel="epoch", ylabel="loss", ylim=0)
    score.set(xlabel="epoch", ylabel="error (%)" if metric == "accuracy" else metric.replace("_", " "), ylim=0)
    loss.legend()
    return figure


def confusion(cells: np.ndarray, classes: Sequence[str]) -> "Figure":
    """From rows of (true class, predicted class, images). Each true class is shaded by its own shares."""
    size = min(len(classes), _MOST_CELLS)
    counts = np.zeros((size, size), np.int64)
    np.add.at(counts, tuple((cells[:, :2] * size // len(classes)).T), cells[:, 2])
    side = float(np.clip(2.5 + 0.45 * len(classes), 4, 14))
    figure, (axes,) = panels(width=side, height=side, grid=False)
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, extent=(-0.5, len(classes) - 0.5, len(classes) - 0.5, -0.5))
    axes.set(xlabel="predicted class", ylabel="true class")
    if len(classes) <= 60:
        labels = list(map(short, classes))
        axes.set_xticks(range(len(classes)), labels, rotation=45, ha="right", parse_math=False)
        axes.set_yticks(range(len(classes)), labels, parse_math=False)
    for row, column in np.argwhere(counts) if len(classes) <= 25 else ():
        colour = "white" if shares[row, column] > 0.5 else "black"
        axes.text(column, row, counts[row, column], ha="center", va="center", color=colour, fontsize=8)
    return figure

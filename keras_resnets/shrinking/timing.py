"""How much faster one net is than another, as ONNX files on this machine."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import numpy as np

from keras_resnets.exporting import export
from keras_resnets.inference.runtimes import RUNTIMES
from keras_resnets.nets.model import ResNet

_BATCH_SIZES = (1, 8)  # an app's and a server's

Run = Callable[[np.ndarray], object]


def as_onnx(model: ResNet) -> Run:
    with tempfile.TemporaryDirectory() as scratch:
        return RUNTIMES[".onnx"].open(export(model, Path(scratch, "model.onnx")).path.read_bytes()).run


def speed_up(
    original: Run, shape: tuple[int, ...], other: Run, other_shape: tuple[int, ...], seconds: float = 0.15
) -> float:
    """At the batch size at which it is least. The two take turns, so that a busy machine favours neither."""
    ratios = []
    for count in _BATCH_SIZES:
        images, others = (np.full((count, *one), 128, np.float32) for one in (shape, other_shape))
        turns: list[float] = []
        started = time.perf_counter()
        while len(turns) < 6 or time.perf_counter() - started < seconds:
            turns.append(_seconds(original, images) / _seconds(other, others))
        ratios.append(median(turns[1:]))
    return min(ratios)


def _seconds(run: Run, images: np.ndarray) -> float:
    started = time.perf_counter()
    run(images)
    return time.perf_counter() - started

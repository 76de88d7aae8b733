"""What must not grow: memory with the data or the trials, and time with the depth or the cases of a sweep."""

import argparse
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
from PIL import Image
from turns import COMMAND, measured, publish

import keras_resnets as kr


def photos(root: Path, count: int, side: int) -> Path:
    random = np.random.default_rng(0)
    for number in range(count):
        (folder := root / str(number % 10)).mkdir(parents=True, exist_ok=True)
        coarse = Image.fromarray(random.integers(256, size=(8, 8, 3), dtype=np.uint8))
        coarse.resize((side, side)).save(folder / f"{number}.jpg")
    return root


def depth(scratch: Path) -> tuple[str, str]:
    options = ("--model", "resnetv2_1202", "--epochs", 1, "--batch-size", 128, "--out", scratch / "run")
    seconds, peak = measured(COMMAND, "train", photos(scratch / "photos", 150, 32), *options)
    return "resnetv2_1202 on 150 images at batch 128, with building and saving", f"{seconds:.0f} s, {peak:.1f} GB"


def streaming(scratch: Path) -> tuple[str, str]:
    """As if there were no room in memory for either folder."""
    net = {"depth": 8, "stem": "imagenet"}
    code = "import sys, keras_resnets as kr, keras_resnets.data.dataset as dataset; dataset.MEMORY_SHARE = 0\n"
    code += f"kr.train(sys.argv[1], {net}, epochs=1, batch_size=32, out=sys.argv[2])"
    small, large = (
        measured(sys.executable, "-c", code, photos(scratch / str(count), count, 256), scratch / f"run{count}")[1]
        for count in (1500, 15000)
    )
    return "Peak memory, streaming 15,000 photos over 1,500", f"{large / small:.2f} ({large:.2f} and {small:.2f} GB)"


def continuing(scratch: Path) -> tuple[str, str]:
    """Each process stops its run after one step."""
    code = """
import signal, sys, keras_resnets.cli as cli
cli.startup.import_keras_quickly()
from keras_resnets.training.loop import Loop
advance = Loop._advance
Loop._advance = lambda *arguments: (signal.raise_signal(signal.SIGINT), advance(*arguments))[1]
try:
    cli.main()
except SystemExit as stop:
    sys.exit(stop.code != 130)
"""
    seconds = []
    for count in (1000, 100_000):
        folder = photos(scratch / str(count), count, 32)
        command = (sys.executable, "-c", code, "train", folder, "--recipe", "paper", "--out", scratch / f"run{count}")
        seconds.append([measured(*command)[0] for _ in range(4)])
    few, many = (median(times[1:]) for times in seconds)
    return (
        "Time to a continued run's first step, with 100,000 files less with 1,000",
        f"{many - few:.1f} s ({many:.1f} and {few:.1f})",
    )


def search(scratch: Path) -> tuple[str, str]:
    options = ("digits", "--model", "resnet8", "--epochs", 1, "--max-trials")
    short, long = (measured(COMMAND, "search", *options, count, "--out", scratch / str(count))[1] for count in (3, 20))
    return "Peak memory of a search, 20 trials over 3", f"{long / short:.2f} ({long:.2f} and {short:.2f} GB)"


def sweep(scratch: Path) -> tuple[str, str]:
    model = kr.ResNetV1(56)
    images, labels = np.random.default_rng(0).integers(256, size=(1000, 32, 32, 3), dtype=np.uint8), np.zeros(1000, int)
    forward = kr.predictor(model)

    def timed(function) -> float:
        started = time.perf_counter()
        function()
        return time.perf_counter() - started

    def evaluations(count: int) -> float:
        return timed(lambda: [forward(batch) for _ in range(count) for batch in np.split(images, 10)])

    evaluations(1)
    plain = evaluations(13)
    swept = timed(lambda: kr.analysis.delete_each_unit(model, images, labels))
    plain += evaluations(14)
    return "Speed of ResNet-56's single-unit sweep over 27 evaluations, on 1,000 images", f"{plain / swept:.2f}"


def skipping(scratch: Path) -> tuple[str, str]:
    images = np.random.default_rng(0).integers(256, size=(1280, 32, 32, 3), dtype=np.uint8)
    runs = (
        kr.train(
            (images, np.arange(1280) % 10),
            {"depth": 110, "placement": "full_preact", "active_units": active},
            recipe="paper",
            epochs=6,  # each branch is slow the first time that it is drawn
            out=scratch / str(active),
        )
        for active in (None, 23)
    )
    whole, drawn = (run.record["images_per_second"] for run in runs)
    return "Training speed of ResNetV2-110 with active_units=23 over all 54 units", f"{drawn / whole:.2f}"


if __name__ == "__main__":
    checks = {check.__name__: check for check in (depth, streaming, continuing, search, sweep, skipping)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=checks)
    name = parser.parse_args().check
    with tempfile.TemporaryDirectory() as folder:
        what, result = checks[name](Path(folder))
    publish(f"scaling-{name}", [{"measure": what, "result": result}])

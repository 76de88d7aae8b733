"""What must not grow: memory with the data or the trials, and time with the depth or the cases of a sweep."""

import argparse
import os
import resource
import socket
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import numpy as np
from PIL import Image
from turns import COMMAND, measured, publish

import keras_resnets as kr
from keras_resnets.data import Split, holdout
from keras_resnets.data.clusters import with_look_alikes
from keras_resnets.data.manifest import Manifest
from keras_resnets.data.scanning import SCAN
from keras_resnets.metadata import Seen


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


def starting(scratch: Path) -> tuple[str, str]:
    """Each process stops its run after one step. The first on each folder scans it, and is not counted."""
    code = """
import os, keras_resnets.cli as cli
cli._library()
from keras_resnets.training.loop import Loop
advance = Loop._advance
Loop._advance = lambda *arguments: (advance(*arguments), os._exit(0))
cli.main()
"""
    seconds = []
    for count in (1000, 100_000):
        command = (sys.executable, "-c", code, "train", photos(scratch / str(count), count, 32), "--recipe", "paper")
        seconds.append([measured(*command, "--out", scratch / f"run{count}-{turn}")[0] for turn in range(4)])
    few, many = (median(times[1:]) for times in seconds)
    return (
        "Time to a second run's first step, with 100,000 files less with 1,000",
        f"{many - few:.1f} s ({many:.1f} and {few:.1f})",
    )


def made_up_manifest(count: int) -> Manifest:
    """Random signatures, of which a tenth are copies of others that differ in about 20 bits, in 1,000 classes."""
    random, scans = np.random.default_rng(0), np.zeros(count, SCAN)
    scans["digest"], scans["shape"] = random.integers(2**64, size=count, dtype=np.uint64), 1
    scans["signature"], copies = random.integers(256, size=(count, 32), dtype=np.uint8), count // 10
    flips = np.packbits(random.integers(256, size=(copies, 256), dtype=np.uint8) < 20, axis=1)
    scans["signature"][-copies:] = scans["signature"][:copies] ^ flips
    paths = [Path(f"train/n{number % 1000:08}/{number}.JPEG") for number in range(count)]
    return Manifest.of({"train": Split(paths, np.arange(count) % 1000)}, {"train": scans})


def peak() -> str:
    return f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9:.1f} GB"


def signatures(scratch: Path) -> tuple[str, str]:
    manifest, started = made_up_manifest(10**6), time.perf_counter()
    found = 10**6 - len(np.unique(with_look_alikes(manifest).clusters))
    return (
        "Grouping a million signatures, of which 100,000 are about 20 bits from another",
        f"{time.perf_counter() - started:.0f} s, {peak()}, {found:,} found",
    )


def manifest(scratch: Path) -> tuple[str, str]:
    scanned, path, times = made_up_manifest(1_280_000), scratch / "manifest.npz", [time.perf_counter()]
    holdout.for_training(scanned, Seen(), 0.0).save(path)
    times.append(time.perf_counter())
    assert Manifest.load(path).found_in(scanned, may_lack_some=True)
    new, continued = np.diff([*times, time.perf_counter()])
    return (
        "A manifest of 1.28 million scanned images: to split and save it, and to find it again for a continued run",
        f"{new:.0f} s and {continued:.0f} s, {peak()}, a file of {path.stat().st_size / 1e6:.0f} MB",
    )


def workers(scratch: Path) -> tuple[str, str]:
    """Each worker is held to one core. The chief shares them."""
    options = ("--space", "shortcut", "--precision", "float32")
    command, (first, second) = (COMMAND, "search", "digits", *options, "--out"), sorted(os.sched_getaffinity(0))[:2]
    alone = measured("taskset", "-c", first, *command, scratch / "one")[0]
    with socket.create_server(("127.0.0.1", 0)) as server:
        oracle = ("env", "KERASTUNER_ORACLE_IP=127.0.0.1", f"KERASTUNER_ORACLE_PORT={server.getsockname()[1]}")
    roles = {"chief": f"{first},{second}", "a": first, "b": second}
    commands = [(*oracle, f"KERASTUNER_TUNER_ID={role}", "taskset", "-c", cores) for role, cores in roles.items()]
    with ThreadPoolExecutor(3) as pool:
        together = max(pool.map(lambda start: measured(*start, *command, scratch / "two")[0], commands))
    assert len({(scratch / name / "ranking.csv").read_text() for name in ("one", "two")}) == 1
    return (
        "Time of ten default trials on the digits, on two workers of one core over one, for the same ranking",
        f"{together / alone:.2f} ({together:.0f} and {alone:.0f} s)",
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
    checks = {
        check.__name__: check
        for check in (depth, streaming, starting, signatures, manifest, search, workers, sweep, skipping)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=checks)
    name = parser.parse_args().check
    with tempfile.TemporaryDirectory() as folder:
        os.environ["KERAS_HOME"] = folder  # for the scans
        what, result = checks[name](Path(folder))
    publish(f"scaling-{name}", [{"measure": what, "result": result}])

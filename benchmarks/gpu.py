"""The whole path on this machine's GPUs, with either backend: checks, CIFAR-10, photos, and races with torch.compile.

It exits with 1 if a check fails. What it has found so far is stored after each part.
"""

import argparse
import importlib.util
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import peers
import training
from PIL import Image
from turns import race, ratio

Row = dict[str, Any]


class Setting(NamedTuple):
    races: dict[str, tuple[int, int]]  # the image size and the batch size of each net
    rounds: int
    compiler: str
    net: str  # that is trained on the data
    epochs: int
    accuracy: float
    photos: tuple[int, int]  # how many, and their shorter side


FULL = Setting(
    {"resnet20": (32, 512), "resnet50": (224, 128), "resnetv2_110": (32, 512)},
    3,
    "inductor",
    "wrn16_8",
    20,
    0.94,
    (20_000, 375),
)
SMALL = Setting({"resnetv2_8": (8, 16)}, 1, "eager", "resnet8", 8, 0.9, (60, 70))
PARTS = ("checks", "accuracy", "photos", "races")
ON_THE_CPU = {"CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu"}
WHAT_RAN = ("devices", "batch_size", "precision", "xla", "images_per_second")
TOLERANCE = 0.01  # of the distance that the weights have moved. A GPU sums in any order, and ReLUs magnify that


def short_run(out: Path, steps: int, *callbacks: Any) -> Any:
    import keras_resnets as kr

    recipe = kr.Recipe(steps=steps, batch_size=512, learning_rate=0.01, shift=1)
    start = str(out.parent / "start.keras")
    return kr.train("digits", start, recipe=recipe, precision="float32", callbacks=callbacks, out=out)


def checks(scratch: Path) -> Iterator[Row]:
    import keras

    import keras_resnets as kr

    def gap(check: str, *folders: str) -> Row:
        start, found, expected = (
            np.concatenate([weight.numpy().ravel() for weight in kr.load_model(scratch / name).trainable_weights])
            for name in ("start.keras", *folders)
        )
        share = float(np.linalg.norm(found - expected) / np.linalg.norm(expected - start))
        return {"check": check, "difference": share, "passed": share < TOLERANCE}

    kr.ResNetV1(8, input_shape=(8, 8, 1), classes=10).save(scratch / "start.keras")
    with subprocess.Popen(
        [sys.executable, __file__, "--part", "step", "--scratch", scratch], env=os.environ | ON_THE_CPU
    ):
        record = short_run(scratch / "step", 1).record
    yield gap("one step against the CPU's", "step", "cpu") | {key: record[key] for key in ("devices", "versions")}

    stop = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        short_run(scratch / "continued", 9, stop)
        raise AssertionError("The run did not stop.")
    except KeyboardInterrupt:
        short_run(scratch / "continued", 9)
    run = short_run(scratch / "unbroken", 9)
    yield gap("a continued run against an unbroken one", "continued", "unbroken")

    name = "model.onnx" if importlib.util.find_spec("tf2onnx") else "stock.keras"
    exported = kr.export(run.model, scratch / name)  # which raises an error if the file disagrees with the model
    yield {"check": f"an export to {name}", "difference": exported.difference, "passed": True}


def to_accuracy(scratch: Path, setting: Setting, data: str) -> Iterator[Row]:
    import keras_resnets as kr

    started = time.monotonic()
    run = kr.train(data, setting.net, epochs=setting.epochs, out=scratch / "accuracy")
    yield {
        "check": f"{setting.net} to {setting.accuracy:.0%} on {run.record['data']} in {setting.epochs} epochs",
        "accuracy": run.accuracy,
        "seconds": round(time.monotonic() - started),
        **{key: run.record[key] for key in WHAT_RAN},
        "passed": run.accuracy >= setting.accuracy,
    }


def write_photos(folder: Path, count: int, side: int) -> Path:
    """Grainy JPEGs, in which the class is the strongest colour."""

    def write(number: int) -> None:
        random = np.random.default_rng(number)
        coarse = random.integers(150, size=(12, 16, 3)) + 80 * np.eye(3)[number % 3]
        smooth = Image.fromarray(coarse.astype(np.uint8)).resize((side * 4 // 3, side))
        grainy = np.asarray(smooth) + random.integers(20, size=(*smooth.size[::-1], 1), dtype=np.uint8)
        Image.fromarray(grainy).save(folder / str(number % 3) / f"{number}.jpg", quality=90)

    for label in "012":
        (folder / label).mkdir(parents=True)
    with ThreadPoolExecutor() as pool:
        list(pool.map(write, range(count)))
    return folder


def on_photos(scratch: Path, setting: Setting) -> Iterator[Row]:
    import keras_resnets as kr
    from keras_resnets.data import dataset

    photos = write_photos(scratch / "photos", *setting.photos)
    size = min(setting.photos[1], 224)
    tuned = kr.train(kr.load_data(photos).subset(train=2000), image_size=size, out=scratch / "tuned")
    what_ran = {key: tuned.record[key] for key in WHAT_RAN}
    yield {"check": "fine-tuning", "accuracy": tuned.accuracy, **what_ran, "passed": tuned.accuracy > 0.9}

    results, seconds = [], []
    for _ in range(2):
        started = time.monotonic()
        results.append([row["classes"][0] for row in kr.predict(tuned.model, sorted(photos.glob("*/*"))[:16])])
        seconds.append(round(time.monotonic() - started, 2))
    yield {"check": "predicting twice", "seconds": seconds, "passed": results[0] == results[1]}

    dataset.MEMORY_SHARE = 0
    streamed = kr.train(photos, "resnet18", image_size=size, epochs=2, out=scratch / "streamed").record
    what_ran = {key: streamed[key] for key in (*WHAT_RAN, "streams")}
    yield {"check": "JPEGs with no room in memory", **what_ran, "passed": streamed["status"] == "finished"}


def races(setting: Setting, dtype: str, torch: str | None) -> Iterator[Row]:
    """Without a Python for PyTorch, ours runs alone. The two of a race compile at the same time."""
    for net in setting.races:
        pythons = {f"ours, {net}, {dtype}": sys.executable} | (
            {f"torch.compile, {net}, {dtype}": torch} if torch else {}
        )
        results = race(pythons, setting.rounds, start_together=True, pythons=pythons)
        for name, result in results.items():
            yield {
                "contender": name,
                "images/s": round(result["speed"]),
                "ours over it": round(ratio(next(iter(results.values())), result), 2),
                "build and compile (s)": result["first_step"],
            }


def contend(setting: Setting, name: str, net: str, dtype: str) -> None:
    size, batch_size = setting.races[net]
    images = np.random.default_rng(0).integers(256, size=(8 * batch_size, size, size, 3), dtype=np.uint8)
    arguments = net, images, np.arange(len(images)) % 10, batch_size, dtype
    if name == "ours":
        return training.ours(*arguments, steps=4000)
    peers.pytorch(*arguments, setting.compiler, "cpu" if setting is SMALL else "cuda")


def in_a_process(part: str, scratch: str, **environment: str) -> list[Row]:
    """So that it gives the GPU's memory back."""
    command = [sys.executable, *sys.argv, "--part", part, "--scratch", scratch]
    done = subprocess.run(command, env=os.environ | environment, stdout=subprocess.PIPE, text=True)
    rows = [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
    return rows + [{"check": part, "passed": False}] * bool(done.returncode)


def parts(setting: Setting, scratch: str, torch: str | None, chosen: list[str]) -> Iterator[Row]:
    """The checks and the races run on the first GPU, and the default recipes on all."""
    first, precision = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0], "bfloat16"
    if "checks" in chosen:
        yield from (checked := in_a_process("checks", scratch, NVIDIA_TF32_OVERRIDE="0", CUDA_VISIBLE_DEVICES=first))
        if setting is FULL and "cpu" in checked[0].get("devices", ["cpu"])[0].lower():
            sys.exit("No step has run on a GPU. --small runs on a CPU.")
    if "accuracy" in chosen:
        yield from (trained := in_a_process("accuracy", scratch))
        precision = trained[0].get("precision", "float32").removeprefix("mixed_")
    if "photos" in chosen:
        yield from in_a_process("photos", scratch)
    if "races" in chosen:
        os.environ["CUDA_VISIBLE_DEVICES"] = first
        yield from races(setting, precision, torch)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", help="CIFAR-10 as a folder or an .npz file. By default, TFDS fetches it")
    parser.add_argument("--small", action="store_true", help="tiny nets on the digits, for a CPU")
    parser.add_argument("--torch", metavar="PYTHON", help="of an environment of its own with torch and torchvision")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, help="the parts to run")
    parser.add_argument("--out", type=Path, help="by default, results/gpu-BACKEND.json")
    for name in ("--part", "--scratch", "--contender"):
        parser.add_argument(name, help=argparse.SUPPRESS)
    options = parser.parse_args()
    setting, data = (SMALL, options.data or "digits") if options.small else (FULL, options.data or "cifar10")
    if options.contender:
        return contend(setting, *options.contender.split(", "))
    if options.part == "step":
        return short_run(Path(options.scratch, "cpu"), 1)
    if options.part:
        scratch = Path(options.scratch)
        rows = {"checks": checks(scratch), "accuracy": to_accuracy(scratch, setting, data)}
        for row in (rows | {"photos": on_photos(scratch, setting)})[options.part]:
            print(json.dumps(row), flush=True)
        return

    os.environ.update(TF_FORCE_GPU_ALLOW_GROWTH="true", XLA_PYTHON_CLIENT_PREALLOCATE="false")
    name = f"gpu{'-small' * options.small}-{os.environ.get('KERAS_BACKEND', 'tensorflow')}.json"
    out, started, rows = options.out or Path(__file__).parent / "results" / name, time.monotonic(), []
    with tempfile.TemporaryDirectory() as scratch:
        for row in parts(setting, scratch, options.torch, options.only):
            print(", ".join(f"{key}: {value}" for key, value in row.items()), flush=True)
            rows.append(row)
            record = {"command": " ".join(["python", *sys.argv]), "seconds": round(time.monotonic() - started)}
            out.write_text(json.dumps(record | {"rows": rows}, indent=1) + "\n")
    sys.exit(not all(row.get("passed", True) for row in rows))


if __name__ == "__main__":
    main()

"""Whole commands, as a user waits for them, beside fastai and timm. The contenders take turns."""

import argparse
import re
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import mean, median

import numpy as np
from PIL import Image
from turns import COMMAND, measured, publish

PEERS = (sys.executable, Path(__file__).with_name("peer_commands.py"))
RESNET50 = ("resnet50", "--weights", "imagenet")


def camera_photos(folder: Path, count: int) -> Path:
    """12 megapixels each, with a sensor's grain, so that they take as many bytes as real ones."""
    from sklearn.datasets import load_sample_images

    folder.mkdir()
    for number, photo in enumerate(load_sample_images().images[:count]):
        large = np.asarray(Image.fromarray(photo).resize((4000, 3000)), "float32")
        grainy = (large + np.random.default_rng(0).normal(0, 4, (3000, 4000, 1))).clip(0, 255)
        Image.fromarray(grainy.astype(np.uint8)).save(folder / f"{number}.jpg", quality=92)
    for number in range(2, count):
        (folder / f"{number}.jpg").hardlink_to(folder / f"{number % 2}.jpg")
    return folder


def scored(*command: object) -> tuple[float, float]:
    """The seconds of a command, and the test accuracy that it prints."""
    with tempfile.TemporaryFile("w+") as printed:
        seconds, _ = measured(*command, out=printed)
        printed.seek(0)
        return seconds, float(re.findall(r"test accuracy ([\d.]+)%", printed.read())[0])


def timed(job: str, contenders: dict[str, tuple], rounds: int, peer: str) -> list[dict]:
    turns = [{name: measured(*command) for name, command in contenders.items()} for _ in range(rounds)]
    return [
        {
            "job": job,
            "contender": name,
            "seconds": round(median(turn[name][0] for turn in turns), 1),
            "peak (GB)": round(max(turn[name][1] for turn in turns), 2),
            f"{peer}'s time over it": round(median(turn[peer][0] / turn[name][0] for turn in turns), 2),
        }
        for name in contenders
    ]


def photos(scratch: Path, count: int) -> Path:
    with ProcessPoolExecutor(1) as pool:  # a command's peak memory would count that of its parent
        return pool.submit(camera_photos, scratch / str(count), count).result()


def predict(scratch: Path, options: argparse.Namespace) -> list[dict]:
    rows, export = [], scratch / "model.onnx"
    measured(COMMAND, "export", *RESNET50, export)
    for count in (1, 150):
        folder = photos(scratch, count)
        contenders = {
            "timm": (*PEERS, "timm", folder),
            "ours": (COMMAND, "predict", *RESNET50, folder),
            "ours, from the ONNX file": (COMMAND, "predict", export, folder),
            "the same in OpenVINO": (COMMAND, "predict", export, folder, "--precision", "auto"),
            "ours, embed": (COMMAND, "embed", *RESNET50, folder, "--out", scratch / "features.npz"),
        }
        rows += timed(f"{count} photo{'s' * (count > 1)}", contenders, options.rounds, "timm")
    return rows


def cifar(scratch: Path, options: argparse.Namespace) -> list[dict]:
    (folder,), (ours, theirs) = options.sets, options.epochs
    train = ("train", folder, "--model", "resnet20", "--epochs")
    results = {
        ("ours", ours): scored(COMMAND, *train, ours, "--out", scratch / "ours"),
        ("PyTorch, one cycle", theirs): scored(*PEERS, "one-cycle", folder, theirs),
    }
    return [
        {
            "contender": name,
            "epochs": epochs,
            "test accuracy (%)": accuracy,
            "seconds": round(seconds),
            "our time over it": round(results["ours", ours][0] / seconds, 2),
        }
        for (name, epochs), (seconds, accuracy) in results.items()
    ]


def finetune(scratch: Path, options: argparse.Namespace) -> list[dict]:
    rows = []
    for folder, size, rate in (text.rsplit(":", 2) for text in options.sets):
        turns: dict[str, list[tuple[float, float]]] = {}
        for seed in range(options.rounds):
            ours = (COMMAND, "train", folder, "--image-size", size, "--seed", seed, "--precision", options.precision)
            kept = Path(options.runs or scratch, f"{Path(folder).name}-{seed}")
            variants = {f"ours, {epochs} epochs": ("--epochs", epochs) for epochs in options.epochs}
            variants["ours, probe"] = ("--recipe", "probe")
            contenders = {f"fastai at {rate}": (*PEERS, "fastai", folder, size, rate, seed)}
            contenders["ours"] = (*ours, "--out", kept)
            for name, extra in variants.items():
                contenders[name] = (*ours, *extra, "--out", tempfile.mkdtemp(dir=scratch))
            if seed == 0:  # it draws nothing at random
                contenders["DINOv2-small, probe"] = (*PEERS, "dinov2", folder, size)
            for name, command in contenders.items():
                home = f"KERAS_HOME={tempfile.mkdtemp(dir=scratch)}"  # so that no run finds an earlier scan
                turns.setdefault(name, []).append(scored("env", home, *command))
                print(folder, seed, name, turns[name][-1], flush=True)
        peer = next(iter(turns.values()))
        rows += [
            {
                "set": f"{Path(folder).name} at {size}",
                "contender": name,
                "test accuracy (%)": round(mean(accuracy for _, accuracy in results), 1),
                "seconds": round(median(seconds for seconds, _ in results)),
                "over fastai's time": round(median(a[0] / b[0] for a, b in zip(results, peer, strict=False)), 2),
            }
            for name, results in turns.items()
        ]
    return rows


if __name__ == "__main__":
    races = {race.__name__: race for race in (predict, finetune, cifar)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("race", choices=races)
    parser.add_argument(
        "sets", nargs="*", metavar="FOLDER", help="for finetune, as FOLDER:SIZE:RATE with fastai's rate"
    )
    parser.add_argument(
        "--epochs", type=int, nargs="*", default=[], help="to race beside the default, or ours and PyTorch's"
    )
    parser.add_argument("--precision", default="auto", help="ours, for finetune")
    parser.add_argument("--runs", help="a new folder in which finetune keeps its default runs")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as place:
        name = arguments.race + "-float32" * (arguments.precision == "float32")
        publish(f"commands-{name}", races[arguments.race](Path(place), arguments))

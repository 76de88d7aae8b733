"""What a teacher gives with a quarter of the labels, and what `shrink` costs beside training on smaller images."""

import argparse
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from turns import publish

import keras_resnets as kr
from keras_resnets.shrinking.timing import as_onnx, speed_up

DINOV2 = Path(__file__).parents[1] / "examples/dinov2_teacher.py"


def teachers(folder: str, size: int, seed: int, scratch: Path, options: argparse.Namespace) -> dict[str, float]:
    data = kr.load_data(folder)
    train = data.split("train")
    is_labelled = train.ranks(seed) < 1 / 4
    labelled, unlabelled = train.take(is_labelled), train.take(~is_labelled).images
    data = replace(data, splits=data.splits | {"train": labelled})

    def run(name: str, **others: object) -> kr.Run:
        return kr.train(data, seed=seed, precision=options.precision, out=scratch / name, **others)

    large = run("large", model="resnet50", weights="imagenet", image_size=size * 5 // 4)
    runs = {
        "a quarter of the labels": run("alone", image_size=size),
        "ResNet-50": large,
        "its student": run("student", image_size=size, teacher=large.folder, unlabelled=unlabelled),
    }
    if Path(folder).name in options.dinov2:
        for name, images in (("labelled", labelled.images), ("unlabelled", unlabelled)):
            for image in images:
                (place := scratch / name / image.parent.name).mkdir(parents=True, exist_ok=True)
                (place / image.name).symlink_to(image.absolute())
        places = (scratch / name for name in ("labelled", "unlabelled", "table.csv"))
        subprocess.run([sys.executable, DINOV2, *places, "--image-size", "154"], check=True)
        runs["DINOv2's student"] = run("dinov2", image_size=size, teacher=scratch / "table.csv")
    return {name: 100 * one.accuracy for name, one in runs.items()}


def shrink(folder: str, size: int, seed: int, scratch: Path, options: argparse.Namespace) -> dict[str, float]:
    same = {"seed": seed, "precision": options.precision}
    kept = Path(options.runs or scratch, f"{Path(folder).name}-{seed}")
    original = kr.load_model(kept) if kept.exists() else kr.train(folder, image_size=size, out=kept, **same).model
    shrunk = kr.shrink(original, folder, out=scratch / "shrunk", **same)
    print(shrunk, file=sys.stderr)
    before = as_onnx(original)
    any_size = as_onnx(kr.ResNetV1(18, weights=kept, input_shape=(None, None, 3)))
    speeds = ((side, speed_up(before, (size, size, 3), any_size, (side, side, 3))) for side in range(size, 0, -4))
    side = next(side for side, speed in speeds if speed >= 2)
    return {
        "original (%)": 100 * shrunk.evaluation.against["score"],
        "shrunk (%)": 100 * shrunk.evaluation.accuracy,
        "its speed": shrunk.faster,
        "smaller images (%)": 100 * kr.train(folder, image_size=side, out=scratch / "small", **same).accuracy,
        "their size": side,
    }


JOBS = {job.__name__: job for job in (teachers, shrink)}


def trial(options: argparse.Namespace, folder: str, size: str, seed: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as scratch:
        result = JOBS[options.job](folder, int(size), seed, Path(scratch), options)
    print(folder, seed, result, flush=True)
    return result


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=JOBS)
    parser.add_argument("sets", nargs="+", metavar="FOLDER:SIZE")
    parser.add_argument("--dinov2", nargs="*", default=[], help="the sets that DINOv2 teaches too")
    parser.add_argument("--runs", help="the folder of originals that commands.py has kept")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--processes", type=int, default=1, help="for teachers, which times nothing")
    arguments = parser.parse_args()
    sets = [text.rsplit(":", 1) for text in arguments.sets]
    with ProcessPoolExecutor(arguments.processes, get_context("spawn")) as pool:
        trials = [pool.map(partial(trial, arguments, *one), range(arguments.seeds)) for one in sets]
    rows = []
    for (folder, size), results in zip(sets, map(list, trials), strict=True):
        means = {name: round(float(np.mean([one[name] for one in results])), 1) for name in results[0]}
        rows.append({"set": f"{Path(folder).name} at {size}"} | means)
    rows = [dict.fromkeys(max(rows, key=len)) | row for row in rows]
    publish(f"distilling-{arguments.job}", rows, is_timed=arguments.job == "shrink")

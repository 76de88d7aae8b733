"""Each feature through the command line and through Python, on a tenth of a folder of photos and on all of it."""

import argparse
import sys
import tempfile
from contextlib import chdir
from pathlib import Path
from typing import Any

import pandas as pd
from turns import COMMAND, measured, publish

QUICK = {"image_size": 96, "epochs": 1}
PROBE = {"image_size": 96, "recipe": "probe"}

# A command, its arguments and its options. Later rows use the runs of earlier ones.
FEATURES: dict[str, tuple[str, list[str], dict[str, Any]]] = {
    "check": ("check", ["photos"], {"report": "check.html"}),
    "train, one epoch": ("train", ["photos"], QUICK | {"out": "tuned"}),
    "probe": ("train", ["photos"], PROBE | {"out": "probe"}),
    "probe from .xlsx": ("train", ["photos.xlsx"], PROBE | {"out": "table"}),
    "probe in three folds": ("train", ["photos"], PROBE | {"folds": 3, "out": "folds"}),
    "teacher, one epoch": ("train", ["photos"], QUICK | {"teacher": "probe", "out": "student"}),
    "evaluate --against": ("evaluate", ["tuned", "photos"], {"against": "probe"}),
    "predict": ("predict", ["tuned", "photos"], {}),
    "export --resize-inside": ("export", ["tuned", "any-size.onnx"], {"resize_inside": True}),
    "export to int8 LiteRT": ("export", ["tuned", "int8.tflite"], {"int8": "photos"}),
    "shrink, one epoch": ("shrink", ["tuned", "photos"], {"epochs": 1, "out": "shrunk"}),
}


def command_line(name: str, arguments: list[str], options: dict[str, Any]) -> list[str]:
    flags = (f"--{key.replace('_', '-')}" + ("" if value is True else f"={value}") for key, value in options.items())
    return [COMMAND, name, *arguments, *flags]


def python(name: str, arguments: list[str], options: dict[str, Any]) -> list[str]:
    return [sys.executable, "-c", f"import keras_resnets as kr; kr.{name}(*{arguments}, **{options})"]


def timed(photos: list[Path], interface: Any) -> dict[str, float]:
    """The seconds of each feature, in a new folder and without an earlier scan."""
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        links = [Path("photos", photo.parent.name, f"{number}{photo.suffix}") for number, photo in enumerate(photos)]
        for link, photo in zip(links, photos, strict=True):
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(photo)
        table = pd.DataFrame({"image": map(str, links), "label": [link.parent.name for link in links]})
        table.to_excel("photos.xlsx", index=False)
        return {
            name: measured("env", f"KERAS_HOME={tempfile.mkdtemp(dir=scratch)}", *interface(*feature))[0]
            for name, feature in FEATURES.items()
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="JPEGs in class folders")
    large = sorted(parser.parse_args().folder.resolve().rglob("*.jpg"))
    small = large[::10]
    few, few_in_python, many, many_in_python = (
        timed(photos, interface) for photos in (small, large) for interface in (command_line, python)
    )
    rows = [
        {
            "feature": name,
            f"seconds for {len(small):,}": round(few[name], 1),
            "Python over it": round(few_in_python[name] / few[name], 2),
            f"seconds for {len(large):,}": round(many[name], 1),
            "Python over that": round(many_in_python[name] / many[name], 2),
            "large over small": round(many[name] / few[name], 1),
        }
        for name in FEATURES
    ]
    publish("features", rows)

"""What a trained model does once it is shipped: int8, unfamiliar images, resizing inside, and uploads."""

import argparse
import io
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from statistics import median

import numpy as np
import onnxruntime
from PIL import Image, ImageOps
from turns import publish

import keras_resnets as kr


def time_ratio(ours: Callable[[], object], other: Callable[[], object], rounds: int) -> float:
    def seconds(function: Callable[[], object]) -> float:
        started = time.perf_counter()
        function()
        return time.perf_counter() - started

    ours(), other()
    return round(median(seconds(ours) / seconds(other) for _ in range(rounds)), 2)


def session_of(path: Path) -> onnxruntime.InferenceSession:
    """Idle threads must not spin, or two sessions would slow each other."""
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(path, options)


def unseen_files(model: object, folder: str) -> list[Path]:
    """The test split, or else what the run held out."""
    data = kr.load_data(folder)
    manifest = data.only(data.name_of()).scanned()
    return manifest.sources[~manifest.is_seen(model.card.seen)].tolist()


def int8(runs: dict[str, str], scratch: Path, options: argparse.Namespace) -> list[dict]:
    rows = []
    for run, folder in runs.items():
        model = kr.load_model(run)
        row: dict = {"model": f"{model.architecture.name} of {Path(folder).name}"}
        for name, suffix in (("ONNX", "onnx"), ("LiteRT", "tflite")):
            found = kr.export(model, scratch / f"int8.{suffix}", int8=folder).evaluation.against
            row |= {"float32 (%)": round(100 * found["score"], 1), name: round(100 * found["difference"], 1)}
        exact, rounded = map(session_of, (kr.export(model, scratch / "float.onnx").path, scratch / "int8.onnx"))
        batch = {"images": np.zeros((8, *model.input_shape[1:]), np.float32)}
        speed = time_ratio(lambda s=exact, b=batch: s.run(None, b), lambda s=rounded, b=batch: s.run(None, b), 9)
        rows.append(row | {"ONNX's speed over float32": speed})
    return rows


def unfamiliar(runs: dict[str, str], scratch: Path, options: argparse.Namespace) -> list[dict]:
    rows = []
    others = {folder: kr.load_data(folder).split().sample(200).images for folder in runs.values()}
    for run, folder in runs.items():
        model, plain = kr.load_model(run), kr.load_model(run)
        plain.adopt(replace(plain.card, detector=None))
        own = unseen_files(model, folder)
        row: dict = {"model of": Path(folder).name}
        for name, images in (others | {folder: own, options.photos: options.photos}).items():
            row[Path(name).name] = round(100 * np.mean([one["unfamiliar"] for one in kr.predict(model, images)]), 1)
        few = own[:200]
        slowdown = time_ratio(lambda m=model, f=few: kr.predict(m, f), lambda m=plain, f=few: kr.predict(m, f), 9)
        rows.append(row | {"time over none": slowdown})
    return rows


def uploads(runs: dict[str, str], scratch: Path, options: argparse.Namespace) -> list[dict]:
    rows = []
    for run, folder in runs.items():
        model = kr.load_model(run)
        files = unseen_files(model, folder)
        resizing = session_of(kr.export(model, scratch / "resizing.onnx", resize_inside=True).path)
        pixels = (np.asarray(Image.open(file).convert("RGB"))[None] for file in files)
        found = [model.class_names[resizing.run(None, {"images": image})[0].argmax()] for image in pixels]
        same = np.mean([name == row["classes"][0] for name, row in zip(found, kr.predict(model, files), strict=True)])
        path = kr.export(model, scratch / "model.onnx").path
        ratio = _upload_over_bare(path, files[0].read_bytes())
        rows.append({"set": Path(folder).name, "same class (%)": round(100 * same, 1), "upload over bare": ratio})
    return rows


def _upload_over_bare(path: Path, content: bytes) -> float:
    served, session = kr.load_model(path), session_of(path)

    def bare() -> object:
        image = ImageOps.exif_transpose(Image.open(io.BytesIO(content))).convert("RGB")
        resized = image.resize(served.transform.size[::-1], Image.Resampling.BICUBIC)
        return session.run(None, {"images": np.asarray(resized, np.float32)[None]})

    return time_ratio(lambda: kr.predict(served, content), bare, 200)


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (int8, unfamiliar, uploads)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("runs", nargs="+", metavar="RUN:DATA")
    parser.add_argument("--photos", help="a folder of everyday photos, for unfamiliar")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as place:
        pairs = dict(text.split(":") for text in arguments.runs)
        publish(f"shipping-{arguments.job}", jobs[arguments.job](pairs, Path(place), arguments))

"""Inference at 224 pixels beside keras.applications, timm and ONNX Runtime, from and to NumPy arrays."""

import argparse
import importlib.util
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from turns import DTYPES, Clock, publish, race, ratio

Forward = Callable[[np.ndarray], Any]


def keras_applications(model: str, dtype: str) -> Forward:
    import keras
    import tensorflow as tf

    forward = tf.function(keras.applications.ResNet50(weights=None))
    return lambda images: forward(images).numpy()


def ours(model: str, dtype: str) -> Forward:
    import keras_resnets as kr

    return kr.predictor(kr.load_model(model, "imagenet"), dtype)


def timm(model: str, dtype: str) -> Forward:
    import timm
    import torch

    net = timm.create_model(model, pretrained=True).eval()
    net = net.to(getattr(torch, dtype), memory_format=torch.channels_last)
    forward = torch.inference_mode()(net)
    return lambda images: (
        forward(torch.from_numpy(images).permute(0, 3, 1, 2).to(getattr(torch, dtype))).float().numpy()
    )


def onnx_runtime(model: str, dtype: str) -> Forward:
    import onnxruntime
    from sklearn.datasets import load_sample_images

    import keras_resnets as kr

    crops = [photo[:400, left : left + 400] for photo in load_sample_images().images for left in range(0, 240, 24)]
    calibration = (np.stack(crops), np.arange(20) // 10) if dtype == "int8" else None
    path = kr.export(model, Path(tempfile.mkdtemp(), "model.onnx"), weights="imagenet", int8=calibration).path
    session = onnxruntime.InferenceSession(path)
    return lambda images: session.run(None, {"images": images})


CONTENDERS = {
    "keras.applications, float32": keras_applications,
    "ours, float32": ours,
    "ours, bfloat16": ours,
    "timm, float32": timm,
    "timm, bfloat16": timm,
    "our ONNX file, float32": onnx_runtime,
    "our ONNX file, int8": onnx_runtime,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=("resnet50", "resnext50_32x4d"), default="resnet50")
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--dtypes", nargs="+", choices=("bfloat16", "int8", "float32"), default=[*DTYPES, "int8"])
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--contender", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.contender:
        forward = CONTENDERS[options.contender](options.model, options.contender.split(", ")[1])
        images = np.random.default_rng(0).uniform(0, 255, (options.batch_size, 224, 224, 3)).astype(np.float32)
        return Clock(options.batch_size).repeat(lambda: forward(images))
    names = [name for name in CONTENDERS if name.endswith(("float32", *options.dtypes))]
    names = names if options.model == "resnet50" else names[1:]  # keras.applications has no ResNeXt
    peer = next(name for name in names if not name.startswith("our"))
    results = race([name for name in names if "timm" not in name or importlib.util.find_spec("timm")], options.rounds)
    rows = [
        {
            "contender": name,
            "images/s": round(result["speed"], 1),
            f"over {peer}": round(ratio(result, results[peer]), 2),
        }
        for name, result in results.items()
    ]
    publish(
        f"inference-batch{options.batch_size}" if options.model == "resnet50" else "inference-resnext",
        rows,
        results=results,
    )


if __name__ == "__main__":
    main()

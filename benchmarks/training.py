"""Training speed on the CPU beside stock Keras and, if it is installed, PyTorch.

Every contender trains the same net with SGD on random images, through its own pipeline of shifts and flips.
The first step counts from the start of building the model. torch.compile starts from an empty cache.
"""

import argparse
import importlib.util
import os
import tempfile
from functools import partial

import numpy as np
import peers
from turns import DTYPES, Clock, publish, race, ratio

IN_PYTHON = "ours with default threads"
SETTINGS = {20: (32, 128), 110: (32, 128), 50: (224, 16)}  # image size and batch size


def ours(name: str, images: np.ndarray, labels: np.ndarray, batch_size: int, dtype: str, steps: int = 400) -> None:
    import keras_resnets as kr
    from keras_resnets.training.loop import Loop

    advance = Loop._advance
    Loop._advance = lambda loop, stream, steps: (advance(loop, stream, steps), clock(steps))[0]
    recipe = kr.recipes.PAPER_CIFAR.replace(learning_rate=0.01, cpu_replicas=kr.recipes.CPU_REPLICAS)
    # The same images many times over make an epoch that outlasts the benchmark.
    data = kr.load_data({"train": (images[1:], labels[1:]), "test": (images[:1], labels[:1])})
    data = data.arranged(data.scanned())  # once for each image, and not for each of its copies
    data.splits["train"] = data.splits["train"].take(np.arange(steps * batch_size) % (len(images) - 1))
    clock = Clock(batch_size)
    kr.train(data, name, recipe=recipe, batch_size=batch_size, precision=dtype, out=tempfile.mkdtemp())


def convolution(name: str, images: np.ndarray, labels: np.ndarray, batch_size: int, dtype: str) -> None:
    """The images a second that the machine would train at the rate of one wide conv, with nothing else to do."""
    import tensorflow as tf

    import keras_resnets as kr

    (multiply_adds,) = (row["multiply_adds"] for row in kr.models() if row["name"] == name)
    x, kernel = (tf.cast(tf.random.normal(shape), dtype) for shape in ((64, 16, 16, 256), (3, 3, 256, 256)))
    step = tf.function(lambda x, kernel: tf.nn.conv2d(x, kernel, 1, "VALID"))
    Clock(64 * 14 * 14 * 9 * 256**2 / (3 * multiply_adds)).repeat(partial(step, x, kernel))


CONTENDERS = {
    "ours": ours,
    IN_PYTHON: ours,
    "stock Keras": peers.stock_keras,
    "stock Keras with oneDNN": peers.stock_keras,
    "PyTorch": partial(peers.pytorch, compiler=None),
    "torch.compile": partial(peers.pytorch, compiler="inductor"),
    "convolution": convolution,
}
# These ask TensorFlow for oneDNN, which is its default only on CPUs with VNNI or AMX.
ONE_DNN = ("stock Keras with oneDNN", "convolution")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--depth", type=int, choices=SETTINGS, default=20)
    parser.add_argument("--dtypes", nargs="+", choices=("float32", "bfloat16"), default=DTYPES)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--without", nargs="+", choices=[IN_PYTHON, *list(CONTENDERS)[3:-1]], default=[])
    parser.add_argument("--contender", help=argparse.SUPPRESS)
    options = parser.parse_args()
    size, batch_size = SETTINGS[options.depth]
    if options.contender:
        name, dtype = options.contender.split(", ")
        if name in ONE_DNN:
            os.environ["TF_ENABLE_ONEDNN_OPTS"] = "1"
        if name == "ours" and options.depth != 50 and os.cpu_count() <= 2:  # as the command line sets it
            os.environ["TF_NUM_INTRAOP_THREADS"] = "1"
        images = np.random.default_rng(0).integers(256, size=(16 * batch_size, size, size, 3), dtype=np.uint8)
        return CONTENDERS[name](f"resnet{options.depth}", images, np.arange(len(images)) % 10, batch_size, dtype)

    absent = options.without + ([] if importlib.util.find_spec("torchvision") else ["PyTorch", "torch.compile"])
    names = [f"{name}, {dtype}" for dtype in options.dtypes for name in CONTENDERS if name not in absent]
    results = race(names, options.rounds)
    rows = []
    for name, result in results.items():
        dtype = name.split(", ")[1]
        if not name.startswith("convolution"):
            rows.append(
                {
                    "contender": name,
                    "images/s": round(result["speed"], 1 if size > 32 else None),
                    f"over stock Keras, {options.dtypes[0]}": round(
                        ratio(result, results[f"stock Keras, {options.dtypes[0]}"]), 2
                    ),
                    "ours over it": round(ratio(results[f"ours, {dtype}"], result), 2),
                    "first step (s)": round(result["first_step"], 1),
                    "share of conv rate": f"{ratio(result, results[f'convolution, {dtype}']):.0%}",
                }
            )
    publish(f"training-resnet{options.depth}", rows, results=results)


if __name__ == "__main__":
    main()

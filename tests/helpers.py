import os
import subprocess
import sys
import time
from pathlib import Path

import keras
import numpy as np
from PIL import Image

import keras_resnets as kr
from keras_resnets.data import holdout
from keras_resnets.data.dataset import Cache, Dataset
from keras_resnets.images.reading import Reader
from keras_resnets.metadata import Seen

COMMAND = str(Path(sys.executable).with_name("keras-resnets"))
COLOURS = {"blue": (30, 40, 220), "green": (30, 200, 40), "red": (220, 40, 30)}


def python(code, *arguments, **environment):
    """Run code in a fresh process, and give what it printed."""
    command = [sys.executable, "-c", code, *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr[-4000:]
    return done.stdout


def wait_for(condition, process):
    deadline = time.monotonic() + 240
    while not condition():
        assert process.poll() is None, "the process ended first"
        assert time.monotonic() < deadline
        time.sleep(0.01)


def rows_in(path):
    return len(path.read_text().splitlines()) - 1 if path.exists() else 0


def pictures(count, *shape, seed=0):
    return np.random.default_rng(seed).uniform(0, 255, (count, *shape)).astype("float32")


def scramble(model, seed=0):
    """Give BN and the biases values that a mistake cannot hide behind."""
    random = np.random.default_rng(seed)
    for weight in model.weights:
        if weight.name in ("gamma", "moving_variance"):
            weight.assign(random.uniform(0.5, 1.5, weight.shape))
        elif weight.name in ("beta", "moving_mean", "bias"):
            weight.assign(random.normal(0, 0.3, weight.shape))
    return model


def outputs(model, images, **options):
    return keras.ops.convert_to_numpy(model(images, **options))


def assert_same_weights(a, b, tolerance=1e-5):
    for one, other in zip(a.weights, b.weights, strict=True):
        np.testing.assert_allclose(one.numpy(), other.numpy(), atol=tolerance, rtol=0, err_msg=one.path)


def static(count, size=8, seed=0):
    """Images of pure noise, which a net can only learn by heart."""
    return np.random.default_rng(seed).integers(256, size=(count, size, size, 3), dtype=np.uint8)


def write_folder(root, images, labels, suffix="png", prefix=""):
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        (folder := Path(root, str(label))).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"{prefix}{number}.{suffix}")
    return Path(root)


def photo_folder(root, counts=None, size=(20, 16), seed=0):
    """Class folders of noisy pictures of one colour each."""
    random = np.random.default_rng(seed)
    for name, count in (counts or dict.fromkeys(COLOURS, 8)).items():
        (root / name).mkdir(parents=True)
        for number in range(count):
            pixels = random.normal(COLOURS.get(name, (128, 128, 128)), 25, (size[1], size[0], 3))
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(root / name / f"{number}.png")
    return root


def scenes(count, size=48, seed=0):
    """Pictures with shapes at every scale, as photos have, so that their signatures are stable."""
    random = np.random.default_rng(seed)

    def layer(side):
        coarse = Image.fromarray(random.integers(256, size=(side, side, 3), dtype=np.uint8))
        return np.asarray(coarse.resize((size, size), Image.Resampling.BICUBIC))

    return np.stack([np.mean([layer(side) for side in (4, 8, 16)], axis=0) for _ in range(count)]).astype(np.uint8)


def dataset_of(images):
    """A run's dataset of some arrays, in their order."""
    manifest = kr.load_data((images, np.zeros(len(images), int))).scanned()
    return Dataset(manifest, Reader(kr.Transform(images[0].shape[:2]), images[0].shape[2]), Cache())


def split_of(data, validation=0.0, seen=None):
    """The manifest that a run would have."""
    return holdout.for_training(data.scanned(), seen or Seen(), validation)

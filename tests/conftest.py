import importlib.util
import os
import shutil
import sys
import tarfile
import tempfile
from functools import cache
from pathlib import Path

import keras
import numpy as np
import pillow_heif
import pytest
from helpers import photo_folder
from hypothesis import settings

import keras_resnets as kr
from keras_resnets import cli
from keras_resnets.analysis import report
from keras_resnets.training import plan

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
pillow_heif.register_heif_opener()  # for the tests that write such files


def pytest_configure(config):
    import tensorflow as tf

    home = tempfile.TemporaryDirectory()  # for the scans of the tests' files
    config.add_cleanup(home.cleanup)
    os.environ["KERAS_HOME"] = home.name
    os.environ.pop("TF_CPP_MIN_LOG_LEVEL", None)  # TensorFlow has set it, and subprocesses must start as a user's do
    if config.getoption("numprocesses"):  # the workers inherit this, and get in each other's way less
        os.environ.update(OMP_NUM_THREADS="1", TF_NUM_INTRAOP_THREADS="1")
    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)


def pytest_addoption(parser):
    parser.addoption(
        "--complete",
        action="store_true",
        help="run the heavy tests, and fail one that lacks its data, a peer or the hub",
    )


def pytest_runtest_setup(item):
    if item.get_closest_marker("heavy") and not item.config.getoption("--complete"):
        pytest.skip("it is heavy, so only --complete runs it")
    if item.get_closest_marker("download") and not hub_answers():
        lacking(item.config, "the Hugging Face hub cannot be reached")
    for mark in item.iter_markers("needs"):
        if not importlib.util.find_spec(mark.args[0]):
            lacking(item.config, f"{mark.args[0]} is not installed")


def lacking(config, reason):
    (pytest.fail if config.getoption("--complete") else pytest.skip)(reason)


@cache
def hub_answers():
    from huggingface_hub import errors, hf_hub_download

    try:
        return hf_hub_download("timm/resnet18.a1_in1k", "config.json")
    except errors.LocalEntryNotFoundError:
        return None


@pytest.fixture(autouse=True)
def seeded_in_a_scratch_directory(tmp_path, monkeypatch):
    keras.utils.set_random_seed(0)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def real_data(pytestconfig):
    if not (folder := os.environ.get("KERAS_RESNETS_TEST_DATA")):
        lacking(pytestconfig, "KERAS_RESNETS_TEST_DATA does not name the folder of reference data")
    return Path(folder)


@pytest.fixture(scope="session")
def cifar_test(real_data, tmp_path_factory):
    """CIFAR-10's test images, under test/CLASS/."""
    folder = tmp_path_factory.mktemp("cifar10")
    for path in (real_data / "cifar10").glob("*test*.tar.xz"):
        with tarfile.open(path) as archive:
            archive.extractall(folder, filter="data")
    return folder


@pytest.fixture(scope="session")
def digits_run(tmp_path_factory):
    """The default run on the embedded data. Do not change its model."""
    return kr.train("digits", out=tmp_path_factory.mktemp("digits"))


@pytest.fixture(scope="session")
def digits(digits_run):
    return kr.analysis.sample(digits_run.model, "digits", 120)


@pytest.fixture
def noise():
    """Train and test splits of random 8 x 8 images in three classes."""
    random = np.random.default_rng(0)
    images = random.integers(256, size=(61, 8, 8, 3), dtype=np.uint8)
    labels = np.arange(61) % 3
    return (images[:48], labels[:48]), (images[48:], labels[48:])


@pytest.fixture
def short_runs(monkeypatch):
    """Cut every run to two steps, and lay out small stand-ins for the data that the docs and examples name."""
    choose = plan.choose_recipe
    monkeypatch.setattr(plan, "choose_recipe", lambda *a, **k: choose(*a, **k).replace(steps=2, batch_size=8))
    monkeypatch.setattr(report, "_afford", lambda *arguments: (16, 2))
    for name in ("cifar10", "imagenet2012", "photos", "new-photos"):
        size = (70, 66) if "photos" in name else (20, 16)  # large enough to be fine-tuned by default
        photo_folder(Path(name), {"red": 6, "green": 6, "blue": 6}, size)
    for name in ("photo.jpg", "seven.png"):
        shutil.copy("photos/red/0.png", name)
    photos = enumerate(sorted(Path("cifar10").glob("*/*")))
    rows = (f"{path},{'ab'[n % 2]},{['rust', 'rust miner', ''][n % 3]},{n / 4},{n // 2}\n" for n, path in photos)
    Path("leaves.csv").write_text("image,kind,diseases,severity,plant\n" + "".join(rows))


@pytest.fixture
def command(monkeypatch, capsys):
    """Run the command line in this process. Gives its exit code, output and errors."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["keras-resnets", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code, *capsys.readouterr()

    return run

import os
from pathlib import Path

import keras
import numpy as np
import pytest
from hypothesis import settings

import keras_resnets as kr

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_configure():
    import tensorflow as tf

    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)


@pytest.fixture(autouse=True)
def seeded_in_a_scratch_directory(tmp_path, monkeypatch):
    keras.utils.set_random_seed(0)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def real_data():
    if not (folder := os.environ.get("KERAS_RESNETS_TEST_DATA")):
        pytest.skip("KERAS_RESNETS_TEST_DATA does not name the folder of reference data")
    return Path(folder)


@pytest.fixture(scope="session")
def cifar_test(real_data, tmp_path_factory):
    """CIFAR-10's test images, under test/CLASS/."""
    import tarfile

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

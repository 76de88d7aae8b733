"""The private names of other libraries that have no public way to fall back on."""

import re
from pathlib import Path

import keras
import keras_tuner
import tensorflow as tf

import keras_resnets as kr
from keras_resnets._backend import private


def test_keras_has_flatten_layers_and_standardize_inputs():
    model = keras.Sequential([keras.Input((2,)), dense := keras.layers.Dense(1)])
    assert private.parts_of(model)[-1] is dense
    assert private.first_input(keras.Model(model.inputs, model.outputs), [tf.ones((3, 2))]).shape == (3, 2)


def test_keras_tuner_has_set_project_dir_an_oracle_servicer_and_an_oracle_client(monkeypatch):
    (space := keras_tuner.HyperParameters()).Choice("rate", [0.01])
    oracle = keras_tuner.oracles.RandomSearchOracle("val_loss", 1, hyperparameters=space)
    private.set_oracle_folder(oracle, "scratch")
    with private.serving(oracle, "127.0.0.1:0") as port:
        for name, value in {"TUNER_ID": "a", "ORACLE_IP": "127.0.0.1", "ORACLE_PORT": str(port)}.items():
            monkeypatch.setenv(f"KERASTUNER_{name}", value)
        assert private.oracle_client(f"127.0.0.1:{port}", 60).create_trial("a").hyperparameters["rate"] == 0.01


def test_training_needs_no_collective_key_base(noise, monkeypatch):
    monkeypatch.delattr(tf.distribute.MirroredStrategy, "_collective_key_base")
    assert kr.train(noise, {"depth": 5, "unit": "single"}, epochs=1).history


def test_the_settings_of_tfds_are_restored():
    from tensorflow_datasets.core.download import downloader
    from tensorflow_datasets.core.utils import gcs_utils

    before = gcs_utils._is_gcs_disabled, downloader.MAX_RETRIES
    with private.impatient_tfds():
        assert (gcs_utils._is_gcs_disabled, downloader.MAX_RETRIES) == (True, 4)
    assert (gcs_utils._is_gcs_disabled, downloader.MAX_RETRIES) == before


def test_no_other_module_imports_what_is_private():
    pattern = re.compile(r"tensorflow\.python|keras(_tuner)?\.src|tensorflow_datasets\.core")
    assert [p.name for p in Path(kr.__file__).parent.rglob("*.py") if pattern.search(p.read_text())] == ["private.py"]

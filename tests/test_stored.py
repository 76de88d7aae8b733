"""What earlier releases stored must open. The files in stored/ were written by them, and are never rewritten.

In each version's folder, `run` was stopped after its first epoch of two, `search` is a finished search of one
trial, and `expected.npz` holds the data, the logits of the search's model, and those of the run had it gone on.
"""

import shutil
from pathlib import Path

import keras
import numpy as np
import pytest

import keras_resnets as kr

NET = {"depth": 5, "unit": "single", "shortcut": "conv"}
RECIPE = kr.Recipe(epochs=2, batch_size=8, shift=1, learning_rate=0.01)


@pytest.fixture(params=sorted((Path(__file__).parent / "stored").iterdir()), ids=lambda path: path.name)
def stored(request):
    shutil.copytree(request.param, ".", dirs_exist_ok=True)
    return np.load("expected.npz")


def test_models_and_weights_open(stored):
    model = keras.saving.load_model("search/model.keras")
    for copy in (model, kr.from_pretrained("model.weights.h5")):
        np.testing.assert_allclose(kr.predictor(copy)(stored["x_test"]), stored["searched"], atol=1e-4)
        assert copy.class_names == ["a", "b"]


def test_a_run_continues(stored, capsys):
    run = kr.train("expected.npz", NET, recipe=RECIPE, precision="float32", out="run")
    assert "Continuing from step 2" in capsys.readouterr().err
    np.testing.assert_allclose(kr.predictor(run.model)(stored["x_test"]), stored["trained"], atol=1e-4)


def test_a_search_is_recognised_as_finished(stored, capsys):
    result = kr.search(
        "expected.npz", NET, space="placement", max_trials=1, recipe=RECIPE, precision="float32", out="search"
    )
    assert [trial["status"] for trial in result.trials] == ["finished"]
    assert "Trial" not in capsys.readouterr().err

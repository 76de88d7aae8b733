"""What earlier releases stored must open. The files in stored/ were written by them, and are never rewritten.

In each version's folder, `run` was stopped after its first epoch of two, `search` is a finished search of one
trial, and `expected.npz` holds the data, the logits of the search's model, and those of the run had it gone on.

The others were trained by the default recipes on `photos`, a folder without splits: `gated.keras`, its finished
fine-tune `tuned`, and the stopped runs `unsplit` and `tuning`. The search `ranking` was stopped in its second trial of
three. `photos.npz` holds what that release's models gave, once it had finished them.
"""

import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest

import keras_resnets as kr

SINGLE = {"depth": 5, "unit": "single"}
NET = SINGLE | {"shortcut": "conv"}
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


@pytest.fixture
def expected(stored):
    return np.load("photos.npz")


def assert_gives(model, expected, name):
    np.testing.assert_allclose(kr.predictor(kr.load_model(model))(expected["images"]), expected[name], atol=2e-3)


def test_a_gated_and_a_fine_tuned_model_open(expected):
    assert_gives(keras.saving.load_model("gated.keras"), expected, "gated")
    assert_gives("tuned", expected, "tuned")
    assert kr.load_model("tuned").class_names == ["ash", "elm", "oak"]


@pytest.mark.parametrize(
    ("name", "model", "epochs", "split"), [("unsplit", SINGLE, 2, "test"), ("tuning", "gated.keras", 3, "val")]
)
def test_a_run_on_an_unsplit_folder_continues(expected, capsys, name, model, epochs, split):
    run = kr.train("photos", model, epochs=epochs, precision="float32", out=name)
    assert "Continuing from step" in capsys.readouterr().err
    assert_gives(name, expected, name)
    assert run.record["results"][split]["loss"] == pytest.approx(expected[f"{name}_loss"], abs=2e-3)


def test_a_search_continues(expected):
    result = kr.search("photos", SINGLE, space="placement", max_trials=3, epochs=2, precision="float32", out="ranking")
    assert [trial["val_loss"] for trial in result.trials] == pytest.approx(expected["ranking_losses"], abs=2e-3)
    assert_gives("ranking", expected, "ranking")


def test_what_a_run_learned_is_recalled_from_its_folder(expected, capsys):
    record = json.loads(Path("tuned/run.json").read_text())
    for split in (None, "val"):
        result = kr.evaluate("tuned", "photos", split=split)
        assert (result.images, result.loss) == pytest.approx((3, record["results"]["val"]["loss"]), abs=1e-3)
    assert kr.train("photos", "tuned", epochs=1, out="further").record["results"]["val"]["images"] == 3
    kr.evaluate("gated.keras", "photos")
    assert "kept no record" in capsys.readouterr().err


def test_a_run_continues_by_its_own_recipe(expected, monkeypatch):
    monkeypatch.setattr(kr.recipes, "FAST", kr.recipes.FAST.replace(learning_rate=1.0))
    kr.train("photos", SINGLE, epochs=2, precision="float32", out="unsplit")
    assert_gives("unsplit", expected, "unsplit")

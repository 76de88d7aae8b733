"""What earlier releases stored must open. The files in stored/ were written by them, and are never rewritten.

In each version's folder, `run` was stopped after its first epoch of two, `search` is a finished search of one
trial, and `expected.npz` holds the data, the logits of the search's model, and those of the run had it gone on.

The others were trained by the default recipes on `photos`, a folder without splits: `gated.keras`, its finished
fine-tune `tuned`, and the stopped runs `unsplit` and `tuning`. The search `ranking` was stopped in its second trial of
three. `photos.npz` holds what that release's models gave, once it had finished them.

From version 2 on, `grouped` and `regression` are stopped runs on `plants.csv`, and `own` one of a user's model with a
callback. The last two are also there finished, as `.keras` files, and `export.*` are exports of `tuned`.

From version 3 on, `taught` is a stopped run with `tuned` as its teacher, `folds` a cross-validated probe,
`shrunk.keras` a net with a deleted unit that downscales its input, and `any-size.onnx` an export that resizes.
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


VERSIONS = sorted((Path(__file__).parent / "stored").iterdir())
since_version_2 = pytest.mark.parametrize("stored", VERSIONS[1:], ids=lambda path: path.name, indirect=True)
since_version_3 = pytest.mark.parametrize("stored", VERSIONS[2:], ids=lambda path: path.name, indirect=True)


@pytest.fixture(params=VERSIONS, ids=lambda path: path.name)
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
    assert "Continuing from step" in capsys.readouterr().err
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
    *begun, new = (trial["val_loss"] for trial in result.trials)
    assert begun == pytest.approx(expected["ranking_losses"][:2], abs=2e-3)
    assert new == pytest.approx(expected["ranking_losses"][2], abs=0.1)  # it may take the images in another order
    assert_gives("ranking", expected, "ranking")


def test_what_a_run_learned_is_recalled_from_its_folder(expected, capsys):
    record = json.loads(Path("tuned/run.json").read_text())
    own = record["results"]["val"]
    for split in (None, "val"):
        result = kr.evaluate("tuned", "photos", split=split)
        assert (result.images, result.loss) == pytest.approx((own["images"], own["loss"]), abs=1e-3)
    assert kr.train("photos", "tuned", epochs=1, out="further").record["results"]["val"]["images"] == own["images"]
    kr.evaluate("gated.keras", "photos")
    assert ("kept no record" in capsys.readouterr().err) == (record["format"] == 1)


def test_a_run_continues_by_its_own_recipe(expected, monkeypatch):
    monkeypatch.setattr(kr.recipes, "FAST", kr.recipes.FAST.replace(learning_rate=1.0))
    kr.train("photos", SINGLE, epochs=2, precision="float32", out="unsplit")
    assert_gives("unsplit", expected, "unsplit")


def own_model():
    layers = keras.layers
    body = [layers.Rescaling(1 / 255), layers.Conv2D(4, 3, activation="relu"), layers.GlobalAveragePooling2D()]
    return keras.Sequential([keras.Input(np.load("photos.npz")["images"].shape[1:]), *body, layers.Dense(3, "softmax")])


RUNS = {
    "grouped": lambda: {"data": "plants.csv", "model": SINGLE, "label": "kind", "group": "plant", "epochs": 2},
    "regression": lambda: {"data": "plants.csv", "model": SINGLE, "label": "height", "task": "regression", "epochs": 2},
    "own": lambda: {
        "data": "photos",
        "model": own_model(),
        "epochs": 3,
        "callbacks": [keras.callbacks.EarlyStopping(patience=5, restore_best_weights=True)],
    },
}


@since_version_2
@pytest.mark.parametrize("name", RUNS)
def test_runs_with_groups_numbers_and_callbacks_continue_and_are_then_found_finished(expected, capsys, name):
    for said in ("Continuing from step", "holds this run, which has already finished"):
        run = kr.train(**RUNS[name](), precision="float32", out=name)
        assert said in capsys.readouterr().err
        (result,) = run.record["results"].values()
        assert result["images"] == expected[f"{name}_images"]
        assert result["loss"] == pytest.approx(expected[f"{name}_loss"], abs=2e-3)
        np.testing.assert_allclose(kr.predictor(run.model)(expected["images"]), expected[name], rtol=1e-3, atol=2e-3)


@since_version_2
def test_exports_and_the_models_of_other_tasks_open_and_know_their_images(expected):
    assert_gives("own.keras", expected, "own")
    values = kr.predictor(kr.load_model("regression.keras"))(expected["images"])
    np.testing.assert_allclose(values, expected["regression"], rtol=1e-4)
    assert kr.evaluate("regression.keras", "plants.csv").images == expected["regression_images"]
    for name in ("export.onnx", "export.tflite", "export.keras"):
        found = [row["probabilities"] for row in kr.predict(name, expected["images"])]
        np.testing.assert_allclose(found, expected["exported"], atol=1e-4)
        assert kr.evaluate(name, "photos").images == kr.evaluate("tuned", "photos").images < 30


@since_version_2
def test_a_run_continues_without_a_deleted_file_and_refuses_other_images(expected, capsys):
    shutil.copytree("unsplit", "twin")
    Path("photos/ash/0.png").unlink()
    kr.train("photos", SINGLE, epochs=2, precision="float32", out="unsplit")
    assert "Continuing from step" in capsys.readouterr().err
    Path("photos/ash/1.png").rename("photos/elm/moved.png")
    with pytest.raises(kr.UsageError, match="other images"):
        kr.train("photos", SINGLE, epochs=2, precision="float32", out="twin")


def test_a_finished_run_is_found_and_can_be_extended(expected, capsys):
    epochs = json.loads(Path("tuned/run.json").read_text())["settings"]["recipe"]["epochs"]
    kr.train("photos", "gated.keras", epochs=epochs, precision="float32", out="tuned")
    assert "holds this run, which has already finished" in capsys.readouterr().err
    run = kr.train("photos", "gated.keras", epochs=epochs + 1, precision="float32", out="tuned")
    assert len(run.history) == epochs + 1
    assert_gives(f"tuned/model-{epochs}-epochs.keras", expected, "tuned")


@since_version_3
def test_a_run_with_a_teacher_continues(expected, capsys):
    kr.train("photos", SINGLE, teacher="tuned", epochs=2, precision="float32", out="taught")
    assert "Continuing from step" in capsys.readouterr().err
    assert_gives("taught", expected, "taught")


@since_version_3
def test_a_probe_with_its_folds_and_a_shrunk_model_open(expected):
    assert_gives("shrunk.keras", expected, "shrunk")
    assert_gives("folds", expected, "folds")
    assert kr.evaluate("folds", "photos").loss == pytest.approx(expected["folds_loss"], abs=2e-3)


@since_version_3
@pytest.mark.parametrize("model", ["tuned", "export.onnx", "export.tflite", "any-size.onnx"])
def test_a_model_and_its_exports_flag_the_same_images(expected, model):
    flags = [row["unfamiliar"] for row in kr.predict(model, ["photos", *expected["images"]])]
    assert flags == expected["unfamiliar"].tolist()
    assert set(flags) == {True, False}

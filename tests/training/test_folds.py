"""Cross-validation, and comparing two models."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import outputs, photo_folder, static

import keras_resnets as kr
from keras_resnets.training import folds

NET = {"depth": 5, "unit": "single"}
BY_HEART = kr.recipes.FAST.replace(epochs=25, batch_size=32, shift=0, flip=False, label_smoothing=0.0)


def meaningless(groups):
    """Images and labels that mean nothing, of groups that a net can learn by heart."""
    images = static(groups.max() + 1)[groups] * 0.9 + static(len(groups), seed=1) * 0.1
    return images.astype(np.uint8), np.array(list("wxyz"))[groups % 4]


GROUPS = np.arange(180) // 3
DATA = meaningless(GROUPS)
IMAGES = DATA[0]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return kr.train(DATA, NET, recipe=BY_HEART, group=GROUPS, folds=3, out=tmp_path_factory.mktemp("folds"))


@pytest.mark.heavy
def test_folds_score_labels_that_mean_nothing_at_chance():
    groups = np.arange(480) // 2
    data = meaningless(groups)
    run = kr.train(data, NET, recipe=BY_HEART, group=groups, folds=3)
    variance = 2 * 0.25 * 0.75 / 240  # up to twice a binomial's, as two groups that look alike predict each other
    assert run.accuracy == pytest.approx(0.25, abs=3 * variance**0.5)
    assert kr.evaluate(run.folder, data, split="train").accuracy > 0.9


@pytest.mark.heavy
def test_folds_score_every_image_and_the_model_learns_them_all(run):
    result = kr.evaluate(run.folder, DATA, group=GROUPS, csv="rows.csv", report="report.html")
    assert (result.images, result.accuracy) == (180, run.accuracy)
    assert kr.evaluate(run.folder, DATA, split="train").accuracy > 0.9
    with pytest.raises(kr.UsageError, match="trained on all 180"):
        kr.evaluate(run.folder / "model.keras", DATA)
    rows, fold = pd.read_csv("rows.csv"), kr.load_model(run.folder / "folds/2")
    unseen = ~fold.card.seen.holds(kr.load_data(DATA).scanned().digests, "train")
    assert (unseen.sum(), len(set(GROUPS[unseen]))) == (60, 20)
    np.testing.assert_allclose(rows.probability_x[unseen], outputs(fold, IMAGES[unseen])[:, 1], atol=1e-4)


def test_new_images_are_scored_by_the_last_model_and_the_run_is_found_again(run, capsys):
    new = static(8, seed=5), DATA[1][:24:3]
    assert kr.evaluate(run.folder, new).loss == pytest.approx(kr.evaluate(run.model, new).loss)
    assert kr.train(DATA, NET, recipe=BY_HEART, group=GROUPS, folds=3, out=run.folder).record == run.record
    assert "Epoch" not in capsys.readouterr().err
    with pytest.raises(kr.UsageError, match="folds was 3"):
        kr.train(DATA, NET, recipe=BY_HEART, group=GROUPS, folds=4, out=run.folder)


@pytest.mark.heavy
def test_folds_of_numbers_leave_a_given_test_split_out_and_too_few_groups_are_refused():
    data = {"train": (IMAGES[:30], 100.0 * np.arange(30)), "test": (IMAGES[-6:], 100.0 * np.arange(6))}
    run = kr.train(data, NET, task="regression", epochs=1, folds=2)
    assert {name: result["images"] for name, result in run.record["results"].items()} == {"test": 6, "folds": 30}
    assert kr.evaluate(run.folder, data).mae == pytest.approx(run.score, rel=1e-3)
    with pytest.raises(kr.UsageError, match="too few images, groups"):
        kr.train(DATA, NET, group=GROUPS % 3, folds=4, out="other")
    assert not Path("other").exists()


def test_two_models_are_compared_on_the_images_that_neither_has_learned(run, command):
    np.savez("all.npz", x=DATA[0], y=DATA[1])
    other = kr.train((IMAGES[:120], DATA[1][:120]), NET, epochs=1, out="other")
    status, printed, _ = command("evaluate", run.folder, "all.npz", "--against", "other", "--json")
    result, alone = json.loads(printed), kr.evaluate("other", DATA)
    assert (status, result["images"]) == (0, 60 + other.record["results"]["test"]["images"])
    assert result["against"]["score"] == alone.accuracy
    assert result["against"]["difference"] == pytest.approx(result["accuracy"] - alone.accuracy)
    assert "cannot tell them apart" in command("evaluate", "other", "all.npz", "--against", "other")[1]


@pytest.mark.heavy
def test_folds_continue_without_a_deleted_file_and_are_then_found_finished(monkeypatch, capsys):
    def stop_at_the_second(text):
        if text.startswith("Fold 2"):
            raise KeyboardInterrupt

    photo_folder(Path("photos"))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(folds, "note", stop_at_the_second)
        kr.train("photos", NET, epochs=1, folds=2, out="run")
    Path("photos/red/0.png").unlink()
    for _ in range(2):
        assert kr.train("photos", NET, epochs=1, folds=2, out="run").record["results"]["folds"]["images"] == 23
    assert capsys.readouterr().err.endswith("run holds this run, which has already finished.\n")

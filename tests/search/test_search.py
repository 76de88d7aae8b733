import csv
import subprocess

import keras_tuner
import numpy as np
import pytest
from helpers import COMMAND, wait_for

import keras_resnets as kr
from keras_resnets.nets.branches import PLACEMENTS
from keras_resnets.search import ResNetHyperModel, oracles

SMALL = {"input_shape": (8, 8, 3), "classes": 3}


@pytest.mark.heavy
def test_a_killed_search_tries_each_placement_once(tmp_path):
    command = [COMMAND, "search", "digits", "--model", "resnet8", "--space", "placement", "--epochs", "2", "--out", "s"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        wait_for(lambda: len(list(tmp_path.glob("s/trials/*/run.json"))) == 3, process)
        process.kill()
    first = tmp_path / "s/trials/original-seed0/model.keras"
    written = first.stat().st_mtime_ns
    result = kr.search("digits", "resnet8", space="placement", epochs=2, out="s")
    with (tmp_path / "s/trials.csv").open() as file:
        assert [(row["placement"], row["shortcut"]) for row in csv.DictReader(file)] == [
            (p, "identity") for p in PLACEMENTS
        ]
    assert first.stat().st_mtime_ns == written
    best = max(result.trials, key=lambda trial: trial["val_accuracy"])
    assert kr.load_model("s").architecture.placement == result.ranking[0]["placement"] == best["placement"]
    assert (tmp_path / "s/ranking.png").exists()
    with pytest.raises(kr.UsageError, match="space was"):
        kr.search("digits", "resnet8", space="shortcut", epochs=2, out="s")


@pytest.mark.heavy
def test_seeds_divergence_and_an_unscored_test_split(noise, tmp_path):
    data = kr.load_data(noise)
    data.splits["test"].images[0] = tmp_path / "missing.png"
    result = kr.search(
        data,
        "resnet8",
        space="placement",
        choices={"placement": ["original"]},
        learning_rates=[1e20, 0.01],
        seeds=2,
        epochs=3,
    )
    assert [(trial["seed"], trial["status"]) for trial in result.trials] == [
        (0, "diverged"),
        (1, "diverged"),
        (0, "finished"),
        (1, "finished"),
    ]
    assert result.ranking[0]["val_accuracy"] == np.mean([trial["val_accuracy"] for trial in result.trials[2:]])


@pytest.mark.heavy
@pytest.mark.parametrize(("tuner", "most", "count"), [("grid", None, 50), ("random", 6, 6), ("bayesian", 20, 20)])
def test_each_oracle_gives_a_shortcut_only_its_own_settings_and_replays(tuner, most, count):
    runs = [[], []]
    for seen in runs:
        hypermodel = ResNetHyperModel("resnet8")

        def score(chosen, seen=seen, hypermodel=hypermodel):
            seen.append(hypermodel.sample(chosen))
            return len(str(seen[-1])) / 200

        with oracles.oracle_for(tuner, most, hypermodel) as oracle:
            oracles.work(oracle, "chief", score)
    assert runs[0] == runs[1]
    assert len(runs[0]) == count
    assert tuner != "grid" or len({str(values) for values in runs[0]}) == 50
    for values in runs[0]:
        assert ("gate_bias" in values) == ("gate" in values["shortcut"])
        assert ("branch_scale" in values) == (values["shortcut"] == "scaled")


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("tuner", "options"),
    [
        (keras_tuner.GridSearch, {"max_trials": 2}),
        (keras_tuner.RandomSearch, {"max_trials": 2}),
        pytest.param(
            keras_tuner.BayesianOptimization, {"max_trials": 3, "num_initial_points": 2}, marks=pytest.mark.slow
        ),
        pytest.param(keras_tuner.Hyperband, {"max_epochs": 2, "factor": 2}, marks=pytest.mark.slow),
    ],
)
def test_keras_tuners_own_tuners(noise, tuner, options):
    hypermodel = ResNetHyperModel("resnet5", "shortcut", unit="single", **SMALL)
    tuner = tuner(hypermodel, objective="val_accuracy", seed=1, **options)
    tuner.search(*noise[0], validation_data=noise[1], epochs=1, verbose=0)
    assert {trial.status for trial in tuner.oracle.trials.values()} == {"COMPLETED"}
    (best,) = tuner.get_best_models()
    assert best.architecture.shortcut == tuner.get_best_hyperparameters()[0]["shortcut"]


@pytest.mark.heavy
def test_any_field_can_be_searched(noise):
    choices = {"stages": [(1,), (1, 2)], "attention": [None, "se"], "se_ratio": [0.5]}
    result = kr.search(noise, "resnet8", space="attention", choices=choices, epochs=1)
    nets = [kr.load_model(result.folder / trial["folder"]).architecture for trial in result.trials]
    expected = {(stages, *rest) for stages in choices["stages"] for rest in ((None, None), ("se", 0.5))}
    assert {(net.stages, net.attention, net.se_ratio) for net in nets} == expected
    with pytest.raises(kr.UsageError, match="needs values"):
        kr.search(noise, "resnet8", space="widths")

import csv
import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
from helpers import outputs, photo_folder, scramble
from PIL import Image
from sklearn import metrics

import keras_resnets as kr
from keras_resnets.tasks import TASKS, calibration

COLOURS = ["blue", "green", "red"]
CASES = {"multilabel": "colours", "regression": "weight"}


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    """Each image has any of three colours, and a weight of about 5,000 that its brightness shows."""
    folder, random = tmp_path_factory.mktemp("tables"), np.random.default_rng(0)
    flags, light = random.random((200, 3)) < 0.5, random.uniform(0, 80, 200)
    pixels = random.normal(20 + light[:, None, None, None] + 120 * flags[:, None, None, ::-1], 8, (200, 8, 8, 3))
    pixels[:, :4] = light[:, None, None, None] * 3
    for number, image in enumerate(pixels.clip(0, 255).astype(np.uint8)):
        Image.fromarray(image).save(folder / f"{number}.png")
    colours = [" ".join(np.array(COLOURS)[row]) for row in flags]
    rows = pd.DataFrame({"file": [f"{n}.png" for n in range(200)], "colours": colours, "weight": 5000 + 10 * light})
    rows[:160].to_csv(folder / "train.csv", index=False)
    rows[160:].to_csv(folder / "test.csv", index=False)
    truth = {"multilabel": flags[160:], "regression": rows.weight[160:].to_numpy()[:, None]}
    return folder, pixels[160:].clip(0, 255).astype(np.uint8), truth


@pytest.fixture(scope="module", params=CASES)
def trained(request, tables):
    task, data = request.param, {name: tables[0] / f"{name}.csv" for name in ("train", "test")}
    options = {"epochs": 12, "changes": {"validation": 0.15}, "out": tables[0] / task}
    return task, kr.train(data, "resnet8", task=task, label=CASES[task], **options)


def test_a_task_is_learned_and_scored_as_scikit_learn_does(trained, tables, command):
    (task, run), (folder, images, truth) = trained, tables
    said = outputs(keras.saving.load_model(run.folder / "model.keras"), images)
    name, expected, passes = {
        "multilabel": lambda: (
            "mean_average_precision",
            s := metrics.average_precision_score(truth[task], said),
            s > 0.95,
        ),
        "regression": lambda: ("mae", s := metrics.mean_absolute_error(truth[task], said), s < 60),
    }[task]()
    assert passes, expected
    status, printed, _ = command("evaluate", run.folder, folder / "test.csv", "--json")
    assert (status, json.loads(printed)["images"]) == (0, 40)
    assert [json.loads(printed)[name], run.score] == pytest.approx([expected] * 2, rel=1e-3)
    assert kr.evaluate(run.folder, folder / "train.csv").images == run.record["results"]["val"]["images"]
    with pytest.raises(kr.UsageError, match=f"trained for {task}"):
        kr.evaluate(run.folder, folder / "test.csv", task="classification", label="file")


def test_a_task_goes_through_predict_grad_cam_the_report_and_an_export(trained, tables, command):
    (task, run), (folder, images, _) = trained, tables
    said = outputs(run.model, images)
    kr.export(run.folder, "model.onnx")
    for model in (run.folder, "model.onnx"):
        (found,) = kr.predict(model, folder / "160.png", csv="answers.csv")
        if task == "regression":
            assert (found["targets"], found["values"]) == (["weight"], pytest.approx(said[0], rel=1e-4))
        else:
            assert sorted(found["labels"]) == [name for name, p in zip(COLOURS, said[0], strict=True) if p >= 0.5]
            assert found["probabilities"] == pytest.approx(sorted(said[0])[::-1], abs=1e-4)
        result = kr.evaluate(model, folder / "test.csv", csv="rows.csv", report="report.html")
        assert result.scores[run.metric.name] == pytest.approx(run.score, rel=1e-3)
    assert pd.read_csv("rows.csv").file.tolist() == [str(folder / f"{n}.png") for n in range(160, 200)]
    assert command("predict", run.folder, folder / "160.png", "--explain", "why")[0] == 0
    assert len(list(Path("why").iterdir())) == 1


def test_training_on_from_a_regression_starts_from_its_numbers(trained, tables):
    (task, run), (folder, images, _) = trained, tables
    still = {"lr": 0, "epochs": 1, "changes": {"freeze_bn": True, "calibrate": False}}
    again = kr.train(folder / "test.csv", run.folder, task=task, label=CASES[task], **still)
    np.testing.assert_allclose(outputs(again.model, images), outputs(run.model, images), rtol=1e-5, atol=1e-5)


@pytest.mark.heavy
def test_a_search_ranks_by_the_tasks_own_score(tables, command):
    options = {"space": "placement", "choices": {"placement": ["original", "full_preact"]}, "epochs": 1}
    found = kr.search.search(tables[0] / "train.csv", "resnet8", task="regression", label="weight", **options)
    assert found.ranking[0]["val_mae"] < found.ranking[1]["val_mae"]
    best = kr.evaluate(found.folder, tables[0] / "train.csv", split="val")
    assert best.mae == pytest.approx(found.ranking[0]["val_mae"], rel=1e-3)


def test_the_losses_follow_their_formulas():
    random = np.random.default_rng(0)
    x, flags = random.normal(0, 2, (9, 4)).astype("float32"), (random.random((9, 4)) < 0.4).astype("float32")

    def loss(task, logits, labels, smoothing=0.0):
        return np.asarray(TASKS[task].loss(keras.ops.array(logits), keras.ops.array(labels), smoothing))

    chances, soft = 1 / (1 + np.exp(-x)), np.where(flags, 0.95, 0.05)
    log_loss = -(soft * np.log(chances) + (1 - soft) * np.log(1 - chances))
    np.testing.assert_allclose(loss("multilabel", x, flags, 0.2), log_loss.sum(axis=1), rtol=1e-5)
    np.testing.assert_allclose(loss("classification", x[:, :1], flags[:, 0].astype("int32"), 0.1), log_loss[:, 0], 1e-5)
    huber = np.asarray(keras.losses.huber(flags, x, delta=0.25))
    np.testing.assert_allclose(loss("regression", x, flags), huber / 0.25, rtol=1e-5)


@pytest.mark.parametrize("ending", ["layer", "operation", "ours"])
def test_one_sigmoid_output_is_a_binary_classifier(ending):
    photos = photo_folder(Path("photos"), {"green": 20, "red": 20}, (8, 8))
    if ending == "ours":
        model = kr.ResNetV1(8, input_shape=(8, 8, 3), classes=1, classifier_activation="sigmoid")
    else:
        base = kr.ResNetV1(8, input_shape=(8, 8, 3), include_top=False, pooling="avg")
        x = keras.layers.Dense(1, "sigmoid" if ending == "layer" else None)(base.output)
        model = keras.Model(base.input, x if ending == "layer" else keras.ops.sigmoid(x))
    run = kr.train(photos, model, epochs=10)
    assert run.accuracy == kr.evaluate(run.folder, photos).accuracy == 1
    (chance,) = outputs(run.model, np.asarray(Image.open(photos / "green/0.png"))[None].astype("float32"))[0]
    (found,) = kr.predict(run.folder, photos / "green/0.png")
    assert (found["classes"], found["probabilities"]) == (
        ["green", "red"],
        pytest.approx([1 - chance, chance], abs=1e-4),
    )


def test_a_model_that_ends_wrongly_for_its_task_is_refused(tables):
    base = kr.ResNetV1(8, input_shape=(8, 8, 3), include_top=False, pooling="avg")
    for task, units in (("multilabel", 3), ("regression", 1)):
        model = keras.Sequential([base, keras.layers.Dense(units, "softmax")])
        with pytest.raises(kr.UsageError, match=r"must end with .*, and not with softmax"):
            kr.train(tables[0] / "train.csv", model, task=task, label=CASES[task])


def test_the_temperature_is_the_one_that_made_the_labels_and_the_error_is_the_usual_one():
    random = np.random.default_rng(0)
    logits = random.normal(0, 4, 20_000)
    true = random.random(20_000) < 1 / (1 + np.exp(-logits / 2))
    assert calibration.temperature(lambda t: np.sum(np.logaddexp(0, logits / t) - true * logits / t)) == pytest.approx(
        2, 0.08
    )
    assert calibration.error(np.array([0.95, 0.95, 0.55, 0.55]), np.array([1, 0, 1, 1])) == pytest.approx(0.45)


def test_the_temperature_is_in_the_saved_model_and_leaves_the_best_classes():
    plain, fitted = (
        kr.train("digits", "resnet8", epochs=2, changes={"validation": 0.2, "calibrate": flag}, out=str(flag))
        for flag in (False, True)
    )
    images, _ = kr.analysis.sample(plain.model, "digits", 20)
    temperature = fitted.record["temperature"]
    assert temperature < 0.9
    model = keras.saving.load_model("True/model.keras")
    np.testing.assert_allclose(kr.predictor(model)(images) * temperature, kr.predictor(plain.model)(images), atol=1e-3)
    before, after = (kr.evaluate(run.folder, "digits") for run in (plain, fitted))
    assert after.calibration_error < before.calibration_error
    assert (after.accuracy, after.loss) == pytest.approx(
        (before.accuracy, fitted.record["results"]["test"]["loss"]), 1e-3
    )


def test_the_report_and_the_table_show_the_mistakes_and_keep_names_as_text(digits_run, command):
    model = scramble(kr.ResNetV1(8, input_shape=(16, 16, 3), classes=2))
    model.class_names = ["<script>$x^$", "=1+1"]
    model.save("model.keras")
    photos = photo_folder(Path("photos"), dict.fromkeys(model.class_names, 6))
    shutil.move(photos / "=1+1/0.png", photos / '=1+1/"><b>.png')
    for _ in range(2):  # the second replaces the first
        assert command("evaluate", "model.keras", photos, "--report", "page.html", "--csv", "rows.csv")[0] == 0
    with Path("rows.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    page, wrong = Path("page.html").read_text(), sum(row["correct"] == "0" for row in rows)
    assert {row["label"] for row in rows} == {"<script>$x^$", "'=1+1"}
    assert wrong == page.count("<figure>") == page.count("Its Grad-CAM") > 0
    assert "<script" not in page and "><b>.png" not in page and "http" not in page.replace("base64", "")[:4000]
    Path("mine.csv").write_text("file,label\n")
    assert command("evaluate", "model.keras", photos, "--csv", "mine.csv")[0] == 2


def test_the_interval_of_an_accuracy_is_wilsons(digits_run):
    from scipy.stats import binomtest

    result = kr.evaluate(digits_run.model, "digits")
    expected = binomtest(round(result.accuracy * result.images), result.images).proportion_ci(method="wilson")
    assert result.intervals()["accuracy"] == pytest.approx(tuple(expected))

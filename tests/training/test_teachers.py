from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import photo_folder, scenes, scramble, write_folder
from PIL import Image

import keras_resnets as kr
from keras_resnets.tasks import CLASSIFICATION
from keras_resnets.training.teachers import Teacher
from keras_resnets.training.teaching import lessons_of

TINY = {"depth": 5, "unit": "single"}


def probe(data, size=48, **options):
    return kr.train(data, scramble(kr.ResNetV1(8, input_shape=(size, size, 3))), recipe="probe", **options)


@pytest.fixture
def table_of_grey():
    """Class folders, and unlabelled grey photos that only a table can tell a class for."""
    photo_folder(Path("photos"), {"red": 10, "blue": 10})
    files = sorted(photo_folder(Path("more"), {"grey": 12}, seed=1).glob("*/*"))
    return pd.DataFrame({"file": map(str, files), "Red": 0.0, "probability_of_x": 0.5, "blue": 1.0})


def test_the_loss_of_soft_targets_is_their_cross_entropy():
    random = np.random.default_rng(0)
    logits, targets = np.float32(random.normal(size=(5, 3))), np.float32(random.dirichlet([1, 1, 1], 5))
    expected = -np.sum(targets * np.log(CLASSIFICATION.answers(logits)), axis=1)
    np.testing.assert_allclose(CLASSIFICATION.loss(logits, targets, 0.0), expected, rtol=1e-5)


def test_a_teacher_gives_half_of_a_known_label_and_all_of_an_unknown_one():
    rows = kr.load_data((scenes(2), [[1, -1], [0, 1]]), task="multilabel").scanned()
    teacher = Teacher(lambda rows: np.array([[0.5, 0.25], [np.nan, np.nan], [0.1, 0.9]]), "")
    assert lessons_of(teacher, rows, rows.take([0]), 2).targets.tolist() == [[0.75, 0.25], [0, 1], [0.1, 0.9]]


@pytest.mark.parametrize(("name", "unlabelled"), [("blue", "more"), ("red", None)])
def test_a_student_learns_what_a_table_says(table_of_grey, name, unlabelled, command):
    table_of_grey[["Red", "blue"]] = [1.0, 0.0] if name == "red" else [0.0, 1.0]
    Path("tables").mkdir()
    table_of_grey.to_csv("tables/said.csv", index=False, sep=";", decimal=",")
    arguments = (
        "train",
        "photos",
        "--model",
        "resnet8",
        "--epochs",
        12,
        "--teacher",
        "tables/said.csv",
        "--out",
        "run",
    )
    status, _, errors = command(*arguments, *(("--unlabelled", unlabelled) if unlabelled else ()))
    assert (status, "12 unlabelled images" in errors) == (0, True)
    assert {row["classes"][0] for row in kr.predict("run", "more")} == {name}
    table_of_grey.assign(Red=0.5, blue=0.5).to_csv("tables/said.csv", index=False)
    assert "the teacher differs" in command(*arguments)[2]


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda table: table.drop(columns="blue"), "a column for each of blue, red"),
        (lambda table: table.assign(blue=100), "not percentages"),
        (lambda table: table.assign(Red=0.8), "add up to 1"),
        (lambda table: table[1:], "no answer for 1 of"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(table_of_grey, edit, cause):
    with pytest.raises(kr.UsageError, match=cause):
        kr.train("photos", TINY, teacher=edit(table_of_grey), unlabelled="more", out="run")
    assert not Path("run").exists()


@pytest.mark.heavy
def test_a_student_is_not_scored_on_what_its_teacher_learned_nor_learns_held_out_images(capsys):
    images, labels = scenes(100), np.arange(100) % 2
    kr.export(probe((images[:50], labels[:50]), 40, out="teacher").model, "teacher.onnx")
    learned = kr.load_model("teacher").card.seen.holds(
        kr.load_data((images[:50], labels[:50])).scanned().digests, "train"
    )
    write_folder("more", images[80:], labels[80:])
    for number in range(50, 55):
        Image.fromarray(images[number]).resize((40, 40)).save(f"more/copy{number}.jpg")
    Path("more/broken.png").write_text("no image")
    data = (images[:30], labels[:30]), (images[30:80], labels[30:80])
    run = probe(data, teacher="teacher.onnx", unlabelled="more", changes={"validation": 0}, out="student")
    assert run.record["results"]["test"]["images"] == 50 - learned[30:].sum() == kr.evaluate("student", data).images
    assert "5 unlabelled images are copies or look-alikes" in capsys.readouterr().err
    with pytest.raises(kr.UsageError, match="trained on all 20"):
        kr.evaluate("student", (images[80:], labels[80:]))


@pytest.mark.heavy
@pytest.mark.parametrize("task", ["classification", "multilabel", "regression"])
def test_a_run_teaches_itself_and_continues(task):
    images = scenes(60, 16)
    labels = {
        "classification": np.arange(40) % 2,
        "multilabel": np.eye(2)[np.arange(40) % 2],
        "regression": np.arange(40) + 2e3,
    }
    options = {"task": task, "unlabelled": images[40:], "out": "run"}
    data = images[:40], labels[task]
    run = kr.train(data, TINY, epochs=1, **options)
    teacher, student = kr.load_model("run/teacher").card.seen.digests, run.model.card.seen.digests
    assert len(student["train"]) == len(teacher["train"]) + 20
    assert student["test"].tolist() == teacher["test"].tolist()
    assert run.history[0]["loss"] < 5
    assert kr.train(data, TINY, epochs=2, **options).history[0] == run.history[0]
    with pytest.raises(kr.UsageError, match="other settings"):
        kr.train(data, TINY, task=task, epochs=2, out="run")


def test_a_teacher_must_know_the_classes_and_the_task(digits_run, table_of_grey):
    with pytest.raises(kr.UsageError, match="does not know the classes blue, red"):
        kr.train("photos", TINY, teacher=digits_run.folder)
    with pytest.raises(kr.UsageError, match="not for multilabel"):
        kr.train("photos", TINY, task="multilabel", teacher=digits_run.folder)


@pytest.mark.heavy
def test_a_student_holds_out_what_its_teacher_did(digits_run, capsys):
    images = scenes(60, 8)[..., :1]
    data = images, np.array(["a", "b"] * 30)
    teacher = kr.train(data, digits_run.folder, recipe="probe", out="teacher")
    student = kr.train(data, digits_run.folder, recipe="probe", teacher=teacher.folder, out="student")
    assert student.record["results"]["val"]["images"] == teacher.record["results"]["val"]["images"] == 12
    kr.export(teacher.model, "teacher.onnx").card.unlink()
    kr.train(data, digits_run.folder, recipe="probe", teacher="teacher.onnx", out="blind")
    capsys.readouterr()
    assert kr.evaluate("blind", data).images == 12
    assert "no record" in capsys.readouterr().err
    with pytest.raises(kr.UsageError, match="has no class_names"):
        kr.train(data, TINY, teacher=kr.ResNetV1(8, input_shape=(8, 8, 1), classes=2))

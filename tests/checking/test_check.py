import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import scenes, write_folder
from PIL import Image

import keras_resnets as kr
from keras_resnets.checking import checker
from keras_resnets.errors import DownloadError

TINTS = np.array([[1, 0.5, 0.5], [0.5, 1, 0.5]])
LABELS = np.arange(60) % 2
PHOTOS = (scenes(60, 80) * TINTS[LABELS][:, None, None]).astype(np.uint8)
NAMES = np.array(["<b>red", "=green"])


@pytest.mark.heavy
@pytest.mark.download
def test_each_planted_problem_is_found_and_shown_as_text_and_no_file_changes(command):
    root = write_folder("photos", PHOTOS, NAMES[LABELS], "jpg")
    Path(root, "<b>red/2.jpg").rename(wrong := root / '=green/"><i>.jpg')
    Image.open(root / "=green/1.jpg").reduce(2).save(root / "=green/small copy.jpg")
    shutil.copy(root / "=green/3.jpg", root / "<b>red/twin.jpg")
    Image.fromarray(np.kron(np.eye(4, dtype=np.uint8) * 255, np.ones((20, 20), np.uint8))).save(
        root / "=green/mask.png"
    )
    (root / "=green/cut.jpg").write_bytes(b"\xff\xd8")
    before = {path: path.read_bytes() for path in root.rglob("*.*")}
    for _ in range(2):  # the second replaces the first
        status, printed, _ = command("check", "photos", "--json", "--report", "page.html", "--csv", "rows.csv")
    found = json.loads(printed)
    assert (status, found["images"], found["classes"]) == (0, 63, {"<b>red": 30, "=green": 33})
    assert sorted(sorted(Path(file).stem for file in files) for files in found["look_alikes"]) == [
        ["1", "small copy"],
        ["3", "twin"],
    ]
    assert found["conflicts"] == [["photos/<b>red/twin.jpg", "photos/=green/3.jpg"]]
    assert {(row["file"], row["suggested"]) for row in found["suspects"][:2]} == {
        (str(wrong), "<b>red"),
        ("photos/<b>red/twin.jpg", "=green"),
    }
    assert [Path(found[kind][0]["file"]).stem for kind in ("outliers", "odd", "unreadable")] == ["mask", "mask", "cut"]
    rows = pd.read_csv("rows.csv")
    assert set(rows.problem) == {"unreadable", "odd", "conflict", "look-alike", "suspect", "outlier"}
    assert "'=green" in set(rows.label)
    page = Path("page.html").read_text()
    assert "<b>red" not in page and "<i>" not in page and page.count("<img") > 30
    assert before == {path: path.read_bytes() for path in root.rglob("*.*")}


@pytest.mark.download
@pytest.mark.parametrize("task", ["multilabel", "regression"])
def test_a_wrong_flag_and_a_wrong_number_come_first(task):
    labels = np.eye(2)[LABELS] if task == "multilabel" else 10.0 + 5 * LABELS
    labels[7] = labels[8]
    assert kr.check((PHOTOS, labels), task=task, report="page.html").suspects[0]["file"] == "image 7"


def test_without_the_weights_the_rest_is_still_checked(monkeypatch, capsys):
    def offline(*arguments):
        raise DownloadError("No network.")

    monkeypatch.setattr(checker, "load_model", offline)
    found = kr.check((PHOTOS[[0, 1, 0]], [0, 1, 1]), report="page.html", csv="rows.csv")
    assert (found.conflicts, found.suspects) == ([["image 0", "image 2"]], [])
    assert "are not checked" in capsys.readouterr().err

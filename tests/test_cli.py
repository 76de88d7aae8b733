import json
import os
import platform
import re
import subprocess
import sys

import numpy as np
import pytest
from helpers import COMMAND, photo_folder, python

import keras_resnets as kr
from keras_resnets._backend import one_dnn


def test_importing_changes_nothing_in_the_process_and_help_does_not_import_keras():
    code = """
import os, sys, PIL.Image
before = dict(os.environ), PIL.Image.MAX_IMAGE_PIXELS, dict(PIL.Image.OPEN)
os.dup2 = None
import keras_resnets as kr
from keras_resnets.cli import app
app(["train", "--help"], standalone_mode=False)
kr.load_data, kr.Transform
assert before == (dict(os.environ), PIL.Image.MAX_IMAGE_PIXELS, PIL.Image.OPEN)
print("keras" in sys.modules)
"""
    printed = python(code)
    assert "--epochs" in printed
    assert printed.endswith("False\n")


def test_training_needs_none_of_tensorflows_private_modules(noise, monkeypatch):
    monkeypatch.delattr(sys.modules["tensorflow.python.framework"], "op_callbacks")
    monkeypatch.setitem(sys.modules, "tensorflow.python.framework.op_callbacks", None)
    monkeypatch.setattr(one_dnn, "_is_ours_to_use", one_dnn._is_ours_to_use.__wrapped__)
    assert kr.train(noise, "resnet8", epochs=1).record["status"] == "finished"


@pytest.mark.heavy
def test_results_go_to_standard_output_and_tensorflow_says_nothing(digits_run):
    done = subprocess.run([COMMAND, "evaluate", digits_run.folder, "digits", "--json"], capture_output=True, text=True)
    assert (done.returncode, done.stderr, json.loads(done.stdout)["images"]) == (0, "", 359)


@pytest.mark.heavy
@pytest.mark.skipif(platform.machine() != "x86_64", reason="oneDNN is used only on x86")
def test_training_and_prediction_use_onednn_but_never_its_reference_kernel():
    """The last stage's maps are smaller than the kernels here."""
    command = [COMMAND, "train", "digits", "--model", "resnet8", "--epochs", "1"]
    done = subprocess.run(command, env=os.environ | {"ONEDNN_VERBOSE": "1"}, capture_output=True, text=True)
    kernels = re.findall(r"exec,cpu,convolution,([^,]+)", done.stdout)
    assert len(kernels) > 100
    assert not [kernel for kernel in kernels if kernel.startswith("ref")]
    assert [line.split()[0] for line in done.stderr.splitlines()][-2:] == ["Training", "Epoch"]
    assert done.stderr.startswith("Found") and len(done.stderr.splitlines()) == 5
    code = "import keras_resnets as kr; kr.predict(kr.load_model('runs/digits-resnet8'), [[0] * 8] * 8)"
    kernels = re.findall(r"exec,cpu,convolution,([^,]+)", python(code, ONEDNN_VERBOSE="1"))
    assert [kernel.startswith("ref") for kernel in kernels] == [False] * 7


def test_from_a_folder_to_predictions(command, tmp_path):
    photo_folder(tmp_path / "photos", {"red": 10, "blue": 10})
    (tmp_path / "photos/red").rename(tmp_path / "photos/[bold]red")
    _, printed, _ = command("train", "photos", "--model", "resnet8", "--batch-size", 4, "--epochs", 12)
    assert "test accuracy 100.00%" in printed
    assert "[bold]red" in command("evaluate", "runs/photos-resnet8", "photos", "--split", "train")[1]
    assert "[bold]red" in command("predict", "runs/photos-resnet8", "photos/blue/0.png")[1]
    rows = json.loads(command("predict", "runs/photos-resnet8/model.keras", "photos/blue", "--top", 1, "--json")[1])
    assert [row["classes"] for row in rows] == [["blue"]] * 10


def test_models(command):
    assert "25,557,032" in command("models")[1]


MISTAKES = [
    ("train missing/photos", "does not exist"),
    ("train empty", "no class folders"),
    ("train one", "at least two classes"),
    ("train digits --model resnet21", "20 and 26"),
    ("train digits --model rsnet20", "not a name"),
    ("train digits --model corrupt.keras", "damaged"),
    ("train digits --recipe quick", "fast, paper, finetune"),
    ("train digits --recipe finetune", "trained model"),
    ("train digits --epochs 0", "epochs"),
    ("train digits --image-size 0", "image_size"),
    ("train digits --out corrupt.keras/run", "Not a directory"),
    ("evaluate resnet20 digits", "random weights"),
    ("evaluate corrupt.keras digits", "damaged"),
    ("evaluate empty digits", "holds no model"),
    ("evaluate RUN five.npz", "5 channels"),
    ("evaluate RUN corrupt.keras", "not an .npz"),
    ("evaluate RUN digits --split val", "train, test"),
    ("evaluate resnet20 digits --weights corrupt.safetensors", "damaged"),
    ("predict RUN missing.png", "does not exist"),
    ("predict RUN empty", "no images"),
    ("predict RUN corrupt.keras", "not an image"),
    ("predict RUN one --csv corrupt.keras/out.csv", "corrupt.keras"),
    ("predict RUN --csv one/red/0.png one/red/1.png", "not replaced"),
    ("search one", "at least two classes"),
    ("search digits --space all", "placement, shortcut, both"),
    ("search digits --model corrupt.keras", "needs a name"),
    ("search digits --depth 21", "20 and 26"),
    ("search digits --out corrupt.keras/s", "Not a directory"),
    ("analyze RUN one", "does not know the classes red"),
    ("analyze RUN five.npz", "5 channels"),
    ("analyze RUN digits --out corrupt.keras/r", "Not a directory"),
    ("export RUN model.pt", "Cannot export"),
    ("export RUN model.keras --int8 digits", "int8 needs"),
    ("export RUN model.onnx --int8 empty", "no images in empty"),
    ("export RUN corrupt.keras/model.onnx", "corrupt.keras"),
]


@pytest.mark.parametrize(("line", "cause"), MISTAKES)
def test_a_mistake_exits_with_2_and_names_its_cause(command, digits_run, tmp_path, line, cause):
    (tmp_path / "empty").mkdir()
    photo_folder(tmp_path / "one", {"red": 3})
    for name in ("corrupt.keras", "corrupt.safetensors"):
        (tmp_path / name).write_text("neither a model nor an image")
    np.savez("five.npz", x_test=np.zeros((2, 8, 8, 5), np.uint8), y_test=[0, 1])
    code, out, err = command(*(digits_run.folder if word == "RUN" else word for word in line.split()))
    assert (code, out) == (2, "")
    assert cause in err

import json
import re
import runpy
import shlex
import sys
from dataclasses import asdict
from pathlib import Path

import keras
import numpy as np
import pytest
from PIL import Image

import keras_resnets as kr
from keras_resnets.training.models import Profile

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```(python|console)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [path for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))) if BLOCK.search(path.read_text())]
ARGUMENTS = {
    "compile_and_fit": "--depth 8 --epochs 1 --steps-per-epoch 1",
    "dinov2_teacher": "photos new-photos teacher.csv --image-size 28",
    "finetune": "--image-size 48",
    "imagenet_from_tfds": "--image-size 40",
    "multi_gpu_cifar": "--model resnet8",
    "segmentation": "--epochs 1 --images 10",
    "tuner_search": "--epochs 1 --trials 1",
}
SCRIPTS = sorted(
    path
    for path in (*ROOT.glob("examples/*.py"), *ROOT.glob("examples/findings/*.py"))
    if path.stem not in ("comparison", "experiment", "verdicts")
)


def cases(paths):
    marks = [[pytest.mark.download] * bool(re.search(r"weights.{1,2}imagenet", path.read_text())) for path in paths]
    marks = [
        [pytest.mark.download, pytest.mark.needs("transformers")] if "transformers" in path.read_text() else own
        for path, own in zip(paths, marks, strict=True)
    ]
    return [pytest.param(path, marks=mark, id=path.stem) for path, mark in zip(paths, marks, strict=True)]


@pytest.fixture
def small_photos(monkeypatch):
    """Fine-tune at 64 pixels where no size is given, which is a twelfth of the work of 224."""
    profile_of = Profile.of

    def smaller(data, size):
        profile = profile_of(data, size)
        return profile_of(data, size or 64) if profile.suits_imagenet_weights else profile

    monkeypatch.setattr(Profile, "of", smaller)


@pytest.mark.heavy
@pytest.mark.parametrize("page", cases(PAGES))
def test_the_code_of_each_page_runs(page, short_runs, small_photos, command):
    namespace = {}
    for language, code in BLOCK.findall(page.read_text()):
        if language == "python":
            exec(compile(code, page.name, "exec"), namespace)
        for line in code.splitlines() if language == "console" else ():
            status, _, errors = command(*shlex.split(line, comments=True)[1:])
            assert status == 0, errors


@pytest.mark.heavy
@pytest.mark.parametrize("script", cases(SCRIPTS))
def test_each_example_runs_for_a_few_steps(script, short_runs, monkeypatch, capsys):
    few = np.zeros((4, 32, 32, 3), np.uint8), np.zeros((4, 1), np.uint8)
    monkeypatch.setattr(keras.datasets.cifar10, "load_data", lambda: (few, few))
    monkeypatch.syspath_prepend(script.parent)
    is_finding = script.parent.name == "findings"
    arguments = "--setting smoke --results results" if is_finding else ARGUMENTS[script.stem]
    monkeypatch.setattr(sys, "argv", [script.name, *arguments.split()])
    runpy.run_path(str(script), run_name="__main__")
    assert capsys.readouterr().out
    assert len(list(Path("results").glob("*.json"))) == is_finding


@pytest.mark.parametrize("size", [(36, 33), (50, 47), (47, 50), (101, 40), (20, 31), (333, 217)])
@pytest.mark.parametrize("mode", ["crop", "squash"])
def test_the_serving_snippet_gives_the_transforms_pixels(size, mode):
    transform = kr.Transform((33, 36), 0.875, "bilinear", mode=mode)
    Path("digits.onnx.json").write_text(json.dumps({"transform": asdict(transform)}))
    pixels = np.random.default_rng(0).integers(256, size=size[::-1], dtype=np.uint8)
    Image.fromarray(pixels).save("seven.png")
    (code,) = (code for _, code in BLOCK.findall((ROOT / "docs/guides/export.md").read_text()) if "ImageOps" in code)
    exec(code.partition("session =")[0], namespace := {})
    np.testing.assert_array_equal(namespace["pixels"], transform(pixels[..., None])[..., 0])


def test_the_readme_states_the_error_of_the_shipped_weights():
    errors = [f"{100 - row['accuracy']:.2f}" for row in kr.models() if row["weights"] == "cifar10"]
    assert re.findall(r"\| ResNet\S+ \| ([\d.]+)% \|", (ROOT / "README.md").read_text()) == errors

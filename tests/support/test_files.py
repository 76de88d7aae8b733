"""No file of the user's is lost."""

import io
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import photo_folder, scramble

import keras_resnets as kr
from keras_resnets._support import progress
from keras_resnets.analysis import report

WRITERS = {
    "out.csv": lambda model, out, **force: kr.predict(model, "photos", csv=out, **force),
    **{
        f"out.{suffix}": lambda model, out, **force: kr.evaluate(model, "photos", confusion=out, **force)
        for suffix in ("png", "jpg", "svg", "pdf")
    },
    "why/1-0-gradcam.png": lambda model, out, **force: kr.predict(model, "photos", explain=Path(out).parent, **force),
    **{
        f"report/report.{suffix}": lambda model, out, **force: kr.analyze(
            model, "photos", out=Path(out).parent, **force
        )
        for suffix in ("html", "json")
    },
    "out.keras": kr.export,
    "beside.keras.json": lambda model, out, **force: kr.export(model, out.removesuffix(".json"), **force),
}


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setattr(report, "_afford", lambda *arguments: (4, 1))
    photo_folder(tmp_path / "photos", {"red": 2, "blue": 2})
    return scramble(kr.PlainNet(5, unit="single", input_shape=(8, 8, 3), classes=2))


@pytest.mark.parametrize("name", WRITERS)
def test_an_output_replaces_only_its_own_kind_and_keeps_the_mode_and_the_link(model, name):
    real, link = Path("real"), Path("home", name)
    real.write_text("file,label\n")
    real.chmod(0o600)
    link.parent.mkdir(parents=True)
    link.symlink_to(real.absolute())
    with pytest.raises(kr.UsageError, match=r"not replaced.*--force"):
        WRITERS[name](model, f"~/{name}")
    assert real.read_text() == "file,label\n"
    WRITERS[name](model, f"~/{name}", force=True)
    WRITERS[name](model, f"~/{name}")
    assert (link.is_symlink(), real.stat().st_mode & 0o777, real.stat().st_size > 20) == (True, 0o600, True)
    assert not Path("~").exists()


def test_an_input_is_not_replaced_even_by_force(model):
    model.save("model.keras")
    for write in (
        lambda: kr.predict(model, "photos", csv="photos/red/0.png", force=True),
        lambda: kr.evaluate(model, "photos", confusion="photos/red/0.png", force=True),
        lambda: kr.export("model.keras", "model.keras", force=True),
    ):
        with pytest.raises(kr.UsageError, match="one of the inputs"):
            write()


def test_an_export_that_the_user_has_changed_is_theirs(model):
    for out, theirs in (("served", "served/assets/vocabulary"), ("out.keras", "out.keras")):
        kr.export(model, out)
        Path(theirs).write_text("mine")
        with pytest.raises(kr.UsageError, match="not replaced"):
            kr.export(model, out)
    with pytest.raises(kr.UsageError, match="not replaced"):
        kr.export(model, "photos", force=True)


@pytest.mark.parametrize("name", ["run.json", "checkpoint.safetensors", "model.keras", "history.csv", "curves.png"])
@pytest.mark.parametrize(
    "harm", [Path.unlink, lambda path: path.write_bytes(path.read_bytes()[:70])], ids=["lost", "cut"]
)
def test_a_harmed_run_is_mended_or_says_what_can_be_done(digits_run, name, harm):
    shutil.copytree(digits_run.folder, "run")
    harm(Path("run", name))
    if name == "model.keras":
        with pytest.raises(kr.UsageError, match=r"model\.keras is (missing|damaged).*writes it anew"):
            kr.load_model("run")
    if name in ("run.json", "checkpoint.safetensors"):
        with pytest.raises(kr.UsageError, match=rf"{name}.*model\.keras"):
            kr.train("digits", out="run")
    else:
        kr.train("digits", out="run")
        assert Path("run", name).stat().st_size > 70
    np.testing.assert_array_equal(kr.load_model("run").get_weights()[-1], digits_run.model.get_weights()[-1])


def test_a_progress_bar_shows_in_a_notebook_and_not_in_a_log(monkeypatch):
    for module, shows in (("ipykernel.iostream", True), ("io", False)):
        monkeypatch.setattr(sys, "stderr", stream := type("Stream", (io.StringIO,), {"__module__": module})())
        assert list(progress.track(range(3), "Reading")) == [0, 1, 2]
        assert ("Reading" in stream.getvalue()) == shows

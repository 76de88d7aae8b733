import signal
import subprocess

import pytest
import safetensors.numpy
from helpers import COMMAND, assert_same_weights, rows_in, wait_for

import keras_resnets as kr
from keras_resnets.training import loop

TRAIN = [COMMAND, "train", "digits", "--model", "resnet8", "--epochs", "12", "--precision", "float32", "--out", "run"]


@pytest.mark.heavy
def test_a_run_killed_again_and_again_equals_an_unbroken_one(tmp_path):
    history = tmp_path / "run/history.csv"
    for rows, how, code in (
        (1, signal.SIGKILL, -9),
        (3, signal.SIGTERM, 143),
        (5, signal.SIGKILL, -9),
        (7, signal.SIGINT, 130),
    ):
        with subprocess.Popen(TRAIN, stderr=subprocess.PIPE, text=True) as process:
            wait_for(lambda rows=rows: rows_in(history) >= rows, process)
            process.send_signal(how)
            assert process.wait(120) == code
            assert "Traceback" not in process.stderr.read()
    (tmp_path / "run/.partial.checkpoint.safetensors").write_text("what a kill during a write leaves")
    resumed, unbroken = (
        kr.train("digits", "resnet8", epochs=12, precision="float32", out=folder) for folder in ("run", "unbroken")
    )
    assert_same_weights(resumed.model, unbroken.model)
    assert rows_in(history) == 12
    assert [row["loss"] for row in resumed.history] == pytest.approx([row["loss"] for row in unbroken.history])


@pytest.mark.heavy
def test_a_full_disk_inside_an_epoch_leaves_the_last_checkpoint_whole(noise, monkeypatch, capsys):
    """Checkpoints come by the clock here, and the net draws random numbers of its own."""
    options = {"model": {"depth": 8, "shortcut": "dropout"}, "batch_size": 4, "epochs": 1, "precision": "float32"}
    unbroken = kr.train(noise, out="unbroken", **options)
    write, writes = safetensors.numpy.save_file, []

    def filling(arrays, path, metadata):
        writes.append(path)
        write(arrays, path, metadata)
        if len(writes) == 6:
            path.write_bytes(path.read_bytes()[:100])
            raise safetensors.SafetensorError("I/O error: No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(loop, "CHECKPOINT_SECONDS", 0)
        patch.setattr(safetensors.numpy, "save_file", filling)
        with pytest.raises(OSError, match=r"No space left.*checkpoint"):
            kr.train(noise, out="run", **options)
    resumed = kr.train(noise, out="run", **options)
    assert "Continuing from step 5 of 12" in capsys.readouterr().err
    assert_same_weights(resumed.model, unbroken.model)
    assert resumed.history[0]["loss"] == pytest.approx(unbroken.history[0]["loss"])


def test_a_second_process_is_refused(tmp_path):
    with subprocess.Popen([*TRAIN, "--epochs", "5000"], stderr=subprocess.DEVNULL) as process:
        try:
            wait_for((tmp_path / "run/run.json").exists, process)
            with pytest.raises(kr.UsageError, match="Another process"):
                kr.train("digits", "resnet8", epochs=5000, precision="float32", out="run")
            with pytest.raises(kr.UsageError, match="no model yet"):
                kr.load_model("run")
        finally:
            process.kill()

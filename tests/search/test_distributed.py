"""Trials side by side, in real processes on loopback."""

import os
import socket
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pandas as pd
import pytest
from helpers import COMMAND, wait_for

import keras_resnets as kr
from keras_resnets.search import distributed

OPTIONS = {"space": "placement", "max_trials": 4, "epochs": 2, "precision": "float32"}
SEARCH = [COMMAND, "search", "digits", "--model", "resnet8", "--out", "shared"]
SEARCH += [f"--{name.replace('_', '-')}={value}" for name, value in OPTIONS.items()]


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    return kr.search("digits", "resnet8", out=tmp_path_factory.mktemp("alone"), **OPTIONS)


def assert_same(folder, alone):
    found, expected = (pd.read_csv(path / "trials.csv") for path in (Path(folder), alone.folder))
    assert found.variant.tolist() == expected.variant.tolist()
    assert found.val_loss.tolist() == pytest.approx(expected.val_loss.tolist(), abs=0.02)


@pytest.mark.heavy
def test_two_workers_share_a_search_and_one_that_is_killed_loses_no_trial(alone):
    with socket.create_server(("127.0.0.1", 0)) as server:
        oracle = {distributed.IP: "127.0.0.1", distributed.PORT: str(server.getsockname()[1]), "no_proxy": "*"}
    with ExitStack() as stack:
        processes = {}
        for name in ("chief", "first", "second"):
            log = stack.enter_context(Path(f"{name}.log").open("w"))
            environment = os.environ | oracle | {distributed.TUNER_ID: name}
            processes[name] = stack.enter_context(subprocess.Popen(SEARCH, env=environment, stdout=log, stderr=log))
            stack.callback(processes[name].kill)
        wait_for(lambda: "Training" in Path("second.log").read_text(), processes["second"])
        processes["second"].kill()
        assert [processes[name].wait(300) for name in ("first", "chief")] == [0, 0]
    assert "Training" in Path("first.log").read_text()
    assert (
        Path("chief.log").read_text().count("Training")
        == Path("chief.log").read_text().count("second has stopped")
        == 1
    )
    assert_same("shared", alone)
    assert kr.evaluate("shared", "digits").images == 359


@pytest.mark.heavy
def test_each_local_gpu_gets_a_worker(alone, monkeypatch, capfd):
    monkeypatch.setattr(distributed, "local_gpus", lambda: ["-1", "-1"])  # so each worker sees none, and uses the CPU
    monkeypatch.setattr(kr.search.trials, "train", None)
    result = kr.search("digits", "resnet8", out="shared", **OPTIONS)
    assert "in parallel on 2 GPUs" in capfd.readouterr().err
    assert len(list(Path("shared/.workers").iterdir())) == 2
    assert_same(result.folder, alone)


def test_a_worker_without_a_chief_or_a_name_says_so(monkeypatch):
    monkeypatch.setenv(distributed.IP, "127.0.0.1")
    with pytest.raises(kr.UsageError, match=distributed.TUNER_ID):
        kr.search("digits")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv(distributed.PORT, str(silent.getsockname()[1]))
        monkeypatch.setenv(distributed.TUNER_ID, "first")
        monkeypatch.setattr(distributed, "PATIENCE", 0.2)
        with pytest.raises(ConnectionError, match="No chief answers"):
            kr.search("digits")

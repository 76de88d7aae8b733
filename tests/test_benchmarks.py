import importlib
import json
import subprocess
import sys
from pathlib import Path

import pytest

import keras_resnets as kr

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"


@pytest.mark.parametrize("cores", [0.02, 0.5])
def test_a_ratio_is_stored_only_if_the_machine_was_quiet(cores, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(BENCHMARKS)
    turns = importlib.import_module("turns")
    (tmp_path / "results").mkdir()
    monkeypatch.setattr(turns, "__file__", str(tmp_path / "turns.py"))
    monkeypatch.setattr(turns, "_START", (turns.time.monotonic() - 1000, turns._others_seconds() - 1000 * cores))
    if cores > turns.QUIET:
        with pytest.raises(SystemExit, match="not stored"):
            turns.publish("race", [{"ratio": 2}])
    else:
        turns.publish("race", [{"ratio": 2}])
    assert len(list((tmp_path / "results").iterdir())) == (cores < turns.QUIET)


@pytest.mark.heavy
@pytest.mark.download
@pytest.mark.needs("torchvision")
def test_the_gpu_benchmark_passes_its_checks_in_its_small_setting():
    subprocess.run(
        [sys.executable, BENCHMARKS / "gpu.py", "--small", "--torch", sys.executable, "--out", "found.json"], check=True
    )
    rows = json.loads(Path("found.json").read_text())["rows"]
    assert [row["passed"] for row in rows[:7]] == [True] * 7
    assert [row["images/s"] > 0 for row in rows[7:]] == [True] * 2


@pytest.mark.needs("torchvision")
@pytest.mark.parametrize("name", ["resnet20", "resnetv2_110"])
def test_the_peers_nets_have_as_many_parameters_as_ours(name, monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    (ours,) = (row["parameters"] for row in kr.models() if row["name"] == name)
    assert sum(p.numel() for p in importlib.import_module("peers").torch_resnet(name).parameters()) == ours

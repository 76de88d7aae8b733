import importlib
from pathlib import Path

import pytest


@pytest.mark.parametrize("cores", [0.02, 0.5])
def test_a_ratio_is_stored_only_if_the_machine_was_quiet(cores, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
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

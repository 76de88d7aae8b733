import runpy
from pathlib import Path

import numpy as np
import pytest

FINDINGS = Path(__file__).parents[1] / "examples/findings"
verdict, last_fall = map(runpy.run_path(str(FINDINGS / "verdicts.py")).get, ("verdict", "last_fall"))


def runs(*errors, fall=0.0):
    return [{"test": error, "training": error, "fall": fall} for error in errors]


@pytest.mark.parametrize(("baseline_runs", "own"), [(3, 1), (3, 3), (5, 5)])
def test_a_variant_that_equals_the_baseline_gets_a_verdict_one_time_in_twenty(baseline_runs, own):
    draws = np.random.default_rng(0).normal(40, 2, (2000, baseline_runs + own)).tolist()
    decided = [verdict(runs(*draw[:own]), runs(*draw[own:]), "test", 1.0) != "too close to tell" for draw in draws]
    assert np.mean(decided) == pytest.approx(0.05, abs=0.015)


@pytest.mark.parametrize(
    ("error", "paper_gap", "expected"),
    [(60, 2, "agrees"), (20, -2, "agrees"), (60, -2, "disagrees"), (20, 2, "disagrees"), (42, 2, "too close to tell")],
)
def test_a_verdict_compares_the_signs_of_the_two_gaps(error, paper_gap, expected):
    assert verdict(runs(error), runs(39, 40, 41), "test", paper_gap) == expected


def test_nets_that_fit_their_images_but_for_one_are_not_told_apart():
    assert verdict(runs(0.2, 0.2, 0.2), runs(0, 0, 0), "training", -1) == "too close to tell"


def test_a_run_that_is_still_learning_allows_no_verdict():
    falling, level = (last_fall(np.maximum(np.linspace(90, 50, 180), floor).tolist()) for floor in (0, 60))
    assert (falling, level) == (pytest.approx(4, abs=0.1), 0)
    for own, others in ((falling, level), (level, falling)):
        assert verdict(runs(60, fall=own), runs(39, 40, 41, fall=others), "test", 1) == "none: still learning"

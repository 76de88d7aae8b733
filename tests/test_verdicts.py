import runpy
from pathlib import Path

import numpy as np
import pytest

verdict = runpy.run_path(str(Path(__file__).parents[1] / "examples/findings/verdicts.py"))["verdict"]


@pytest.mark.parametrize(("baseline_runs", "runs"), [(3, 1), (5, 5)])
def test_a_variant_that_equals_the_baseline_gets_a_verdict_one_time_in_twenty(baseline_runs, runs):
    draws = np.random.default_rng(0).normal(40, 2, (2000, baseline_runs + runs)).tolist()
    decided = [verdict(draw[:runs], draw[runs:], 1.0) != "too close to tell" for draw in draws]
    assert np.mean(decided) == pytest.approx(0.05, abs=0.015)


@pytest.mark.parametrize(
    ("error", "paper_gap", "expected"),
    [(60, 2, "agrees"), (20, -2, "agrees"), (60, -2, "disagrees"), (20, 2, "disagrees"), (42, 2, "too close to tell")],
)
def test_a_verdict_compares_the_signs_of_the_two_gaps(error, paper_gap, expected):
    assert verdict([error], [39, 40, 41], paper_gap) == expected

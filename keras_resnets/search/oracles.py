"""keras-tuner's oracles, which choose the variants.

Their own state is never stored, as keras-tuner cannot restore a grid. They are seeded and each trial is a run folder,
so starting again replays the finished trials in a moment and continues the unfinished ones.
"""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import keras_tuner

from keras_resnets._backend import private
from keras_resnets.search.space import ResNetHyperModel

ORACLES = {
    "grid": keras_tuner.oracles.GridSearchOracle,
    "random": keras_tuner.oracles.RandomSearchOracle,
    "bayesian": keras_tuner.oracles.BayesianOptimizationOracle,
}
_MERIT = keras_tuner.Objective("merit", "max")

Score = Callable[[keras_tuner.HyperParameters], float]


class _Eager(keras_tuner.Oracle):
    """Hands out a grid's points without waiting. The grid itself gives the next one only when the last has a score."""

    def __init__(self, grid: keras_tuner.Oracle) -> None:
        super().__init__(_MERIT, grid.max_trials, grid.hyperparameters)
        self._grid = grid

    def populate_space(self, trial_id: str) -> dict[str, Any]:
        trial = self._grid.create_trial("grid")
        status = trial.status
        if status == "RUNNING":
            _end(self._grid, trial, 0.0)
        return {"status": status, "values": trial.hyperparameters.values}


@contextmanager
def oracle_for(tuner: str, most: int | None, hypermodel: ResNetHyperModel) -> Iterator[keras_tuner.Oracle]:
    hypermodel.sample(space := keras_tuner.HyperParameters())
    oracles = [ORACLES[tuner](_MERIT, max_trials=most, hyperparameters=space, seed=1)]
    if tuner == "grid":
        oracles.append(_Eager(oracles[0]))
    with tempfile.TemporaryDirectory() as scratch:
        for number, oracle in enumerate(oracles):
            private.set_oracle_folder(oracle, f"{scratch}/{number}")
            oracle.verbose = 0
        yield oracles[-1]


def work(oracle: Any, tuner_id: str, score: Score) -> None:
    """What a tuner's own loop does, except that it would take a user's mistake for a failed trial."""
    while (trial := oracle.create_trial(tuner_id)).status == "RUNNING":
        _end(oracle, trial, score(trial.hyperparameters))


def _end(oracle: Any, trial: Any, merit: float) -> None:
    oracle.update_trial(trial.trial_id, {_MERIT.name: merit})
    trial.status = "COMPLETED"
    oracle.end_trial(trial)

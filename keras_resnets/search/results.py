"""What a search found: its trials, their ranking, and a plot."""

from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING, Any

from keras_resnets._support.figures import panels
from keras_resnets.tasks import CLASSIFICATION
from keras_resnets.tasks.task import Metric

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class SearchResult:
    """What `search` returns.

    Attributes:
        folder: The search folder. `load_model` gives its best model.
        trials: The rows of `trials.csv`, one for each variant and seed.
        metric: The task's, with its `name`. The column `val_NAME` holds it.
    """

    folder: Path
    trials: list[dict[str, Any]] = field(repr=False)
    metric: Metric = field(default=CLASSIFICATION.metric, repr=False)

    def score(self, trial: dict[str, Any]) -> float:
        """A diverged run counts as 0, or where less is better as twice the worst of the others."""
        column = f"val_{self.metric.name}"
        if trial[column] is not None:
            return trial[column]
        return 0.0 if self.metric.higher_is_better else 2 * max(other[column] or 0.0 for other in self.trials) or 1e30

    def merit(self, trial: dict[str, Any]) -> float:
        return self.score(trial) if self.metric.higher_is_better else -self.score(trial)

    @property
    def ranking(self) -> list[dict[str, Any]]:
        """The rows of `ranking.csv`: the variants by their median `score` on the validation split."""
        rows: list[dict[str, Any]] = []
        for variant, group in groupby(self.trials, lambda trial: trial["variant"]):
            trials = list(group)
            scores = list(map(self.score, trials))
            rows.append(
                {
                    "variant": variant,
                    **{name: trials[0][name] for name in ("placement", "shortcut")},
                    f"val_{self.metric.name}": median(scores),
                    "lowest": min(scores),
                    "highest": max(scores),
                    "seeds": len(trials),
                    "diverged": sum(trial["status"] == "diverged" for trial in trials),
                }
            )
        rows.sort(key=lambda row: -self.merit(row))
        return [{"rank": rank} | row for rank, row in enumerate(rows, 1)]

    def plot(self) -> "Figure":
        """The median validation error or score of each variant, and its range over the seeds."""
        ranking, is_accuracy = self.ranking, self.metric.name == "accuracy"

        def drawn(score: float) -> float:
            return 100 * (1 - score) if is_accuracy else score

        figure, (axes,) = panels(width=8, height=1.2 + 0.3 * len(ranking))
        for place, row in enumerate(ranking):
            axes.barh(place, drawn(self.score(row)), color="C3" if row["diverged"] else "C0")
            axes.hlines(place, drawn(row["highest"]), drawn(row["lowest"]), color="black")
        axes.set_yticks(
            range(len(ranking)), [row["variant"] + " (diverged)" * bool(row["diverged"]) for row in ranking]
        )
        axes.set(
            xlabel=f"validation {'error (%)' if is_accuracy else self.metric.title}", ylim=(len(ranking) - 0.4, -0.6)
        )
        return figure

"""What a search found: its trials, their ranking, and a plot."""

from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING, Any

from keras_resnets._support.figures import panels

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class SearchResult:
    """What `search` returns.

    Attributes:
        folder: The search folder. `load_model` gives its best model.
        trials: The rows of `trials.csv`, one for each variant and seed.
    """

    folder: Path
    trials: list[dict[str, Any]] = field(repr=False)

    @property
    def ranking(self) -> list[dict[str, Any]]:
        """The rows of `ranking.csv`: the variants by median validation accuracy. A diverged run counts as 0."""
        rows: list[dict[str, Any]] = []
        for variant, group in groupby(self.trials, lambda trial: trial["variant"]):
            trials = list(group)
            scores = [trial["val_accuracy"] or 0.0 for trial in trials]
            rows.append(
                {
                    "variant": variant,
                    **{name: trials[0][name] for name in ("placement", "shortcut")},
                    "val_accuracy": median(scores),
                    "lowest": min(scores),
                    "highest": max(scores),
                    "seeds": len(trials),
                    "diverged": sum(trial["status"] == "diverged" for trial in trials),
                }
            )
        rows.sort(key=lambda row: -row["val_accuracy"])
        return [{"rank": rank} | row for rank, row in enumerate(rows, 1)]

    def plot(self) -> "Figure":
        """The median validation error of each variant, and its range over the seeds."""
        ranking = self.ranking
        figure, (axes,) = panels(width=8, height=1.2 + 0.3 * len(ranking))
        for place, row in enumerate(ranking):
            axes.barh(place, 100 * (1 - row["val_accuracy"]), color="C3" if row["diverged"] else "C0")
            axes.hlines(place, 100 * (1 - row["highest"]), 100 * (1 - row["lowest"]), color="black")
        axes.set_yticks(
            range(len(ranking)), [row["variant"] + " (diverged)" * bool(row["diverged"]) for row in ranking]
        )
        axes.set(xlabel="validation error (%)", ylim=(len(ranking) - 0.4, -0.6))
        return figure

"""What the findings' scripts share: their options, their runs, and how they store a result."""

import argparse
import csv
import json
import os
import platform
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

import keras_resnets as kr


class Experiment:
    """The `full` setting is the paper's. `reduced` fits a CPU, and `smoke` only shows that a script runs.

    The keywords give each setting's values, as (full, reduced, smoke). Running a script again continues it.
    """

    def __init__(self, name: str, description: str | None, data: str = "cifar10", **values: tuple[Any, ...]) -> None:
        settings = ("full", "reduced", "smoke")
        parser = argparse.ArgumentParser(description=description)
        parser.add_argument("--setting", choices=settings, default="full")
        parser.add_argument("--data", default=data, help="a TFDS name, a folder or an .npz file")
        parser.add_argument("--runs", type=Path, default=Path("runs"), help="where the run folders go")
        parser.add_argument("--results", type=Path, default=Path(__file__).parent / "results")
        parser.add_argument("--machine", default=f"{os.cpu_count()} {platform.machine()} cores", help="for the record")
        options = parser.parse_args()
        self.data, self.results, self.machine = kr.load_data(options.data), options.results, options.machine
        self.setting, self.name = options.setting, f"{name}-{self.data.name}-{options.setting}"
        self.folder, self.run_folders = options.runs / self.name, set()
        self.values = {key: by_setting[settings.index(options.setting)] for key, by_setting in values.items()}

    def __getitem__(self, key: str) -> Any:
        return self.values[key]

    def train(self, label: str, model: Any, seed: int = 0, **options: Any) -> kr.Run:
        folder = self.folder_of(label, seed)
        return kr.train(self.data, model, recipe="paper", epochs=self["epochs"], seed=seed, out=folder, **options)

    def folder_of(self, label: str, seed: int) -> Path:
        self.run_folders.add(folder := self.folder / f"{label.replace(' ', '-')}-seed{seed}")
        return folder

    def seconds(self) -> float:
        histories = [(folder / "history.csv").read_text().splitlines() for folder in self.run_folders]
        return sum(float(epoch["seconds"]) for history in histories for epoch in csv.DictReader(history))

    def publish(self, rows: list[dict[str, Any]], numbers: Any = None, **figures: Figure) -> None:
        """Print the table, and store it, the figures, and the numbers behind them."""
        self.results.mkdir(parents=True, exist_ok=True)
        records = [json.loads((folder / "run.json").read_text()) for folder in self.run_folders]
        result = {
            "setting": self.values,
            "seeds": sorted({record["settings"]["seed"] for record in records}),
            "machine": self.machine,
            "ran": sorted({f"{r['replicas']} replica(s), {r['precision']}, XLA {r['xla']}" for r in records}),
            "training_minutes": round(self.seconds() / 60, 1),
            "rows": rows,
            "numbers": numbers,
        }
        (self.results / f"{self.name}.json").write_text(json.dumps(result, indent=1) + "\n")
        for name, figure in figures.items():
            figure.savefig(self.results / f"{self.name}-{name}.png", dpi=110)
        for row in rows:
            print(", ".join(f"{key}: {value}" for key, value in row.items()))


def error(accuracy: float) -> float:
    return round(100 * (1 - accuracy), 2)

"""Several nets under one recipe, each with several seeds. A script can be started once for each core."""

import json
import time
from contextlib import suppress
from statistics import mean, median
from typing import Any

import numpy as np
from experiment import Experiment, error
from filelock import FileLock, Timeout
from verdicts import last_fall

import keras_resnets as kr
from keras_resnets.images.reading import read

Runs = list[dict[str, Any]]

# So few and so small images, only mirrored, that a CPU gets to where the training error levels off. The rate drops
# late, to leave time for that. This was settled on the training error of the two nets of 20 layers.
IMAGES, PIXELS = 512, 16
REDUCED = {"batch_size": 64, "shift": 0, "drops": (0.9, 0.95), "warmup_steps": 160}


class Comparison(Experiment):
    def __init__(self, name: str, description: str | None, **values: tuple[Any, ...]) -> None:
        super().__init__(name, description, epochs=(None, 200, 2), **values)
        self.folder = self.folder.with_name(f"comparisons-{self.data.name}-{self.setting}")  # they share nets
        self.changes, self.test = {}, self.data
        if self.setting != "full":
            pool = self.data.split("train").sample(IMAGES + 64)
            held = np.arange(len(pool)) >= len(pool) * 8 // 9  # a run needs some to score after each epoch
            self.test = {"test": self._shrunk(self.data.split())}
            self.data = {"train": self._shrunk(pool.take(~held)), "val": self._shrunk(pool.take(held))}
            self.changes = REDUCED

    @staticmethod
    def _shrunk(split: kr.data.Split) -> tuple[np.ndarray, np.ndarray]:
        transform = kr.Transform((PIXELS, PIXELS), interpolation="box")
        return np.stack([transform(read(image, 3)) for image in split.images]), split.labels

    def runs(self, nets: dict[str, tuple[dict[str, Any], int]]) -> dict[str, Runs]:
        """From each net's keywords and number of seeds to what its runs measured."""
        jobs = [(label, net, seed) for label, (net, seeds) in nets.items() for seed in range(seeds)]
        self.folder.mkdir(parents=True, exist_ok=True)
        for job in jobs:
            with suppress(Timeout):  # another process has taken it
                self._run(*job, wait=0)
        return {name: [self._run(*job, wait=-1) for job in jobs if job[0] == name] for name in nets}

    def seconds(self) -> float:
        """The processor's, with building and scoring, as other runs share the machine."""
        return sum(json.loads((folder / "measured.json").read_text())["seconds"] for folder in self.run_folders)

    def _run(self, label: str, net: dict[str, Any], seed: int, wait: int) -> dict[str, Any]:
        path = self.folder_of(label, seed) / "measured.json"
        with FileLock(f"{path.parent}.lock", wait):
            if not path.exists():
                started = time.process_time()
                run = self.train(label, net, seed, changes=self.changes)
                curve, recipe = [error(row["accuracy"]) for row in run.history], run.record["settings"]["recipe"]
                responses = kr.analysis.layer_responses(run.model, kr.analysis.sample(run.model, self.test)[0])
                measured = {
                    "training": curve[-1],
                    "test": error(kr.evaluate(run.model, self.test).accuracy),
                    "response": mean(responses.values()),
                    "fall": last_fall(curve[: max(int(recipe["drops"][0] * len(curve)), 2)]),
                    "seconds": time.process_time() - started,
                }
                path.write_text(json.dumps(measured | {"curve": curve, "responses": responses}))
        return json.loads(path.read_text())


def columns(runs: Runs) -> dict[str, Any]:
    """The medians over the seeds, with their range."""

    def spread(key: str) -> str:
        values = [run[key] for run in runs]
        return f"{median(values):.1f}" + f" ({min(values):.1f} to {max(values):.1f})" * (min(values) < max(values))

    fall = round(max(run["fall"] for run in runs), 1) + 0.0
    return {"training error (%)": spread("training"), "last fall": fall, "test error (%)": spread("test")}

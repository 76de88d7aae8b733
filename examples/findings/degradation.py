"""Depth raises a plain net's training error and lowers a ResNet's (Deep Residual Learning, Figures 6 and 7)."""

from experiment import Experiment, error
from matplotlib.figure import Figure

import keras_resnets as kr

PAPER = {"resnet20": 8.75, "resnet56": 6.97}  # the plain nets appear only as curves

experiment = Experiment("degradation", __doc__, epochs=(None, 3, 1), depths=((20, 56), (20, 56), (8, 14)))
names = [f"{kind}{depth}" for kind in ("plain", "resnet") for depth in experiment["depths"]]
runs = {name: experiment.train(name, name) for name in names}

curves = Figure(figsize=(10, 3.4), layout="constrained")
for axes, kind in zip(curves.subplots(1, 2, sharey=True), ("plain", "resnet"), strict=True):
    for name in (name for name in names if name.startswith(kind)):
        errors = [error(row["accuracy"]) for row in runs[name].history]
        axes.plot(range(1, len(errors) + 1), errors, ".-", label=name)
    axes.set(xlabel="epoch", ylabel="training error (%)")
    axes.locator_params(axis="x", integer=True)
    axes.legend()

images, _ = kr.analysis.sample(runs[names[0]].model, experiment.data)
responses = {name: kr.analysis.layer_responses(run.model, images) for name, run in runs.items()}
rows = [
    {
        "net": name,
        "training error (%)": error(run.history[-1]["accuracy"]),
        "test error (%)": error(run.accuracy),
        "paper's test error (%)": PAPER.get(name),
        "mean response": round(sum(responses[name].values()) / len(responses[name]), 2),
    }
    for name, run in runs.items()
]
numbers = {"histories": {name: run.history for name, run in runs.items()}, "responses": responses}
experiment.publish(rows, numbers, curves=curves, responses=kr.analysis.plots.layer_responses(responses))

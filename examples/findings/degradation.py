"""Depth raises a plain net's training error and lowers a ResNet's (Deep Residual Learning, Figures 6 and 7)."""

from statistics import mean
from typing import Any

from experiment import Experiment, error
from matplotlib.figure import Figure

import keras_resnets as kr

KINDS = {"plain": "Plain nets", "resnet": "ResNets"}
PAPER = {"resnet20": 8.75, "resnet56": 6.97}  # Table 6. The plain nets' errors are only drawn

experiment = Experiment("degradation", __doc__, epochs=(None, 40, 1), depths=((20, 56), (20, 56), (8, 14)))
depths = experiment["depths"]


def measure(name: str, seed: int) -> dict[str, Any]:
    run = experiment.train(name, name, seed)
    images, _ = kr.analysis.sample(run.model, experiment.data)
    return {
        "training": [error(row["accuracy"]) for row in run.history],
        "test": [error(row["test_accuracy"]) for row in run.history],
        "responses": kr.analysis.layer_responses(run.model, images),
    }


def draw_curves(nets: dict[str, dict[str, Any]]) -> Figure:
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    for axes, kind in zip(figure.subplots(1, 2, sharey=True), KINDS, strict=True):
        for colour, name in enumerate(f"{kind}{depth}" for depth in depths):
            epochs = range(1, len(nets[name]["test"]) + 1)
            axes.plot(epochs, nets[name]["test"], f"C{colour}", linewidth=2, label=f"{name}, test")
            axes.plot(epochs, nets[name]["training"], f"C{colour}--", linewidth=1, label=f"{name}, training")
            if name in PAPER:
                axes.plot(epochs[-1] + 1, PAPER[name], f"C{colour}<", label=f"{name}, the paper's test error")
        axes.set(title=KINDS[kind], xlabel="epoch", ylabel="error (%)", ylim=(0, 50))
        axes.grid(axis="y", color="0.9")
        axes.legend(fontsize="small")
    return figure


names = [f"{kind}{depth}" for depth in depths for kind in KINDS]
longest_first = names[::-1]
measured = dict(zip(longest_first, experiment.each(measure, [(name, 0) for name in longest_first]), strict=True))
rows = [
    {
        "net": name,
        "training error (%)": measured[name]["training"][-1],
        "test error (%)": measured[name]["test"][-1],
        "the paper's (%)": PAPER.get(name),
        "mean response": round(mean(measured[name]["responses"].values()), 2),
    }
    for name in sorted(names, key=lambda name: name.startswith("resnet"))
]
responses = kr.analysis.plots.layer_responses({name: measured[name]["responses"] for name in names})
experiment.publish(rows, measured, curves=draw_curves(measured), responses=responses)

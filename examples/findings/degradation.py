"""Depth raises a plain net's training error and lowers a ResNet's (Deep Residual Learning, Figures 6 and 7)."""

from comparison import Comparison, columns
from matplotlib.figure import Figure
from verdicts import verdict

import keras_resnets as kr

KINDS = {"plain": {"shortcut": "none"}, "resnet": {}}
MEASURES = {"training": "training error", "test": "test error", "response": "mean response"}

seeds_by_depth = ({20: 3, 56: 3, 110: 3}, {20: 3, 56: 3, 110: 1}, {8: 1, 14: 1})
comparison = Comparison("degradation", __doc__, seeds_by_depth=seeds_by_depth)
seeds = comparison["seeds_by_depth"]
runs = comparison.runs(
    {
        f"{kind}{depth}": ({"depth": depth} | keywords, seeds[depth])
        for kind, keywords in KINDS.items()
        for depth in seeds
    }
)

shallow, *deep = seeds
claims = [  # a net, the one that it is compared with, the measure, and the sign of their difference in the paper
    *((f"plain{depth}", f"plain{shallow}", "training", 1) for depth in deep),
    *((f"resnet{depth}", f"plain{depth}", "training", -1) for depth in (shallow, deep[0])),
    *((f"resnet{deep[0]}", f"resnet{shallow}", measure, -1) for measure in MEASURES),
    *((f"resnet{shallow}", f"plain{shallow}", measure, -1) for measure in ("test", "response")),
]
verdicts = [
    {
        "the paper": f"{net} has a {'higher' if sign > 0 else 'lower'} {MEASURES[measure]} than {other}",
        "verdict": verdict(runs[net], runs[other], measure, sign),
    }
    for net, other, measure, sign in claims
]

curves = Figure(figsize=(10, 3.4), layout="constrained")
for axes, kind in zip(curves.subplots(1, 2, sharey=True), KINDS, strict=True):
    for colour, name in enumerate(f"{kind}{depth}" for depth in seeds):
        for seed, run in enumerate(runs[name]):
            axes.plot(run["curve"], f"C{colour}", linewidth=0.8, label=None if seed else name)
    axes.set(xlabel="epoch", ylabel="training error (%)")
    axes.legend()

rows = [
    {"net": name, **columns(some), "mean response": round(sum(run["response"] for run in some) / len(some), 2)}
    for name, some in runs.items()
]
numbers = {name: [{key: run[key] for key in (*MEASURES, "fall")} for run in some] for name, some in runs.items()}
shown = [f"{kind}{depth}" for kind in KINDS for depth in (shallow, deep[0])]  # the paper leaves plain-110 out too
responses = kr.analysis.plots.layer_responses({name: runs[name][0]["responses"] for name in shown})
comparison.publish(rows, {"verdicts": verdicts, "runs": numbers}, curves=curves, responses=responses)
print(*(f"{row['the paper']}: {row['verdict']}" for row in verdicts), sep="\n")

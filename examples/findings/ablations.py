"""The identity against the other shortcuts, and the five placements (Identity Mappings, Tables 1 and 2).

A search scores on a tenth of the training images. The paper's figures are ResNet-110's, on the test split.
"""

from statistics import median

from experiment import Experiment, error
from verdicts import FAILED, beside, margin, verdict

import keras_resnets as kr

BASELINE = 6.61
SHORTCUTS = {"shortcut_gate": 6.91, "exclusive_gate": 8.70, "conv": 12.22, "scaled": 12.35, "dropout": FAILED}
PLACEMENTS = {"full_preact": 6.37, "relu_preact": 6.71, "relu_before_add": 7.84, "bn_after_add": 8.17}
BEST_SETTINGS = {"branch_scale": [0.5], "gate_bias": [-6]}

sizes = {"depth": (110, 20, 8), "seeds": (5, 1, 1), "baseline_seeds": (5, 3, 2), "most": (None, None, 1)}
experiment = Experiment("ablations", __doc__, epochs=(None, 3, 1), **sizes)
net, most = f"resnet{experiment['depth']}", experiment.values.pop("most")

searches = {  # The baseline is the original unit with the identity. Its seeds show how far runs differ by chance.
    "baseline": ("shortcut", {"identity": BASELINE}, experiment["baseline_seeds"]),
    "shortcuts": ("shortcut", SHORTCUTS, experiment["seeds"]),
    "placements": ("placement", PLACEMENTS, experiment["seeds"]),
}
rows, errors, papers = [], {}, {}
for name, (space, paper, seeds) in searches.items():
    choices = {space: list(paper), **BEST_SETTINGS}
    options = {"recipe": "paper", "epochs": experiment["epochs"], "seeds": seeds, "out": experiment.folder / name}
    trials = kr.search(experiment.data, net, space=space, choices=choices, max_trials=most, **options).trials
    for variant in dict.fromkeys(trial[space] for trial in trials):
        runs = [trial for trial in trials if trial[space] == variant]
        label, gap = name if name == "baseline" else variant, paper[variant] - BASELINE
        errors[label] = [error(run["val_accuracy"] or 0) for run in runs]  # a diverged run has no score
        papers[label] = paper[variant]
        rows.append(
            {
                "variant": f"{variant} {space}" if gap else label,
                "training error (%)": median(error(run["train_accuracy"] or 0) for run in runs),
                "validation error (%)": median(errors[label]),
                "paper's test error (%)": paper[variant] if paper[variant] < FAILED else "above 20",
                "against the baseline": verdict(errors[label], errors["baseline"], gap) if gap else None,
            }
        )

reach = round(margin(errors["baseline"], experiment["seeds"]), 2)
experiment.publish(rows, {"validation errors": errors, "margin": reach}, errors=beside(errors, papers, reach))

"""The identity against the other shortcuts, and the five placements (Identity Mappings, Tables 1 and 2)."""

from comparison import Comparison, columns
from verdicts import FAILED, beside, verdict

BASELINE = 6.61
VARIANTS = {  # the paper's best settings, and the test error of its ResNet-110
    "shortcut_gate": ({"shortcut": "shortcut_gate", "gate_bias": -6}, 6.91),
    "exclusive_gate": ({"shortcut": "exclusive_gate", "gate_bias": -6}, 8.70),
    "conv": ({"shortcut": "conv"}, 12.22),
    "scaled": ({"shortcut": "scaled", "branch_scale": 0.5}, 12.35),
    "dropout": ({"shortcut": "dropout"}, FAILED),
    "full_preact": ({"placement": "full_preact"}, 6.37),
    "relu_preact": ({"placement": "relu_preact"}, 6.71),
    "relu_before_add": ({"placement": "relu_before_add"}, 7.84),
    "bn_after_add": ({"placement": "bn_after_add"}, 8.17),
}

comparison = Comparison("ablations", __doc__, depth=(110, 20, 8), seeds=(5, 3, 1), variants=(None, None, 1))
base, seeds = {"depth": comparison["depth"]}, comparison["seeds"]
variants = dict(list(VARIANTS.items())[: comparison["variants"]])
(baseline,) = comparison.runs({f"resnet{base['depth']}": (base, seeds)}).values()
runs = comparison.runs({label: (base | keywords, seeds) for label, (keywords, _) in variants.items()})

rows = [{"variant": "baseline", **columns(baseline), "paper's (%)": BASELINE, "verdict": None}]
for label, (_, paper) in variants.items():
    theirs = {"paper's (%)": paper if paper < FAILED else "above 20"}
    found = verdict(runs[label], baseline, "test", paper - BASELINE)
    rows.append({"variant": f"`{label}`", **columns(runs[label]), **theirs, "verdict": found})

runs = {"baseline": baseline} | runs
errors = {label: [run["test"] for run in some] for label, some in runs.items()}
papers = {"baseline": BASELINE} | {label: paper for label, (_, paper) in variants.items()}
numbers = {
    label: [{key: run[key] for key in ("training", "test", "fall")} for run in some] for label, some in runs.items()
}
comparison.publish(rows, numbers, errors=beside(errors, papers))

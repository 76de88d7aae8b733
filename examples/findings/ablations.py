"""The identity against the other shortcuts, and the five placements (Identity Mappings, Tables 1 and 2).

A search scores on a tenth of the training images. The paper's figures are ResNet-110's, on the test split.
"""

from experiment import Experiment, error

import keras_resnets as kr

PAPER = {
    "shortcut": {
        "identity": 6.61,
        "scaled": 12.35,
        "exclusive_gate": 8.70,
        "shortcut_gate": 6.91,
        "conv": 12.22,
        "dropout": "above 20",
    },
    "placement": {
        "original": 6.61,
        "bn_after_add": 8.17,
        "relu_before_add": 7.84,
        "relu_preact": 6.71,
        "full_preact": 6.37,
    },
}
BEST_SETTINGS = {"branch_scale": [0.5], "gate_bias": [-6]}

experiment = Experiment(
    "ablations", __doc__, epochs=(None, 4, 1), depth=(110, 32, 8), seeds=(5, 1, 1), most=(None, None, 2)
)
rows, figures = [], {}
for space, paper in PAPER.items():
    result = kr.search(
        experiment.data,
        f"resnet{experiment['depth']}",
        space=space,
        choices={space: list(paper), **BEST_SETTINGS},
        max_trials=experiment["most"],
        seeds=experiment["seeds"],
        recipe="paper",
        epochs=experiment["epochs"],
        out=experiment.folder / space,
    )
    figures[space] = result.plot()
    rows += [
        {
            "varied": space,
            "variant": row[space],
            "validation error (%)": error(row["val_accuracy"]),
            "paper": paper[row[space]],
        }
        for row in result.ranking
    ]
experiment.publish(rows, **figures)

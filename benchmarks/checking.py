"""How well `check` finds wrong labels, beside cleanlab on the same features, and how long it takes."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from turns import COMMAND, measured, publish


def labels(folders: list[Path]) -> list[dict]:
    """A tenth of each set's training labels is changed at random, with each of three seeds."""
    import pandas as pd
    from cleanlab import Datalab

    import keras_resnets as kr
    from keras_resnets.checking import probe

    rows, opinion, given = [], probe.opinion, []
    probe.opinion = lambda *arguments: given.append(arguments) or opinion(*arguments)
    for folder in folders:
        split, shares = kr.load_data(folder).split("train"), []
        for seed in range(3):
            random, tenth, classes = np.random.default_rng(seed), len(split) // 10, split.labels.max() + 1
            changed, noisy = random.choice(len(split), tenth, replace=False), split.labels.copy()
            noisy[changed] = (noisy[changed] + random.integers(1, classes, tenth)) % classes
            ours = [row["file"] for row in kr.check((split.images, noisy)).suspects[:tenth]]
            lab = Datalab(pd.DataFrame({"label": noisy}), label_name="label", verbosity=0)
            lab.find_issues(features=given[-1][1], issue_types={"label": {}})
            by_neighbours = np.argsort(lab.get_issues("label").label_score.to_numpy(), kind="stable")[:tenth]
            shares.append([np.isin(ours, [str(split.images[n]) for n in changed]).sum() / tenth])
            shares[-1] += [
                np.isin(found, changed).mean() for found in (by_neighbours, by_logistic(given[-1][1], noisy)[:tenth])
            ]
        names = ("ours (%)", "cleanlab's Datalab (%)", "cleanlab with logistic regression (%)")
        rows.append(
            {"set": folder.name} | dict(zip(names, np.round(100 * np.mean(shares, axis=0), 1).tolist(), strict=True))
        )
    return rows


def by_logistic(features: np.ndarray, noisy: np.ndarray) -> np.ndarray:
    """As cleanlab's tutorials do it, with our penalty."""
    from cleanlab.rank import get_label_quality_scores
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import cross_val_predict

    chances = cross_val_predict(
        LogisticRegression(C=0.002, max_iter=300), features, noisy, cv=5, method="predict_proba"
    )
    return np.argsort(get_label_quality_scores(noisy, chances), kind="stable")


def times(folders: list[Path]) -> list[dict]:
    """With the page, and without an earlier scan. The tenfold set has ten crops of each photo."""
    (folder,) = folders
    with tempfile.TemporaryDirectory() as place:
        scratch, random = Path(place), np.random.default_rng(0)
        for path in folder.glob("*/*"):
            (scratch / "tenfold" / path.parent.name).mkdir(parents=True, exist_ok=True)
            with Image.open(path) as photo:
                for number, cuts in enumerate(random.uniform(0, 0.15, (10, 4))):
                    box = np.abs([0, 0, 1, 1] - cuts) * np.tile(photo.size, 2)
                    photo.resize(photo.size, box=tuple(box)).save(
                        scratch / "tenfold" / path.parent.name / f"{number}{path.name}"
                    )
        commands = {
            "check": ("check", folder, "--report", scratch / "one.html"),
            "check, on ten times the images": ("check", scratch / "tenfold", "--report", scratch / "ten.html"),
            "train": ("train", folder, "--out", scratch / "run"),
        }
        found = {
            name: measured("env", f"KERAS_HOME={scratch / name}", COMMAND, *rest) for name, rest in commands.items()
        }
    return [
        {
            "command": name,
            "seconds": round(seconds, 1),
            "over check": round(seconds / found["check"][0], 1),
            "peak (GB)": round(peak, 1),
        }
        for name, (seconds, peak) in found.items()
    ]


if __name__ == "__main__":
    races = {race.__name__: race for race in (labels, times)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("race", choices=races)
    parser.add_argument("folders", type=Path, nargs="+")
    options = parser.parse_args()
    publish(f"checking-{options.race}", races[options.race](options.folders))

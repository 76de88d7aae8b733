"""How well `check` finds wrong labels, beside cleanlab on the same features, and how long it takes."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from turns import COMMAND, measured, publish


def labels(folders: list[Path]) -> list[dict]:
    """A tenth of each set's training labels is changed at random, with each of three seeds."""
    from cleanlab.rank import get_label_quality_scores
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import cross_val_predict

    import keras_resnets as kr
    from keras_resnets.checking import probe

    rows, opinion, given = [], probe.opinion, []
    probe.opinion = lambda *arguments: given.append(arguments) or opinion(*arguments)
    peers = {
        "cleanlab (%)": LogisticRegression(max_iter=500),
        "cleanlab, with our penalty (%)": LogisticRegression(C=0.002),
    }
    for folder in folders:
        split, shares = kr.load_data(folder).split("train"), []
        numbers = {str(path): number for number, path in enumerate(split.images)}
        for seed in range(3):
            random, tenth, classes = np.random.default_rng(seed), len(split) // 10, split.labels.max() + 1
            changed, noisy = random.choice(len(split), tenth, replace=False), split.labels.copy()
            noisy[changed] = (noisy[changed] + random.integers(1, classes, tenth)) % classes
            rankings = [[numbers[row["file"]] for row in kr.check((split.images, noisy)).suspects]]
            for model in peers.values():
                chances = cross_val_predict(model, given[-1][1], noisy, cv=5, method="predict_proba")
                rankings.append(np.argsort(get_label_quality_scores(noisy, chances), kind="stable"))
            shares.append([np.isin(ranking[:tenth], changed).sum() / tenth for ranking in rankings])
        means = np.round(100 * np.mean(shares, axis=0), 1).tolist()
        rows.append({"set": folder.name} | dict(zip(("ours (%)", *peers), means, strict=True)))
    return rows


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

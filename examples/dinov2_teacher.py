"""Write a teacher's table: a linear probe on DINOv2, which learns the labelled photos and answers for the others.

pip install torch transformers
python dinov2_teacher.py photos/train new-photos teacher.csv
keras-resnets train photos --teacher teacher.csv

Give it only training photos. It does not know which of them `train` will hold out, so trust only a test split's score.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image, ImageOps
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from transformers import AutoModel

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("labelled", type=Path, help="a folder of class folders")
parser.add_argument("unlabelled", type=Path)
parser.add_argument("table", type=Path)
parser.add_argument("--image-size", type=int, default=224, help="a multiple of 14")
options = parser.parse_args()
dinov2 = AutoModel.from_pretrained("facebook/dinov2-small")


def photos(folder: Path) -> list[Path]:
    return sorted(path for path in folder.absolute().rglob("*") if path.suffix.lower() in (".jpg", ".jpeg", ".png"))


def pixels(path: Path) -> np.ndarray:
    image = ImageOps.exif_transpose(Image.open(path)).convert("RGB").resize((options.image_size,) * 2)
    return (np.asarray(image) / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)


@torch.inference_mode()
def features(paths: list[Path]) -> np.ndarray:
    """The class token, and the mean of the patches."""
    rows = []
    for start in range(0, len(paths), 32):
        batch = torch.tensor(np.stack([pixels(path) for path in paths[start : start + 32]]), dtype=torch.float32)
        tokens = dinov2(batch.permute(0, 3, 1, 2)).last_hidden_state
        rows.append(torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1))
    return torch.cat(rows).numpy()


labelled, unlabelled = photos(options.labelled), photos(options.unlabelled)
probe = make_pipeline(StandardScaler(), LogisticRegression(C=0.1, max_iter=1000))
probe.fit(features(labelled), [path.parent.name for path in labelled])
table = pd.DataFrame(probe.predict_proba(features(unlabelled)), unlabelled, probe.classes_)
table.to_csv(options.table, index_label="file", float_format="%.5f")
print(f"Wrote {len(table):,} rows to {options.table}.")

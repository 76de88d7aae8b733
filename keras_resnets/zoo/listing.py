"""`models`: the named nets, with their sizes and published weights.

Counting the layers of so many nets takes half a minute, so `python -m keras_resnets.zoo.listing` does it beforehand.
"""

import csv
from pathlib import Path
from typing import Any

from keras_resnets._support.files import write_csv
from keras_resnets.zoo.catalogue import CATALOGUE

SIZES = Path(__file__).with_name("sizes.csv")
_DEPTHS = (18, 34, 50, 101, 152, 200, 20, 32, 44, 56, 110, 164, 1001, 1202)


def models() -> list[dict[str, Any]]:
    """A row for each named net: its depth, trainable parameters, multiply-adds for one image, and weights."""
    published = {
        name: {"weights": key, **row._asdict()} for key, table in CATALOGUE.items() for name, row in table.items()
    }
    with SIZES.open(encoding="utf-8") as file:
        rows = [
            {key: text if key == "name" else int(text) for key, text in row.items()} for row in csv.DictReader(file)
        ]
    return [row | published.get(str(row["name"]), {"weights": None}) for row in rows]


def listed_names() -> list[str]:
    from keras_resnets.nets.names import TIMM

    papers = [f"{kind}{depth}" for kind in ("resnet", "resnetv2_") for depth in _DEPTHS]
    plain = [f"plain{depth}" for depth in (18, 34, 20, 56, 110)]
    return list(dict.fromkeys([*papers, *plain, "wrn16_8", "wrn28_10", "wrn40_4", *TIMM]))


def measured(name: str) -> dict[str, Any]:
    from keras_resnets.nets import architecture, names, sizes

    arch = architecture.expand(**names.parse(name, as_in_timm=True) or {})
    return {"name": name, "depth": arch.depth, "image_size": arch.input_shape[0], **sizes.measure(arch)._asdict()}


if __name__ == "__main__":
    write_csv(SIZES, list(map(measured, listed_names())))

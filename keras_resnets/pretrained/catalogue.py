"""The published weights that a name such as `"imagenet"` stands for."""

from functools import cache
from importlib.resources import files
from typing import NamedTuple


class Published(NamedTuple):
    source: str  # a repository on the hub, or a file in this package
    accuracy: float  # top-1 at the size of training, in percent
    measured_by: str = "timm"
    licence: str = "apache-2.0"


CATALOGUE = {
    "imagenet": {
        "resnet18": Published("hf://timm/resnet18.a1_in1k", 71.50),
        "resnet34": Published("hf://timm/resnet34.a1_in1k", 76.42),
        "resnet50": Published("hf://timm/resnet50.a1_in1k", 80.38),
        "resnet101": Published("hf://timm/resnet101.a1h_in1k", 81.95),
        "resnet152": Published("hf://timm/resnet152.a1h_in1k", 82.82),
        "resnetv2_18": Published("hf://timm/resnetv2_18.ra4_e3600_r224_in1k", 73.57),
        "resnetv2_34": Published("hf://timm/resnetv2_34.ra4_e3600_r224_in1k", 77.63),
        "resnetv2_50": Published("hf://timm/resnetv2_50.a1h_in1k", 80.41),
        "resnetv2_101": Published("hf://timm/resnetv2_101.a1h_in1k", 82.04),
    },
    "cifar10": {
        "resnet20": Published("cifar10-resnet20.weights.h5", 91.34, "keras_resnets", "mit"),
    },
}


@cache
def imagenet_classes() -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The WordNet ids of the 1,000 ILSVRC-2012 classes, and a distinct WordNet name for each."""
    rows = files(__package__).joinpath("imagenet_classes.tsv").read_text("utf-8").splitlines()
    synsets, names = zip(*(row.split("\t") for row in rows), strict=True)
    return synsets, names

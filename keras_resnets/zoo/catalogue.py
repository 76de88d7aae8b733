"""The published weights that a name such as `"imagenet"` stands for."""

from pathlib import Path
from typing import NamedTuple

from keras_resnets._support.files import PathLike
from keras_resnets.errors import UsageError
from keras_resnets.nets.architecture import Architecture
from keras_resnets.weights.sources import read_trained
from keras_resnets.weights.trained import Trained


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


def find_trained(weights: PathLike, net: Architecture | None = None) -> Trained:
    """`net` tells which of the published weights a name such as `"imagenet"` means."""
    if not (isinstance(weights, str) and weights in CATALOGUE):
        return read_trained(weights)
    table = CATALOGUE[weights]
    if net is None or net.name not in table:
        wanted = f"{net.name} has no {weights} weights" if net else f"{weights!r} does not name one net"
        raise UsageError(f"{wanted}. These nets have them: {', '.join(table)}.")
    source, licence = table[net.name].source, table[net.name].licence
    return read_trained(source if source.startswith("hf://") else Path(__file__).with_name(source)).licensed(licence)

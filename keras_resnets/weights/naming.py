"""What other libraries call our layers. No other module knows their names."""

import re
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np

from keras_resnets.nets.architecture import Architecture
from keras_resnets.nets.stems import STEMS


class Dialect(NamedTuple):
    """Patterns for a layer's name. `s` and `u` count stages and units from 0, `S` and `I` stages and convs from 1."""

    placement: str
    stems: tuple[
        tuple[str, ...], ...
    ]  # for each form of stem: its first conv, that one's batch norm, its second conv, ...
    unit: str
    conv: str
    bn: str
    shortcut_conv: str
    shortcut_bn: str
    final_bn: str
    classifier: str
    se_conv: str = "se.fc{I}"
    eca_conv: str = "se.conv"

    def tensor_name(self, role: str, variable: str) -> str:
        layer = getattr(self, role, role)
        if match := re.fullmatch(r"stage(\d+)_unit(\d+)_(\D+)(\d*)", role):
            stage, unit, number = int(match[1]), int(match[2]), int(match[4] or 0)
            pattern = f"{self.unit}.{getattr(self, match[3], match[3])}"
            layer = pattern.format(S=stage, s=stage - 1, u=unit - 1, I=number, i=number - 1)
        elif match := re.fullmatch(r"stem_(conv|bn)(\d?)", role):
            place = 2 * (int(match[2] or 1) - 1) + (match[1] == "bn")
            layer = dict(enumerate(self.stems[0])).get(place, role)
        return f"{layer}.{_VARIABLES.get(variable, variable)}"


_VARIABLES = {
    "kernel": "weight",
    "bias": "bias",
    "gamma": "weight",
    "beta": "bias",
    "moving_mean": "running_mean",
    "moving_variance": "running_var",
}

TORCHVISION = Dialect(
    placement="original",
    stems=(("conv1", "bn1"), ("conv1.0", "conv1.1", "conv1.3", "conv1.4", "conv1.6", "bn1", "maxpool.0", "maxpool.1")),
    unit="layer{S}.{u}",
    conv="conv{I}",
    bn="bn{I}",
    shortcut_conv="downsample.0",
    shortcut_bn="downsample.1",
    final_bn="final_bn",
    classifier="fc",
)
CIFAR = TORCHVISION._replace(shortcut_conv="shortcut.0", shortcut_bn="shortcut.1", classifier="linear")
TIMM_V2 = TORCHVISION._replace(
    placement="full_preact",
    stems=(("stem.conv",), ("stem.conv1", "stem.norm1", "stem.conv2", "stem.norm2", "stem.conv3")),
    unit="stages.{s}.blocks.{u}",
    bn="norm{I}",
    shortcut_conv="downsample.conv",
    final_bn="norm",
    classifier="head.fc",
)
TRANSFORMERS = TORCHVISION._replace(
    stems=(("embedder.embedder.convolution", "embedder.embedder.normalization"),),
    unit="encoder.stages.{s}.layers.{u}",
    conv="layer.{i}.convolution",
    bn="layer.{i}.normalization",
    shortcut_conv="shortcut.convolution",
    shortcut_bn="shortcut.normalization",
    classifier="classifier.1",
)

_AFTER_A_POOL: dict[str, Any] = {"shortcut_conv": "downsample.1", "shortcut_bn": "downsample.2"}

Namer = Callable[[str, str], str]


def dialect_of(names: Collection[str]) -> Dialect:
    """The dialect whose stem and classifier are among these tensors, or failing that torchvision's."""
    dialects = [d._replace(stems=(stem,)) for d in (TORCHVISION, CIFAR, TIMM_V2, TRANSFORMERS) for stem in d.stems]
    dialect = max(dialects, key=lambda d: (f"{d.stems[0][0]}.weight" in names, f"{d.classifier}.weight" in names))
    return dialect._replace(**_AFTER_A_POOL) if any(name.endswith("downsample.2.weight") for name in names) else dialect


def timm_dialect(arch: Architecture) -> Dialect:
    dialect = TORCHVISION if arch.placement == TORCHVISION.placement else TIMM_V2
    dialect = dialect._replace(stems=(dialect.stems[len(STEMS[arch.stem].convs) > 1],))
    is_after_a_pool = arch.downsample == "average_pool" and arch.placement == TORCHVISION.placement
    return dialect._replace(**_AFTER_A_POOL) if is_after_a_pool else dialect


def to_keras(state: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """A PyTorch state dict with its kernels in Keras' layout, without wrappers' prefixes and batch norm's counters."""
    tensors = {}
    for name, tensor in state.items():
        if name == f"{TIMM_V2.classifier}.weight":  # a 1x1 conv there
            tensor = tensor.reshape(tensor.shape[:2])
        if not name.endswith("num_batches_tracked"):
            kernel = tensor.transpose(2, 3, 1, 0) if tensor.ndim == 4 else tensor.T
            tensors[re.sub(r"^(module\.|_orig_mod\.|resnet\.)+", "", name)] = kernel.astype(np.float32)
    return tensors


def to_torch(tensors: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    state = {name: tensor.transpose(3, 2, 0, 1) if tensor.ndim == 4 else tensor.T for name, tensor in tensors.items()}
    if (head := f"{TIMM_V2.classifier}.weight") in state:
        state[head] = state[head][..., None, None]
    return {name: np.ascontiguousarray(tensor) for name, tensor in state.items()}

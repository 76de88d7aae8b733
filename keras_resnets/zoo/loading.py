"""Telling apart the ways to name a model."""

import os
from pathlib import Path
from typing import Any

from keras_resnets._support.files import PathLike, as_path
from keras_resnets.errors import UsageError
from keras_resnets.nets.architecture import parse_name
from keras_resnets.nets.model import ResNet, require_ours
from keras_resnets.weights.sources import load_saved
from keras_resnets.zoo.builders import build, from_pretrained


def load_model(model: ResNet | PathLike | dict[str, Any], weights: PathLike | None = None) -> ResNet:
    """A model from any of the forms that the commands take.

    Args:
        model: A name (`"resnet20"`, `"resnetv2_110"`, `"plain56"`, `"plainv2_56"`, `"vgg15"`), a dict of
            builder keywords with a `"depth"`, a `.keras` file, a run folder, `"hf://OWNER/REPO"`, a timm or
            Transformers folder, or a model, which is returned as it is.
        weights: Weights for a name or a dict, as the builders take them.
    """
    options = model if isinstance(model, dict) else parse_name(model) if isinstance(model, str) else None
    if options and not (isinstance(model, str) and weights is None and Path(model).is_dir()):
        return build(**options if weights is None else options | {"weights": weights})
    if weights is not None:
        raise UsageError("weights goes with a model's name, such as resnet18. This model brings its own.")
    if not isinstance(model, str | os.PathLike):
        return require_ours(model)
    path = as_path(model)
    if not path.exists() and not str(model).startswith("hf://"):
        raise UsageError(f"{model} does not exist, and is not a name such as resnet20, resnetv2_110 or plain56.")
    return load_saved(path) or from_pretrained(model)


def load_trained(model: ResNet | PathLike | dict[str, Any], weights: PathLike | None = None) -> ResNet:
    """`load_model`, but a bare name is refused: its results would be those of random weights."""
    result = load_model(model, weights)
    if weights is None and isinstance(model, str) and parse_name(model) and not result.is_trained:
        raise UsageError(f"{model} has only random weights. Add --weights, or give a run folder or a .keras file.")
    return result

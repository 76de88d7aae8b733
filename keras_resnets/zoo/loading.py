"""Telling apart the ways to name a model."""

import os
import re
from pathlib import Path
from typing import Any

import keras

from keras_resnets._backend import forking
from keras_resnets._support.files import PathLike, as_path
from keras_resnets.errors import UsageError
from keras_resnets.nets import names
from keras_resnets.nets.net import Net, net_of
from keras_resnets.weights.sources import load_saved
from keras_resnets.zoo.builders import build, from_pretrained

type Named = keras.Model | PathLike | dict[str, Any]


def load_model(model: Named, weights: PathLike | None = None) -> keras.Model:
    """The Keras model behind `kr.load_model`."""
    forking.check_backend()
    if not isinstance(model, keras.Model) and str(model).lower().endswith((".onnx", ".tflite")):
        raise UsageError(f"{model} is an export, which can only predict, be evaluated or teach. Give its run folder.")
    weights = None if weights == "none" else weights
    if not _is_stored(model, weights) and (keywords := keywords_of(model, weights)):
        return build(**keywords if weights is None else keywords | {"weights": weights})
    if weights is not None and not (isinstance(model, str) and _is_unknown(model)):
        raise UsageError("weights goes with a model's name, such as resnet18. This model brings its own.")
    if not isinstance(model, str | os.PathLike):
        return net_of(model).model
    if _is_unknown(model):
        nearest = names.nearest(str(model)) if len(as_path(model).parts) == 1 else ()
        near = f" Did you mean {' or '.join(nearest)}?" if nearest else ""
        raise UsageError(
            f"{model} does not exist, and is not a name such as resnet20, resnetv2_110 or resnet50d.{near}"
        )
    return load_saved(as_path(model)) or from_pretrained(model)


def keywords_of(model: Any, weights: PathLike | None = None) -> dict[str, Any] | None:
    """The builder's keywords, if the model is given by those or by a name."""
    if not isinstance(model, str):
        return model if isinstance(model, dict) else None
    name, _, tag = model.partition(".")
    if not tag:
        return names.parse(name, as_in_timm=weights == "imagenet" or str(weights).startswith("hf://timm/"))
    if re.fullmatch(r"\w+_\w+", tag) and (keywords := names.parse(name, as_in_timm=True)):
        return keywords | {"weights": f"hf://timm/{model}"}
    return None


def load_trained(model: Named, weights: PathLike | None = None) -> Net:
    """`load_model`, but a bare name is refused: its results would be those of random weights."""
    keywords = isinstance(model, str) and not _is_stored(model, weights) and keywords_of(model, weights)
    if keywords and weights in (None, "none") and "weights" not in keywords:
        raise UsageError(f"{model} has only random weights. Add --weights, or give a run folder or a .keras file.")
    return net_of(load_model(model, weights))


def _is_stored(model: Named, weights: PathLike | None) -> bool:
    """A folder comes before a name of the same spelling, except for `train`, whose own folder it may be."""
    return isinstance(model, str) and weights is None and Path(model).exists()


def _is_unknown(model: PathLike) -> bool:
    return not as_path(model).exists() and not str(model).startswith("hf://")

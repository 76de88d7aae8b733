"""What a model computes, as plain values that a run must share in order to be continued.

A new layer's random weights are no part of it, so that a script which builds its model anew finds its run.
"""

import hashlib
import json
from collections.abc import Iterable
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_resnets._backend.private import parts_of
from keras_resnets.nets import customizations
from keras_resnets.nets.model import deep_recursion
from keras_resnets.nets.net import ChainNet, Net

_TOLERANCE = 1e-3


def identity_of(net: Net, size: tuple[int, int]) -> dict[str, Any]:
    """`size` is that of the images, which a model may leave open."""
    has_learned = [layer for layer in net.layers if layer in net.leaves and _has_learned(layer)]
    trained = {"trained_layers": digest_of(weight for layer in has_learned for weight in layer.weights)}
    return (_of_ours(net) if isinstance(net, ChainNet) else _of_users(net, size)) | trained


def is_close(outputs: list[float], others: list[float]) -> bool:
    """Whether two models' `outputs` differ by no more than two machines' rounding."""
    same_count = len(outputs) == len(others)
    return same_count and bool(np.allclose(outputs, others, rtol=0, atol=_TOLERANCE * np.abs(outputs).max()))


def _of_ours(net: ChainNet) -> dict[str, Any]:
    config = net.model.get_config()
    normalization = net.model.normalization.weights if net.model.normalization else []
    return {
        **{key: config[key] for key in ("architecture", "changes", "frozen")},
        "start": digest_of(weight for layer in net.body for weight in layer.weights) if net.is_trained else "random",
        "normalization": {w.name: w.numpy().tolist() for w in normalization if w.name in net.card.given},
    }


def _of_users(net: Net, size: tuple[int, int]) -> dict[str, Any]:
    customizations.check_model(net.model)
    leaves = [customizations.serialised(layer) for layer in net.layers if not parts_of(layer)]
    configs = [{**leaf, "config": {**leaf["config"], "name": None}, "build_config": None} for leaf in leaves]
    averages = [weight for layer in net.norms for weight in (layer.moving_mean, layer.moving_variance)]
    return {
        "layers": hashlib.sha256(json.dumps(configs, sort_keys=True).encode()).hexdigest()[:16],
        "start": digest_of(averages) if net.is_trained else "random",
        "outputs": _outputs(net, size),
    }


def _outputs(net: Net, size: tuple[int, int]) -> list[float]:
    """A few logits for fixed images, with fixed values for the weights that train.

    They show what the layers' settings do not: the wiring, the operations between layers, and a layer's own code.
    """
    random = np.random.default_rng(0)
    values = []
    for weight in net.trainable_weights():
        deviation = np.sqrt(2 / np.prod(weight.shape[:-1])) if weight.ndim > 1 else 0.1
        values.append((weight, (weight.name == "gamma") + deviation * random.standard_normal(weight.shape, np.float32)))
    images = random.uniform(0, 255, (2, *size, net.input_shape[2])).astype(np.float32)
    _ = net.gives_probabilities  # which may run the model, with its own weights
    with keras.device("cpu:0"), net.in_float32(), deep_recursion(), keras.StatelessScope(values):
        logits = net.logits(ops.convert_to_tensor(images), training=False).outputs
    return np.nan_to_num(ops.convert_to_numpy(logits)[:, :4]).ravel().tolist()


def _has_learned(layer: keras.Layer) -> bool:
    """A bias starts with one value throughout."""
    return any(weight.name == "bias" and len(np.unique(weight.numpy())) > 1 for weight in layer.weights)


def digest_of(weights: Iterable[keras.Variable]) -> str:
    digest = hashlib.sha256()
    for weight in weights:
        digest.update(weight.numpy().tobytes())
    return digest.hexdigest()[:16]

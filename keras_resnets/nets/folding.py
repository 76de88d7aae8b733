"""A chain for inference only: stock Keras layers, with each batch norm that follows a conv folded into it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_resnets._backend.tensors import Tensor
from keras_resnets.nets.chain import Chain, Steps, Unit
from keras_resnets.nets.layers import (
    BatchNormalization,
    Conv2D,
    Normalize,
    StandardizedConv2D,
    overriding,
    standardized,
)
from keras_resnets.nets.model import ResNet, deep_recursion

_TRAINING_SETTINGS = ("_regularizer", "_constraint", "lora_rank", "lora_alpha")


def fold(chain: Chain, policy: str = "float32", stock: bool = False) -> Chain:
    """New layers that compute what the chain does in inference mode. `stock` keeps even grouped convs Keras' own."""
    edit = partial(_fold_steps, policy=policy, stock=stock)

    def unit(old: Unit) -> Unit:
        if chain.sampler and old.branch:
            factor = float(chain.sampler.test_factors[old.number])
            old = old.scaled(keras.layers.Rescaling(factor, name=f"{old.name}_survival"))
        return replace(old.map(edit), add=_copy(old.add, policy))

    classifier = chain.classifier and _copy(chain.classifier, "float32")
    units = tuple(map(unit, chain.units))
    return Chain(edit(chain.stem), units, edit(chain.tail), edit(chain.pool), classifier, None, chain.pooled_stages)


def fold_model(model: keras.Model, policy: str, stock: bool) -> keras.Model:
    """A model with each of our nets in it folded, and our loose layers made stock. The user's layers are shared."""

    def swap(layer: keras.Layer) -> keras.Layer:
        if isinstance(layer, ResNet):
            return as_model(fold(layer.chain, policy, stock), layer.architecture.input_shape, layer.name)
        if isinstance(layer, keras.Sequential | keras.Function):
            return keras.models.clone_model(layer, clone_function=swap)
        is_ours = isinstance(layer, Conv2D | BatchNormalization | Normalize)
        return _fold_steps((layer,), "float32", stock)[0] if is_ours else layer

    with deep_recursion():
        return swap(model)


def as_model(function: Callable[[Tensor], Tensor], input_shape: Sequence[int | None], name: str) -> keras.Model:
    images = keras.Input(input_shape, name="images")
    with deep_recursion():
        return keras.Model(images, function(images), name=name)


def dequantised(chain: Chain) -> Chain:
    """The chain with a float classifier, whose weights are its answers to zero and to each unit vector."""
    if not (chain.classifier and chain.classifier.quantization_mode):
        return chain
    old, width = chain.classifier, chain.classifier.input_spec.axes[-1]
    answers = ops.convert_to_numpy(chain.logits([np.eye(width + 1, width, -1, "float32")[:, None, None]]))
    new = keras.layers.Dense(old.units, old.activation, name=old.name, dtype="float32")
    new.build((None, width))
    new.set_weights([answers[1:] - answers[0], answers[0]])
    return replace(chain, classifier=new)


def _fold_steps(steps: Steps, policy: str, stock: bool) -> Steps:
    """Each layer is copied once, with all that it absorbs."""
    kept: list[tuple[Any, list[np.ndarray]]] = []
    for step in steps:
        if isinstance(step, Normalize):
            mean, std = step.get_weights()
            kept.append((keras.layers.Rescaling((1 / std).tolist(), (-mean / std).tolist(), name=step.name), []))
        elif kept and _is_linear_conv(kept[-1][0]) and (affine := _affine(step)):
            (conv, weights), (scale, offset) = kept[-1], affine
            kernel, bias = [*weights, np.zeros(conv.filters)][:2]
            kept[-1] = conv, [kernel * np.float32(scale), bias * scale + offset]
        elif not isinstance(step, keras.layers.Dropout):
            kept.append((step, _weights(step) if isinstance(step, keras.Layer) else []))
    # The pixels are normalised in float32 under any policy.
    policies = ["float32" if isinstance(getattr(step, "scale", None), list) else policy for step, _ in kept]
    return tuple(
        _copy(step, own, weights, stock) if isinstance(step, keras.Layer) else step
        for (step, weights), own in zip(kept, policies, strict=True)
    )


def _is_linear_conv(step: Any) -> bool:
    return isinstance(step, keras.layers.Conv2D) and step.activation in (None, keras.activations.linear)


def _affine(step: Any) -> tuple[Any, Any] | None:
    """The scale and offset of a layer that is no more than those."""
    if isinstance(step, keras.layers.Rescaling):
        return step.scale, step.offset
    if isinstance(step, keras.layers.BatchNormalization):
        gamma, beta, mean, variance = (weight.astype(np.float64) for weight in step.get_weights())
        scale = gamma / np.sqrt(variance + step.epsilon)
        return scale, beta - mean * scale
    return None


def _copy(layer: keras.Layer, policy: str, weights: list[np.ndarray] | None = None, stock: bool = True) -> Any:
    if layer.quantization_mode:
        return layer
    weights = _weights(layer) if weights is None else weights
    kind: Any = next(cls for cls in type(layer).__mro__ if cls.__module__.startswith("keras."))
    config = {key: value for key, value in layer.get_config().items() if not key.endswith(_TRAINING_SETTINGS)}
    if "kernel_initializer" in config:
        config |= {"kernel_initializer": "zeros", "use_bias": len(weights) > 1}
    kind = Conv2D if isinstance(layer, Conv2D) and layer.groups > 1 and not stock else kind
    copy = kind.from_config(config | {"dtype": policy, "trainable": True})
    if weights:
        shape = layer.get_build_config()["input_shape"]
        copy.build((*[None] * (len(shape) - 1), shape[-1]))
        copy.set_weights([weight.astype(np.float32, copy=False) for weight in weights])
    return copy


def _weights(layer: keras.Layer) -> list[np.ndarray]:
    """With the kernel as it is used: with its LoRA, and standardised."""
    if layer.quantization_mode or not hasattr(layer, "kernel"):
        return layer.get_weights()
    with overriding([layer] if layer.lora_enabled else [], dtype_policy="float32"):
        kernel = standardized(layer.kernel) if isinstance(layer, StandardizedConv2D) else layer.kernel
    return [ops.convert_to_numpy(weight) for weight in (kernel, layer.bias) if weight is not None]

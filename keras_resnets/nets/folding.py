"""A chain for inference only: stock Keras layers, with each BN that follows a conv folded into it."""

from dataclasses import replace
from functools import partial
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_resnets.nets.chain import Chain, Steps, Unit
from keras_resnets.nets.layers import Normalize, overriding

_TRAINING_SETTINGS = ("_regularizer", "_constraint", "lora_rank", "lora_alpha")


def fold(chain: Chain, policy: str = "float32") -> Chain:
    """New layers that compute what the chain does in inference mode."""
    edit = partial(_fold_steps, policy=policy)

    def unit(old: Unit) -> Unit:
        if chain.sampler and old.branch:
            survival = float(chain.sampler.test_factors[old.number])
            old = replace(old, branch=(*old.branch, keras.layers.Rescaling(survival, name=f"{old.name}_survival")))
        return replace(old.map(edit), add=_copy(old.add, policy))

    return Chain(
        stem=edit(chain.stem),
        units=tuple(map(unit, chain.units)),
        tail=edit(chain.tail),
        pool=edit(chain.pool),
        classifier=chain.classifier and _copy(chain.classifier, "float32"),
    )


def dequantised(chain: Chain) -> Chain:
    """The chain with a float classifier, whose weights are its answers to zero and to each unit vector."""
    if not (chain.classifier and chain.classifier.quantization_mode):
        return chain
    old, width = chain.classifier, chain.classifier.input_spec.axes[-1]
    answers = ops.convert_to_numpy(chain.logits(np.eye(width + 1, width, -1, "float32")[:, None, None]))
    new = keras.layers.Dense(old.units, old.activation, name=old.name, dtype="float32")
    new.build((None, width))
    new.set_weights([answers[1:] - answers[0], answers[0]])
    return replace(chain, classifier=new)


def _fold_steps(steps: Steps, policy: str) -> Steps:
    result: list[Any] = []
    for step in steps:
        if isinstance(step, keras.layers.Dropout):
            continue
        if isinstance(step, Normalize):
            mean, std = step.get_weights()
            result.append(
                keras.layers.Rescaling((1 / std).tolist(), (-mean / std).tolist(), name=step.name, dtype="float32")
            )
        elif result and _is_linear_conv(result[-1]) and (affine := _affine(step)):
            result[-1] = _absorb(result[-1], *affine, policy)
        else:
            result.append(_copy(step, policy) if isinstance(step, keras.Layer) else step)
    return tuple(result)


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


def _absorb(conv: keras.layers.Conv2D, scale: Any, offset: Any, policy: str) -> keras.layers.Conv2D:
    kernel, bias = [*conv.get_weights(), np.zeros(conv.filters)][:2]
    return _copy(conv, policy, [kernel * scale, bias * scale + offset], use_bias=True)


def _copy(layer: keras.Layer, policy: str, weights: list[np.ndarray] | None = None, **changes: Any) -> Any:
    if layer.quantization_mode:
        return layer
    stock: Any = next(cls for cls in type(layer).__mro__ if cls.__module__.startswith("keras."))
    config = layer.get_config() | {"dtype": policy, "trainable": True} | changes
    config = {key: value for key, value in config.items() if not key.endswith(_TRAINING_SETTINGS)}
    copy = stock.from_config(config | ({"kernel_initializer": "zeros"} if "kernel_initializer" in config else {}))
    if weights := weights or _weights(layer):
        channels = weights[0].shape[-2:][0]
        copy.build((None, channels) if isinstance(layer, keras.layers.Dense) else (None, None, None, channels))
        copy.set_weights([weight.astype(np.float32) for weight in weights])
    return copy


def _weights(layer: keras.Layer) -> list[np.ndarray]:
    if not getattr(layer, "lora_enabled", False):
        return layer.get_weights()
    with overriding([layer], dtype_policy="float32"):
        return [ops.convert_to_numpy(weight) for weight in (layer.kernel, layer.bias) if weight is not None]

"""The fast forward pass of a Keras model, which evaluation and prediction use."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_resnets._backend import hardware
from keras_resnets._backend.private import parts_of
from keras_resnets._backend.tensors import Tensor
from keras_resnets._backend.tracing import Snapshot, compiled
from keras_resnets.inference.classifier import Flagging, batch_size_for
from keras_resnets.nets.chain import pooled
from keras_resnets.nets.model import ResNet
from keras_resnets.nets.net import Net, Result, net_of

Forward = Callable[[np.ndarray], np.ndarray]


def predictor(model: keras.Model, precision: str = "float32") -> Forward:
    """A fast function from a batch of images, from 0 to 255, to their logits.

    It holds a copy of the model's present weights, with batch norm folded into the convs.

    Args:
        model: A model with its classifier.
        precision: `"float32"`, or as for `train`.
    """
    net = net_of(model)
    _ = net.classes  # which refuses a model that does not classify
    folded = net.for_inference(hardware.choose_policy(precision), logits=True)
    return on_arrays(lambda images: folded.forward(images).outputs, folded.layers)


@dataclass(frozen=True)
class _Compiled:
    """A forward pass, with all that it was made from."""

    forward: Flagging
    state: tuple[Any, ...]
    attributes: list[Any]  # held, so that no other object can get one of their ids


def embedder(net: Net, precision: str) -> Forward:
    """From pixels to what the last layer with weights is given, if it is dense, and otherwise to the output."""
    copy = Net(net.folded(hardware.choose_policy(precision)))

    def embeddings(images: Tensor) -> Tensor:
        outputs, features = copy.forward(images)
        return pooled(outputs) if features is None else features

    return on_arrays(embeddings, [copy.model])


def compiled_forward(net: Net, precision: str) -> Flagging:
    """A model keeps its compiled function, until its card, one of its weights or of its layers' attributes changes."""
    parts = (layer for layer in net.layers if layer is not net.model)
    attributes = [value for layer in parts for key, value in vars(layer).items() if key[0] != "_"]
    state = (
        precision,
        net.card.detector,
        list(map(id, attributes)),
        Snapshot([weight for layer in net.layers for weight in layer.weights]),
    )
    kept = vars(net.model).get("_compiled_forward")
    if not (kept and kept.state == state):
        _ = net.classes
        folded = net.for_inference(hardware.choose_policy(precision))
        forward = on_arrays(flagging(net, folded.forward), folded.layers)
        kept = vars(net.model)["_compiled_forward"] = _Compiled(forward, state, attributes)
    return kept.forward


def flagging(net: Net, forward: Callable[[Tensor], Result]) -> Callable[[Tensor], list[Tensor]]:
    """On the backend, as NumPy's threads would spin on after their product, and slow the next batch."""
    detector = net.detector

    def flagged(images: Tensor) -> list[Tensor]:
        outputs, features = forward(images)
        if not detector:
            return [outputs]
        return [outputs, detector.distances(features, ops.convert_to_tensor) > detector.threshold]

    return flagged


def on_arrays(function: Callable[[Tensor], Any], layers: Iterable[keras.Layer]) -> Callable[[np.ndarray], Any]:
    """`frozen`, from and to NumPy."""
    hardware.keep_freed_memory()
    forward = frozen(function, layers)
    return lambda images: as_arrays(forward(ops.convert_to_tensor(images, "float32")))


def as_arrays(tensors: Any) -> Any:
    return keras.tree.map_structure(lambda tensor: None if tensor is None else ops.convert_to_numpy(tensor), tensors)


def frozen(function: Callable[[Tensor], Tensor], layers: Iterable[keras.Layer]) -> Callable[[Tensor], Tensor]:
    """Compile a function with these layers' weights fixed, so that oneDNN lays them out only once.

    TensorFlow copies a graph's constants many times as it optimises it, so the large kernels stay outside of it.
    """
    layers = list(layers)
    outside = {id(part.kernel) for part in _with_parts(layers) if _is_fused(part)}
    weights = (weight for layer in layers for weight in layer.weights)
    constants = [(w, ops.convert_to_tensor(w.numpy()) if id(w) in outside else w.numpy()) for w in weights]

    def call(x: Tensor) -> Tensor:
        with keras.StatelessScope(constants):
            return function(x)

    if keras.backend.backend() != "tensorflow":
        return compiled(call)
    from keras_resnets._backend import one_dnn
    from keras_resnets._backend.swapping import swapping

    return compiled(swapping(one_dnn.for_inference)(call))


def _with_parts(layers: Iterable[keras.Layer]) -> Iterator[keras.Layer]:
    for layer in layers:
        yield layer
        yield from _with_parts(parts_of(layer))


def _is_fused(layer: keras.Layer) -> bool:
    """Whether it is a conv that `one_dnn.for_inference` gives its own op."""
    is_usual = type(layer) is keras.layers.Conv2D and layer.use_bias and layer.groups == 1
    return is_usual and layer.compute_dtype == "float32" and layer.dilation_rate == (1, 1)


def batches(model: ResNet, images: np.ndarray) -> Iterator[Tensor]:
    size = batch_size_for(model.card)
    return (ops.convert_to_tensor(images[start : start + size], "float32") for start in range(0, len(images), size))

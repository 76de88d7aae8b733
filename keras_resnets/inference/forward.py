"""The fast forward pass that evaluation and prediction use."""

from collections.abc import Callable, Iterable, Iterator

import keras
import numpy as np
from keras import ops
from scipy import special

from keras_resnets._backend import hardware
from keras_resnets._backend.tensors import Tensor
from keras_resnets._backend.tracing import compiled
from keras_resnets.errors import UsageError
from keras_resnets.nets.folding import fold
from keras_resnets.nets.model import ResNet, require_ours


def predictor(model: ResNet, precision: str = "float32") -> Callable[[np.ndarray], np.ndarray]:
    """A fast function from a batch of images, from 0 to 255, to their logits.

    It holds a copy of the model's present weights, with BN folded into the convs.

    Args:
        model: A model with its classifier.
        precision: `"float32"`, or as for `train`.
    """
    check_classifier(model)
    hardware.keep_freed_memory()
    chain = fold(model.chain, hardware.choose_policy(precision))
    forward = frozen(lambda images: chain.logits(chain.stages(images, training=False)[-1]), chain.layers)
    return lambda images: ops.convert_to_numpy(forward(ops.convert_to_tensor(images, "float32")))


def last_activation(model: ResNet) -> Callable[[np.ndarray], np.ndarray]:
    """From logits to probabilities, by the model's own activation. One that gives logits or logs gets a softmax."""
    assert model.chain.classifier
    activation = model.chain.classifier.activation
    if activation in (None, keras.activations.linear, keras.activations.softmax, keras.activations.log_softmax):
        return lambda logits: special.softmax(logits.astype(np.float64), axis=1)
    if activation is keras.activations.sigmoid:
        return lambda logits: special.expit(logits.astype(np.float64))
    return lambda logits: ops.convert_to_numpy(activation(ops.convert_to_tensor(logits))).astype(np.float64)


def frozen(function: Callable[[Tensor], Tensor], layers: Iterable[keras.Layer]) -> Callable[[Tensor], Tensor]:
    """Compile a function with these layers' weights as constants, which oneDNN then lays out only once."""
    constants = [(weight, weight.numpy()) for layer in layers for weight in layer.weights]

    def call(x: Tensor) -> Tensor:
        with keras.StatelessScope(constants):
            return function(x)

    if keras.backend.backend() != "tensorflow":
        return compiled(call)
    from keras_resnets._backend import one_dnn

    return compiled(one_dnn.swapping(one_dnn.for_inference)(call))


def check_classifier(model: ResNet) -> None:
    net = require_ours(model).architecture
    if not (net.include_top and net.include_preprocessing):
        raise UsageError("This needs a model with include_top=True and include_preprocessing=True.")


def batch_size_for(model: ResNet) -> int:
    """About as many pixels as 16 ImageNet crops."""
    return int(np.clip(16 * 224**2 // np.prod(model.transform.size), 1, 100))


def batches(model: ResNet, images: np.ndarray) -> Iterator[Tensor]:
    size = batch_size_for(model)
    return (ops.convert_to_tensor(images[start : start + size], "float32") for start in range(0, len(images), size))

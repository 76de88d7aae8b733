"""A Keras model as a `Classifier`."""

from functools import partial

import numpy as np
from keras import ops

from keras_resnets.inference import cam
from keras_resnets.inference.classifier import Classifier
from keras_resnets.inference.forward import as_arrays, compiled_forward, flagging
from keras_resnets.nets.net import Net


def classifier_of(net: Net, precision: str, compiles: bool = True) -> Classifier:
    """Folding and compiling take seconds, which a few images on a model that is then dropped do not repay."""

    def as_it_is(images: np.ndarray) -> list[np.ndarray]:
        with net.in_float32():
            return as_arrays(flagging(net, net.forward)(ops.array(images, "float32")))

    any_size = net.takes_any_size
    forward = compiled_forward(net, precision) if compiles else as_it_is
    explainer = partial(cam.explainer, net.model) if net.chain else None
    return Classifier(
        net.name, net.card, net.input_shape[2], net.classes, forward, net.gives_probabilities, any_size, explainer
    )

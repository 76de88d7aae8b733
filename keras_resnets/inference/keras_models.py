"""A Keras model as a `Classifier`."""

from functools import partial

import numpy as np
from keras import ops

from keras_resnets.inference import cam
from keras_resnets.inference.classifier import Classifier
from keras_resnets.inference.forward import compiled_forward
from keras_resnets.nets.net import Net


def classifier_of(net: Net, precision: str, compiles: bool = True) -> Classifier:
    """Folding and compiling take seconds, which a few images on a model that is then dropped do not repay."""

    def as_it_is(images: np.ndarray) -> np.ndarray:
        with net.in_float32():
            return ops.convert_to_numpy((net.chain or net.model)(ops.array(images, "float32"), training=False))

    any_size = bool(net.chain) or net.input_shape[:2] == (None, None)
    forward = compiled_forward(net, precision) if compiles else as_it_is
    explainer = partial(cam.explainer, net.model) if net.chain else None
    return Classifier(
        net.name, net.card, net.input_shape[2], net.classes, forward, net.gives_probabilities, any_size, explainer
    )

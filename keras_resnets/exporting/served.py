"""A model as it gets served: a function of TensorFlow's tensors, with BN folded and its weights fixed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from keras_resnets._backend.tensors import Tensor
from keras_resnets.metadata import Card
from keras_resnets.migration.models import card_from
from keras_resnets.nets.folding import as_model
from keras_resnets.nets.layers import Conv2D, watching
from keras_resnets.nets.net import Folded, Net, net_of
from keras_resnets.unfamiliar import Detector

# In this order, which is also the alphabet's. Only a draft has the last, which sets its threshold.
OUTPUTS, UNFAMILIAR, DISTANCES = "outputs", "unfamiliar", "unfamiliar_distances"

Values = list[tuple[keras.Variable, Any]]


@dataclass(frozen=True)
class Served:
    """Attributes:
    net: The original, and `folded` what stands for it.
    described: The card, as the file may hold it.
    resizes: Whether the file takes images of any size.
    """

    net: Net
    folded: Folded
    detector: Detector | None
    described: dict[str, Any]
    resizes: bool = False

    def __post_init__(self) -> None:
        for layer in self.folded.layers:
            if isinstance(layer, Conv2D) and layer not in self.net.layers:
                layer.as_one_op = True

    @property
    def card(self) -> Card:
        return card_from(self.described)

    @property
    def input_shape(self) -> tuple[Any, ...]:
        return (None, *self.net.input_shape)

    def __call__(self, images: Tensor, values: Sequence[tuple[keras.Variable, Any]] = ()) -> dict[str, Tensor]:
        """`values` stand for the variables."""
        with keras.StatelessScope(values):
            outputs, features = self.folded.forward(images)
        if not self.detector:
            return {OUTPUTS: outputs}
        with keras.name_scope(UNFAMILIAR):
            distances = self.detector.distances(features)
            flags = keras.ops.cast(distances > self.detector.threshold, "float32")
        return {OUTPUTS: outputs, UNFAMILIAR: flags, DISTANCES: distances}

    def as_keras_model(self) -> keras.Model:
        """With its one output."""
        model = as_model(lambda images: self.folded.forward(images).outputs, self.net.input_shape, self.net.name)
        net_of(model).card = self.card
        return model

    def values(self) -> Values:
        variables = {id(variable): variable for layer in self.folded.layers for variable in layer.variables}
        return [(variable, variable.numpy()) for variable in variables.values()]

    def rounded(self, largest: int, images: np.ndarray) -> Values:
        """With each conv's kernel rounded to whole steps, of which a filter's largest weight has so many.

        The bias takes up the mean error that this makes on the images (Nagel et al., 2019), which is most of all error.
        """
        convs = [layer for layer in self.folded.layers if type(layer) in (Conv2D, keras.layers.Conv2D)]
        convs = [conv for conv in convs if conv.use_bias and not conv.lora_enabled]
        values = {id(variable): (variable, value) for variable, value in self.values()}
        for conv, means in self._mean_inputs(convs, images).items():
            kernel = conv.kernel.numpy()
            step = np.maximum(np.abs(kernel).max(axis=(0, 1, 2)) / largest, np.float32(1e-30))
            rounded = np.rint(kernel / step) * step
            by_filter = np.repeat(means.reshape(conv.groups, -1).T, conv.filters // conv.groups, axis=1)
            error = np.sum((rounded - kernel).sum(axis=(0, 1)) * by_filter, axis=0)
            values[id(conv.kernel)] = conv.kernel, rounded
            values[id(conv.bias)] = conv.bias, conv.bias.numpy() - error
        return list(values.values())

    def _mean_inputs(self, convs: list[keras.Layer], images: np.ndarray) -> dict[keras.Layer, np.ndarray]:
        means: dict[keras.Layer, np.ndarray] = {}
        for batch in np.array_split(images, -(-len(images) // 8)):
            with watching(convs) as inputs:
                self.folded.forward(keras.ops.array(batch, "float32"))
            for conv, x in inputs.items():
                share = np.float32(len(batch) / len(images))
                means[conv] = means.get(conv, 0) + share * keras.ops.mean(x, axis=(0, 1, 2)).numpy()
        return means

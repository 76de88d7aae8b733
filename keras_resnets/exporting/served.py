"""A model as it gets served: a function of TensorFlow's tensors, with batch norm folded and its weights fixed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import keras

from keras_resnets._backend.tensors import Tensor
from keras_resnets.metadata import Card
from keras_resnets.migration.models import card_from
from keras_resnets.nets.folding import as_model
from keras_resnets.nets.layers import Conv2D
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

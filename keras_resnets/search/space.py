"""The search space, as a keras-tuner hypermodel."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import keras_tuner

from keras_resnets.errors import UsageError, check_choice
from keras_resnets.nets.architecture import PLACEMENTS, SHORTCUT_SETTINGS, SHORTCUTS, expand, parse_name
from keras_resnets.nets.model import ResNet
from keras_resnets.recipes import PAPER_CIFAR
from keras_resnets.zoo.builders import build

SPACES = {"placement": ("placement",), "shortcut": ("shortcut",), "both": ("placement", "shortcut")}

# The settings are those of Table 1 in Identity Mappings, the best first.
CHOICES: dict[str, Sequence[Any]] = {
    "placement": tuple(PLACEMENTS),
    "shortcut": tuple(SHORTCUTS),
    "shortcut_scale": (0.5,),
    "branch_scale": (0.5, 1.0),
    "gate_bias": (-6.0, 0.0),
    "shortcut_dropout": (0.5,),
}


class ResNetHyperModel(keras_tuner.HyperModel):
    """Varies a net's placement and shortcut, for any keras-tuner tuner.

    `build` gives a model compiled with the papers' SGD and weight decay, and the metric `"accuracy"`.

    Args:
        model: The name of the net to vary, such as `"resnet20"`, or a dict of builder keywords.
        space: `"placement"`, `"shortcut"` or `"both"`. A shortcut's settings are active only with it.
        depths: Depths to search too.
        learning_rates: Learning rates to search too.
        choices: Other values for any hyperparameter, such as `{"gate_bias": [-7, -6, -5]}`.
        loss: The loss. The default takes labels as numbers.
        **options: Builder keywords for every trial, such as `input_shape` and `classes`.
    """

    def __init__(
        self,
        model: str | Mapping[str, Any] | ResNet = "resnet20",
        space: str = "both",
        *,
        depths: Sequence[int] | None = None,
        learning_rates: Sequence[float] | None = None,
        choices: Mapping[str, Sequence[Any]] | None = None,
        loss: Any = "sparse_categorical_crossentropy",
        **options: Any,
    ) -> None:
        super().__init__(name="resnet")
        check_choice("space", space, SPACES)
        self.base, self.loss = named_options(model) | options, loss
        for name in choices or {}:
            check_choice("hyperparameter", name, CHOICES)
        self.searched = [
            *SPACES[space],
            *(["depth"] if depths else []),
            *(["learning_rate"] if learning_rates else []),
        ]
        given = CHOICES | dict(choices or {}) | {"depth": depths or (), "learning_rate": learning_rates or ()}
        kinds = {"placement": str, "shortcut": str, "depth": int}
        self.choices = {
            name: list(dict.fromkeys(map(kinds.get(name, float), values))) for name, values in given.items()
        }
        for name in {"placement", "shortcut", "depth"} & set(self.searched):  # refuse a bad value before any trial
            for value in self.choices[name]:
                expand(
                    **{key: self.base[key] for key in self.base.keys() & {"depth", "family", "unit"}} | {name: value}
                )

    def sample(self, hp: keras_tuner.HyperParameters) -> dict[str, Any]:
        """Declare the hyperparameters, and give the values of the active ones."""
        values = {name: hp.Choice(name, self.choices[name]) for name in self.searched}
        for name in self.choices if "shortcut" in values else ():
            if owners := [shortcut for shortcut in self.choices["shortcut"] if name in SHORTCUTS[shortcut]]:
                values[name] = hp.Choice(name, self.choices[name], parent_name="shortcut", parent_values=owners)
        return {name: value for name, value in values.items() if value is not None}

    def build(self, hp: keras_tuner.HyperParameters) -> ResNet:
        values = self.sample(hp)
        rate = values.pop("learning_rate", PAPER_CIFAR.learning_rate)
        model = build(**self.base | values)
        for weight in model.trainable_weights:
            if weight.name == "kernel":
                weight.regularizer = keras.regularizers.L2(PAPER_CIFAR.weight_decay / 2)
        model.compile(keras.optimizers.SGD(rate, PAPER_CIFAR.momentum), self.loss, metrics=["accuracy"])
        return model


def named_options(model: str | Mapping[str, Any] | ResNet) -> dict[str, Any]:
    if isinstance(model, ResNet):
        return {key: value for key, value in model.architecture.keywords().items() if key not in SHORTCUT_SETTINGS}
    options = dict(model) if isinstance(model, Mapping) else parse_name(model) if isinstance(model, str) else None
    if not options:
        raise UsageError(f"A search builds new nets, so it needs a name such as resnet20, not {model!r}.")
    return options

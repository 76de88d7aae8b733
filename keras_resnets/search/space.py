"""The search space, as a keras-tuner hypermodel."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import keras_tuner

from keras_resnets._support.values import plain
from keras_resnets.errors import UsageError, check_choice
from keras_resnets.nets import names
from keras_resnets.nets.architecture import CHOICES, all_settings, expand, keyword_names, settings_of
from keras_resnets.nets.model import ResNet
from keras_resnets.recipes import PAPER_CIFAR
from keras_resnets.zoo.builders import build

SPACES = {"placement": ("placement",), "shortcut": ("shortcut",), "both": ("placement", "shortcut")}


class ResNetHyperModel(keras_tuner.HyperModel):
    """Varies a net's placement, its shortcut or any other of its keywords, for any keras-tuner tuner.

    `build` gives a model compiled with the papers' SGD and weight decay, and the metric `"accuracy"`.

    Args:
        model: The name of the net to vary, such as `"resnet20"`, or a dict of builder keywords.
        space: `"placement"`, `"shortcut"`, `"both"`, or any builder keywords, as in `"attention,norm"`. A
            variant's settings are active only with it.
        depths: Depths to search too.
        learning_rates: Learning rates to search too.
        choices: The values to try, such as `{"gate_bias": [-7, -6, -5]}` or `{"stages": [(1, 1, 1), (1, 3, 2)]}`.
            A keyword that is named here joins the space.
        loss: The loss. The default takes labels as numbers.
        **options: Builder keywords for every trial, such as `input_shape` and `classes`.
    """

    def __init__(
        self,
        model: str | Mapping[str, Any] | ResNet = "resnet20",
        space: str | Sequence[str] = "both",
        *,
        depths: Sequence[int] | None = None,
        learning_rates: Sequence[float] | None = None,
        choices: Mapping[str, Sequence[Any]] | None = None,
        loss: Any = "sparse_categorical_crossentropy",
        **options: Any,
    ) -> None:
        super().__init__(name="resnet")
        self.base, self.loss = named_options(model) | options, loss
        given = {"depth": depths or (), "learning_rate": learning_rates or ()} | dict(choices or {})
        settings, fields = all_settings(), _fields(space)
        for name in given:
            check_choice("hyperparameter", name, [*keyword_names(), "learning_rate"])
        extra = [name for name in given if len(given[name]) and name not in (*settings, *SPACES["both"])]
        self.searched = list(dict.fromkeys([*fields, *extra]))
        listed = dict.fromkeys([*SPACES["both"], *self.searched])
        defaults: dict[str, Any] = {name: CHOICES.get(name, ()) for name in listed}
        defaults |= {name: setting.values for name, (field, setting) in settings.items() if field in listed}
        self.choices = {
            name: list(
                dict.fromkeys(map(float, values) if name in (*settings, "learning_rate") else plain(list(values)))
            )
            for name, values in (defaults | given).items()
        }
        for name in self.searched:  # refuse a bad value before any trial
            if not self.choices[name]:
                raise UsageError(f"A search of {name} needs values to try, as in choices={{{name!r}: [...]}}.")
            for value in self.choices[name] if name != "learning_rate" else ():
                expand(**{k: v for k, v in self.keywords({name: value}).items() if k in keyword_names()})

    def sample(self, hp: keras_tuner.HyperParameters) -> dict[str, Any]:
        """Declare the hyperparameters, and give the values of the active ones."""
        values = {name: self._choose(hp, name) for name in self.searched}
        for name, (field, _) in all_settings().items():
            owners = [value for value in self.choices.get(field, ()) if name in settings_of(field, value)]
            if field in self.searched and owners:
                value = hp.Choice(name, self.choices[name], parent_name=field, parent_values=owners)
                values |= {} if value is None else {name: value}
        return values

    def _choose(self, hp: keras_tuner.HyperParameters, name: str) -> Any:
        """keras-tuner takes only numbers or texts, and all of one type."""
        values = self.choices[name]
        if {type(value) for value in values} in ({str}, {int}, {float}):
            return hp.Choice(name, values)
        by_label = {label_of(value): value for value in values}
        return by_label[hp.Choice(name, list(by_label))]

    def keywords(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """The builder's keywords for a variant. What it chooses replaces whatever the base implies for the same."""
        implied = {"stages"} if "depth" in values else {"depth"} if "stages" in values else set()
        implied |= {name for name, (field, _) in all_settings().items() if field in values}
        base = {key: value for key, value in self.base.items() if key not in implied}
        return base | {key: value for key, value in values.items() if key != "learning_rate"}

    def build(self, hp: keras_tuner.HyperParameters) -> ResNet:
        values = self.sample(hp)
        rate = values.get("learning_rate", PAPER_CIFAR.learning_rate)
        model = build(**self.keywords(values))
        for weight in model.trainable_weights:
            if weight.name == "kernel":
                weight.regularizer = keras.regularizers.L2(PAPER_CIFAR.weight_decay / 2)
        model.compile(keras.optimizers.SGD(rate, PAPER_CIFAR.momentum), self.loss, metrics=["accuracy"])
        return model


def label_of(value: Any) -> str:
    if isinstance(value, tuple):
        return "_".join(map(label_of, value))
    return f"{value:g}" if isinstance(value, float) else str(value)


def _fields(space: str | Sequence[str]) -> list[str]:
    words = [word.strip() for word in space.split(",")] if isinstance(space, str) else list(space)
    for word in words:
        check_choice("space", word, dict.fromkeys([*SPACES, *(k for k in keyword_names() if k not in all_settings())]))
    return [field for word in words for field in SPACES.get(word, (word,))]


def named_options(model: str | Mapping[str, Any] | ResNet) -> dict[str, Any]:
    if isinstance(model, ResNet):
        return model.architecture.keywords()
    options = dict(model) if isinstance(model, Mapping) else names.parse(model) if isinstance(model, str) else None
    if not options:
        near = f" Did you mean {' or '.join(found)}?" if (found := names.nearest(str(model))) else ""
        raise UsageError(f"A search builds new nets, so it needs a name such as resnet20, not {model!r}.{near}")
    return options

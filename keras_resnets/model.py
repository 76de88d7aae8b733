"""The Keras model that every builder returns, and how it is saved."""

import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from typing import Any

import keras
import numpy as np

from keras_resnets.architecture import MAX_DEPTH, STEMS, Architecture
from keras_resnets.chain import Chain
from keras_resnets.errors import UsageError, check_format
from keras_resnets.layers import Normalize, Tensor, register
from keras_resnets.transform import Transform
from keras_resnets.units import build_chain

MODEL_FORMAT = 1

# The fields that can change what a net computes without changing the shape of any weight.
_UNSEEN_FIELDS = (
    *("stages", "placement", "shortcut", "stride_on", "shortcut_scale", "branch_scale", "shortcut_dropout"),
    *("stochastic_depth", "active_units", "order", "deleted"),
)


@dataclass(frozen=True)
class Card:
    """What travels with a set of weights."""

    transform: Transform
    class_names: tuple[str, ...] | None = None
    licence: str | None = None

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Card":
        transform = Transform(**fields["transform"] | {"size": tuple(fields["transform"]["size"])})
        return cls(transform, tuple(fields["class_names"] or ()) or None, fields["licence"])


@register
class ResNet(keras.Model):
    """A flat, functional Keras model that also knows what it is.

    Attributes:
        architecture: The frozen `Architecture` that it was built from.
        chain: Its layers as stem, units and head.
    """

    def __init__(
        self,
        architecture: Architecture,
        card: Card | None = None,
        *,
        name: str | None = None,
        prefix: str = "",
        chain: Chain | None = None,
        images: Tensor = None,
    ) -> None:
        if keras.config.image_data_format() != "channels_last":
            raise UsageError('These models need image_data_format "channels_last" in the Keras configuration.')
        chain = chain or build_chain(architecture, prefix)
        if images is None:
            images = keras.Input(architecture.input_shape, name=f"{prefix}images")
        stages = chain.stages(images)
        with deep_recursion():
            name = name or _unique_name(architecture.name)
            super().__init__(inputs=images, outputs=chain.head(stages[-1]), name=name)
        self.architecture, self.chain, self.prefix = architecture, chain, prefix
        self.stage_outputs = stages
        stem = STEMS[architecture.stem]
        self.adopt(card or Card(Transform((stem.image_size, stem.image_size), stem.crop_fraction)))

    @property
    def class_names(self) -> list[str] | None:
        """The name of each output, if known."""
        return list(self.card.class_names) if self.card.class_names else None

    @class_names.setter
    def class_names(self, names: Sequence[str] | None) -> None:
        if names is not None and len(names) != self.architecture.classes:
            raise UsageError(f"The model has {self.architecture.classes} classes, not {len(names)}.")
        self.card: Card = replace(self.card, class_names=None if names is None else tuple(map(str, names)))

    @property
    def transform(self) -> Transform:
        """How an image is resized and cropped for this model."""
        return self.card.transform

    @property
    def licence(self) -> str | None:
        """The licence of the pretrained weights that it started from."""
        return self.card.licence

    @property
    def normalization(self) -> Normalize | None:
        return self.chain.stem[0] if isinstance(self.chain.stem[0], Normalize) else None

    @property
    def is_trained(self) -> bool:
        """Whether any training has gone into its weights. The first step moves every BN's averages."""
        first = next(layer for layer in self.layers if isinstance(layer, keras.layers.BatchNormalization))
        return bool(first.moving_mean.numpy().any())

    def normalize_with(self, mean: Any = None, std: Any = None) -> None:
        """Set the mean and standard deviation of each channel, given on a scale of 0 to 1."""
        if not self.normalization:
            raise UsageError("A model built with include_preprocessing=False has no mean or std.")
        for name, values in (("mean", mean), ("std", std)):
            if values is None:
                continue
            variable, values = getattr(self.normalization, name), np.asarray(values, "float32")
            if values.size not in (1, variable.shape[0]) or values.max() > 1 or (name == "std" and values.min() <= 0):
                raise UsageError(f"{name} needs one value from 0 to 1 for each channel, not {values}.")
            variable.assign(255 * np.resize(values, variable.shape))

    def unfreeze(self, batch_norm: bool = False) -> None:
        """Make the layers trainable. Unlike `trainable = True`, this leaves BN frozen unless asked."""
        self.trainable = True
        for layer in self.layers:
            if isinstance(layer, keras.layers.BatchNormalization):
                layer.trainable = batch_norm

    def adopt(self, card: Card) -> None:
        """Take what fits of a card: a fixed input shape decides the size, and names need a head to match."""
        net = self.architecture
        height, width = (own or other for own, other in zip(net.input_shape, card.transform.size, strict=False))
        names = card.class_names if net.include_top and len(card.class_names or ()) == net.classes else None
        self.card = Card(replace(card.transform, size=(height, width)), names, card.licence)

    def role(self, layer: keras.Layer) -> str:
        """A layer's name without the model's prefix."""
        return layer.name.removeprefix(self.prefix)

    def call(self, inputs: Tensor, training: bool | None = None, mask: Tensor = None) -> Tensor:
        if training and self.chain.sampler:
            # The flat graph can only multiply a dropped branch by zero. The chain does not run it.
            return self.chain(self._standardize_inputs(inputs)[0], training=True, skip=True)
        return super().call(inputs, training=training, mask=mask)

    # A model is saved as its architecture, not as its graph, which Keras could not load past 1,000 layers.

    def get_config(self) -> dict[str, Any]:
        return self.describe() | {
            "name": self.name,
            "prefix": self.prefix,
            "policy": self.chain.units[0].add.dtype_policy.name,
            "trainable": self.trainable,
            "frozen": [self.role(layer) for layer in self.layers if not layer.trainable],
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "ResNet":
        with global_policy(config["policy"]):
            model = cls(*read_description(config), name=config["name"], prefix=config["prefix"])
        model.trainable = config["trainable"]
        frozen = set(config["frozen"])
        for layer in model.layers:
            layer.trainable = model.role(layer) not in frozen
        return model

    def describe(self) -> dict[str, Any]:
        card = json.loads(json.dumps(asdict(self.card)))
        return {"format": MODEL_FORMAT, "architecture": self.architecture.to_json(), "card": card}

    def save_own_variables(self, store: Any) -> None:
        store["description"] = np.frombuffer(json.dumps(self.describe()).encode(), np.uint8)

    def load_own_variables(self, store: Any) -> None:
        if "description" in store:
            architecture, card = read_description(json.loads(bytes(store["description"])))
            self.check_fit(unseen_fields(architecture))
            self.adopt(card)

    def check_fit(self, trained_with: dict[str, Any]) -> None:
        """Refuse weights whose own graph computed something else."""
        own = unseen_fields(self.architecture)
        clashes = [f"{k}={v!r} (not {own[k]!r})" for k, v in trained_with.items() if own.get(k, v) != v]
        if clashes:
            raise UsageError(f"These weights belong to a net with {', '.join(clashes)}.")


def unseen_fields(net: Architecture) -> dict[str, Any]:
    return {name: getattr(net, name) for name in _UNSEEN_FIELDS if name != "stride_on" or net.unit == "bottleneck"}


def read_description(description: dict[str, Any]) -> tuple[Architecture, Card]:
    check_format("The model", description.get("format"), MODEL_FORMAT)
    return Architecture.from_json(description["architecture"]), Card.from_json(description["card"])


def require_ours(model: Any) -> ResNet:
    if not isinstance(model, ResNet):
        raise UsageError(
            f"This needs a model made by ResNetV1, ResNetV2, PlainNet or from_pretrained, not a "
            f"{type(model).__name__}. Use Keras' own fit, evaluate and predict for other models."
        )
    return model


def feature_pyramid(model: ResNet) -> keras.Model:
    """A model on the same weights whose outputs are `{"stage1": ..., "stage2": ..., ...}`.

    The last stage of a pre-activation net includes the final BN and ReLU.
    """
    outputs = {f"stage{number}": x for number, x in enumerate(require_ours(model).stage_outputs, 1)}
    with deep_recursion():
        return keras.Model(model.input, outputs, name=f"{model.name}_pyramid")


def _unique_name(stem: str) -> str:
    count = keras.backend.get_uid(f"keras_resnets.{stem}")
    return stem if count == 1 else f"{stem}_{count - 1}"


@contextmanager
def deep_recursion() -> Iterator[None]:
    """Keras walks a graph recursively, with a frame or two for each layer."""
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(limit + 20 * MAX_DEPTH)
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)


@contextmanager
def global_policy(name: str) -> Iterator[None]:
    before = keras.config.dtype_policy()
    keras.config.set_dtype_policy(name)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(before)


@contextmanager
def overriding(layers: Iterable[keras.Layer], **attributes: Any) -> Iterator[None]:
    """Give layers other attributes for a while, such as a `dtype_policy` to be traced with."""
    saved = [(layer, name, getattr(layer, name)) for layer in layers for name in attributes]
    try:
        for layer, name, _ in saved:
            setattr(layer, name, attributes[name])
        yield
    finally:
        for layer, name, value in saved:
            setattr(layer, name, value)

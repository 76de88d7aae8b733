"""The Keras model that every builder returns, and how it is saved."""

import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import keras
import numpy as np

from keras_resnets._backend.tensors import Tensor
from keras_resnets._support import files
from keras_resnets.data.card import Card
from keras_resnets.data.memory import Memory
from keras_resnets.data.transform import Transform
from keras_resnets.errors import UsageError, check_format
from keras_resnets.nets import changes as layer_changes
from keras_resnets.nets.architecture import MAX_DEPTH, STEMS, Architecture
from keras_resnets.nets.assembly import build_chain
from keras_resnets.nets.chain import Chain
from keras_resnets.nets.changes import Changes
from keras_resnets.nets.layers import Normalize, register

MODEL_FORMAT = 2

# The fields that can change what a net computes without changing the shape of any weight.
_UNSEEN_FIELDS = (
    *("stages", "placement", "shortcut", "stride_on", "shortcut_scale", "branch_scale", "shortcut_dropout"),
    *("test_factors", "order", "deleted"),
)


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
        changes: Changes | None = None,
    ) -> None:
        if keras.config.image_data_format() != "channels_last":
            raise UsageError('These models need image_data_format "channels_last" in the Keras configuration.')
        chain = chain or layer_changes.in_layers(build_chain(architecture, prefix), changes or {}, prefix)
        if images is None:
            images = keras.Input(architecture.input_shape, name=f"{prefix}images")
        stages = chain.stages(images)
        with deep_recursion():
            name = name or _unique_name(architecture.name)
            super().__init__(inputs=images, outputs=chain.head(stages[-1]), name=name)
        self.architecture, self.chain, self.prefix = architecture, chain, prefix
        self.stage_outputs = stages
        layer_changes.in_variables(chain, changes or {}, prefix)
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
        names = None if names is None else tuple(map(str, names))
        self.card: Card = replace(self.card, class_names=names, given=self.card.given | {"class_names"})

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
        return bool(self.card.memory or first.moving_mean.numpy().any())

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
            self.card = replace(self.card, given=self.card.given | {name})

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
        self.card = replace(card, transform=replace(card.transform, size=(height, width)), class_names=names)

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
        description = self.describe()
        layer_changes.check(self.chain, description["changes"], self.prefix)
        own = {"name": self.name, "prefix": self.prefix, "policy": self.policy, "trainable": self.trainable}
        return description | own | {"frozen": self.frozen}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "ResNet":
        with global_policy(config["policy"]):
            model = cls.from_description(config, name=config["name"], prefix=config["prefix"])
        model.trainable = config["trainable"]
        model.frozen = config["frozen"]
        layer_changes.in_variables(model.chain, config.get("changes", {}), model.prefix)
        return model

    @property
    def policy(self) -> str:
        return self.chain.units[0].add.dtype_policy.name

    @property
    def frozen(self) -> list[str]:
        """The roles of the layers that do not train."""
        return [self.role(layer) for layer in self.layers if not layer.trainable]

    @frozen.setter
    def frozen(self, roles: Sequence[str]) -> None:
        wanted = set(roles)
        for layer in self.layers:
            if layer.trainable == (self.role(layer) in wanted):
                layer.trainable = not layer.trainable

    def find_changes(self) -> Changes:
        with global_policy(self.policy):
            return layer_changes.find(self.chain, self.architecture, self.prefix)

    def describe(self) -> dict[str, Any]:
        own = {"architecture": self.architecture.to_json(), "card": self.card.to_json(), "changes": self.find_changes()}
        return {"format": MODEL_FORMAT} | own

    @classmethod
    def from_description(cls, description: dict[str, Any], **options: Any) -> "ResNet":
        return cls(*read_description(description), changes=description.get("changes"), **options)

    def save(self, filepath: Any, *arguments: Any, **options: Any) -> Any:
        """As in Keras, which would empty an earlier file before it learns that the model cannot be saved."""
        self.get_config()
        is_local = isinstance(filepath, str) and "://" not in filepath
        return super().save(str(files.as_path(filepath)) if is_local else filepath, *arguments, **options)

    def save_own_variables(self, store: Any) -> None:
        store["description"] = np.frombuffer(json.dumps(self.describe()).encode(), np.uint8)
        for part, digests in self.card.memory.digests.items():
            store[f"memory_{part}"] = digests

    def load_own_variables(self, store: Any) -> None:
        if "description" in store:
            description = json.loads(bytes(store["description"]))
            architecture, card = read_description(description)
            self.check_fit(unseen_fields(architecture))
            parts = [key for key in store.keys() if key.startswith("memory_")]  # noqa: SIM118
            digests = {key.removeprefix("memory_"): np.asarray(store[key]) for key in parts}
            self.adopt(replace(card, memory=Memory(digests, {} if description["format"] == 1 else None)))

    def check_fit(self, trained_with: dict[str, Any]) -> None:
        """Refuse weights whose own graph computed something else."""
        own = unseen_fields(self.architecture)
        clashes = [f"{k}={v!r} (not {own[k]!r})" for k, v in trained_with.items() if own.get(k, v) != v]
        if clashes and clashes[0].startswith("test_factors"):
            clashes = ["another stochastic_depth or active_units. Pass them to the builder, as weights="]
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

"""The Keras model that every builder returns, and how it is saved."""

import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import keras
import numpy as np

from keras_resnets._backend import private
from keras_resnets._backend.tensors import Tensor
from keras_resnets._support import files
from keras_resnets.errors import UsageError
from keras_resnets.images.transform import Transform
from keras_resnets.metadata import Card, Seen
from keras_resnets.migration.models import FORMAT, card_from, check_format, stored_card
from keras_resnets.nets import customizations as layer_customizations
from keras_resnets.nets.architecture import CHOICES, Architecture, expand, settings_of
from keras_resnets.nets.assembly import build_chain
from keras_resnets.nets.chain import Chain
from keras_resnets.nets.customizations import Customizations
from keras_resnets.nets.layers import NORM_LAYERS, Conv2D, Normalize, has_trained, register
from keras_resnets.nets.names import MAX_DEPTH
from keras_resnets.nets.stems import STEMS

# The fields that can change what a net computes without changing the shape of any weight.
_UNSEEN_FIELDS = (
    *("stages", "placement", "shortcut", "stem", "downsample", "stride_on", "anti_alias", "activation", "standardize"),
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
        customizations: Customizations | None = None,
    ) -> None:
        if keras.config.image_data_format() != "channels_last":
            raise UsageError('These models need image_data_format "channels_last" in the Keras configuration.')
        chain = chain or layer_customizations.in_layers(build_chain(architecture, prefix), customizations or {}, prefix)
        if images is None:
            images = keras.Input(architecture.input_shape, name=f"{prefix}images")
        stages = chain.stages(images)
        with deep_recursion():
            name = name or _unique_name(architecture.name)
            super().__init__(inputs=images, outputs=chain.head(stages), name=name)
        self.architecture, self.chain, self.prefix = architecture, chain, prefix
        self.stage_outputs = stages
        layer_customizations.in_variables(chain, customizations or {}, prefix)
        stem = STEMS[architecture.stem]
        self.adopt(card or Card(Transform((stem.image_size, stem.image_size), stem.crop_fraction)))

    @property
    def card(self) -> Card:
        """The first conv keeps it, so that it goes along into any model that is made from these layers."""
        card, arch = self._first_conv().card, self.architecture
        assert card
        return card.fitting(arch.input_shape, arch.classes if arch.include_top else None)

    def _first_conv(self) -> Conv2D:
        return next(step for step in self.chain.stem if isinstance(step, Conv2D))

    @property
    def class_names(self) -> list[str] | None:
        """The name of each output, if known."""
        return list(self.card.class_names) if self.card.class_names else None

    @class_names.setter
    def class_names(self, names: Sequence[str] | None) -> None:
        if names is not None and len(names) != self.architecture.classes:
            raise UsageError(f"The model has {self.architecture.classes} classes, not {len(names)}.")
        self.adopt(self.card.naming(names))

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
        return next((step for step in self.chain.stem if isinstance(step, Normalize)), None)

    @property
    def is_trained(self) -> bool:
        """Whether any training has gone into its weights."""
        norms = (layer for layer in self.chain.layers if isinstance(layer, NORM_LAYERS))
        return bool(self.card.seen) or has_trained(next(norms))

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
            self.adopt(replace(self.card, given=self.card.given | {name}))

    def unfreeze(self, batch_norm: bool = False) -> None:
        """Make the layers trainable. Unlike `trainable = True`, this leaves batch norm frozen unless asked."""
        self.trainable = True
        for layer in self.layers:
            if isinstance(layer, keras.layers.BatchNormalization):
                layer.trainable = batch_norm

    def adopt(self, card: Card) -> None:
        """Take a card, of which it shows what fits."""
        self._first_conv().card = card

    def role(self, layer: keras.Layer) -> str:
        """A layer's name without the model's prefix."""
        return layer.name.removeprefix(self.prefix)

    def call(self, inputs: Tensor, training: bool | None = None, mask: Tensor = None) -> Tensor:
        if training and self.chain.sampler:
            # The flat graph can only multiply a dropped branch by zero. The chain does not run it.
            images = private.first_input(self, inputs)
            return self.chain(images, True, lambda unit, x, factors: unit(x, True, factors, skip=True))
        return super().call(inputs, training=training, mask=mask)

    # A model is saved as its architecture, not as its graph, which Keras could not load past 1,000 layers.

    def get_config(self) -> dict[str, Any]:
        description = self.describe()
        layer_customizations.check(self.chain, description["changes"], self.prefix)
        own = {"name": self.name, "prefix": self.prefix, "policy": self.policy, "trainable": self.trainable}
        return description | own | {"frozen": self.frozen}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "ResNet":
        with global_policy(config["policy"]):
            model = cls.from_description(config, name=config["name"], prefix=config["prefix"])
        model.trainable = config["trainable"]
        model.frozen = config["frozen"]
        layer_customizations.in_variables(model.chain, config.get("changes", {}), model.prefix)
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

    def find_customizations(self) -> Customizations:
        with global_policy(self.policy):
            return layer_customizations.find(self.chain, self.architecture, self.prefix)

    def describe(self) -> dict[str, Any]:
        own = {
            "architecture": self.architecture.keywords(),
            "card": stored_card(self._card_without_images()),
            "changes": self.find_customizations(),
        }
        return json.loads(json.dumps({"format": FORMAT} | own))

    def _card_without_images(self) -> Card:
        """What it knows of images is saved with the weights, and is no part of a net that is built from its config."""
        return replace(self.card, seen=Seen(), detector=None)

    @classmethod
    def from_description(cls, description: dict[str, Any], **options: Any) -> "ResNet":
        return cls(*read_description(description), customizations=description.get("changes"), **options)

    def save(self, filepath: Any, *arguments: Any, **options: Any) -> Any:
        """As in Keras, which would empty an earlier file before it learns that the model cannot be saved."""
        if str(filepath).endswith((".h5", ".hdf5")):
            raise UsageError(f"Keras could not load {filepath} again. Save it as .keras, or use save_weights.")
        self.get_config()
        is_local = isinstance(filepath, str) and "://" not in filepath
        return super().save(str(files.as_path(filepath)) if is_local else filepath, *arguments, **options)

    def save_own_variables(self, store: Any) -> None:
        store["description"] = np.frombuffer(json.dumps(self.describe()).encode(), np.uint8)

    def load_own_variables(self, store: Any) -> None:
        if "description" in store:
            description = json.loads(bytes(store["description"]))
            architecture, card = read_description(description)
            self.check_fit(unseen_fields(architecture))
            self.adopt(card)

    def check_fit(self, trained_with: dict[str, Any]) -> None:
        """Refuse weights whose own graph computed something else."""
        own = unseen_fields(self.architecture)
        clashes = [f"{k}={v!r} (not {own[k]!r})" for k, v in trained_with.items() if own.get(k, v) != v]
        if clashes and clashes[0].startswith("test_factors"):
            clashes = ["another stochastic_depth or active_units. Pass them to the builder, as weights="]
        if clashes:
            raise UsageError(f"These weights belong to a net with {', '.join(clashes)}.")


def unseen_fields(arch: Architecture) -> dict[str, Any]:
    idle = {"stride_on": "bottleneck" not in arch.unit, "downsample": arch.shortcut in ("none", "conv")}
    settings = {name: s for field in CHOICES for name, s in settings_of(field, getattr(arch, field)).items()}
    names = [*_UNSEEN_FIELDS, *(name for name, setting in settings.items() if not setting.only_at_start)]
    return {name: getattr(arch, name) for name in names if not idle.get(name)}


def read_description(description: dict[str, Any]) -> tuple[Architecture, Card]:
    check_format("The model", description.get("format"))
    return expand(**description["architecture"]), card_from(description["card"])


def require_ours(model: Any) -> ResNet:
    if not isinstance(model, ResNet):
        raise UsageError(
            f"This needs a model made by ResNetV1, ResNetV2, PlainNet or from_pretrained, and "
            f"not a {type(model).__name__}. Other models work in train, evaluate, predict and export."
        )
    return model


def feature_pyramid(model: ResNet) -> keras.Model:
    """A model on the same weights whose outputs are `{"stage1": ..., "stage2": ..., ...}`.

    The last stage of a pre-activation net includes the final batch norm and ReLU.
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

"""Any Keras model from pixels to one output, as the commands see it. Our own nets add what a chain allows."""

import hashlib
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial, reduce
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from keras_resnets._backend.private import parts_of
from keras_resnets._backend.tensors import Tensor
from keras_resnets.errors import UsageError
from keras_resnets.images.transform import Transform
from keras_resnets.metadata import Card, Seen
from keras_resnets.migration.models import load_card, save_card
from keras_resnets.nets import folding
from keras_resnets.nets.chain import Chain, Visit, features_of, pooled
from keras_resnets.nets.layers import NORM_LAYERS, Conv2D, has_trained, overriding, watching
from keras_resnets.nets.model import ResNet, deep_recursion
from keras_resnets.unfamiliar import Detector

CARD = "keras_resnets_card"  # the attribute of a user's model that holds its card, and its group in the weights
_ATTRIBUTES = (CARD, "class_names", "transform")  # that a card gives it
_LEARNED = "_keras_resnets_learned"  # the same card on its first layer, for any model that is made from its layers
_OUR_LAYER = re.compile(r"(?:^|_)(?:normalize$|stem_|final_|stage(\d+)_unit\d+_)")
_MOST_FEATURES = 8192
_NORMALISING = (keras.activations.softmax, keras.activations.log_softmax)


class Result(NamedTuple):
    outputs: Tensor
    features: Tensor  # which is `None` for a model that does not end with a dense layer


class Folded(NamedTuple):
    """A model for inference only, as a function of images, and the layers that it runs."""

    forward: Callable[[Tensor], Result]
    layers: list[keras.Layer]

    @classmethod
    def of(cls, chain: Chain, logits: bool = False) -> "Folded":
        return cls(partial(_through, chain, chain.logits if logits else chain.head), chain.layers)


class _CardHolder(keras.Layer):
    """Keras saves the variables of any layer that is an attribute of a model, and ignores them where there is none."""

    def __init__(self, card: Card) -> None:
        super().__init__(name=CARD)
        self.card = card

    def save_own_variables(self, store: Any) -> None:
        save_card(self.card, store)

    def load_own_variables(self, store: Any) -> None:
        self.card = load_card(store) or self.card


class Net:
    """A Keras model that takes pixels from 0 to 255."""

    chain: Chain | None = None

    def __init__(self, model: keras.Model) -> None:
        self.model = model

    @property
    def name(self) -> str:
        """Without the number by which Keras tells the models of one process apart."""
        return re.sub(r"_\d+$", "", self.model.name)

    @cached_property
    def input_shape(self) -> tuple[Any, ...]:
        shape = getattr(self.model, "input_shape", None) or (self.model.get_build_config() or {}).get("input_shape")
        if not shape:
            raise UsageError("The model does not know its input. Begin it with keras.Input, or call it once on images.")
        if not isinstance(shape, tuple | list) or len(shape) != 4 or not isinstance(shape[3], int):
            raise UsageError(f"The model must take one batch of (height, width, channels), and not {shape}.")
        return tuple(shape[1:])

    @property
    def takes_any_size(self) -> bool:
        return self.input_shape[:2] == (None, None)

    @cached_property
    def output_shape(self) -> tuple[Any, ...]:
        with deep_recursion():
            output = self.model(keras.Input(self.input_shape))
        if not keras.backend.is_keras_tensor(output):
            raise UsageError(f"The model must have one output, not a {type(output).__name__} of them.")
        return tuple(output.shape[1:])

    @property
    def classes(self) -> int:
        if len(self.output_shape) != 1:
            raise UsageError(f"This needs a model that gives a number for each class, not maps of {self.output_shape}.")
        return self.output_shape[0]

    @cached_property
    def layers(self) -> list[keras.Layer]:
        """All of them, in order, with a layer of layers after its parts."""

        def walk(layer: keras.Layer) -> Iterator[keras.Layer]:
            for part in parts_of(layer):
                yield from walk(part)
            yield layer

        return list(dict.fromkeys(walk(self.model)))

    @cached_property
    def backbone(self) -> dict[keras.Layer, int]:
        """The layers before the head, with the stage of each. The stem, and all of a foreign backbone, is stage 0."""
        matches = [_OUR_LAYER.search(layer.name) for layer in self.layers]
        ends = [i + 1 for i, match in enumerate(matches) if match]
        ends = ends or [
            i + 1 for i, layer in enumerate(self.layers) if isinstance(layer, NORM_LAYERS) and has_trained(layer)
        ]
        ends = ends or [self.layers.index(self.last_weighted)]
        stages = np.maximum.accumulate([int((match and match[1]) or 0) for match in matches]).tolist()
        return dict(zip(self.layers[: ends[-1]], stages, strict=False))

    @property
    def body(self) -> list[keras.Layer]:
        """The layers that can follow a dtype policy. A head, and any layer of the user's own, keeps the one it has."""
        ours = (layer for layer in self.backbone if _OUR_LAYER.search(layer.name) and not layer.quantization_mode)
        return [layer for layer in ours if not isinstance(layer, keras.Model)]

    @cached_property
    def leaves(self) -> set[keras.Layer]:
        """The layers that have weights, and no layers of their own."""
        return {layer for layer in self.layers if layer.weights and not parts_of(layer)}

    @property
    def norms(self) -> list[keras.Layer]:
        return [layer for layer in self.layers if isinstance(layer, keras.layers.BatchNormalization)]

    @property
    def weights(self) -> list[keras.Variable]:
        return list({id(weight): weight for layer in self.layers for weight in layer.weights}.values())

    def trainable_weights(self) -> list[keras.Variable]:
        return self.model.trainable_weights

    @property
    def is_trained(self) -> bool:
        return bool(self.card.seen) or any(
            has_trained(layer) for layer in self.layers if isinstance(layer, NORM_LAYERS)
        )

    @property
    def card(self) -> Card:
        """The one that we gave it, or else what its backbone's says. It remembers whatever any part of it learned."""
        inner = list(self._keepers.values())
        if holder := getattr(self.model, CARD, None):
            card = holder.card
        elif inner:
            is_whole = self.last_weighted.name.endswith("classifier") and self.last_weighted not in self.backbone
            card = inner[0] if is_whole else inner[0].headless()
        else:
            card = Card(Transform((224, 224)))
        if (names := getattr(self.model, "class_names", None)) is not None:
            card = card.naming(names)
        parts = [*inner, *(vars(layer)[_LEARNED] for layer in self.layers if _LEARNED in vars(layer))]
        seen = reduce(Seen.including, (part.seen for part in parts), card.seen)
        group = next((part.group for part in (card, *parts) if part.group), "")
        return replace(card.fitting(self.input_shape, self.output_shape[-1]), seen=seen, group=group)

    @card.setter
    def card(self, card: Card) -> None:
        # Past Keras' own __setattr__, which would make the holder one of the model's layers.
        names = card.class_names and list(card.class_names)
        vars(self.model).update(zip(_ATTRIBUTES, (_CardHolder(card), names, card.transform), strict=True))
        for layer, own in self._keepers.items():
            layer.card = replace(own, seen=card.seen, group=card.group)
        vars(self._first_weighted)[_LEARNED] = card

    @property
    def _keepers(self) -> dict[Conv2D, Card]:
        return {layer: layer.card for layer in self.layers if isinstance(layer, Conv2D) and layer.card}

    @property
    def _first_weighted(self) -> keras.Layer:
        return next((layer for layer in self.layers if layer in self.leaves), self.model)

    @property
    def last_weighted(self) -> keras.Layer:
        return next((layer for layer in reversed(self.layers) if layer in self.leaves), self.model)

    @cached_property
    def _last_operations(self) -> list[Any]:
        """The last two of the innermost graph that the output comes from."""
        last = [self.model]
        while operations := getattr(last[-1], "operations", None) or (
            isinstance(last[-1], keras.Sequential) and last[-1].layers
        ):
            last = list(operations[-2:])
        return last

    @cached_property
    def _last(self) -> keras.Layer | None:
        """The layer whose own activation gives the output, if the graph shows one."""
        return layer if callable(getattr(layer := self._last_operations[-1], "activation", None)) else None

    @property
    def _ends_in_sigmoid(self) -> bool:
        """As an operation of `keras.ops`, which cannot be taken off."""
        return type(self._last_operations[-1]).__name__ == "Sigmoid"

    @cached_property
    def gives_probabilities(self) -> bool:
        """Whether its outputs are probabilities as they are, and not logits or logarithms."""
        if self._last and self._last.activation is not keras.activations.linear:
            return self._last.activation is not keras.activations.log_softmax
        if self._ends_in_sigmoid:
            return True
        size = (2, *self.card.transform.size, self.input_shape[2])
        images = np.random.default_rng(0).uniform(0, 255, size).astype("float32")
        found = ops.convert_to_numpy(self.model(images, training=False))
        return bool((found >= 0).all() and np.allclose(found.astype(float).sum(axis=-1), 1, atol=0.02))

    @property
    def has_features(self) -> bool:
        """A chain's are `features_of` its stages. Another model's are what its last dense layer is given."""
        return isinstance(self.last_weighted, keras.layers.Dense) and not self.last_weighted.quantization_mode

    @property
    def has_few_features(self) -> bool:
        """Few enough to fit a model on, as those of a flattened map are not."""
        return self.has_features and (bool(self.chain) or self.last_weighted.kernel.shape[0] <= _MOST_FEATURES)

    @property
    def features_digest(self) -> str:
        """It changes with the features. A few values of each weight show whether it has been trained on."""
        digest = hashlib.sha256(repr((bool(self.chain), self.card.transform.size)).encode())
        for layer in self.layers[: self.layers.index(self.last_weighted)]:
            for weight in layer.weights if layer in self.leaves else ():
                digest.update(np.asarray(weight.numpy()).flat[:: 1 + int(np.prod(weight.shape)) // 64].tobytes())
        return digest.hexdigest()[:16]

    @property
    def detector(self) -> Detector | None:
        """The card's, unless the weights have changed since it was fitted, as they do under Keras' own `fit`."""
        detector = self.card.detector
        return detector if detector and self.has_features and detector.weights == self.features_digest else None

    def forward(self, images: Tensor, training: bool = False, visit: Visit | None = None) -> Result:
        """Only a chain has units to `visit`."""
        with watching([self.last_weighted] if self.has_features else []) as inputs:
            outputs = self.model(images, training=training)
        return Result(outputs, pooled(inputs[self.last_weighted]) if inputs else None)

    def logits(self, images: Tensor, training: bool, visit: Visit | None = None) -> Result:
        """`forward` without the last activation."""
        removable = self._last and self._last.activation in (*_NORMALISING, keras.activations.sigmoid)
        with overriding([self._last] if removable else [], activation=keras.activations.linear):
            outputs, features = self.forward(images, training, visit)
        outputs = ops.cast(outputs, "float32")
        if self.gives_probabilities and not removable:
            outputs = ops.log(outputs + 1e-30) - (ops.log(1 - outputs + 1e-7) if self._ends_in_sigmoid else 0)
        return Result(outputs, features)

    @property
    def activation(self) -> str | None:
        """The name of the last activation, as far as it can be told."""
        if self._last and self._last.activation is not keras.activations.linear:
            return getattr(self._last.activation, "__name__", None)
        return "sigmoid" if self._ends_in_sigmoid else "softmax" if self.gives_probabilities else None

    @property
    def head(self) -> keras.layers.Dense | None:
        """The dense layer that gives the logits, if scaling its kernel and bias scales them."""
        head, last = self.last_weighted, self._last_operations
        if not isinstance(head, keras.layers.Dense) or head.lora_enabled or head.quantization_mode or not head.use_bias:
            return None
        is_followed = last[:-1] == [head] and isinstance(last[-1], keras.layers.Activation | keras.layers.Softmax)
        return head if last[-1:] == [head] or (is_followed and head.activation is keras.activations.linear) else None

    def folded(self, policy: str = "float32", stock: bool = False) -> keras.Model:
        """A model for inference only, with the batch norms of our nets folded. `stock` leaves none of our classes."""
        return folding.fold_model(self.model, policy, stock)

    def for_inference(self, policy: str = "float32", stock: bool = False, logits: bool = False) -> Folded:
        copy = Net(self.folded(policy, stock))
        copy.gives_probabilities = self.gives_probabilities
        return Folded(partial(copy.logits if logits else copy.forward, training=False), copy.layers)

    @contextmanager
    def undone_on_error(self) -> Iterator[None]:
        """If an exception passes, the model gets back the weights and the card that it has now."""
        values = [(weight, weight.numpy()) for weight in self.weights]
        cards = self._keepers
        places = [(vars(self._first_weighted), _LEARNED), *((vars(self.model), name) for name in _ATTRIBUTES)]
        attributes = [(own, name, own[name]) for own, name in places if name in own]
        try:
            yield
        except BaseException:
            for weight, value in values:
                weight.assign(value)
            for layer, card in cards.items():
                layer.card = card
            for own, name in places:
                own.pop(name, None)
            for own, name, attribute in attributes:
                own[name] = attribute
            raise

    @contextmanager
    def in_float32(self) -> Iterator[None]:
        others = [layer for layer in self.layers if layer.compute_dtype != "float32" and not layer.quantization_mode]
        with overriding(others, dtype_policy="float32"):
            yield

    def save(self, path: Path) -> None:
        with self.in_float32():
            self.model.save(path)


class ChainNet(Net):
    model: ResNet
    chain: Chain

    def __init__(self, model: ResNet) -> None:
        super().__init__(model)
        self.chain = model.chain
        self.input_shape, self.output_shape = model.architecture.input_shape, model.output_shape[1:]
        self.layers, self._last_operations = self.chain.layers, self.chain.layers[-1:]

    @property
    def name(self) -> str:
        return self.model.architecture.name

    @property
    def classes(self) -> int:
        if not (self.model.architecture.include_top and self.model.architecture.include_preprocessing):
            raise UsageError("This needs a model with include_top=True and include_preprocessing=True.")
        return self.model.architecture.classes

    @property
    def body(self) -> list[keras.Layer]:
        return self.chain.body

    def trainable_weights(self) -> list[keras.Variable]:
        return [weight for layer in self.layers for weight in layer.trainable_weights]

    @property
    def is_trained(self) -> bool:
        return self.model.is_trained

    @property
    def card(self) -> Card:
        return self.model.card

    @card.setter
    def card(self, card: Card) -> None:
        self.model.adopt(card)

    @cached_property
    def gives_probabilities(self) -> bool:
        last = self.chain.classifier
        return last is not None and last.activation not in (
            None,
            keras.activations.linear,
            keras.activations.log_softmax,
        )

    @property
    def takes_any_size(self) -> bool:
        return self.model.architecture.takes_any_size

    @property
    def has_features(self) -> bool:
        return True

    def forward(self, images: Tensor, training: bool = False, visit: Visit | None = None) -> Result:
        return _through(self.chain, self.chain.head, images, training, visit)

    def logits(self, images: Tensor, training: bool, visit: Visit | None = None) -> Result:
        return _through(self.chain, self.chain.logits, images, training, visit)

    def for_inference(self, policy: str = "float32", stock: bool = False, logits: bool = False) -> Folded:
        """It needs no graph, which takes long to lay out."""
        return Folded.of(folding.fold(self.chain, policy, stock), logits)


def _through(
    chain: Chain, head: Callable[..., Tensor], images: Tensor, training: bool = False, visit: Visit | None = None
) -> Result:
    stages = chain.stages(images, training, visit)
    return Result(head(stages), None if training else features_of(stages))


def net_of(model: Any) -> Net:
    if not isinstance(model, keras.Model):
        raise UsageError(f"A model is a name, a path or a keras.Model, not a {type(model).__name__}.")
    return ChainNet(model) if isinstance(model, ResNet) else Net(model)

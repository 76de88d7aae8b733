"""A set of trained weights with all that is known of them, and loading it strictly into a model."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from keras_resnets.errors import UsageError, some
from keras_resnets.metadata import Card
from keras_resnets.nets.architecture import Architecture
from keras_resnets.nets.customizations import Customizations
from keras_resnets.nets.layers import IMAGENET_MEAN, IMAGENET_STD
from keras_resnets.nets.model import ResNet, unseen_fields
from keras_resnets.weights.naming import Namer


@dataclass(frozen=True)
class Trained:
    """Trained weights, wherever they came from.

    Attributes:
        tensors: In Keras' layout, under their source's names.
        name: From a layer's role and a variable's name to the name of its tensor.
        trained_with: The fields of `Architecture` that the shapes cannot show, and a model must share.
        options: The builder's keywords for the source's own net, if it describes one.
    """

    source: str
    tensors: dict[str, np.ndarray]
    name: Namer
    trained_with: dict[str, Any]
    options: dict[str, Any] = field(default_factory=dict)
    card: Card | None = None
    mean: Any = IMAGENET_MEAN
    std: Any = IMAGENET_STD
    customizations: Customizations = field(default_factory=dict)

    @property
    def classes(self) -> int | None:
        bias = self.tensors.get(self.name("classifier", "bias"))
        return None if bias is None else len(bias)

    @property
    def head(self) -> str:
        return self.options.get("head", Architecture.head)

    def licensed(self, licence: str) -> "Trained":
        return replace(self, card=self.card and replace(self.card, licence=licence))

    def complete(self, arch: Architecture, given: Collection[str]) -> Architecture:
        """The architecture with these weights' classes and input shape, unless the caller gave others."""
        if "classes" not in given and self.classes:
            arch = replace(arch, classes=self.classes)
        if "head" not in given:
            arch = replace(arch, head=self.head)
        stem = self.tensors.get(self.name("stem_conv", "kernel"))
        if "input_shape" not in given and stem is not None and stem.ndim == 4:
            size = self.card.transform.size if self.card and arch.include_top else arch.input_shape[:2]
            arch = replace(arch, input_shape=(*size, stem.shape[2]))
        if "input_scale" not in given and None not in arch.input_shape:
            arch = replace(arch, input_scale=self.options.get("input_scale", 1.0))
        # The chance of dropping a branch is a matter of training. What the weights compute stays as it was.
        factors = self.trained_with.get("test_factors", (1.0,) * len(arch.survival))
        is_usual = factors == arch.survival or len(factors) != len(arch.survival)
        return replace(arch, branch_factors=() if is_usual else factors)

    def customizations_for(self, arch: Architecture, keep_head: bool = True) -> Customizations:
        """The changes to the source's layers, as far as this net has the same ones."""
        same_activation = arch.classifier_activation == self.options.get("classifier_activation")
        customizations = {role: change for role, change in self.customizations.items() if role != "classifier"}
        if keep_head and arch.classes == self.classes and (head := self.customizations.get("classifier")):
            config = {key: value for key, value in head["config"].items() if key != "activation" or same_activation}
            customizations["classifier"] = head | {"config": config}
        return customizations

    def load_into(self, model: ResNet, mean: Any = None, std: Any = None, keep_head: bool = True) -> None:
        """Fill every variable from a tensor and use every tensor, apart from a head for other classes."""
        model.check_fit(self.trained_with)
        arch = model.architecture
        keep_head = keep_head and arch.include_top and (arch.classes, arch.head) == (self.classes, self.head)
        head = self.name("classifier", "bias").removesuffix("bias")
        given = {name for name, value in (("mean", mean), ("std", std)) if value is not None}
        variables = {
            self.name(model.role(layer), weight.name): weight
            for layer in model.layers
            for weight in (layer.weights if layer is not model.normalization else ())
        }
        variables, tensors = (
            {name: value for name, value in named.items() if keep_head or not name.startswith(head)}
            for named in (variables, self.tensors)
        )
        mean, std = (np.asarray(own if given is None else given) for own, given in ((self.mean, mean), (self.std, std)))
        mean, std = self._adapt_stem(tensors, arch.input_shape[2], mean, std)
        self._check(variables, tensors, arch.name)
        if model.normalization:
            model.normalize_with(mean, std)
        for name, variable in variables.items():
            variable.assign(tensors[name])
        if self.card:
            model.adopt(replace(self.card if keep_head else self.card.headless(), given=self.card.given | given))

    def _check(self, variables: dict[str, Any], tensors: dict[str, np.ndarray], arch: str) -> None:
        problems = {
            "Missing from the file": [name for name in variables if name not in tensors],
            "Unused in the file": sorted(tensors.keys() - variables.keys()),
            "Of another shape": [
                f"{name} {tensors[name].shape} for {variable.shape}"
                for name, variable in variables.items()
                if name in tensors and tensors[name].shape != variable.shape
            ],
        }
        if lines := [f"{problem}: {some(names, 30)}" for problem, names in problems.items() if names]:
            raise UsageError("\n  ".join([f"{self.source} does not fit {arch}.", *lines]))

    def _adapt_stem(self, tensors: dict[str, np.ndarray], channels: int, mean: Any, std: Any) -> tuple[Any, Any]:
        """Rewrite the stem for another number of channels. Gives their mean and std.

        The new stem acts as the old one would on a mix of the new channels: one grey channel stands for all
        colours, and more than three take turns as red, green and blue.
        """
        key = self.name("stem_conv", "kernel")
        if key not in tensors or tensors[key].ndim != 4 or (old := tensors[key].shape[2]) == channels:
            return mean, std
        mean, std = np.resize(mean, old), np.resize(std, old)
        uses = np.arange(old)[:, None] % channels == np.arange(channels)[None, :] % old
        mix = uses / uses.sum(axis=1, keepdims=True)
        new_mean, new_std = mean @ uses / uses.sum(axis=0), std @ uses / uses.sum(axis=0)
        kernel = tensors[key]
        tensors[key] = np.einsum("hwko,kc->hwco", kernel, mix * new_std / std[:, None]).astype(np.float32)
        # What the means leave over is a constant away from the borders, and the stem's batch norm can take it up.
        if (average := self.name("stem_bn", "moving_mean")) in tensors:
            tensors[average] = tensors[average] - np.einsum("hwko,k->o", kernel, (mix @ new_mean - mean) / std)
        return new_mean, new_std


def trained_of(model: ResNet, source: str = "The model") -> Trained:
    arch, name = model.architecture, "{}/{}".format
    tensors = {
        name(model.role(layer), weight.name): weight.numpy()
        for layer in model.layers
        for weight in (layer.weights if layer is not model.normalization else ())
    }
    statistics = {w.name: w.numpy() / 255 for w in model.normalization.weights} if model.normalization else {}
    known = (unseen_fields(arch), arch.keywords(), model.card)
    return Trained(source, tensors, name, *known, **statistics, customizations=model.find_customizations())

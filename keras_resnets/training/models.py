"""The model that a run starts from, fitted to its data. The caller's own is never changed here."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_resnets import recipes
from keras_resnets.data import Data
from keras_resnets.errors import DownloadError, UsageError, check_count
from keras_resnets.images.formats import Header
from keras_resnets.inference import labels
from keras_resnets.nets.architecture import MAX_IMAGE_SIZE, expand
from keras_resnets.nets.model import ResNet
from keras_resnets.nets.net import CARD, Net, net_of
from keras_resnets.tasks import Task
from keras_resnets.training.plan import MANY_IMAGES
from keras_resnets.weights.trained import trained_of
from keras_resnets.zoo.builders import build, from_pretrained
from keras_resnets.zoo.catalogue import CATALOGUE
from keras_resnets.zoo.loading import keywords_of, load_model

SMALL_IMAGE = 64  # up to here, the CIFAR nets and stem suit
PHOTO_NET, PHOTO_SIZE = "resnet18", 224
_CIFAR = ({"train": 50_000, "test": 10_000}, (32, 32))  # its splits, and the size of its images

ImageSize = int | tuple[int, int] | str


class Profile(NamedTuple):
    """What some data asks of a model."""

    name: str
    classes: tuple[str, ...]
    named: bool
    task: Task
    images: int  # in the training split
    headers: list[Header]  # of a sample
    channels: int
    size: tuple[int, int]  # for a new net
    is_whole: bool  # the images have that size already
    asked_size: tuple[int, int] | None
    suits_imagenet_weights: bool
    is_benchmark: bool  # whose splits the papers took as they are
    head: str | None = None  # which a trained net must get

    @classmethod
    def of(cls, data: Data, image_size: ImageSize | None) -> "Profile":
        asked = None if image_size is None else _height_and_width(image_size)
        headers = data.headers()
        sizes = {(header.height, header.width) for header in headers}
        common = sizes.pop() if len(sizes) == 1 else None
        side = int(np.median([min(header[:2]) for header in headers]))
        size = asked or (common if common and max(common) <= 256 else (min(side, PHOTO_SIZE), min(side, PHOTO_SIZE)))
        counts = {name: len(split) for name, split in data.splits.items()}
        return cls(
            data.name,
            data.classes,
            data.named,
            data.task,
            counts["train"],
            headers,
            data.channels(headers),
            size,
            is_whole=size == common,
            asked_size=asked,
            suits_imagenet_weights=max(common or (side,)) > SMALL_IMAGE and not data.is_public,
            is_benchmark=data.is_public or (counts, common) == _CIFAR,
        )

    @property
    def suits_cpu_replicas(self) -> bool:
        return max(self.size) <= SMALL_IMAGE and self.images >= MANY_IMAGES

    @property
    def name_from_scratch(self) -> str:
        """That of the default net without weights."""
        return expand(**self.keywords(None)).name

    def size_for(self, net: Net) -> tuple[int, int]:
        """A user's model may leave its height and width open. It then keeps those that it was trained at."""
        knows_size = net.chain or hasattr(net.model, CARD) or net.is_trained
        size = self.asked_size or (net.card.transform.size if knows_size else self.size)
        return net.input_shape[0] or size[0], net.input_shape[1] or size[1]

    def fits(self, outputs: int) -> bool:
        return self.task.classes_of(outputs) == len(self.classes)

    def keywords(self, own: dict[str, Any] | None) -> dict[str, Any]:
        """The builder's keywords for a new net. The caller's own come first."""
        small = max(self.size) <= SMALL_IMAGE
        fitted: dict[str, Any] = {"input_shape": (*self.size, self.channels), "classes": len(self.classes)}
        fitted["classifier_activation"] = self.task.activations[0]
        return fitted | ({"stem": "cifar"} if small else {}) | (own or {"depth": 20 if small else 18})


def _height_and_width(size: Any) -> tuple[int, int]:
    if isinstance(size, str):
        size = [int(side) if side.strip().isdecimal() else side for side in size.lower().split("x")]
    sides = list(size) if isinstance(size, Iterable) else [size]
    if len(sides) not in (1, 2):
        raise UsageError(f"image_size is one number, or a height and a width such as 128x256, and not {size}.")
    for side in sides:
        check_count("image_size", side, high=MAX_IMAGE_SIZE)
    return int(sides[0]), int(sides[-1])


def choose_model(model: Any, weights: Any, profile: Profile) -> Net:
    """A model that fits the data. It is the caller's own if that fits as it is."""
    keywords = keywords_of(model, weights)
    if weights is None and (model is None or (keywords and not keywords.get("weights"))):
        net = net_of(_new(keywords, profile))
    else:
        if model is None and weights in CATALOGUE:
            model = next(iter(CATALOGUE[weights]))
        start = from_pretrained(weights) if model is None else load_model(model, weights)
        net = net_of(_refit(start, profile)) if isinstance(start, ResNet) else _users(start, profile)
    if not profile.fits(net.classes):
        raise UsageError(f"{profile.name} has {len(profile.classes)} classes, and the model {net.classes} outputs.")
    _check_ending(net, profile.task)
    if any(layer.quantization_mode for layer in net.layers):
        raise UsageError("A quantised model cannot be trained. Train the float one, and quantise the result.")
    return net


def pretrained_for_photos(profile: Profile) -> Net:
    try:
        return choose_model(PHOTO_NET, "imagenet", profile)
    except DownloadError as error:
        advice = "Photos are fine-tuned from ImageNet weights by default. To train from scratch, pass --weights none."
        raise UsageError(f"{advice} {error}") from error


def needs_of(net: Net, size: tuple[int, int]) -> recipes.Needs:
    """What a recipe is fitted to. A user's model counts as the v2 net of its size, which every recipe treats gently."""
    if isinstance(net.model, ResNet):
        return net.model.architecture
    shape = (*size, net.input_shape[2])
    stem = "cifar" if max(shape[:2]) <= SMALL_IMAGE else "imagenet"
    return recipes.Outline(shape, stem, takes_any_size=net.takes_any_size)


def _new(keywords: dict[str, Any] | None, profile: Profile) -> ResNet:
    model = build(**profile.keywords(keywords))
    _check_head(model, profile)
    if profile.is_whole and profile.size == model.transform.size:
        model.adopt(model.card.transforming(crop_fraction=1.0))
    return model


def _refit(model: ResNet, profile: Profile) -> ResNet:
    """The model itself, or a copy with the data's channels, a new size or a fresh head."""
    arch = model.architecture
    own_channels = arch.input_shape[2]
    if not arch.include_preprocessing:
        raise UsageError("train feeds pixels from 0 to 255, so it needs a model with include_preprocessing=True.")
    if not model.is_trained:
        _check_head(model, profile)
    channels = own_channels if {profile.channels, own_channels} == {1, 3} else profile.channels
    shape = (*(profile.asked_size or arch.input_shape[:2]), channels)
    is_blank = not (model.is_trained or model.class_names)
    has_classes = arch.include_top and labels.order_for(model.card, arch.classes, profile)
    has_ending = arch.classifier_activation in profile.task.activations
    keeps_head = bool(is_blank or has_classes) and has_ending and profile.head in (None, arch.head)
    if keeps_head and shape == arch.input_shape:
        return model
    arch = replace(arch, input_shape=shape, include_top=True)
    trained = trained_of(model)
    if not keeps_head:
        arch = replace(arch, classes=len(profile.classes), head=profile.head or arch.head)
    if not keeps_head and (not has_ending or model.card.task != profile.task.name):
        arch = replace(arch, classifier_activation=profile.task.activations[0])
    copy = ResNet(arch, prefix=model.prefix, customizations=trained.customizations_for(arch, keeps_head))
    trained.load_into(copy, keep_head=keeps_head)
    if model.is_trained and not keeps_head and (head := net_of(copy).head):
        head.kernel.assign(np.zeros(head.kernel.shape, "float32"))  # so that no noise reaches the trained layers
    if not (keeps_head or _inherit_classes(model, copy, profile)):  # other classes mean other images
        copy.adopt(copy.card.transforming(pixel_range=None))
    copy.frozen = [role for role in model.frozen if keeps_head or role != "classifier"]
    return copy


def _inherit_classes(old: ResNet, new: ResNet, profile: Profile) -> bool:
    """Give a fresh head the old one's weights for the classes that both have. Whether there are any."""
    shared, source, head = labels.shared(old.card, profile), net_of(old).head, net_of(new).head
    if not (shared and source and head and source.units == len(old.class_names or ())) or profile.task.is_scaled:
        return False
    if old.architecture.head != new.architecture.head:
        return False
    values = head.get_weights()
    for fresh, learned in zip(values, source.get_weights(), strict=True):
        fresh[..., list(shared)] = learned[..., list(shared.values())]
    head.set_weights(values)
    if old.transform.mode != "crop":  # it keeps the view that those weights know, unless that cuts photos
        new.adopt(replace(new.card.naming(profile.classes), task=profile.task.name))
    return True


def _users(model: keras.Model, profile: Profile) -> Net:
    """A user's model is trained as it is. Only a height and width that it leaves open can be chosen."""
    if not model.built:
        model(np.zeros((1, *profile.size, profile.channels), "float32"))
    net = net_of(model)
    if profile.asked_size not in (None, profile.size_for(net)):
        raise UsageError(f"The model's input has a fixed size, {net.input_shape[:2]}. Leave image_size out.")
    return net


def _check_head(model: ResNet, profile: Profile) -> None:
    if not model.architecture.include_top or not profile.fits(model.architecture.classes):
        raise UsageError(f"{profile.name} needs a model with include_top=True and classes={len(profile.classes)}.")


def _check_ending(net: Net, task: Task) -> None:
    is_constant = net.classes == 1 and net.activation in ("softmax", "log_softmax")
    if is_constant or (task.classes_of(1) == 1 and net.activation not in task.activations):
        wanted = "sigmoid" if is_constant and not task.is_scaled else task.activations[0] or "no activation"
        raise UsageError(f"For {task.name}, this model must end with {wanted}, and not with {net.activation}.")
    if task.is_scaled and not net.head:
        raise UsageError("For regression, a model must end with a Dense layer with a bias, which holds the scale.")

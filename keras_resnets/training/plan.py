"""What a run leaves unsaid comes from its data. All flows one way: from the data to the model to the recipe."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_resnets import recipes
from keras_resnets.data import Data
from keras_resnets.errors import DownloadError, UsageError, check_count, some
from keras_resnets.inference import labels
from keras_resnets.nets.architecture import MAX_IMAGE_SIZE
from keras_resnets.nets.model import ResNet
from keras_resnets.nets.net import CARD, Net, net_of
from keras_resnets.recipes import Recipe
from keras_resnets.tasks import Task
from keras_resnets.weights.trained import trained_of
from keras_resnets.zoo.builders import build, from_pretrained
from keras_resnets.zoo.catalogue import CATALOGUE
from keras_resnets.zoo.loading import keywords_of, load_model

SMALL_IMAGE = 64  # up to here, the CIFAR nets and stem suit
MANY_IMAGES = 5000  # from here on, the steps that a recipe saves repay the tracing that it costs
FEW_EPOCHS = 16  # in fewer, a net cannot overfit so many
PHOTO_NET = "resnet18"

ImageSize = int | tuple[int, int] | str


class Profile(NamedTuple):
    """What some data asks of a model."""

    name: str
    classes: tuple[str, ...]
    named: bool
    channels: int
    size: tuple[int, int]  # for a new net
    is_whole: bool  # the images have that size already
    asked_size: tuple[int, int] | None
    suits_imagenet_weights: bool
    suits_cpu_replicas: bool
    task: Task

    @classmethod
    def of(cls, data: Data, image_size: ImageSize | None) -> "Profile":
        check_classes(data)
        asked = None if image_size is None else _height_and_width(image_size)
        common, side, channels = data.image_shape()
        size = asked or (common if common and max(common) <= 256 else (min(side, 224), min(side, 224)))
        are_photos = min(max(size), max(common or (side,))) > SMALL_IMAGE and not data.is_public
        suits = are_photos, max(size) <= SMALL_IMAGE and len(data.split("train")) >= MANY_IMAGES
        return cls(data.name, data.classes, data.named, channels, size, size == common, asked, *suits, data.task)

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


def check_classes(data: Data) -> None:
    present = data.split("train").present
    if data.task.is_scaled:
        constant = np.ptp(data.split("train").labels, axis=0) == 0
        if constant.any():
            raise UsageError(f"{some(np.array(data.classes)[constant])} is the same for every training image.")
    elif len(present) < data.task.classes_of(1):
        found = f"only {data.classes[present[0]]!r}" if len(present) else "no labels"
        raise UsageError(f"Training needs at least two classes, and {data.name} has {found}.")
    held_out = np.concatenate([split.present for split in data.splits.values()])
    if data.named and len(unseen := np.setdiff1d(held_out, present)):
        raise UsageError(f"These classes have no training images: {some(data.classes[label] for label in unseen)}.")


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


def changes_of(changes: Mapping[str, Any] | None, **named: Any) -> dict[str, Any]:
    """All that was asked of the recipe."""
    named = {name: value for name, value in named.items() if value is not None}
    if twice := named.keys() & (changes or {}).keys():
        raise UsageError(f"{some(twice)} is given twice.")
    return named | dict(changes or {})


def choose_recipe(
    recipe: Recipe | str | None, net: recipes.Needs, is_trained: bool, images: int, **changes: Any
) -> Recipe:
    if recipe == "finetune" and not is_trained:
        raise UsageError("The finetune recipe needs a trained model to start from, such as --weights imagenet.")
    if not isinstance(recipe, Recipe):
        recipe = recipes.get(recipe or ("finetune" if is_trained else "fast"), net)
        if recipe.name != "paper":  # a small set needs small batches, to get enough steps from its epochs
            tenth = 2 ** int(np.log2(max(images / 10, 8)))
            recipe = recipe.replace(batch_size=min(recipe.batch_size, tenth))
        if images < MANY_IMAGES:
            recipe = recipe.replace(sizes=(1.0,), cpu_replicas=1)
        elif recipe.name == "fast" and changes.get("epochs", recipe.epochs) in range(FEW_EPOCHS):
            recipe = recipe.replace(shift=(recipe.shift + 1) // 2)
    return recipe.replace(**changes)


def needs_of(net: Net) -> recipes.Needs:
    """What a recipe is fitted to. A user's model counts as the v2 net of its size, which every recipe treats gently."""
    if isinstance(net.model, ResNet):
        return net.model.architecture
    shape = (*net.card.transform.size, net.input_shape[2])
    stem = "cifar" if max(shape[:2]) <= SMALL_IMAGE else "imagenet"
    return recipes.Outline(shape, stem, takes_any_size=net.input_shape[:2] == (None, None))


def _new(keywords: dict[str, Any] | None, profile: Profile) -> ResNet:
    model = build(**profile.keywords(keywords))
    _check_head(model, profile)
    if profile.is_whole and profile.size == model.transform.size:
        model.adopt(model.card.transforming(crop_fraction=1.0))
    return model


def _refit(model: ResNet, profile: Profile) -> ResNet:
    """The model itself, or a copy with the data's channels, a new size or a fresh head."""
    net, own_channels = model.architecture, model.architecture.input_shape[2]
    if not net.include_preprocessing:
        raise UsageError("train feeds pixels from 0 to 255, so it needs a model with include_preprocessing=True.")
    if not model.is_trained:
        _check_head(model, profile)
    channels = own_channels if {profile.channels, own_channels} == {1, 3} else profile.channels
    shape = (*(profile.asked_size or net.input_shape[:2]), channels)
    is_blank = not (model.is_trained or model.class_names)
    has_classes = net.include_top and labels.order_for(model.card, net.classes, profile)
    has_ending = net.classifier_activation in profile.task.activations
    keeps_head = bool(is_blank or has_classes) and has_ending
    if keeps_head and shape == net.input_shape:
        return model
    net, trained = replace(net, input_shape=shape, include_top=True), trained_of(model)
    if not keeps_head:
        net = replace(net, classes=len(profile.classes))
    if not keeps_head and (not has_ending or model.card.task != profile.task.name):
        net = replace(net, classifier_activation=profile.task.activations[0])
    copy = ResNet(net, prefix=model.prefix, changes=trained.changes_for(net, keeps_head))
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
    size = profile.asked_size or (net.card.transform.size if hasattr(model, CARD) or net.is_trained else profile.size)
    net.card = net.card.transforming(size=size)
    if profile.asked_size not in (None, net.card.transform.size):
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

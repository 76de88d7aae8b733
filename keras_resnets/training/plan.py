"""What a run leaves unsaid comes from its data: the model, its shape and head, the recipe and the splits."""

from dataclasses import replace
from typing import Any

import numpy as np

from keras_resnets import recipes
from keras_resnets.data import Data
from keras_resnets.errors import UsageError, check_count, some
from keras_resnets.inference import labels
from keras_resnets.nets.architecture import MAX_IMAGE_SIZE, Architecture, parse_name
from keras_resnets.nets.model import ResNet
from keras_resnets.recipes import Recipe
from keras_resnets.weights.trained import trained_of
from keras_resnets.zoo.builders import build
from keras_resnets.zoo.catalogue import CATALOGUE, find_trained
from keras_resnets.zoo.loading import load_model

SMALL_IMAGE = 64  # up to here, the CIFAR nets and stem suit


def check_classes(data: Data) -> None:
    present = np.unique(data.split("train").labels)
    if len(present) < 2:
        raise UsageError(f"Training needs at least two classes, and {data.name} has only {data.classes[present[0]]!r}.")
    held_out = np.concatenate([split.labels for split in data.splits.values()])
    if data.named and len(unseen := np.setdiff1d(held_out, present)):
        raise UsageError(f"These classes have no training images: {some(data.classes[label] for label in unseen)}.")


def choose_recipe(
    recipe: Recipe | str | None, net: Architecture, is_trained: bool, data: Data, **changes: Any
) -> Recipe:
    if recipe == "finetune" and not is_trained:
        raise UsageError("The finetune recipe needs a trained model to start from, such as --weights imagenet.")
    if not isinstance(recipe, Recipe):
        recipe = recipes.get(recipe or ("finetune" if is_trained else "fast"), net)
        if recipe.name != "paper":  # a small set needs small batches, to get enough steps from its epochs
            tenth = 2 ** int(np.log2(max(len(data.split("train")) / 10, 8)))
            recipe = recipe.replace(batch_size=min(recipe.batch_size, tenth))
    return recipe.replace(**{name: value for name, value in changes.items() if value is not None})


def choose_model(model: Any, weights: Any, data: Data, image_size: int | None) -> ResNet:
    """A model that fits the data. It is the caller's own if that fits as it is."""
    if image_size is not None:
        check_count("image_size", image_size, high=MAX_IMAGE_SIZE)
    options = model if isinstance(model, dict) else parse_name(model) if isinstance(model, str) else None
    if weights is None and (model is None or options):
        result = _new_model(options, data, image_size)
    else:
        if model is None and weights in CATALOGUE:
            model = next(iter(CATALOGUE[weights]))  # the smallest
        start = load_model(model, weights) if model else build(**_described(weights))
        result = _refit(start, data, image_size)
    if not labels.in_order_of(result, data):
        result.class_names = data.classes
    return result


def fit_to_data(options: dict[str, Any] | None, data: Data, image_size: int | None = None) -> dict[str, Any]:
    """The builder's keywords for a new net on this data. The caller's own come first."""
    common, shorter_side, channels = data.image_shape()
    if image_size is None and common and max(common) <= 256:
        size = common
    else:
        size = (image_size or min(shorter_side, 224),) * 2
    small = max(size) <= SMALL_IMAGE
    fitted = {"input_shape": (*size, channels), "classes": len(data.classes)} | ({"stem": "cifar"} if small else {})
    return fitted | (options or {"depth": 20 if small else 18})


def _new_model(options: dict[str, Any] | None, data: Data, image_size: int | None) -> ResNet:
    model = build(**fit_to_data(options, data, image_size))
    _check_head(model.architecture, data)
    if data.image_shape()[0] == model.transform.size:
        model.adopt(replace(model.card, transform=replace(model.transform, crop_fraction=1.0)))
    return model


def _described(weights: Any) -> dict[str, Any]:
    if not (options := find_trained(weights).options):
        raise UsageError(f"{weights} holds only tensors. Name its architecture too, as in --model resnet18.")
    return options | {"weights": weights}


def _refit(model: ResNet, data: Data, image_size: int | None) -> ResNet:
    """The model itself, or a copy with the data's channels, a new size or a fresh head."""
    net = model.architecture
    if not net.include_preprocessing:
        raise UsageError("train feeds pixels from 0 to 255, so it needs a model with include_preprocessing=True.")
    if not model.is_trained:
        _check_head(net, data)
    if model.chain.classifier and model.chain.classifier.quantization_mode and labels.in_order_of(model, data):
        raise UsageError("A quantised model cannot be trained. Train the float one, and quantise the result.")
    channels = data.image_shape()[2]
    shape = (
        *((image_size,) * 2 if image_size else net.input_shape[:2]),
        net.input_shape[2] if {channels, net.input_shape[2]} == {1, 3} else channels,
    )
    is_blank = not (model.is_trained or model.class_names)
    keeps_head = is_blank or bool(labels.in_order_of(model, data))
    if keeps_head and shape == net.input_shape:
        return model
    net, trained = replace(net, input_shape=shape, classes=len(data.classes), include_top=True), trained_of(model)
    copy = ResNet(net, prefix=model.prefix, changes=trained.changes_for(net, keeps_head))
    trained.load_into(copy, keep_head=keeps_head)
    if not keeps_head:  # other classes mean other images
        copy.adopt(replace(copy.card, transform=replace(copy.transform, pixel_range=None)))
    copy.frozen = [role for role in model.frozen if keeps_head or role != "classifier"]
    return copy


def _check_head(net: Architecture, data: Data) -> None:
    if not net.include_top or net.classes != len(data.classes):
        raise UsageError(f"{data.name} needs a model with include_top=True and classes={len(data.classes)}.")

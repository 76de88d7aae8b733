"""Matching the classes of some data with the outputs of a model."""

import unicodedata

import numpy as np

from keras_resnets.data import Data, Split
from keras_resnets.errors import UsageError, some
from keras_resnets.model import ResNet
from keras_resnets.pretrained import imagenet_classes


def output_names(model: ResNet) -> list[str]:
    return model.class_names or [str(number) for number in range(model.architecture.classes)]


def for_model(model: ResNet, data: Data, split: Split) -> Split:
    """The split, with each label replaced by the number of the model's output for that class."""
    present = [data.classes[label] for label in np.unique(split.labels)]
    for outputs in _readings(model, data):
        numbers = {unicodedata.normalize("NFC", name): number for number, name in enumerate(outputs)}
        if all(name in numbers for name in present):
            return Split(split.images, np.array([numbers.get(name, -1) for name in data.classes])[split.labels])
    if not model.class_names and data.named:
        raise UsageError(
            f"The model has {model.architecture.classes} outputs without names, so {data.name} needs as many "
            f"classes, to be matched in order, and it has {len(data.classes)}. Set model.class_names."
        )
    unknown = [name for name in present if name not in output_names(model)]
    raise UsageError(f"The model does not know the classes {some(unknown)}. It has: {some(output_names(model))}.")


def _readings(model: ResNet, data: Data) -> list[list[str]]:
    """What the data may call the model's outputs, the surest first."""
    count, names = model.architecture.classes, model.class_names
    readings = [names] if names else [list(data.classes)] if len(data.classes) == count else []
    if not (names and all(map(str.isdigit, names))):
        readings.append([str(number) for number in range(count)])
    synsets, lemmas = imagenet_classes()
    if count == len(synsets) and (not names or names[0].startswith(lemmas[0])):
        readings.append(list(synsets))
    return readings

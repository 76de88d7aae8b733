"""Matching the classes of some data with the outputs of a model, by what their names mean."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from keras_resnets.data.splits import Data, Split
from keras_resnets.errors import UsageError, some
from keras_resnets.nets.model import ResNet
from keras_resnets.weights.imagenet import imagenet_classes


def output_names(model: ResNet) -> list[str]:
    return model.class_names or _numbers(model)


def for_model(model: ResNet, data: Data, split: Split) -> Split:
    """The split, with each label replaced by the number of the model's output for that class."""
    present, names = np.unique(split.labels), model.class_names
    readings = _readings(model, by_number=not (names and all(map(_is_number, names))))
    if not names and len(data.classes) == model.architecture.classes:
        readings.append(sorted(data.classes, key=float) if all(map(_is_number, data.classes)) else list(data.classes))
    if (outputs := _match(data.classes, present, readings)) is not None:
        return replace(split, labels=outputs[split.labels])
    if not names and data.named:
        raise UsageError(
            f"The model has {model.architecture.classes} outputs without names, so {data.name} needs as many "
            f"classes, to be matched in order, and it has {len(data.classes)}. Set model.class_names."
        )
    known = set(map(_meaning, output_names(model)))
    unknown = [data.classes[label] for label in present if _meaning(data.classes[label]) not in known]
    raise UsageError(f"The model does not know the classes {some(unknown)}. It has: {some(output_names(model))}.")


def in_order_of(model: ResNet, data: Data) -> Data | None:
    """The data with the model's own classes, if the two have the same ones, so that its head can train on."""
    names, count = model.class_names, len(data.classes)
    if not model.architecture.include_top or model.architecture.classes != count:
        return None
    # Bare numbers are the outputs, unless their names came with published weights and so with other images.
    readings = _readings(model, by_number=not names or (not data.named and "class_names" in model.card.given))
    outputs = _match(data.classes, np.arange(count), readings)
    if outputs is None or len(set(outputs)) < count:
        return None
    splits = {name: replace(split, labels=outputs[split.labels]) for name, split in data.splits.items()}
    return replace(data, splits=splits, classes=tuple(names or (data.classes[label] for label in np.argsort(outputs))))


def _readings(model: ResNet, by_number: bool) -> list[list[str]]:
    """What data may call the model's outputs, the surest first."""
    names, (synsets, lemmas) = model.class_names, imagenet_classes()
    is_imagenet = model.architecture.classes == len(synsets) and (not names or names[0].startswith(lemmas[0]))
    return [*([names] if names else []), *[_numbers(model)] * by_number, *[list(synsets)] * is_imagenet]


def _match(classes: Sequence[str], present: np.ndarray, readings: list[list[str]]) -> np.ndarray | None:
    """The output for each class, by the first reading that has all those present, each of them once."""
    for names in readings:
        for key in (_spelling, _meaning):
            numbers: dict[str, int] = {}
            for number, name in enumerate(map(key, names)):
                numbers[name] = -1 if name in numbers else number
            if ((outputs := np.array([numbers.get(key(name), -1) for name in classes]))[present] >= 0).all():
                return outputs
    return None


def _numbers(model: ResNet) -> list[str]:
    return [str(number) for number in range(model.architecture.classes)]


def _is_number(name: str) -> bool:
    return bool(re.fullmatch(r"\d+(\.0)?", name))


def _spelling(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def _meaning(name: str) -> str:
    """`07` is `7`, and `Golden_Retriever` is `golden retriever`."""
    if _is_number(name):
        return str(int(name.removesuffix(".0")))
    return re.sub(r"[\s_]+|(?<=\w)-(?=\w)", " ", _spelling(name).casefold()).strip()

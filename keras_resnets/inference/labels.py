"""Matching the classes of some data with the outputs of a model, by what their names mean."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from keras_resnets.data.card import Card
from keras_resnets.data.splits import Data, Split
from keras_resnets.errors import UsageError, some
from keras_resnets.weights.imagenet import imagenet_classes


def output_names(card: Card, outputs: int) -> list[str]:
    return list(card.class_names or _numbers(outputs))


def for_model(card: Card, outputs: int, data: Data, split: Split) -> Split:
    """The split, with each label replaced by the number of a model's output for that class."""
    present, names = np.unique(split.labels), card.class_names
    readings = _readings(card, outputs, by_number=not (names and all(map(_is_number, names))))
    if not names and len(data.classes) == outputs:
        readings.append(sorted(data.classes, key=float) if all(map(_is_number, data.classes)) else data.classes)
    if (numbers := _match(data.classes, present, readings)) is not None:
        return replace(split, labels=numbers[split.labels])
    if not names and data.named:
        raise UsageError(
            f"The model has {outputs} outputs without names, so {data.name} needs as many classes, to be matched in "
            f"order, and it has {len(data.classes)}. Set model.class_names."
        )
    known = set(map(_meaning, own := output_names(card, outputs)))
    unknown = [data.classes[label] for label in present if _meaning(data.classes[label]) not in known]
    raise UsageError(f"The model does not know the classes {some(unknown)}. It has: {some(own)}.")


def order_for(card: Card, outputs: int, classes: Sequence[str], named: bool) -> list[int] | None:
    """The output of each class, if a model has just these, so that its head can train on."""
    if outputs != len(classes):
        return None
    # Bare numbers are the outputs, unless their names came with published weights and so with other images.
    readings = _readings(card, outputs, by_number=not card.class_names or (not named and "class_names" in card.given))
    numbers = _match(classes, np.arange(outputs), readings)
    return None if numbers is None or len(set(numbers)) < outputs else numbers.tolist()


def in_order_of(card: Card, outputs: int, data: Data) -> Data:
    """The data with a model's own classes, if the two have the same ones."""
    if not (order := order_for(card, outputs, data.classes, data.named)):
        return data
    splits = {name: replace(split, labels=np.take(order, split.labels)) for name, split in data.splits.items()}
    return replace(data, splits=splits, classes=card.class_names or tuple(data.classes[i] for i in np.argsort(order)))


def _readings(card: Card, outputs: int, by_number: bool) -> list[Sequence[str]]:
    """What data may call the model's outputs, the surest first."""
    names, (synsets, lemmas) = card.class_names, imagenet_classes()
    is_imagenet = outputs == len(synsets) and (not names or names[0].startswith(lemmas[0]))
    return [*([names] if names else []), *[_numbers(outputs)] * by_number, *[synsets] * is_imagenet]


def _match(classes: Sequence[str], present: np.ndarray, readings: list[Sequence[str]]) -> np.ndarray | None:
    """The output for each class, by the first reading that has all those present, each of them once."""
    for names in readings:
        for key in (_spelling, _meaning):
            numbers: dict[str, int] = {}
            for number, name in enumerate(map(key, names)):
                numbers[name] = -1 if name in numbers else number
            if ((outputs := np.array([numbers.get(key(name), -1) for name in classes]))[present] >= 0).all():
                return outputs
    return None


def _numbers(outputs: int) -> list[str]:
    return [str(number) for number in range(outputs)]


def _is_number(name: str) -> bool:
    return bool(re.fullmatch(r"\d+(\.0)?", name))


def _spelling(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def _meaning(name: str) -> str:
    """`07` is `7`, and `Golden_Retriever` is `golden retriever`."""
    if _is_number(name):
        return str(int(name.removesuffix(".0")))
    return re.sub(r"[\s_]+|(?<=\w)-(?=\w)", " ", _spelling(name).casefold()).strip()

"""Matching the classes of some data with the outputs of a model, by what their names mean."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np

from keras_resnets.data import Data, Split
from keras_resnets.errors import UsageError, some
from keras_resnets.metadata import Card
from keras_resnets.tasks import Task
from keras_resnets.weights.imagenet import imagenet_classes


class Classes(Protocol):
    """What is known of some data's labels without its images."""

    @property
    def task(self) -> Task: ...
    @property
    def classes(self) -> tuple[str, ...]: ...
    @property
    def named(self) -> bool: ...


def output_names(card: Card, outputs: int) -> list[str]:
    return list(card.class_names or _numbers(card.classes_of(outputs)))


def for_model(card: Card, outputs: int, data: Data, split: Split) -> Split:
    """The split, with its classes numbered as a model's are."""
    return split.relabelled(outputs_for(card, outputs, data, split.present), card.classes_of(outputs))


def columns_for(columns: Sequence[str], data: Data) -> list[str]:
    """The column of a table of answers for each class, which is called by its name, or as in our own tables."""
    readings = [
        [column.removeprefix(prefix) for column in columns]
        for prefix in ("", "probability_", "value_of_", "predicted_")
    ]
    numbers = _match(data.classes, np.arange(len(data.classes)), list(readings))
    if numbers is None:
        raise UsageError(
            f"The teacher's table needs a column for each of {some(data.classes)}. It has: {some(columns)}. "
            "A model that predict takes can be the teacher itself."
        )
    return [columns[number] for number in numbers.tolist()]


def check_named_alike(card: Card, data: Data) -> None:
    """`outputs_for` goes by order where names are lacking. A wrong order would teach wrong labels unseen."""
    names = card.class_names or ()
    if data.named and _match(data.classes, np.arange(len(data.classes)), _readings(card, len(names), True)) is None:
        own = f"calls its outputs {some(names)}" if names else "has no class_names"
        raise UsageError(f"The teacher {own}, so it cannot teach {some(data.classes)}.")


def outputs_for(card: Card, outputs: int, data: Data, present: np.ndarray) -> np.ndarray:
    """The model's number for each of the data's classes, of which it must have those that are present."""
    names, count = card.class_names, card.classes_of(outputs)
    readings = _readings(card, count, by_number=not (names and all(map(_is_number, names))))
    is_only_target = data.task.is_scaled and count == 1
    if (not names or is_only_target) and len(data.classes) == count:
        readings.append(sorted(data.classes, key=float) if all(map(_is_number, data.classes)) else data.classes)
    if data.task.is_scaled and len(data.classes) != count:
        raise UsageError(f"The model predicts {some(output_names(card, outputs))}, and not {some(data.classes)}.")
    if (numbers := _match(data.classes, present, readings)) is not None:
        return numbers
    if not names and data.named:
        raise UsageError(
            f"The model has {outputs} outputs without names, so {data.name} needs {count} classes, to be matched in "
            f"order, and it has {len(data.classes)}. Set model.class_names."
        )
    known = set(map(_meaning, own := output_names(card, outputs)))
    unknown = [data.classes[label] for label in present if _meaning(data.classes[label]) not in known]
    raise UsageError(f"The model does not know the classes {some(unknown)}. It has: {some(own)}.")


def order_for(card: Card, outputs: int, data: Classes) -> list[int] | None:
    """The model's number for each class, if it has just these, so that its head can train on."""
    if (count := data.task.classes_of(outputs)) != len(data.classes) or card.rules_out(data.task.name):
        return None
    # Bare numbers are the outputs, unless their names came with published weights and so with other images.
    by_number = not card.class_names or (not data.named and "class_names" in card.given)
    numbers = _match(data.classes, np.arange(count), _readings(card, count, by_number))
    return None if numbers is None or len(set(numbers)) < count else numbers.tolist()


def in_order_of(card: Card, outputs: int, data: Data) -> Data:
    """The data with a model's own classes, if the two have the same ones."""
    if not (order := order_for(card, outputs, data)):
        return data
    splits = {name: split.relabelled(np.array(order), len(order)) for name, split in data.splits.items()}
    return replace(data, splits=splits, classes=card.class_names or tuple(data.classes[i] for i in np.argsort(order)))


def shared(card: Card, data: Classes) -> dict[int, int]:
    """For each of the data's classes that a model was trained on here, the model's number."""
    is_own = data.named and card.task == data.task.name and "class_names" in card.given
    known = {key(name): n for key in (_meaning, _spelling) for n, name in enumerate(card.class_names or ()) if is_own}
    found = (known.get(_spelling(name), known.get(_meaning(name))) for name in data.classes)
    return {label: number for label, number in enumerate(found) if number is not None}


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

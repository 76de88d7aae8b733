"""Models with units deleted or moved."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from keras_resnets.errors import UsageError, check_count
from keras_resnets.nets.model import ResNet, require_ours


def delete_units(model: ResNet, units: Iterable[int]) -> ResNet:
    """A model on the same weights, in which these units have lost their branch.

    A unit keeps its shortcut, downsampling or not, and whatever follows its sum.
    """
    check_shortcuts(model)
    numbers = {model.chain.units[place].number for place in checked_places(model, units)}
    return edited(model, model.architecture.order, tuple(sorted({*model.architecture.deleted, *numbers})))


def reorder_units(model: ResNet, order: Sequence[int]) -> ResNet:
    """A model on the same weights, in which place i holds the unit that was at place `order[i]`.

    A unit can move within its stage, unless it changes the shape of the feature map.
    """
    units, order = require_ours(model).chain.units, checked_places(model, order)
    if sorted(order) != list(range(len(units))):
        raise UsageError(f"order must hold each unit from 0 to {len(units) - 1} exactly once.")
    for place, source in enumerate(order):
        here, moved = units[place], units[source]
        if moved is not here and not (here.keeps_shape and moved.keeps_shape and here.stage == moved.stage):
            raise UsageError(
                f"Unit {source} cannot move to place {place}: their shapes differ. Units move only within a "
                "stage, and those that change the shape stay."
            )
    numbers = tuple(units[source].number for source in order)
    return edited(model, () if list(numbers) == sorted(numbers) else numbers, model.architecture.deleted)


def check_shortcuts(model: ResNet) -> None:
    if require_ours(model).architecture.shortcut == "none":
        raise UsageError("A net without shortcuts has only one path. Try delete_each_layer on it.")


def checked_places(model: ResNet, places: Iterable[int]) -> list[int]:
    places = list(places)
    for place in places:
        check_count("A unit", place, low=0, high=len(model.chain.units) - 1)
    return [int(place) for place in places]


def edited(model: ResNet, order: tuple[int, ...], deleted: tuple[int, ...]) -> ResNet:
    arch = replace(model.architecture, order=order, deleted=deleted)
    return ResNet(arch, model.card, prefix=model.prefix, chain=model.chain.edited(order, deleted))

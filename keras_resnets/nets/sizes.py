"""A net's parameters and multiply-adds, counted from its layers without making their weights."""

import math
import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, NamedTuple

import keras

from keras_resnets.errors import UsageError
from keras_resnets.nets.architecture import Architecture
from keras_resnets.nets.assembly import build_chain
from keras_resnets.nets.chain import Chain

MAX_PARAMETERS = 2_000_000_000  # twice those of the largest published ResNet


class Size(NamedTuple):
    parameters: int  # that train
    multiply_adds: int  # of the convs and the classifier, for one image


def measure(arch: Architecture) -> Size:
    """A stage's second unit stands for all that follow it."""
    plain: dict[str, Any] = {
        "stochastic_depth": 0,
        "active_units": None,
        "order": (),
        "deleted": (),
        "branch_factors": (),
    }
    state = random.getstate()  # each initialiser draws a seed
    with ThreadPoolExecutor(1) as pool:  # Keras keeps unmade weights by thread, and would make them later
        chain = pool.submit(
            _unmade, replace(arch, stages=tuple(min(count, 2) for count in arch.stages), **plain)
        ).result()
    random.setstate(state)
    last_units = {unit.stage: unit for unit in chain.units}
    repeats = {layer: max(arch.stages[stage - 1] - 1, 1) for stage, unit in last_units.items() for layer in unit.layers}
    parameters = multiply_adds = 0
    for layer in chain.layers:
        sizes = {weight.name: repeats.get(layer, 1) * math.prod(weight.shape) for weight in layer.trainable_weights}
        parameters += sum(sizes.values())
        if "kernel" in sizes:
            multiply_adds += sizes["kernel"] * math.prod(layer.output.shape[1:-1])
    return Size(parameters, multiply_adds)


def _unmade(arch: Architecture) -> Chain:
    with keras.StatelessScope(initialize_variables=False):
        chain = build_chain(arch)
        chain(keras.Input([side or 224 for side in arch.input_shape]))
    return chain


def check_size(arch: Architecture) -> None:
    """Refuse a net that no machine could train, before it takes any memory."""
    widest = max(arch.stem_width, *arch.widths) * max(arch.inner_ratio, 1)
    is_surely_small = 50 * sum(arch.stages) * widest**2 + 4 * widest * arch.classes < MAX_PARAMETERS
    if not is_surely_small and (count := measure(arch).parameters) > MAX_PARAMETERS:
        raise UsageError(f"This net has {count:,} parameters, and the limit is {MAX_PARAMETERS:,}.")

"""How large the signals are, layer by layer: responses going forward, and gradients going back."""

from dataclasses import replace
from typing import Any

import numpy as np
from keras import ops

from keras_resnets._backend import tracing
from keras_resnets._backend.tensors import Tensor
from keras_resnets.analysis.paths import mean_loss
from keras_resnets.analysis.samples import checked_images, checked_labels
from keras_resnets.inference.classifier import batch_size_for
from keras_resnets.inference.forward import batches
from keras_resnets.nets.chain import Steps, Unit, apply
from keras_resnets.nets.folding import fold
from keras_resnets.nets.layers import NORM_LAYERS, overriding
from keras_resnets.nets.model import ResNet


def layer_responses(model: ResNet, images: Any) -> dict[str, float]:
    """The standard deviation of each batch norm's output over all axes, in layer order and in inference mode.

    In an original net this is Figure 7 of Deep Residual Learning. The BNs of projections are left out.
    """
    images = checked_images(model, images)
    names: list[str] = []

    def moments(x: Tensor) -> Tensor:
        found: dict[str, Tensor] = {}

        def watched(step: Any) -> Any:
            def call(x: Tensor) -> Tensor:
                y = apply((step,), x, False)
                # Averaging in two stages keeps float32 accurate over millions of values.
                found[step.name] = ops.stack([ops.mean(ops.mean(power, axis=(1, 2))) for power in (y, y * y)])
                return y

            return call if isinstance(step, NORM_LAYERS) else step

        def tap(path: Steps) -> Steps:
            return tuple(map(watched, path))

        chain = model.chain
        units = tuple(replace(unit.map(tap), shortcut=unit.shortcut) for unit in chain.units)
        replace(chain, stem=tap(chain.stem), units=units, tail=tap(chain.tail)).stages(x, training=False)
        names[:] = found
        return ops.stack(list(found.values()))

    with overriding(model.chain.body, dtype_policy="float32"):
        measure = tracing.compiled(moments)
        sums = [
            len(batch) * ops.convert_to_numpy(measure(batch)).astype(np.float64) for batch in batches(model, images)
        ]
    mean, square = (np.sum(sums, axis=0) / len(images)).T
    return dict(zip(names, np.sqrt(np.maximum(square - mean**2, 0)).tolist(), strict=True))


def unit_gradients(model: ResNet, images: Any, labels: Any) -> list[float]:
    """The Euclidean norm of the mean loss's gradient at each unit's input, with batch norm in inference mode."""
    images = checked_images(model, images)
    labels, chain = checked_labels(model, labels, len(images)), fold(model.chain)

    def squares(images: Tensor, labels: Tensor) -> Tensor:
        def note_input(unit: Unit, x: Tensor, factors: Tensor) -> Tensor:
            zeros.append(ops.zeros_like(x))
            return unit(x, False)

        def loss(nudges: list[Tensor]) -> tuple[Tensor, None]:
            by_unit = dict(zip(chain.units, nudges, strict=True))
            stages = chain.stages(images, False, lambda unit, x, _: unit(x + by_unit[unit], False))
            return mean_loss(chain.logits(stages), labels), None

        zeros: list[Tensor] = []
        chain.stages(images, False, note_input)
        gradients, _ = tracing.gradient(loss, zeros)
        return ops.stack([ops.sum(ops.square(gradient)) for gradient in gradients])

    measure, size, total = tracing.compiled(squares), batch_size_for(model.card), np.zeros(len(chain.units))
    for number, batch in enumerate(batches(model, images)):
        part = measure(batch, ops.convert_to_tensor(labels[number * size : (number + 1) * size]))
        total += ops.convert_to_numpy(part) * (len(batch) / len(images)) ** 2
    return np.sqrt(total).tolist()

"""Grad-CAM (Selvaraju et al., 2017): where in an image the evidence for a class lies.

Each pixel's features are weighted by their own gradient (Draelos and Carin, 2020). At the last stage, that is the same.
"""

from collections.abc import Callable

import numpy as np
from keras import ops
from PIL import Image

from keras_resnets._backend import tracing
from keras_resnets._backend.tensors import Tensor
from keras_resnets.inference.classifier import batch_size_for
from keras_resnets.nets.chain import Unit
from keras_resnets.nets.folding import dequantised, fold
from keras_resnets.nets.model import ResNet, require_ours
from keras_resnets.nets.net import ChainNet

SMALLEST_MAP = 7  # pixels a side. A coarser one shows only a blob in the middle


def explainer(model: ResNet) -> Callable[[np.ndarray, np.ndarray | None], np.ndarray]:
    """From images, and a class for each or `None` for its best, to heat maps of the last stage that is fine enough."""
    outputs = ChainNet(require_ours(model)).classes  # which refuses a model without its top
    is_binary = model.card.classes_of(outputs) > outputs
    chain = dequantised(fold(model.chain))
    numbers = sorted({unit.stage for unit in chain.units})

    @tracing.compiled
    def heats(images: Tensor, classes: Tensor) -> Tensor:
        stages = chain.stages(images, training=False)
        place = max((n for n, maps in enumerate(stages) if min(maps.shape[1:3]) >= SMALLEST_MAP), default=0)

        def evidence(maps: Tensor) -> tuple[Tensor, None]:
            known = dict(zip(numbers, [*stages[:place], maps], strict=False))

            def visit(unit: Unit, x: Tensor, factors: Tensor) -> Tensor:
                return known[unit.stage] if unit.stage in known else unit(x, False, factors)

            logits = chain.logits(
                list(known.values()) if place == len(stages) - 1 else chain.stages(images, False, visit)
            )
            if is_binary:  # what speaks against the second class speaks for the first
                logits = ops.concatenate([-logits, logits], axis=1)
            chosen = ops.where(classes < 0, ops.argmax(logits, axis=1), classes)
            return ops.sum(logits * ops.one_hot(chosen, logits.shape[1])), None

        return ops.relu(ops.sum(stages[place] * tracing.gradient(evidence, stages[place])[0], axis=3))

    def explain(images: np.ndarray, classes: np.ndarray | None) -> np.ndarray:
        wanted = np.full(len(images), -1) if classes is None else classes
        cuts = range(batch_size_for(model.card), len(images), batch_size_for(model.card))
        batches = zip(np.split(np.float32(images), cuts), np.split(np.int32(wanted), cuts), strict=True)
        maps = np.concatenate([ops.convert_to_numpy(heats(*map(ops.convert_to_tensor, batch))) for batch in batches])
        size = images.shape[2], images.shape[1]
        maps = np.stack([np.asarray(Image.fromarray(heat).resize(size, Image.Resampling.BILINEAR)) for heat in maps])
        return maps / np.maximum(maps.max(axis=(1, 2), keepdims=True), 1e-12)

    return explain

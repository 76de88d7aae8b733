"""Grad-CAM (Selvaraju et al., 2017): where in an image the evidence for a class lies."""

from collections.abc import Callable

import numpy as np
from keras import ops
from PIL import Image

from keras_resnets.inference.forward import batches, frozen
from keras_resnets.nets.folding import dequantised, fold
from keras_resnets.nets.model import ResNet, require_ours
from keras_resnets.nets.net import ChainNet


def explainer(model: ResNet) -> Callable[[np.ndarray, np.ndarray | None], np.ndarray]:
    _ = ChainNet(require_ours(model)).classes  # which refuses a model without its top
    chain = dequantised(fold(model.chain))
    assert chain.classifier
    kernel, bias = chain.classifier.get_weights()
    if model.card.classes_of(len(bias)) > len(bias):  # what speaks against the second class speaks for the first
        kernel, bias = np.hstack([-kernel, kernel]), np.hstack([-bias, bias])
    features = frozen(lambda images: chain.stages(images, training=False)[-1], chain.layers)

    def explain(images: np.ndarray, classes: np.ndarray | None) -> np.ndarray:
        maps = np.concatenate([ops.convert_to_numpy(features(batch)) for batch in batches(model, images)])
        if classes is None:
            classes = (maps.mean(axis=(1, 2)) @ kernel + bias).argmax(axis=1)
        # The head averages and is then linear, so a logit's gradient is its column of the kernel at every pixel.
        heats = np.maximum(np.einsum("nhwc,cn->nhw", maps, kernel[:, classes]), 0)
        size = images.shape[2], images.shape[1]
        heats = np.stack([np.asarray(Image.fromarray(heat).resize(size, Image.Resampling.BILINEAR)) for heat in heats])
        return heats / np.maximum(heats.max(axis=(1, 2), keepdims=True), 1e-12)

    return explain

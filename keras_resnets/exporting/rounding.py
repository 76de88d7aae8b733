"""Rounding the convs' weights for int8, so that the errors cancel. A converter then finds them on its own steps."""

import keras
import numpy as np

from keras_resnets.exporting.schemes import Scheme
from keras_resnets.exporting.served import Served, Values
from keras_resnets.nets.layers import Conv2D, watching

_IMAGES, _BATCH = 32, 8  # to take the mean input of each conv from


def rounded(served: Served, scheme: Scheme, images: np.ndarray) -> Values:
    """With the kernel of each conv that the scheme quantises in whole steps.

    The bias takes up the mean error that this makes on the images (Nagel et al., 2019).
    """
    layers = served.folded.layers
    convs = [layer for layer in layers if type(layer) in (Conv2D, keras.layers.Conv2D) and not layer.lora_enabled]
    values = {id(variable): (variable, value) for variable, value in served.values()}
    largest, in_order = scheme.largest, list(_mean_inputs(served, convs, images[:_IMAGES]).items())
    for conv, means in in_order[int(scheme.float_share * len(in_order)) :]:
        kernel = conv.kernel.numpy()
        step = np.maximum(np.abs(kernel).max(axis=(0, 1, 2)) / largest, np.float32(1e-30))
        stepped = _keeping_sums(kernel / step).clip(-largest, largest) * step
        values[id(conv.kernel)] = conv.kernel, stepped
        if conv.use_bias:
            by_filter = np.repeat(means.reshape(conv.groups, -1).T, conv.filters // conv.groups, axis=1)
            error = np.sum((stepped - kernel).sum(axis=(0, 1)) * by_filter, axis=0)
            values[id(conv.bias)] = conv.bias, conv.bias.numpy() - error
    return list(values.values())


def _keeping_sums(kernel: np.ndarray) -> np.ndarray:
    """Whole numbers. Neighbouring pixels are alike, so the closest calls go the way that keeps their weights' sum."""
    weights = kernel.reshape(-1, kernel.shape[2] * kernel.shape[3])
    whole = np.rint(weights)
    errors = weights - whole
    lacking = np.rint(errors.sum(axis=0))
    for turn in range(int(np.abs(lacking).max())):
        columns = np.flatnonzero(np.abs(lacking) > turn)
        signs = np.sign(lacking[columns])
        rows = np.argmax(errors[:, columns] * signs, axis=0)
        whole[rows, columns] += signs
        errors[rows, columns] -= signs
    return whole.reshape(kernel.shape)


def _mean_inputs(served: Served, convs: list[keras.Layer], images: np.ndarray) -> dict[keras.Layer, np.ndarray]:
    means: dict[keras.Layer, np.ndarray] = {}
    for batch in np.split(images, range(_BATCH, len(images), _BATCH)):
        with watching(convs) as inputs:
            served.folded.forward(keras.ops.array(batch, "float32"))
        for conv, x in inputs.items():
            share = np.float32(len(batch) / len(images))
            means[conv] = means.get(conv, 0) + share * keras.ops.mean(x, axis=(0, 1, 2)).numpy()
    return means

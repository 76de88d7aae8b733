"""Grad-CAM heat maps as arrays."""

from typing import Any

import numpy as np

from keras_resnets.analysis.samples import checked_images, checked_labels
from keras_resnets.inference.cam import explainer
from keras_resnets.nets.model import ResNet


def grad_cam(model: ResNet, images: Any, classes: Any = None) -> np.ndarray:
    """Heat maps from the last stage with at least 7 x 7 pixels, of shape (count, height, width), each from 0 to 1.

    `classes` holds an output's number for each image, or one for all. The default is each image's best class.
    """
    images = checked_images(model, images)
    if classes is not None:
        classes = checked_labels(
            model, np.full(len(images), classes) if np.ndim(classes) == 0 else classes, len(images)
        )
    return explainer(model)(images, classes)

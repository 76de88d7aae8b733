"""Looking inside a trained net, after the three papers. Nothing here changes the model that it is given.

Images are arrays from 0 to 255 in the model's input shape, and labels are the numbers of its outputs. Units
count from 0 through the whole net, and errors are percentages.
"""

from keras_resnets.analysis import plots
from keras_resnets.analysis.cam import grad_cam
from keras_resnets.analysis.edits import delete_units, reorder_units
from keras_resnets.analysis.lesions import (
    delete_each_layer,
    delete_each_unit,
    delete_random_units,
    swap_random_units,
)
from keras_resnets.analysis.paths import (
    effective_range,
    gradient_shares,
    path_counts,
    path_gradient,
    path_gradients,
    surviving_paths,
)
from keras_resnets.analysis.report import Report, analyze
from keras_resnets.analysis.samples import sample
from keras_resnets.analysis.signals import layer_responses, unit_gradients

__all__ = [
    "Report",
    "analyze",
    "delete_each_layer",
    "delete_each_unit",
    "delete_random_units",
    "delete_units",
    "effective_range",
    "grad_cam",
    "gradient_shares",
    "layer_responses",
    "path_counts",
    "path_gradient",
    "path_gradients",
    "plots",
    "reorder_units",
    "sample",
    "surviving_paths",
    "swap_random_units",
    "unit_gradients",
]

"""The trainer: one step for any depth, any number of devices, and TensorFlow or JAX."""

from keras_resnets.training.run import Run
from keras_resnets.training.trainer import train

__all__ = ["Run", "train"]

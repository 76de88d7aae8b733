"""Labelled images from any source, the manifest that says which train and which are held out, and their pixels."""

from keras_resnets.data.sets import Data
from keras_resnets.data.sources import load_data
from keras_resnets.data.splits import Split

__all__ = ["Data", "Split", "load_data"]

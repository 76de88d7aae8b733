"""Labelled images from any source, as `Data`: splits that can be read in any order."""

from keras_resnets.data.sources import load_data
from keras_resnets.data.splits import Data, Split

__all__ = ["Data", "Split", "load_data"]

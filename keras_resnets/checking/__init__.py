"""`check`: what is wrong with some data, before any training."""

from keras_resnets.checking.checker import check
from keras_resnets.checking.findings import Findings

__all__ = ["Findings", "check"]

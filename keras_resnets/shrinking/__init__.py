"""Making a trained model faster, by deleting units and by downscaling inside."""

from keras_resnets.shrinking.shrinker import Shrunk, shrink

__all__ = ["Shrunk", "shrink"]

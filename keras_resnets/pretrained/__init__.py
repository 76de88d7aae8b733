"""Trained weights from the Hugging Face hub, from PyTorch-named files, and from our own."""

from keras_resnets.pretrained.catalogue import CATALOGUE, imagenet_classes
from keras_resnets.pretrained.checkpoint import Checkpoint, checkpoint_of
from keras_resnets.pretrained.sources import find_checkpoint, load_saved

__all__ = [
    "CATALOGUE",
    "Checkpoint",
    "checkpoint_of",
    "find_checkpoint",
    "imagenet_classes",
    "load_saved",
]

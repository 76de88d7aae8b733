"""Writing a model for serving, and checking it in the runtime that will serve it."""

from keras_resnets.exporting.exporter import Export, export

__all__ = ["Export", "export"]

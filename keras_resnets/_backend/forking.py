"""A forked process has none of its parent's threads, so a backend that has started there would wait for ever."""

import os

from keras_resnets._backend import private
from keras_resnets.errors import UsageError

_has_lost_threads = False


def watch() -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_note_fork)


def _note_fork() -> None:
    global _has_lost_threads
    _has_lost_threads = private.has_backend_started()


def check_backend() -> None:
    if _has_lost_threads:
        raise UsageError(
            "This process was forked after Keras had run, as under gunicorn --preload, and a Keras model would hang "
            "in it. Load the model in each worker, or serve an .onnx or .tflite export."
        )

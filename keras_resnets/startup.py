"""Importing Keras: quietly, and not before it is needed."""

import importlib
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def muted(*descriptors: int) -> Iterator[None]:
    """Discard what is written to these file descriptors. Native code logs there, past Python's streams."""
    sys.stdout.flush()
    saved = [os.dup(descriptor) for descriptor in descriptors]
    try:
        with Path(os.devnull).open("w") as sink:
            for descriptor in descriptors:
                os.dup2(sink.fileno(), descriptor)
        yield
    finally:
        sys.stdout.flush()
        for descriptor, original in zip(descriptors, saved, strict=True):
            os.dup2(original, descriptor)
            os.close(original)


def import_keras() -> None:
    """Import Keras and register our classes with it. Set `TF_CPP_MIN_LOG_LEVEL=0` to see TensorFlow's log."""
    verbose = os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") == "0"
    with muted() if verbose else muted(2):
        importlib.import_module("keras_resnets.model")


def is_command_line() -> bool:
    """Whether this process is the `keras-resnets` command, whose `--help` must not wait for Keras."""
    return bool(sys.argv) and Path(sys.argv[0]).stem == "keras-resnets"

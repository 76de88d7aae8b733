"""Importing Keras: not before it is needed, and on the command line without its noise."""

import importlib
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any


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


def import_keras_quietly() -> None:
    """For the command line. Set `TF_CPP_MIN_LOG_LEVEL=0` to see TensorFlow's log."""
    verbose = os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") == "0"
    with muted() if verbose else muted(2):
        importlib.import_module("keras")


def register_with_keras(module: str, names: Sequence[str]) -> None:
    """Have Keras, now or once it is imported, find these classes by importing the module that registers them."""

    def register(keras: ModuleType) -> None:
        registry = keras.saving.get_custom_objects()

        def from_config(key: str, config: dict[str, Any]) -> Any:
            importlib.import_module(module)
            return registry[key].from_config(config)

        for name in names:
            key = f"keras_resnets>{name}"
            registry.setdefault(key, type(name, (), {"from_config": staticmethod(partial(from_config, key))}))

    if keras := sys.modules.get("keras"):
        register(keras)
    else:
        sys.meta_path.insert(0, _AfterKeras(register))


class _AfterKeras(MetaPathFinder):
    """Calls a function when Keras has been imported, and then leaves."""

    def __init__(self, then: Callable[[ModuleType], None]) -> None:
        self._then = then

    def find_spec(self, name: str, path: Any, target: ModuleType | None = None) -> ModuleSpec | None:
        spec: Any = PathFinder.find_spec(name, path) if name == "keras" else None
        if spec:
            execute = spec.loader.exec_module

            def execute_and_leave(keras: ModuleType) -> None:
                execute(keras)
                sys.meta_path.remove(self)
                self._then(keras)

            spec.loader.exec_module = execute_and_leave
        return spec

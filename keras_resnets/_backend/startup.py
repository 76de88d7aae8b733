"""Importing Keras: not before it is needed, and on the command line without its noise or what it need not load."""

import gc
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

from keras_resnets._backend.resources import CORES
from keras_resnets._support.files import as_path, json_object

# Keras and TensorFlow import these if they are installed, for features of their own. That doubles the time.
_UNUSED_BY_US = ("jax", "matplotlib", "pandas", "scipy", "sklearn")
_owns_process = False


@contextmanager
def muted(*descriptors: int) -> Iterator[None]:
    """Discard what is written to these file descriptors. Native code logs there, past Python's streams."""
    sys.stdout.flush()
    saved = [os.dup(descriptor) for descriptor in descriptors]
    try:
        with Path(os.devnull).open("wb") as sink:
            for descriptor in descriptors:
                os.dup2(sink.fileno(), descriptor)
        yield
    finally:
        sys.stdout.flush()
        for descriptor, original in zip(descriptors, saved, strict=True):
            os.dup2(original, descriptor)
            os.close(original)


@contextmanager
def hiding(*modules: str) -> Iterator[None]:
    """For a while, those of these that have not been imported seem not to be installed."""
    hidden = [name for name in modules if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in hidden:
            del sys.modules[name]


def own_process() -> None:
    """For the command line, unless it is called in a process that has Keras already."""
    global _owns_process
    _owns_process = _owns_process or "keras" not in sys.modules


def import_keras_quickly() -> None:
    """In a process of our own. Set `TF_CPP_MIN_LOG_LEVEL=0` to see TensorFlow's log."""
    if "keras" in sys.modules or not _owns_process:
        return
    verbose = os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") == "0"
    gc.disable()  # all that an import makes stays, so collecting is in vain, now and at the exit
    try:
        with muted() if verbose else muted(2), hiding(*_UNUSED_BY_US if backend() == "tensorflow" else ()):
            importlib.import_module("keras")
    finally:
        gc.freeze()
        gc.enable()


def leave_cores_to(replicas: int) -> None:
    """With a replica for each core, threads within an op only get in the way.

    TensorFlow decides on those once for a process, before its first op, so only the command line's is changed.
    """
    if _owns_process and replicas >= CORES:
        os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")


def backend() -> str:
    """As Keras has chosen it, or will."""
    if keras := sys.modules.get("keras"):
        return keras.backend.backend()
    settings = json_object(as_path(os.environ.get("KERAS_HOME", "~/.keras")) / "keras.json")
    return os.environ.get("KERAS_BACKEND") or settings.get("backend", "tensorflow")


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

"""Files of arrays that hold no result. One that is missing or damaged is as good as empty."""

import os
import zipfile
from pathlib import Path

import numpy as np

from keras_resnets._support import files


def read(path: Path) -> dict[str, np.ndarray]:
    try:
        with np.load(path) as archive:
            return dict(archive)
    except (OSError, zipfile.BadZipFile, EOFError, ValueError):
        return {}


def write(path: Path, arrays: dict[str, np.ndarray]) -> None:
    with files.replacing(path) as partial:
        np.savez(partial, **arrays)  # type: ignore[arg-type]


def home() -> Path:
    """For those that belong to no run: beside Keras' own."""
    return files.as_path(os.environ.get("KERAS_HOME", "~/.keras")) / "keras_resnets"

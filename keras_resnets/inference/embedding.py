"""`embed`: the pooled features of images, for search, clustering or another learner."""

import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from keras_resnets._support import files
from keras_resnets.errors import UsageError
from keras_resnets.inference.classifier import batch_size_for
from keras_resnets.inference.forward import embedder
from keras_resnets.inference.opening import is_exported
from keras_resnets.inference.reading import Readable, as_sources
from keras_resnets.zoo.loading import load_trained

ARCHIVE = files.Output("archive of embeddings")


@dataclass(frozen=True)
class Embeddings:
    """What `embed` returns.

    Attributes:
        files: The path of each image that could be read, or its number if it is no file.
        embeddings: A row of float32 for each of those.
        unreadable: The others.
    """

    files: list[str] = field(repr=False)
    embeddings: np.ndarray = field(repr=False)
    unreadable: list[str]


def embed(
    model: Any,
    images: Any,
    *,
    weights: files.PathLike | None = None,
    out: files.PathLike | None = None,
    precision: str = "float32",
    force: bool = False,
) -> Embeddings:
    """What a model's last dense layer is given for each image. Without that layer, its output, averaged over the map.

    Args:
        model: Anything that `load_model` takes.
        images: As for `predict`.
        weights: Weights for a model given by name.
        out: An `.npz` file to write `files` and `embeddings` to.
        precision: `"float32"`, or as for `train`.
        force: Replace that file although it holds something else.
    """
    sources = as_sources(images)
    if out is not None and files.as_path(out).suffix.lower() != ".npz":
        raise UsageError(f"Embeddings are written to an .npz file, not to {out}.")
    path = None if out is None else ARCHIVE.claim(out, force, sources)
    if is_exported(model):
        raise UsageError("An export gives only its outputs. For embeddings, give the run folder or the .keras file.")
    net = load_trained(model, weights)
    features, readable = embedder(net, precision), Readable(sources, net.card.transform, net.input_shape[2])
    names, rows = [], []
    for numbers, pixels in readable.batches(batch_size_for(net.card), "Embedding"):
        names += [readable.name(number) for number in numbers]
        rows.append(features(pixels))
    result = Embeddings(names, np.concatenate(rows), [failure.image for failure in readable.failures.values()])
    if path:
        _save(result, path)
    return result


def _save(result: Embeddings, path: Path) -> None:
    with files.replacing(path, ".npz") as partial:
        np.savez(partial, files=np.array(result.files), embeddings=result.embeddings)
        with zipfile.ZipFile(partial, "a") as archive:
            archive.comment = ARCHIVE.mark.encode()

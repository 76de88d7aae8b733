"""`predict`: the likeliest classes of new images."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keras_resnets import files
from keras_resnets.analysis import cam
from keras_resnets.data.arrays import as_images
from keras_resnets.data.decoding import centre_reader
from keras_resnets.data.folders import image_files
from keras_resnets.data.images import Source
from keras_resnets.errors import UsageError, check_count, some
from keras_resnets.evaluation import class_probabilities
from keras_resnets.labels import output_names
from keras_resnets.loading import load_trained
from keras_resnets.model import ResNet
from keras_resnets.progress import track


def predict(
    model: ResNet | files.PathLike,
    images: files.PathLike | Sequence[files.PathLike] | np.ndarray,
    *,
    weights: files.PathLike | None = None,
    top: int = 5,
    csv: files.PathLike | None = None,
    explain: files.PathLike | None = None,
    precision: str = "float32",
) -> list[dict[str, Any]]:
    """Classify images. Gives a `{"file", "classes", "probabilities"}` for each, with the best class first.

    Args:
        model: Anything that `load_model` takes.
        images: Files and folders, or an array of shape (count, height, width, channels).
        weights: Weights for a model given by name.
        top: How many classes to list.
        csv: A file to write the results to, with a row for each image.
        explain: A folder to write each image to, shaded by the Grad-CAM of its best class.
        precision: `"float32"`, or as for `train`.
    """
    check_count("top", top)
    if csv and Path(csv).is_file() and Path(csv).suffix.lower() != ".csv":  # as in: --csv first.jpg second.jpg
        raise UsageError(f"{csv} exists and is not a .csv file, so it is not replaced. Name a file for the results.")
    sources = _sources(images)
    model = load_trained(model, weights)
    names, results = output_names(model), []
    rows = (row for batch in class_probabilities(model, sources, "center", precision) for row in batch)
    for source, row in zip(sources, rows, strict=True):
        best = np.argsort(-row, kind="stable")[:top]
        file = str(source) if isinstance(source, Path) else None
        results.append({"file": file, "classes": [names[i] for i in best], "probabilities": row[best].tolist()})
    if csv:
        # Excel reads UTF-8 only after a byte order mark.
        files.write_csv(Path(csv), list(map(_csv_row, results)), encoding="utf-8-sig")
    if explain:
        _explain(model, sources, Path(explain))
    return results


def _sources(images: Any) -> Sequence[Source]:
    given = [images] if isinstance(images, str | os.PathLike) else images
    if not all(isinstance(item, str | os.PathLike) for item in given):
        array = np.asarray(images)
        return as_images(array[None] if array.ndim == 2 or (array.ndim == 3 and array.shape[2] <= 4) else array)
    paths = [Path(item).expanduser() for item in given]
    if missing := [path for path in paths if not path.exists()]:
        raise UsageError(f"{some(missing)} does not exist.")
    # A file that is named by itself must be read, whatever it looks like.
    found = [file for path in paths for file in (image_files([path]) if path.is_dir() else [path])]
    if not found:
        raise UsageError(f"There are no images in {some(paths) or 'an empty list'}.")
    return found


def _csv_row(result: dict[str, Any]) -> dict[str, Any]:
    row = {"file": result["file"]}
    for rank, (name, probability) in enumerate(zip(result["classes"], result["probabilities"], strict=True), 1):
        row |= {f"class_{rank}": name, f"probability_{rank}": round(probability, 6)}
    return row


def _explain(model: ResNet, sources: Sequence[Source], folder: Path) -> None:
    """Each picture is named by its place in the results too, as two folders may hold the same file name."""
    read, heat = centre_reader(model.transform, model.architecture.input_shape[2]), cam.explainer(model)
    for number, source in enumerate(track(sources, "Explaining"), 1):
        image, stem = read(source), source.stem[:60] if isinstance(source, Path) else "image"
        with files.replacing(folder / f"{number:0{len(str(len(sources)))}}-{stem}-gradcam.png") as partial:
            cam.overlay(image, heat(image[None], None)[0]).save(partial)

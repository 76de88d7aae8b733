"""`predict`: the likeliest classes of new images."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, PngImagePlugin

from keras_resnets._support import figures, files
from keras_resnets._support.progress import note
from keras_resnets.data.arrays import as_images
from keras_resnets.data.decoding import attempts, batched, centre_reader
from keras_resnets.data.folders import image_files
from keras_resnets.data.images import Source
from keras_resnets.errors import Failure, UnreadableError, UsageError, check_count, some
from keras_resnets.inference.classifier import open_classifier
from keras_resnets.inference.labels import output_names


def _is_table_of_predictions(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        header = file.readline(2**26)
    return bool(re.fullmatch(rb"\xef\xbb\xbffile(,class_\d+,probability_\d+)+(,error)?\r\n", header))


TABLE = files.Output("table of predictions", _is_table_of_predictions)


def predict(
    model: Any,
    images: files.PathLike | Image.Image | np.ndarray | Iterable[files.PathLike | Image.Image | np.ndarray],
    *,
    weights: files.PathLike | None = None,
    top: int = 5,
    csv: files.PathLike | None = None,
    explain: files.PathLike | None = None,
    precision: str = "float32",
    force: bool = False,
) -> list[dict[str, Any]]:
    """Classify images. Gives a `{"file", "classes", "probabilities"}` for each, with the best class first.

    An image that cannot be read gets a `{"file", "error"}`. If none can, that is a `UsageError`.

    Args:
        model: Anything that `load_model` takes, or an exported `.onnx` or `.tflite` file.
        images: Files, folders, Pillow images or arrays, or one array of shape (count, height, width, channels).
        weights: Weights for a model given by name.
        top: How many classes to list.
        csv: A file to write the results to, with a row for each image.
        explain: A folder to write each image to, shaded by the Grad-CAM of its best class.
        precision: `"float32"`, or as for `train`.
        force: Replace files that are not earlier results.
    """
    check_count("top", top)
    sources = as_sources(images)
    table = TABLE.claim(csv, force, sources) if csv else None
    pictures = _picture_paths(sources, files.as_path(explain), force) if explain else []
    classify = open_classifier(model, weights, precision, len(sources))
    if explain:
        if classify.model is None:
            raise UsageError("Grad-CAM needs our chain of units, so give the run folder and not its export.")
        from keras_resnets.inference import cam

        heat = cam.explainer(classify.model)
    names, failures = output_names(classify.card, classify.classes), []
    read = centre_reader(classify.card.transform, classify.channels)
    results: list[dict[str, Any]] = [{"file": str(s) if isinstance(s, Path) else None} for s in sources]

    def readable() -> Iterable[tuple[int, np.ndarray]]:
        for number, image in enumerate(attempts(read, sources, "Predicting")):
            if isinstance(image, Failure):
                failures.append(image)
                results[number]["error"] = image.cause
            else:
                yield number, image

    for batch in batched(readable(), classify.batch_size):
        numbers, pixels = zip(*batch, strict=True)
        for number, row in zip(numbers, classify(pixels), strict=True):
            best = np.argsort(-row, kind="stable")[:top]
            results[number] |= {"classes": [names[i] for i in best], "probabilities": row[best].tolist()}
        if explain:
            for number, image, shade in zip(numbers, pixels, heat(np.stack(pixels), None), strict=True):
                _save_picture(cam.overlay(image, shade), pictures[number])
    if len(failures) == len(sources):
        raise UnreadableError(failures)
    for failure in failures:
        note(f"Cannot read {failure}")
    if table:
        # Excel reads UTF-8 only after a byte order mark.
        files.write_csv(table, [_csv_row(result, min(top, len(names))) for result in results], encoding="utf-8-sig")
    return results


def as_sources(images: Any) -> Sequence[Source]:
    """Each image of what a caller gives. A file that is named by itself must be read, whatever it looks like."""
    if isinstance(images, str | os.PathLike | Image.Image):
        images = [images]
    items = images if hasattr(images, "shape") else list(images)
    named = [isinstance(item, str | os.PathLike | Image.Image) for item in items]
    if len(items) and not any(named):
        rank = 1 + np.ndim(items[0])
        is_one = rank == 2 or (rank == 3 and np.shape(items[0])[1] <= 4)
        return as_images(np.asarray(items)[None] if is_one else items)
    given = [files.as_path(item) if isinstance(item, str | os.PathLike) else item for item in items]
    if missing := [item for item in given if isinstance(item, Path) and not item.exists()]:
        raise UsageError(f"{some(missing)} does not exist.")
    found: list[Source] = []
    for item in given:
        if isinstance(item, Path):
            found += image_files(item) if item.is_dir() else [item]
        else:
            found += as_images([item])
    if not found:
        raise UsageError(f"There are no images in {some(given) or 'an empty list'}.")
    return found


def _csv_row(result: dict[str, Any], ranks: int) -> dict[str, Any]:
    row = {"file": result["file"]}
    for rank in range(ranks):
        cells = (
            (None, None) if "error" in result else (result["classes"][rank], round(result["probabilities"][rank], 6))
        )
        row |= {f"class_{rank + 1}": cells[0], f"probability_{rank + 1}": cells[1]}
    return row | ({"error": result["error"]} if "error" in result else {})


def _picture_paths(sources: Sequence[Source], folder: Path, force: bool) -> list[Path]:
    """Each picture is named by its place in the results too, as two folders may hold the same file name."""
    stems = (source.stem[:60] if isinstance(source, Path) else "image" for source in sources)
    paths = [folder / f"{number:0{len(str(len(sources)))}}-{stem}-gradcam.png" for number, stem in enumerate(stems, 1)]
    inputs = [source for source in sources if isinstance(source, Path) and source.name.endswith("-gradcam.png")]
    return [figures.GRAD_CAM.claim(path, force, inputs) for path in paths]


def _save_picture(picture: Image.Image, path: Path) -> None:
    metadata = PngImagePlugin.PngInfo()
    metadata.add_text("Creator", figures.GRAD_CAM.mark)
    with files.replacing(path) as partial:
        picture.save(partial, pnginfo=metadata)

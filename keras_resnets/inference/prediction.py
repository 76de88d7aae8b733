"""`predict`: the likeliest classes of new images."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from PIL import Image, PngImagePlugin

from keras_resnets._support import figures, files
from keras_resnets.errors import UsageError, check_count
from keras_resnets.images.reading import Source
from keras_resnets.inference.labels import output_names
from keras_resnets.inference.opening import is_exported, open_classifier
from keras_resnets.inference.pictures import picture
from keras_resnets.inference.reading import AnyImage, Readable, as_sources, decoding_meanwhile

TABLE = files.table(
    "predictions",
    r'file,((labels,)?class_1,probability_1(,class_\d+,probability_\d+)*(,unfamiliar)?(,error)?|"?value_of_.*)',
)
_CELLS = ("file", "labels", "error")


def predict(
    model: Any,
    images: AnyImage | Iterable[AnyImage],
    *,
    weights: files.PathLike | None = None,
    top: int = 5,
    csv: files.PathLike | None = None,
    explain: files.PathLike | None = None,
    precision: str = "float32",
    force: bool = False,
) -> list[dict[str, Any]]:
    """Classify images. Gives a `{"file", "classes", "probabilities"}` for each, with the best class first.

    A multi-label model adds `"labels"`, the classes with a probability of a half or more. A regression gives
    `{"file", "targets", "values"}`. A model from `train` adds `"unfamiliar"`, which is true for an image unlike those
    that it learned. An image that cannot be read gets a `{"file", "error"}`. If none can, that is a `UsageError`.

    Args:
        model: Anything that `load_model` takes or gives.
        images: Paths of files and folders, open files, the bytes of files, Pillow images or arrays, or one array of
            shape (count, height, width, channels).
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
    with decoding_meanwhile(sources if _takes_seconds_to_open(model) else ()) as decoded:
        classify = open_classifier(model, weights, precision, len(sources))
    if explain and not classify.explainer:
        raise UsageError("Grad-CAM needs a ResNet built by keras-resnets, and not an export or another model.")
    heat = classify.explainer() if explain and classify.explainer else None
    names = output_names(classify.card, classify.outputs)
    readable = Readable(sources, classify.card.transform, classify.channels, decoded)
    results: list[dict[str, Any]] = [{"file": str(s) if isinstance(s, Path) else None} for s in sources]
    for numbers, pixels in readable.batches(classify.batch_size, "Predicting"):
        for number, row in zip(numbers, classify.describe(pixels, names, top), strict=True):
            results[number] |= row
        for number, image, shade in zip(numbers, pixels, heat(pixels, None), strict=True) if heat else ():
            _save_picture(picture(image, shade), pictures[number])
    for number, failure in readable.failures.items():
        results[number]["error"] = failure.cause
    if table:
        blank = dict.fromkeys(_csv_row(next(result for result in results if "error" not in result)))
        files.write_table(table, [blank | _csv_row(result) for result in results])
    return results


def _takes_seconds_to_open(model: Any) -> bool:
    return isinstance(model, str | Path) and not is_exported(model)


def _csv_row(result: dict[str, Any]) -> dict[str, Any]:
    row = {key: "; ".join(value) if key == "labels" else value for key, value in result.items() if key in _CELLS}
    for rank, (name, chance) in enumerate(zip(result.get("classes", ()), result.get("probabilities", ()), strict=True)):
        row |= {f"class_{rank + 1}": name, f"probability_{rank + 1}": round(chance, 6)}
    values = zip(result.get("targets", ()), result.get("values", ()), strict=True)
    row |= {f"value_of_{name}": float(f"{value:.7g}") for name, value in values}
    return row | ({"unfamiliar": int(result["unfamiliar"])} if "unfamiliar" in result else {})


def _picture_paths(sources: Sequence[Source], folder: Path, force: bool) -> list[Path]:
    """Each picture is named by its place in the results too, as two folders may hold the same file name."""
    stems = (source.stem[:60] if isinstance(source, Path) else "image" for source in sources)
    paths = [folder / f"{number:0{len(str(len(sources)))}}-{stem}-gradcam.png" for number, stem in enumerate(stems, 1)]
    inputs = [source for source in sources if isinstance(source, Path) and source.name.endswith("-gradcam.png")]
    return [figures.GRAD_CAM.claim(path, force, inputs) for path in paths]


def _save_picture(shown: Image.Image, path: Path) -> None:
    metadata = PngImagePlugin.PngInfo()
    metadata.add_text("Creator", figures.GRAD_CAM.mark)
    with files.replacing(path) as partial:
        shown.save(partial, pnginfo=metadata)

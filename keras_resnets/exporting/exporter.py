"""`export`: fold, write, load again, compare, and only then put the result in its place."""

import warnings
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_resnets._backend.startup import muted
from keras_resnets._support import files, records, sidecars
from keras_resnets._support.extras import require_extra
from keras_resnets.data import Split
from keras_resnets.data.layouts import tables_of
from keras_resnets.data.listing import image_files
from keras_resnets.data.sources import is_table, load_data
from keras_resnets.errors import UsageError, check_choice
from keras_resnets.exporting.formats import FORMATS, Format, Order, Runner
from keras_resnets.images.reading import Reader, each
from keras_resnets.metadata import Card
from keras_resnets.migration.models import stored_card
from keras_resnets.nets.folding import as_model, dequantised, fold
from keras_resnets.nets.layers import Conv2D
from keras_resnets.nets.model import ResNet, deep_recursion
from keras_resnets.nets.net import Net, net_of
from keras_resnets.tasks import REGRESSION
from keras_resnets.zoo.loading import load_trained

CALIBRATION_IMAGES, CHECK_IMAGES = 256, 64
# The mean difference from the original's outputs that passes, as a share of their mean size.
FLOAT_TOLERANCE, INT8_TOLERANCE = 1e-3, 0.35
_RESIZE_RULES = {
    "crop": "resize it in proportion, rounding down, to just cover size / crop_fraction, and crop the centre",
    "squash": "resize it to size / crop_fraction, rounded down, and crop the centre",
    "pad": "resize it in proportion to just fit size / crop_fraction, and crop the centre or pad it with fill",
}
_BIT_DEPTH_RULE = "Stretch a 16-bit or float image's pixel_range over 0 to 255 first."


@dataclass(frozen=True)
class Export:
    """What `export` returns.

    Attributes:
        path: The exported model.
        card: A JSON file beside it, with the class names and the rule for resizing images.
        runtime: What the check ran it in.
        images: How many images the check used.
        difference: The mean difference from the original's outputs, as a share of their mean size.
        agreement: The share of the images that got the same best class.
    """

    path: Path
    card: Path
    runtime: str
    images: int
    difference: float
    agreement: float


def export(
    model: keras.Model | files.PathLike,
    out: files.PathLike,
    *,
    weights: files.PathLike | None = None,
    int8: Any = None,
    format: str | None = None,
    force: bool = False,
    images: files.PathLike | None = None,
) -> Export:
    """Write a model for serving, with BN folded, the normalisation inside, and a free batch size.

    The export takes float32 images from 0 to 255, in an input called `images`. If its own runtime does not
    reproduce the original's outputs, nothing is written.

    Args:
        model: Anything that `load_model` takes.
        out: An `.onnx`, `.tflite` or `.keras` file, or a folder for a SavedModel.
        weights: Weights for a model given by name.
        int8: Quantise an ONNX or LiteRT file, calibrated on this data or folder of images.
        format: `"timm"` for a folder that timm loads, with BN unfolded. Otherwise the suffix of `out` decides.
        force: Replace a file or a SavedModel that is not an earlier export.
        images: For a table as `int8`, as for `load_data`.
    """
    out = files.as_path(out)
    kind = _format(out, format, int8 is not None)
    card_path = _claim(out, force, [files.as_path(path) for path in (model, weights) if isinstance(path, str | Path)])
    net = load_trained(model, weights)
    calibration, checked = (None, _patterns(net)) if int8 is None else _calibration_and_check(net, int8, images)
    served, is_exact = _served(net, kind)
    tolerance = FLOAT_TOLERANCE if int8 is None and is_exact else INT8_TOLERANCE
    by_spread = int8 is not None and net.card.task == REGRESSION.name and len(checked) > 1
    with files.replacing(out, out.suffix.lower()) as draft:
        with net.in_float32(), deep_recursion(), muted(1, 2), warnings.catch_warnings(action="ignore"):
            kind.write(Order(served, draft, _described(net, net.card.shipped()), calibration))
            with keras.device("cpu:0"):  # a GPU's TF32 would fail the check
                difference, agreement = _compare(net, kind.load(draft), checked, by_spread)
        if not difference <= tolerance:
            advice = "" if int8 is None else " Calibrate on more typical images, or leave out int8."
            raise UsageError(
                f"In {kind.runtime} the export's outputs differ from the original's by {difference:.2g} of their "
                f"{'spread' if by_spread else 'size'}, so it was not written.{advice}"
            )
    files.write_json(card_path, _described(net, net.card) | {"sha256": sidecars.checksum(out)})
    return Export(out, card_path, kind.runtime, len(checked), difference, agreement)


def _claim(out: Path, force: bool, inputs: list[Path]) -> Path:
    """Gives the card's path. An earlier export is known by the checksum in its card."""
    card = sidecars.path_beside(out)

    def may_go(path: Path) -> bool:
        is_place_for_a_folder = path.is_dir() and path.name and not _suffix(path)
        if is_place_for_a_folder and (not any(path.iterdir()) or (force and (path / "saved_model.pb").exists())):
            return True
        return "sha256" in sidecars.read_beside(path)

    files.Output("export", may_go).claim(out, force, [*inputs, *(path / records.MODEL for path in inputs)])
    return files.Output("export's card", lambda path: "resize_rule" in files.json_object(path)).claim(card, force)


def _suffix(out: Path) -> str:
    """A number, as in `served.2`, is part of a folder's name."""
    return out.suffix.lower() if out.suffix[1:2].isalpha() else ""


def _format(out: Path, name: str | None, int8: bool) -> Format:
    name = name or next((name for name, kind in FORMATS.items() if kind.suffix == _suffix(out)), None)
    if name is None:
        raise UsageError(f"Cannot export to {out.suffix}. Use .onnx, .tflite, .keras, or a folder for a SavedModel.")
    check_choice("format", name, FORMATS)
    kind = FORMATS[name]
    if _suffix(out) != kind.suffix and (kind.suffix or any(_suffix(out) == other.suffix for other in FORMATS.values())):
        raise UsageError(f"The format {name} is written to a {kind.suffix or 'folder'}, and not to {out.name}.")
    if int8 and not kind.has_int8:
        raise UsageError("int8 needs an .onnx or a .tflite file.")
    if kind.needs_tensorflow and keras.backend.backend() != "tensorflow":
        raise UsageError(f"Exporting for {kind.runtime} needs KERAS_BACKEND=tensorflow.")
    require_extra(f"Exporting for {kind.runtime}", kind.extra, kind.modules)
    return kind


def _served(net: Net, kind: Format) -> tuple[keras.Model, bool]:
    """The model to write, and whether it computes just what the original does."""
    if not kind.is_folded:
        return net.model, True
    if net.chain:
        folded = fold(net.chain, stock=kind.needs_stock_layers)
        function: Any = folded if kind.runs_quantised_layers else dequantised(folded)
    else:
        function = folded = net.folded(stock=kind.needs_stock_layers)
    served = as_model(partial(function, training=False), net.input_shape, net.name)
    copy = net_of(served)
    copy.card = net.card.shipped()
    for layer in copy.layers:
        if isinstance(layer, Conv2D) and layer not in net.layers:
            layer.as_one_op = True
    return served, function is folded


def _described(net: Net, card: Card) -> dict[str, Any]:
    is_bare = isinstance(net.model, ResNet) and not net.model.normalization
    scale = "normalised by the caller" if is_bare else "from 0 to 255"
    return {
        "model": net.name,
        "input": f"images: float32 of shape (batch, height, width, {net.input_shape[2]}), {scale}",
        "outputs": "probabilities"
        if net.gives_probabilities
        else "values"
        if net.card.task == "regression"
        else "logits",
        "resize_rule": f"Unless the image has this size, {_RESIZE_RULES[net.card.transform.mode]}. {_BIT_DEPTH_RULE}",
        **stored_card(card),
    }


def _patterns(net: Net) -> np.ndarray:
    """Smooth random pictures, which drive a net more as photos do than noise would."""
    coarse = np.random.default_rng(0).integers(256, size=(4, 6, 6, net.input_shape[2]), dtype=np.uint8)
    return np.stack([net.card.transform.resize(image, net.card.transform.size) for image in coarse]).astype(np.float32)


def _calibration_and_check(
    net: Net, data: Any, folder_of_table: files.PathLike | None
) -> tuple[np.ndarray, np.ndarray]:
    """Training images to calibrate on, and others to check on. A folder needs no classes."""
    path = files.as_path(data) if isinstance(data, str | Path) else None
    folder = path if path and path.is_dir() else None
    if folder and not any(entry.is_dir() and not entry.name.startswith(".") for entry in folder.iterdir()):
        found = image_files(folder)
        split = Split(found, np.zeros(len(found), int))
    else:
        card = net.card if is_table(data) or (folder and tables_of(folder)) else None
        split = load_data(data, images=folder_of_table, card=card).split(preferred=("train", "val", "test"))
    if len(split) < 2:
        raise UsageError(f"Calibration needs at least two images, and {data} has {len(split)}.")
    sources = split.sample(CALIBRATION_IMAGES + CHECK_IMAGES).images
    read = Reader(net.card.transform, net.input_shape[2])
    images, checked = np.stack(list(each(read, sources, "Reading images"))), max(1, len(sources) // 5)
    return images[checked:], images[:checked].astype(np.float32)


def _compare(net: Net, runner: Runner, images: np.ndarray, by_spread: bool) -> tuple[float, float]:
    """The runtime gets one image and then larger batches, to show that the batch size is free.

    Numbers such as years are large and vary little, so their rounding is measured `by_spread`.
    """
    parts = [part for part in np.split(images, range(1, len(images), 8)) if len(part)]
    original = net.chain or net.model
    expected = np.concatenate([ops.convert_to_numpy(original(ops.array(part), training=False)) for part in parts])
    found = np.concatenate([runner(part) for part in parts])
    centre = expected.mean(axis=0) if by_spread else 0
    difference = np.abs(found - expected).mean() / max(np.abs(expected - centre).mean(), 1e-30)
    return float(difference), float(np.mean(found.argmax(axis=-1) == expected.argmax(axis=-1)))

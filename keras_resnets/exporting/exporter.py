"""`export`: fold, write, load again, compare, and only then put the result in its place."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import keras

from keras_resnets._backend.startup import muted
from keras_resnets._support import files, records, sidecars
from keras_resnets._support.extras import require_extra
from keras_resnets._support.progress import note
from keras_resnets.errors import UsageError, check_choice, some
from keras_resnets.exporting.comparison import CALIBRATION_IMAGES, Reference, Samples, patterns, samples_of
from keras_resnets.exporting.formats import FORMATS, Format
from keras_resnets.exporting.schemes import Scheme
from keras_resnets.exporting.served import Served
from keras_resnets.inference.evaluation import evaluate
from keras_resnets.metadata import Card
from keras_resnets.migration.models import stored_card
from keras_resnets.nets.folding import dequantised, fold
from keras_resnets.nets.model import ResNet, deep_recursion
from keras_resnets.nets.net import Folded, Net
from keras_resnets.tasks import REGRESSION
from keras_resnets.tasks.task import Evaluation
from keras_resnets.zoo.loading import load_trained

# Of a `Comparison`'s difference: what passes, and what is so good that no slower scheme is tried.
FLOAT_TOLERANCE, INT8_TOLERANCE, INT8_GOOD = 1e-3, 0.35, 0.05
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
        difference: The mean difference from the original's outputs, as a share of how much those vary.
        agreement: The share of the images that got the same best class.
        scheme: How it was quantised, if it was.
        evaluation: An int8 file's, if the data has labelled images that the model has not learned. Its `against`
            is the original's score.
        task: The model's, if it was trained for one.
    """

    path: Path
    card: Path
    runtime: str
    images: int
    difference: float
    agreement: float
    scheme: str | None = None
    evaluation: Evaluation | None = None
    task: str | None = None

    def __str__(self) -> str:
        scheme = f" It has {self.scheme}." if self.scheme else ""
        agreement = "" if self.task == REGRESSION.name else f", and {self.agreement:.1%} of the best classes agree"
        lines = [
            f"Wrote {self.path} and {self.card.name}.{scheme}",
            f"In {self.runtime}, its outputs on {self.images} images differ from the original's by "
            f"{self.difference:.2g} of their spread{agreement}.",
        ]
        if (ours := self.evaluation) and ours.against:
            metric = ours.METRICS[0]
            lines.append(
                f"Its {metric.title} on {ours.images:,} held-out images is {metric.show(ours.scores[metric.name])}, "
                f"and the original's is {metric.show(ours.against['score'])}."
            )
        return "\n".join(lines)


def export(
    model: keras.Model | files.PathLike,
    out: files.PathLike,
    *,
    weights: files.PathLike | None = None,
    int8: Any = None,
    format: str | None = None,
    resize_inside: bool = False,
    force: bool = False,
    images: files.PathLike | None = None,
) -> Export:
    """Write a model for serving, with batch norm folded, the normalisation inside, and a free batch size.

    The export takes float32 images from 0 to 255, in an input called `images`. A second output flags unfamiliar
    images, if the model can tell. If its own runtime does not reproduce the original's outputs, nothing is written.

    Args:
        model: Anything that `load_model` takes.
        out: An `.onnx`, `.tflite` or `.keras` file, or a folder for a SavedModel.
        weights: Weights for a model given by name.
        int8: Quantise an ONNX or LiteRT file, calibrated on this data or folder of images.
        format: `"timm"` for a folder that timm loads, with batch norm unfolded. Otherwise the suffix of `out` decides.
        resize_inside: Make an ONNX file take uint8 images of any height and width, and resize them itself.
        force: Replace a file or a SavedModel that is not an earlier export.
        images: For a table as `int8`, as for `load_data`.
    """
    out = files.as_path(out)
    kind = _format(out, format, int8 is not None, resize_inside)
    card_path = _claim(out, force, [files.as_path(path) for path in (model, weights) if isinstance(path, str | Path)])
    net = load_trained(model, weights)
    samples = patterns(net) if int8 is None else samples_of(net, int8, images)
    with files.replacing(out, out.suffix.lower()) as draft, net.in_float32(), deep_recursion():
        folded, is_exact = _folded(net, kind)
        served = Served(net, folded, net.detector, _described(net, net.card.shipped(), resize_inside), resize_inside)
        tolerance = FLOAT_TOLERANCE if int8 is None and is_exact else INT8_TOLERANCE
        reference = Reference(net, samples.checked, tolerance)
        with _converting(net, kind):
            scheme, shift = _write(served, draft, kind, samples, reference)
            if kind.finish:
                kind.finish(served, draft, served.detector.threshold + shift if served.detector else None)
            found = reference.compare(kind.load(draft))
        if not found.difference <= tolerance:
            raise UsageError(
                f"In {kind.runtime} the export's outputs differ from the original's by {found.difference:.2g} of their "
                f"spread, so it was not written.{_advice(samples)}"
            )
    files.write_json(card_path, _described(net, net.card, resize_inside) | {"sha256": sidecars.checksum(out)})
    checked = (kind.runtime, len(samples.checked), found.difference, found.agreement)
    return Export(out, card_path, *checked, scheme and str(scheme), _scored(out, net, samples), net.card.task)


def _write(
    served: Served, draft: Path, kind: Format, samples: Samples, reference: Reference
) -> tuple[Scheme | None, float]:
    """In int8, by the first scheme that is good, or else by the last. Gives it, and the detector's shift under it."""
    if samples.calibration is None:
        kind.write(served, draft)
        return None, 0.0
    for scheme in kind.schemes:
        kind.write(served, draft, scheme, samples.calibration)
        if (found := reference.compare(kind.load(draft))).difference <= INT8_GOOD:
            break
    return scheme, found.shift


def _advice(samples: Samples) -> str:
    if samples.calibration is None:
        return ""
    if len(samples.calibration) < CALIBRATION_IMAGES // 2:
        return f" Give int8 at least {CALIBRATION_IMAGES} typical images."
    return " This model is too sensitive for int8, so export it without."


@contextmanager
def _converting(net: Net, kind: Format) -> Iterator[None]:
    """Converters log much, and bury the layer that they lack an op for in pages of text."""
    try:
        with muted(1, 2), warnings.catch_warnings(action="ignore"):
            yield
    except (UsageError, OSError, MemoryError):
        raise
    except Exception as error:  # each converter and runtime raises its own
        words = set(re.split(r"[^\w.-]+", str(error)))
        named = [layer for layer in net.layers if not isinstance(layer, keras.Model) and layer.name in words]
        what = some(map(_called, named), 4) or "this model"
        raise UsageError(f"{kind.runtime} cannot run {what}. It said: {str(error).strip()[:300]}") from error


def _called(layer: keras.Layer) -> str:
    activation = getattr(getattr(layer, "activation", None), "__name__", "linear")
    return f"the {type(layer).__name__} layer {layer.name!r}" + f" with {activation}" * (activation != "linear")


def _scored(out: Path, net: Net, samples: Samples) -> Evaluation | None:
    try:
        return evaluate(out, samples.scored, against=net.model) if samples.scored else None
    except UsageError as error:
        note(f"The export is not scored on these images. {error}")
        return None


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


def _format(out: Path, name: str | None, int8: bool, resize_inside: bool) -> Format:
    name = name or next((name for name, kind in FORMATS.items() if kind.suffix == _suffix(out)), None)
    if name is None:
        raise UsageError(f"Cannot export to {out.suffix}. Use .onnx, .tflite, .keras, or a folder for a SavedModel.")
    check_choice("format", name, FORMATS)
    kind = FORMATS[name]
    if _suffix(out) != kind.suffix and (kind.suffix or any(_suffix(out) == other.suffix for other in FORMATS.values())):
        raise UsageError(f"The format {name} is written to a {kind.suffix or 'folder'}, and not to {out.name}.")
    if int8 and not kind.schemes:
        raise UsageError("int8 needs an .onnx or a .tflite file.")
    if resize_inside and not kind.can_resize:
        raise UsageError("resize_inside needs an .onnx file. A SavedModel always has serve_bytes, which resizes.")
    if kind.needs_tensorflow and keras.backend.backend() != "tensorflow":
        raise UsageError(f"Exporting for {kind.runtime} needs KERAS_BACKEND=tensorflow.")
    require_extra(f"Exporting for {kind.runtime}", kind.extra, kind.modules)
    return kind


def _folded(net: Net, kind: Format) -> tuple[Folded, bool]:
    """What to write, and whether it computes just what the original does."""
    if not net.chain or kind.runs_quantised_layers:
        return net.for_inference(stock=kind.needs_stock_layers), True
    exact = fold(net.chain, stock=kind.needs_stock_layers)
    chain = dequantised(exact)
    return Folded.of(chain), chain is exact


def _described(net: Net, card: Card, resizes: bool) -> dict[str, Any]:
    is_bare = isinstance(net.model, ResNet) and not net.model.normalization
    scale = "normalised by the caller" if is_bare else "from 0 to 255"
    if is_bare and resizes:
        raise UsageError("resize_inside needs a model with include_preprocessing=True.")
    dtype = "uint8" if resizes else "float32"
    rule = f"Unless the image has this size, {_RESIZE_RULES[card.transform.mode]}"
    return {
        "model": net.name,
        "input": f"images: {dtype} of shape (batch, height, width, {net.input_shape[2]}), {scale}",
        "outputs": "probabilities"
        if net.gives_probabilities
        else "values"
        if net.card.task == "regression"
        else "logits",
        "resize_rule": f"{'The file resizes each image itself' if resizes else rule}. {_BIT_DEPTH_RULE}",
        **stored_card(replace(card, detector=None)),
    }

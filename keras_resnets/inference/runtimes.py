"""Running an exported file, with the card that `export` wrote for it."""

import importlib.util
import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from keras_resnets._backend.startup import CORES, hiding
from keras_resnets._support import sidecars
from keras_resnets._support.extras import require_extra
from keras_resnets.errors import UsageError, check_choice
from keras_resnets.metadata import Card
from keras_resnets.migration.models import card_from


class Opened(NamedTuple):
    run: Callable[[np.ndarray], np.ndarray]
    channels: int
    card: dict[str, Any] = {}  # if the file itself holds one  # noqa: RUF012


def _open_onnx(path: Path) -> Opened:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.force_spinning_stop", "1")  # between batches, the cores decode
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    card = _card(session.get_modelmeta().custom_metadata_map)
    (images,) = session.get_inputs()
    return Opened(lambda batch: session.run(None, {"images": np.asarray(batch, "float32")})[0], images.shape[-1], card)


def _open_in_openvino(path: Path) -> Opened:
    """In the fastest precision that the CPU has."""
    with hiding("openvino.tools.ovc"):  # its converter, which reports each import to its maker
        import openvino

    core = openvino.Core()
    model = core.read_model(path)
    stated = model.get_rt_info(["framework"]).value if model.has_rt_info(["framework"]) else {}
    compiled = core.compile_model(model, "CPU")
    channels = model.input().partial_shape[3].get_length()
    return Opened(lambda batch: compiled(np.asarray(batch, "float32"))[0], channels, _card(stated))


def _card(metadata: dict[str, str]) -> dict[str, Any]:
    """Converters add entries of their own, which need not be JSON."""
    card = {}
    for key, text in metadata.items():
        with suppress(ValueError, TypeError):
            card[key] = json.loads(text)
    return card


def _open_litert(path: Path) -> Opened:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(model_content=path.read_bytes(), num_threads=CORES)
    runner, channels = interpreter.get_signature_runner(), int(interpreter.get_input_details()[0]["shape"][-1])
    return Opened(lambda batch: next(iter(runner(images=np.asarray(batch, "float32")).values())), channels)


class Runtime(NamedTuple):
    open: Callable[[Path], Opened]
    module: str
    extra: str


RUNTIMES = {
    ".onnx": Runtime(_open_onnx, "onnxruntime", "onnx"),
    ".tflite": Runtime(_open_litert, "ai_edge_litert", "litert"),
}
FASTER = {".onnx": Runtime(_open_in_openvino, "openvino", "openvino")}  # for the precision "auto", if it is installed


def open_export(path: Path, precision: str) -> tuple[Card, int, int, Callable[[np.ndarray], np.ndarray], bool]:
    """The fields of a `Classifier`, after its name."""
    check_choice("precision for an export", precision, ("float32", "auto"))
    runtime, faster = RUNTIMES[path.suffix.lower()], FASTER.get(path.suffix.lower())
    if precision == "auto" and faster and importlib.util.find_spec(faster.module):
        runtime = faster
    require_extra(f"Running {path}", runtime.extra, (runtime.module,))
    if not path.is_file():
        raise UsageError(f"{path} does not exist.")
    try:
        opened = runtime.open(path)
    except Exception as error:  # each runtime raises its own
        raise UsageError(f"{path} is damaged, or is not an export of keras-resnets: {error}") from error
    if "resize_rule" not in (stated := sidecars.read_beside(path) or opened.card):
        beside = sidecars.path_beside(path)
        others = " The one that is there now belongs to another file." * beside.exists()
        raise UsageError(f"{path} needs its card, {beside.name}, which export wrote beside it.{others}")
    card = card_from(stated)
    outputs = opened.run(np.zeros((1, *card.transform.size, opened.channels), "float32"))
    if outputs.ndim != 2 or "normalised" in stated["input"]:
        raise UsageError("This needs a model with include_top=True and include_preprocessing=True.")
    kind = stated.get("outputs") or ("probabilities" if np.isclose(np.abs(outputs).sum(), 1, atol=0.05) else "logits")
    return card, opened.channels, outputs.shape[1], opened.run, kind == "probabilities"

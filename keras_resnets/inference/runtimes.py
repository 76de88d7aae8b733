"""The runtimes of exported files."""

import json
import threading
import zipfile
from collections.abc import Callable
from contextlib import suppress
from io import BytesIO
from typing import Any, NamedTuple

import numpy as np

from keras_resnets._backend.startup import CORES, hiding

PACKED_CARD = "keras_resnets.json"  # among the files that are packed with a LiteRT model


class Opened(NamedTuple):
    run: Callable[[np.ndarray], list[np.ndarray]]  # from pixels to all the outputs, in their order
    channels: int
    card: dict[str, Any]  # which is empty unless the file itself holds one


def _open_onnx(content: bytes) -> Opened:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.force_spinning_stop", "1")  # between batches, the cores decode
    session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    card = _card(session.get_modelmeta().custom_metadata_map)
    (images,) = session.get_inputs()
    dtype = "uint8" if "uint8" in images.type else "float32"
    return Opened(lambda batch: session.run(None, {"images": np.asarray(batch, dtype)}), images.shape[-1], card)


def _open_in_openvino(content: bytes) -> Opened:
    """In the fastest precision that the CPU has."""
    with hiding("openvino.tools.ovc"):  # its converter, which reports each import to its maker
        import openvino

    core = openvino.Core()
    model = core.read_model(content)
    stated = model.get_rt_info(["framework"]).value if model.has_rt_info(["framework"]) else {}
    compiled = core.compile_model(model, "CPU")
    channels = model.input().partial_shape[3].get_length()
    dtype = model.input().element_type.to_dtype()
    return Opened(_in_turn(lambda batch: list(compiled(np.asarray(batch, dtype)).values())), channels, _card(stated))


def _card(metadata: dict[str, str]) -> dict[str, Any]:
    """Converters add entries of their own, which need not be JSON."""
    card = {}
    for key, text in metadata.items():
        with suppress(ValueError, TypeError):
            card[key] = json.loads(text)
    return card


def _open_litert(content: bytes) -> Opened:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(model_content=content, num_threads=CORES)
    runner = interpreter.get_signature_runner()
    card = {}
    with suppress(zipfile.BadZipFile, KeyError), zipfile.ZipFile(BytesIO(content)) as packed:
        card = json.loads(packed.read(PACKED_CARD))

    def run(batch: np.ndarray) -> list[np.ndarray]:
        outputs = runner(images=np.asarray(batch, "float32"))
        return [outputs[name] for name in sorted(outputs)]

    return Opened(_in_turn(run), int(interpreter.get_input_details()[0]["shape"][-1]), card)


def _in_turn(run: Callable[[np.ndarray], list[np.ndarray]]) -> Callable[[np.ndarray], list[np.ndarray]]:
    """For a runtime with one set of buffers, which a server's threads would write over."""
    lock = threading.Lock()

    def locked(batch: np.ndarray) -> list[np.ndarray]:
        with lock:
            return run(batch)

    return locked


class Runtime(NamedTuple):
    open: Callable[[bytes], Opened]
    module: str
    extra: str


RUNTIMES = {
    ".onnx": Runtime(_open_onnx, "onnxruntime", "onnx"),
    ".tflite": Runtime(_open_litert, "ai_edge_litert", "litert"),
}
FASTER = {".onnx": Runtime(_open_in_openvino, "openvino", "openvino")}  # for the precision "auto", if it is installed

"""LiteRT's standard metadata, by which MediaPipe and ML Kit know an image classifier.

The libraries that write it bring OpenCV or are no longer kept, so its few tables are laid out here. The number of a
field is its place in metadata_schema.fbs.
"""

from typing import Any

import flatbuffers
import numpy as np

from keras_resnets.exporting.served import Served

Table = dict[int, Any]

_FEATURES, _IMAGE = 1, 2  # of the union ContentProperties
_NORMALIZATION = 1  # of the union ProcessUnitOptions
_AXIS_LABELS = 2  # of AssociatedFileType
_COLOUR_SPACES = {3: 1, 1: 2}  # by the number of channels


def labels_file(output: str) -> str:
    return f"{output}.txt"


def packed(served: Served, outputs: list[str]) -> bytes:
    graph = {2: [_input(served)], 3: [_output(name) for name in outputs]}
    model = {0: served.net.name, 1: "Made with keras-resnets.", 3: [graph], 5: served.card.licence or "", 7: "1.0.0"}
    builder = flatbuffers.Builder()
    builder.Finish(_pack(builder, model), b"M001")
    return bytes(builder.Output())


def _input(served: Served) -> Table:
    """The file normalises the pixels itself, so an app must subtract 0 and divide by 1."""
    content = {0: _IMAGE, 1: {0: _COLOUR_SPACES.get(served.input_shape[3], 0)}}
    normalization = {0: _NORMALIZATION, 1: {0: _floats(0), 1: _floats(1)}}
    stats = {0: _floats(255), 1: _floats(0)}
    return {0: "images", 1: served.described["resize_rule"], 3: content, 4: [normalization], 5: stats}


def _floats(*values: float) -> np.ndarray:
    return np.array(values, np.float32)


def _output(name: str) -> Table:
    return {0: name, 3: {0: _FEATURES, 1: {}}, 6: [{0: labels_file(name), 2: _AXIS_LABELS}]}


def _pack(builder: flatbuffers.Builder, value: Any) -> int:
    """The offset of a string, an array, a list of tables or a table. A whole number in a table is one byte."""
    if isinstance(value, str):
        return builder.CreateString(value)
    if isinstance(value, np.ndarray):
        return builder.CreateNumpyVector(value)
    if isinstance(value, list):
        items = [_pack(builder, item) for item in value]
        builder.StartVector(4, len(items), 4)
        for item in reversed(items):
            builder.PrependUOffsetTRelative(item)
        return builder.EndVector()
    offsets = {field: _pack(builder, item) for field, item in value.items() if not isinstance(item, int)}
    builder.StartObject(max(value, default=-1) + 1)
    for field, item in value.items():
        if field in offsets:
            builder.PrependUOffsetTRelativeSlot(field, offsets[field], 0)
        else:
            builder.PrependUint8Slot(field, item, 0)
    return builder.EndObject()

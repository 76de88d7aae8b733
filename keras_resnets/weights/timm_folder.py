"""Writing a net as a folder that timm loads. `foreign` reads it again."""

from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from keras_resnets._support import files
from keras_resnets.errors import UsageError, some
from keras_resnets.migration.models import stored_card
from keras_resnets.nets import names
from keras_resnets.nets.architecture import Architecture, expand
from keras_resnets.nets.model import ResNet
from keras_resnets.weights import foreign, naming
from keras_resnets.weights.trained import trained_of

# What a net of timm's takes as an argument, or what makes no difference once it is trained.
_FREE = (
    *("input_shape", "classes", "classifier_activation", "pooling"),
    *("zero_init_residual", "stochastic_depth", "active_units", "branch_factors"),
)
_AFTER_LOGITS = {"classification": ".softmax(1)", "multilabel": ".sigmoid()", "regression": ""}

_README = """---
library_name: timm
pipeline_tag: image-classification
{licence}---

# {name} for {task}

Made with keras-resnets{learned}. It takes images of {height} x {width} pixels. `label_names` in
`config.json` names the {count}.{note}

```python
import timm
from PIL import Image

model = timm.create_model("local-dir:.", pretrained=True).eval()
transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
print(model(transform(Image.open("photo.jpg").convert("{mode}"))[None]){finish})
```

The normalisation, and any temperature or scale of the outputs, are those of the original. The weights that training
started from keep their licence.
"""


def timm_name(arch: Architecture) -> tuple[str, dict[str, Any]]:
    """The name and the arguments with which timm builds this net."""
    if not arch.include_top or not arch.include_preprocessing or set(arch.test_factors) != {1}:
        raise UsageError("timm needs a net with its classifier and its normalisation, and with no branch scaled.")
    own, differences = arch.keywords(), {}
    for name, keywords in names.TIMM.items():
        theirs = expand(**keywords).keywords()
        idle = (*_FREE, *(["stride_on"] if "bottleneck" not in arch.unit else []))
        differences[name] = [key for key in own if key not in idle and own[key] != theirs.get(key)]
    arguments = {"stages": "layers", "output_stride": "output_stride"}
    name = min(differences, key=lambda name: (len(set(differences[name]) - arguments.keys()), len(differences[name])))
    if beyond := [key for key in differences[name] if key not in arguments or len(arch.stages) != 4]:
        raise UsageError(
            f"timm cannot build this {arch.name}. The nearest of its nets, {name}, has other {some(beyond)}. "
            "Export to ONNX instead."
        )
    channels = {} if arch.input_shape[2] == 3 else {"in_chans": arch.input_shape[2]}
    return name, {arguments[key]: own[key] for key in differences[name]} | channels


def write(model: ResNet, folder: Path) -> None:
    arch, card, trained = model.architecture, model.card, trained_of(model)
    (name, arguments), transform = timm_name(arch), card.transform
    if changed := [
        role for role, change in trained.customizations.items() if not all(map(_is_harmless, change["config"]))
    ]:
        raise UsageError(f"timm cannot build the changes that were made to {some(changed)}. Export to ONNX instead.")
    dialect = naming.timm_dialect(arch)
    tensors = {dialect.tensor_name(*key.split("/")): tensor for key, tensor in trained.tensors.items()}
    settings = {
        "input_size": [arch.input_shape[2], *transform.size],
        "crop_pct": transform.crop_fraction,
        "crop_mode": {ours: theirs for theirs, ours in foreign.CROP_MODES.items()}[transform.mode],
        "interpolation": transform.interpolation,
        **{key: np.asarray(getattr(trained, key), float).tolist() for key in ("mean", "std")},
        "num_classes": arch.classes,
        "classifier": dialect.classifier,
        "license": card.licence,
    }
    config = {
        "architecture": name,
        "num_classes": arch.classes,
        "model_args": arguments,
        "label_names": list(card.class_names or ())[-arch.classes :] or None,
        "pretrained_cfg": settings,
        foreign.OUR_KEY: {"card": stored_card(card.shipped()), "activation": arch.classifier_activation},
    }
    folder.mkdir()
    (folder / foreign.WEIGHTS).write_bytes(safetensors.numpy.save(naming.to_torch(tensors), {"format": "pt"}))
    files.write_json(folder / foreign.CONFIG, {key: value for key, value in config.items() if value is not None})
    (folder / "README.md").write_text(_readme(model, name), "utf-8")


def _is_harmless(setting: str) -> bool:
    return setting.endswith(("_regularizer", "_constraint", "_initializer", "momentum", "dtype"))


def _readme(model: ResNet, name: str) -> str:
    card, arch = model.card, model.architecture
    is_sigmoid = arch.classifier_activation == "sigmoid" or card.classes_of(arch.classes) > arch.classes
    notes = {
        " timm pads in its own way, so its pixels differ a little.": card.transform.mode == "pad",
        f" Stretch 16-bit values {card.transform.pixel_range} over 0 to 255 first.": card.transform.pixel_range,
    }
    return _README.format(
        licence=f"license: {card.licence}\n" if card.licence else "",
        name=name,
        task=card.task,
        learned=f", on {len(card.seen.digests['train']):,} images" if len(card.seen.digests.get("train", ())) else "",
        height=card.transform.size[0],
        width=card.transform.size[1],
        count="output" if arch.classes == 1 else f"{arch.classes:,} outputs",
        note="".join(note for note, applies in notes.items() if applies),
        mode="L" if arch.input_shape[2] == 1 else "RGB",
        finish=".sigmoid()" if is_sigmoid else _AFTER_LOGITS[card.task],
    )

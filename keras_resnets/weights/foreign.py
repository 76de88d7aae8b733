"""Reading the files of PyTorch, timm and Transformers."""

import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401 (teaches NumPy the bfloat16 of some files)
import safetensors.numpy
from PIL import Image

from keras_resnets.data.card import Card
from keras_resnets.data.transform import Transform
from keras_resnets.errors import UsageError
from keras_resnets.nets.architecture import NAMED_LAYOUTS, UNITS, parse_name
from keras_resnets.weights.imagenet import imagenet_classes
from keras_resnets.weights.naming import dialect_of, to_keras
from keras_resnets.weights.trained import Trained

WEIGHTS, CONFIG, PROCESSOR = "model.safetensors", "config.json", "preprocessor_config.json"
_GIVEN = frozenset({"mean", "std"})
_HARMLESS_ARGUMENTS = {"num_classes", "in_chans", "drop_rate", "drop_path_rate", "zero_init_last"}


def read_state_dict(path: Path) -> Trained:
    """Bare tensors are taken to follow torchvision: its mean and std, and the stride on the 3x3."""
    try:
        tensors = to_keras(safetensors.numpy.load_file(path))
    except safetensors.SafetensorError as error:
        raise UsageError(f"{path} is damaged, or is not a safetensors file: {error}") from error
    dialect = dialect_of(tensors)
    trained_with = {"placement": dialect.placement, "shortcut": "identity", "stride_on": "3x3", "order": ()}
    return Trained(str(path), tensors, dialect.tensor_name, trained_with)


def read_repository(folder: Path, source: str) -> Trained:
    trained = replace(read_state_dict(folder / WEIGHTS), source=source)
    try:
        config = json.loads((folder / CONFIG).read_bytes())
        if "architecture" in config:
            return _timm(trained, config)
        processor = json.loads((folder / PROCESSOR).read_bytes()) if (folder / PROCESSOR).exists() else {}
        return _transformers(trained, config, processor)
    except UsageError:
        raise
    except (KeyError, TypeError, ValueError) as error:
        raise UsageError(f"The {CONFIG} of {source} is not that of a timm or Transformers ResNet: {error!r}") from error


def _timm(trained: Trained, config: dict[str, Any]) -> Trained:
    name, settings = config["architecture"], config.get("pretrained_cfg", config)
    arguments = {"global_pool": config.get("global_pool", "avg")} | config.get("model_args", {})
    changed = {key for key, value in arguments.items() if (key, value) != ("global_pool", "avg")} - _HARMLESS_ARGUMENTS
    if changed or not re.fullmatch(r"resnet(v2_)?(18|34|50|101|152|200)", name):
        raise UsageError(
            f"{trained.source} is a {name} {sorted(changed) or ''}, which is not a net of the ResNet papers."
        )
    if settings.get("crop_mode", "center") != "center":
        raise UsageError(f"{trained.source} needs crop_mode {settings['crop_mode']!r}, and only center is supported.")
    transform = Transform(tuple(settings["input_size"][1:]), settings["crop_pct"], settings["interpolation"])
    # timm lists no names for its own ImageNet classes.
    is_imagenet = trained.classes == settings.get("num_classes") == 1000
    names = config.get("label_names") or (imagenet_classes()[1] if is_imagenet else ())
    if isinstance(names, dict):  # by the output's number, with gaps
        names = [names.get(str(number), number) for number in range(trained.classes or 0)]
    card = Card(transform, tuple(map(str, names)) or None, settings.get("license"), _GIVEN)
    return replace(trained, options=parse_name(name) or {}, card=card, mean=settings["mean"], std=settings["std"])


def _transformers(trained: Trained, config: dict[str, Any], processor: dict[str, Any]) -> Trained:
    layout = ("imagenet", config.get("layer_type"), tuple(config.get("depths", ())))
    usual = {"model_type": "resnet", "hidden_act": "relu", "downsample_in_first_stage": False}
    if layout not in NAMED_LAYOUTS or any(config.get(key, value) != value for key, value in usual.items()):
        raise UsageError(f"{trained.source} is not a net of the ResNet papers.")
    stride = {"stride_on": "1x1" if config.get("downsample_in_bottleneck") else "3x3"}
    size = processor.get("size", 224)
    size = size if isinstance(size, int) else size.get("shortest_edge") or size["height"]
    interpolation = Image.Resampling(processor.get("resample", Image.Resampling.BICUBIC)).name.lower()
    transform = Transform((size, size), processor.get("crop_pct", 0.875) if size < 384 else 1.0, interpolation)
    labels = config.get("id2label", {})
    mean, std = processor.get("image_mean", trained.mean), processor.get("image_std", trained.std)
    if not processor.get("do_normalize", True):
        mean, std = 0.0, 1.0
    return replace(
        trained,
        options={"depth": sum(layout[2]) * len(UNITS[config["layer_type"]]) + 2, **stride},
        trained_with=trained.trained_with | stride,
        card=Card(transform, tuple(labels[str(number)] for number in range(len(labels))) or None, given=_GIVEN),
        mean=mean,
        std=std,
    )

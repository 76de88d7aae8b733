"""Reading the files of PyTorch, timm and Transformers."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401 (teaches NumPy the bfloat16 of some files)
import safetensors.numpy
from PIL import Image

from keras_resnets.errors import UsageError
from keras_resnets.images.transform import Transform
from keras_resnets.metadata import Card
from keras_resnets.migration.models import card_from
from keras_resnets.nets import names
from keras_resnets.nets.architecture import expand
from keras_resnets.nets.model import unseen_fields
from keras_resnets.weights.imagenet import imagenet_classes
from keras_resnets.weights.naming import dialect_of, to_keras
from keras_resnets.weights.trained import Trained

WEIGHTS, CONFIG, PROCESSOR = "model.safetensors", "config.json", "preprocessor_config.json"
OUR_KEY = "keras_resnets"  # in the config of a folder that we wrote
_GIVEN = frozenset({"mean", "std"})
_HARMLESS_ARGUMENTS = {"num_classes", "in_chans", "drop_rate", "drop_path_rate", "zero_init_last"}
_ARGUMENTS = {"layers": "stages", "act_layer": "activation", "output_stride": "output_stride"}
CROP_MODES = {"center": "crop", "squash": "squash", "border": "pad"}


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
    if not (options := names.parse(name, as_in_timm=True) if name in names.TIMM or name in names.REFUSED else None):
        raise UsageError(f"{trained.source} is a {name}, which is not of timm's ResNet family.")
    arguments = {"global_pool": config.get("global_pool", "avg")} | config.get("model_args", {})
    options |= {_ARGUMENTS[key]: arguments[key] for key in arguments.keys() & _ARGUMENTS.keys()}
    known = _HARMLESS_ARGUMENTS | _ARGUMENTS.keys()
    if changed := [
        key for key, value in arguments.items() if key not in known and (key, value) != ("global_pool", "avg")
    ]:
        raise UsageError(f"{trained.source} is a {name} with other {', '.join(changed)}, which cannot be built here.")
    mode, fill = CROP_MODES[settings.get("crop_mode") or "center"], [round(255 * mean) for mean in settings["mean"]]
    padding: dict[str, Any] = {"fill": fill} if mode == "pad" else {}
    transform = Transform(
        settings["input_size"][1:], settings["crop_pct"], settings["interpolation"], mode=mode, **padding
    )
    test_size, test_fraction = settings.get("test_input_size"), settings.get("test_crop_pct") or transform.crop_fraction
    test_transform = replace(transform, size=test_size[1:], crop_fraction=test_fraction) if test_size else None
    # timm lists no names for its own ImageNet classes.
    is_imagenet = trained.classes == settings.get("num_classes") == 1000
    labels = config.get("label_names") or (imagenet_classes()[1] if is_imagenet else ())
    if isinstance(labels, dict):  # by the output's number, with gaps
        labels = [labels.get(str(number), number) for number in range(trained.classes or 0)]
    card = Card(transform, tuple(map(str, labels)) or None, settings.get("license"), _GIVEN, test_transform)
    if ours := config.get(OUR_KEY):
        card, options["classifier_activation"] = card_from(ours["card"]), ours["activation"]
    return replace(
        trained,
        options=options | ({} if trained.classes else {"include_top": False, "pooling": "avg"}),
        trained_with=unseen_fields(expand(**options)),
        card=card,
        mean=settings["mean"],
        std=settings["std"],
    )


def _transformers(trained: Trained, config: dict[str, Any], processor: dict[str, Any]) -> Trained:
    usual = {"model_type": "resnet", "downsample_in_first_stage": False}
    if any(config.get(key, value) != value for key, value in usual.items()):
        raise UsageError(f"{trained.source} is not a ResNet that can be built here.")
    unit = config["layer_type"]
    options = {
        "family": "imagenet",
        "unit": unit,
        "stages": config["depths"],
        "widths": [size // (4 if unit == "bottleneck" else 1) for size in config["hidden_sizes"]],
        "stem_width": config.get("embedding_size", 64),
        "activation": config.get("hidden_act", "relu"),
        "stride_on": "1x1" if config.get("downsample_in_bottleneck") else "3x3",
    }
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
        options=options,
        trained_with=unseen_fields(expand(**options)),
        card=Card(transform, tuple(labels[str(number)] for number in range(len(labels))) or None, given=_GIVEN),
        mean=mean,
        std=std,
    )

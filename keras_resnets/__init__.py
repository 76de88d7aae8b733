"""Every network of the ResNet papers for Keras 3: build, train, fine-tune, search, analyse and export."""

import importlib
from typing import TYPE_CHECKING, Any

from keras_resnets import startup

if TYPE_CHECKING:
    from keras_resnets import analysis, recipes, search
    from keras_resnets.analysis import analyze
    from keras_resnets.architecture import Architecture
    from keras_resnets.builders import Options, PlainNet, ResNetV1, ResNetV2, from_pretrained
    from keras_resnets.data import load_data
    from keras_resnets.data.transform import Transform
    from keras_resnets.errors import DivergedError, UsageError
    from keras_resnets.evaluation import evaluate
    from keras_resnets.exporting import export
    from keras_resnets.inference import predictor
    from keras_resnets.loading import load_model
    from keras_resnets.model import ResNet, feature_pyramid
    from keras_resnets.prediction import predict
    from keras_resnets.recipes import Recipe
    from keras_resnets.training import Run, train
    from keras_resnets.zoo import models

__all__ = [
    "Architecture",
    "DivergedError",
    "Options",
    "PlainNet",
    "Recipe",
    "ResNet",
    "ResNetV1",
    "ResNetV2",
    "Run",
    "Transform",
    "UsageError",
    "analysis",
    "analyze",
    "evaluate",
    "export",
    "feature_pyramid",
    "from_pretrained",
    "load_data",
    "load_model",
    "models",
    "predict",
    "predictor",
    "recipes",
    "search",
    "train",
]

# Each name is imported from its module when it is first used.
_MODULES = {
    "analysis": ("analysis", "analyze"),
    "architecture": ("Architecture",),
    "builders": ("Options", "PlainNet", "ResNetV1", "ResNetV2", "from_pretrained"),
    "data": ("load_data",),
    "errors": ("DivergedError", "UsageError"),
    "evaluation": ("evaluate",),
    "exporting": ("export",),
    "inference": ("predictor",),
    "loading": ("load_model",),
    "model": ("ResNet", "feature_pyramid"),
    "prediction": ("predict",),
    "recipes": ("recipes", "Recipe"),
    "search": ("search",),
    "training": ("Run", "train"),
    "data.transform": ("Transform",),
    "zoo": ("models",),
}


def __getattr__(name: str) -> Any:
    for home, names in _MODULES.items():
        if name in names:
            startup.import_keras()
            module = importlib.import_module(f"{__name__}.{home}")
            return module if name == home else getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__


if not startup.is_command_line():
    startup.import_keras()  # so that keras.saving.load_model knows our models

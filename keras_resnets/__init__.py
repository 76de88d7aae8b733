"""Every network of the ResNet papers for Keras 3: build, train, fine-tune, search, analyse and export."""

import importlib
from typing import TYPE_CHECKING, Any

from keras_resnets._backend import forking, startup

if TYPE_CHECKING:
    from keras_resnets import analysis, recipes, search
    from keras_resnets.analysis import analyze
    from keras_resnets.checking import check
    from keras_resnets.data import load_data
    from keras_resnets.errors import DivergedError, UsageError
    from keras_resnets.exporting import export
    from keras_resnets.images.transform import Transform
    from keras_resnets.inference.embedding import embed
    from keras_resnets.inference.evaluation import evaluate
    from keras_resnets.inference.forward import predictor
    from keras_resnets.inference.opening import load_model
    from keras_resnets.inference.prediction import predict
    from keras_resnets.nets.architecture import Architecture
    from keras_resnets.nets.model import ResNet, feature_pyramid
    from keras_resnets.recipes import Recipe
    from keras_resnets.shrinking import shrink
    from keras_resnets.training import Run, train
    from keras_resnets.zoo.builders import Options, PlainNet, ResNetV1, ResNetV2, from_pretrained
    from keras_resnets.zoo.listing import models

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
    "check",
    "embed",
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
    "shrink",
    "train",
]

# Each name is imported from its module when it is first used, so that `import keras_resnets` does not import Keras.
_MODULES = {
    "analysis": ("analysis", "analyze"),
    "checking": ("check",),
    "data": ("load_data",),
    "images.transform": ("Transform",),
    "errors": ("DivergedError", "UsageError"),
    "exporting": ("export",),
    "inference.embedding": ("embed",),
    "inference.evaluation": ("evaluate",),
    "inference.forward": ("predictor",),
    "inference.opening": ("load_model",),
    "inference.prediction": ("predict",),
    "nets.architecture": ("Architecture",),
    "nets.model": ("ResNet", "feature_pyramid"),
    "recipes": ("recipes", "Recipe"),
    "search": ("search",),
    "shrinking": ("shrink",),
    "training": ("Run", "train"),
    "zoo.builders": ("Options", "PlainNet", "ResNetV1", "ResNetV2", "from_pretrained"),
    "zoo.listing": ("models",),
}


def __getattr__(name: str) -> Any:
    for home, names in _MODULES.items():
        if name in names:
            module = importlib.import_module(f"{__name__}.{home}")
            return module if name == home else getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__


forking.watch()

# So that keras.saving.load_model knows our models.
startup.register_with_keras(
    f"{__name__}.nets.model",
    ("ResNet", "BatchNormalization", "Conv2D", "StandardizedConv2D", "Normalize", "UnitSampler"),
)

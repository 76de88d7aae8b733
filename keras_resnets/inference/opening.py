"""From whatever names a model to a `Classifier`."""

import os
from typing import Any

from keras_resnets._backend import forking, startup
from keras_resnets._support.files import PathLike, as_path, json_object
from keras_resnets._support.records import MODEL, RUN, fold_folder
from keras_resnets.errors import UsageError
from keras_resnets.inference.classifier import Classifier, batch_size_for
from keras_resnets.inference.exported import ExportedModel
from keras_resnets.inference.runtimes import RUNTIMES


def load_model(model: Any, weights: PathLike | None = None) -> Any:
    """A model from any of the forms that the commands take.

    Args:
        model: A name (`"resnet20"`, `"resnetv2_110"`, `"plain56"`, `"wrn28_10"`, `"resnet50d"`), one of timm's
            with its tag (`"resnet50.tv_in1k"`), a dict of builder keywords, a `.keras` file, a run folder,
            `"hf://OWNER/REPO"`, a timm or Transformers folder, or a `keras.Model`, which is returned as it is.
            An `.onnx` or `.tflite` export is loaded once for `predict` and `evaluate`, without TensorFlow.
        weights: Weights for a name or a dict, as the builders take them.
    """
    if not is_exported(model):
        from keras_resnets.zoo import loading

        return loading.load_model(model, weights)
    return _exported(model, weights, "float32")


def is_exported(model: Any) -> bool:
    is_path = isinstance(model, str | os.PathLike)
    return isinstance(model, ExportedModel) or (is_path and as_path(model).suffix.lower() in RUNTIMES)


def _exported(model: Any, weights: PathLike | None, precision: str) -> ExportedModel:
    if weights is not None:
        raise UsageError(f"{model} is an export, which brings its own weights.")
    return model if isinstance(model, ExportedModel) else ExportedModel(as_path(model), precision)


def open_classifier(model: Any, weights: PathLike | None, precision: str, images: int | None = None) -> Classifier:
    """`images` is how many there will be. An exported file runs without TensorFlow or Keras being imported."""
    if is_exported(model):
        return _exported(model, weights, precision).classifier(precision)
    forking.check_backend()
    startup.import_keras_quickly()
    from keras_resnets.inference.keras_models import classifier_of
    from keras_resnets.zoo.loading import load_trained

    net = load_trained(model, weights)
    is_brief = net.model is not model and images is not None and images <= 2 * batch_size_for(net.card)
    return classifier_of(net, precision, compiles=not (is_brief and precision == "float32"))


def open_with_folds(model: Any, weights: PathLike | None, precision: str) -> list[Classifier]:
    """The model and then, if it is the folder of a cross-validated run, those of its folds."""
    models = [open_classifier(model, weights, precision)]
    if isinstance(model, str | os.PathLike) and RUN.holds_one(folder := as_path(model)):
        settings = json_object(folder / RUN.record)["settings"]
        for fold in (fold_folder(folder, number) for number in range(settings.get("folds") or 0)):
            record = json_object(fold / RUN.record)
            if (
                record.get("status") != "finished"
                or record["settings"]["recipe"]["epochs"] != settings["recipe"]["epochs"]
            ):
                raise UsageError(
                    f"{fold} is missing or unfinished. Run the same train again, or give {folder / MODEL}."
                )
            models.append(open_classifier(fold, None, precision))
    return models

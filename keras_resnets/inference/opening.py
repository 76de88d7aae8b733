"""From whatever names a model to a `Classifier`."""

import os
from typing import Any

from keras_resnets._support.files import PathLike, as_path, json_object
from keras_resnets._support.records import MODEL, RUN, fold_folder
from keras_resnets.errors import UsageError
from keras_resnets.inference import runtimes
from keras_resnets.inference.classifier import Classifier, batch_size_for


def is_exported(model: Any) -> bool:
    return isinstance(model, str | os.PathLike) and as_path(model).suffix.lower() in runtimes.RUNTIMES


def open_classifier(model: Any, weights: PathLike | None, precision: str, images: int | None = None) -> Classifier:
    """`images` is how many there will be. An exported file runs without TensorFlow or Keras being imported."""
    if is_exported(model):
        if weights is not None:
            raise UsageError(f"{model} is an export, which brings its own weights.")
        return Classifier(as_path(model).name, *runtimes.open_export(as_path(model), precision))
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

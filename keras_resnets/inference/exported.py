"""An exported file, loaded in its runtime, with the card that `export` wrote for it."""

import importlib.util
import os
from pathlib import Path

import numpy as np

from keras_resnets._support import sidecars
from keras_resnets._support.extras import require_extra
from keras_resnets.errors import UsageError, check_choice
from keras_resnets.inference.classifier import Classifier
from keras_resnets.inference.runtimes import FASTER, RUNTIMES, Opened
from keras_resnets.migration.models import card_from


class ExportedModel:
    """What `load_model` gives for an `.onnx` or `.tflite` file. Threads and forked workers can share it.

    Attributes:
        class_names: The name of each output, if known.
        transform: How an image is resized and cropped for this model.
    """

    def __init__(self, path: Path, precision: str) -> None:
        if not path.is_file():
            raise UsageError(f"{path} does not exist.")
        self.path = path
        self.content = path.read_bytes()  # the file may be replaced before a worker is forked
        self._beside = sidecars.read_beside(path)
        self._classifiers: dict[tuple[int, str], Classifier] = {}
        self.card = self.classifier(precision).card
        self.class_names = self.card.class_names and list(self.card.class_names)
        self.transform = self.card.transform

    def __repr__(self) -> str:
        return str(self.path)

    def classifier(self, precision: str) -> Classifier:
        """A forked worker opens its own. It keeps its parent's too, as closing that would wait for lost threads."""
        key = os.getpid(), precision
        return self._classifiers.get(key) or self._classifiers.setdefault(key, self._classifier(precision))

    def _classifier(self, precision: str) -> Classifier:
        path, opened = self.path, self._open(precision)
        if "resize_rule" not in (stated := self._beside or opened.card):
            beside = sidecars.path_beside(path)
            others = " The one that is there now belongs to another file." * beside.exists()
            raise UsageError(f"{path} needs its metadata file, {beside.name}, which export wrote beside it.{others}")
        card = card_from(stated)
        outputs = opened.run(np.zeros((1, *card.transform.size, opened.channels), np.uint8))[0]
        if outputs.ndim != 2 or "normalised" in stated["input"]:
            raise UsageError("This needs a model with include_top=True and include_preprocessing=True.")
        adds_up = np.isclose(np.abs(outputs).sum(), 1, atol=0.05)
        gives_probabilities = stated["outputs"] == "probabilities" if "outputs" in stated else bool(adds_up)
        return Classifier(path.name, card, opened.channels, outputs.shape[1], opened.run, gives_probabilities)

    def _open(self, precision: str) -> Opened:
        check_choice("precision for an export", precision, ("float32", "auto"))
        suffix = self.path.suffix.lower()
        runtime, faster = RUNTIMES[suffix], FASTER.get(suffix)
        if precision == "auto" and faster and importlib.util.find_spec(faster.module):
            runtime = faster
        require_extra(f"Running {self.path}", runtime.extra, (runtime.module,))
        try:
            return runtime.open(self.content)
        except Exception as error:  # each runtime raises its own
            raise UsageError(f"{self.path} is damaged, or is not an export of keras-resnets: {error}") from error

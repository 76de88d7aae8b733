"""`shrink`: choose a cut by measured time and by its cost on validation images, and train on from the original."""

from bisect import bisect_left
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from keras_resnets._support import files, records
from keras_resnets._support.progress import note, track
from keras_resnets.data import holdout, load_data
from keras_resnets.data.manifest import Manifest
from keras_resnets.errors import UsageError, check_count, some
from keras_resnets.images.reading import Reader, each
from keras_resnets.inference import labels
from keras_resnets.inference.evaluation import evaluate
from keras_resnets.migration.runs import seen_by
from keras_resnets.nets.architecture import scaled_size
from keras_resnets.nets.model import ResNet, require_ours
from keras_resnets.recipes import FINETUNE
from keras_resnets.shrinking.cuts import Cost, Cut, deletable
from keras_resnets.shrinking.timing import Run as OnnxFile
from keras_resnets.shrinking.timing import as_onnx, speed_up
from keras_resnets.tasks.task import Evaluation
from keras_resnets.training import Run, train
from keras_resnets.zoo.loading import load_trained

RECORD = "shrink.json"
MOST_FASTER = 16
_TO_FIT, _TO_SCORE = 160, 96  # images, to find the cost of a cut by
_DEPTHS = 4  # so many numbers of deleted units are tried, besides none
_SMALLEST_SCALE, _MARGIN = 0.2, 1.02


@dataclass(frozen=True)
class Shrunk:
    """What `shrink` returns.

    Attributes:
        run: The smaller model's.
        faster: How many times as fast as the original it is, as an ONNX file on this machine.
        parameters: Those of the original, and its own.
        evaluation: Its scores, whose `against` has the original's on the same images.
    """

    run: Run
    faster: float
    parameters: tuple[int, int]
    evaluation: Evaluation

    def __str__(self) -> str:
        arch, metric, against = self.run.model.architecture, self.run.metric, self.evaluation.against or {}
        height, width = arch.inner_size
        return (
            f"Pruned {len(arch.deleted)} of {sum(arch.stages)} units. It resizes its input to {height} x {width}.\n"
            f"As an ONNX file it is {self.faster:.2f} times as fast, with {self.parameters[1]:,} parameters, down from "
            f"{self.parameters[0]:,}.\n"
            f"The {metric.title} on {self.evaluation.images:,} images was {metric.show(against['score'])}, and is "
            f"{metric.show(self.evaluation.scores[metric.name])}.\nSaved in {self.run.folder}"
        )


def shrink(
    model: Any,
    data: Any,
    *,
    faster: float = 2.0,
    out: files.PathLike | None = None,
    epochs: int | None = None,
    unlabelled: Any = None,
    images: files.PathLike | None = None,
    precision: str = "auto",
    seed: int = 0,
) -> Shrunk:
    """Make a trained model faster, for images of the same size. The same call again continues.

    Args:
        model: One of our nets, as `load_model` takes it. It is not changed.
        data: Anything that `load_data` takes, with the model's classes. Mostly it is what the model was trained on.
        faster: How many times as fast the result must be in ONNX Runtime, on this machine.
        out: The run folder, by default `runs/DATA-MODEL-shrunk`.
        epochs: As for `train`, as are `unlabelled`, `images`, `precision` and `seed`.
    """
    if not 1 < faster <= MOST_FASTER:
        raise UsageError(f"faster must be above 1 and at most {MOST_FASTER}, not {faster}.")
    check_count("epochs", 1 if epochs is None else epochs)
    original = require_ours(load_trained(model).model)
    if None in original.architecture.input_shape or not original.is_trained:
        raise UsageError("shrink needs a trained model with a fixed input size.")
    data = load_data(data, images=images, card=original.card)
    if not labels.order_for(original.card, original.architecture.classes, data):
        raise UsageError(f"shrink needs data with just the model's classes, and {data.name} has {some(data.classes)}.")
    folder = files.as_path(out or Path("runs", f"{data.name}-{original.architecture.name}-shrunk"))
    stored = _stored_cut(folder, faster)
    manifest = holdout.for_training(data.scanned(), seen_by(original.card.seen, data), FINETUNE.validation)
    before = as_onnx(original)
    cut = stored or _choose(original, before, manifest, faster)
    student = cut.of(original)
    student.adopt(replace(student.card, seen=manifest.seen(ranked=True).including(student.card.seen)))
    options = {"epochs": epochs, "unlabelled": unlabelled, "precision": precision, "seed": seed}
    files.write_json(folder / RECORD, {"faster": faster, **cut._asdict()})
    run = train(data, student, teacher=original, changes={"frozen_stages": 0}, out=folder, **options)
    shape = original.input_shape[1:]
    speed = speed_up(before, shape, as_onnx(run.model), shape, seconds=0.5)
    if speed < faster:
        note(f"It was {faster:g} times as fast when it was chosen, and is now timed at less. The machine may be busy.")
    parameters = original.count_params(), run.model.count_params()
    return Shrunk(run, speed, parameters, evaluate(run.model, data, against=original))


def _stored_cut(folder: Path, faster: float) -> Cut | None:
    """Timings differ from one try to the next, so a run that has begun keeps its cut."""
    if not (folder / records.RUN.record).exists():
        return None
    stored = files.json_object(folder / RECORD)
    if stored.get("faster") != faster:
        raise UsageError(f"{folder} holds a run that was not shrunk to this speed. Choose another --out.")
    return Cut(tuple(stored["deleted"]), stored["input_scale"])


def _choose(model: ResNet, before: OnnxFile, manifest: Manifest, faster: float) -> Cut:
    """Of the cuts that are fast enough, each with the cheapest units deleted, the one that costs least."""
    arch = model.architecture
    reader = Reader(model.transform, arch.input_shape[2])
    train, val = (manifest.split(name).sources.tolist() for name in ("train", "val"))
    if not val:  # the model has learned them all
        train, val = train[::2], train[1::2]
    samples = train[:_TO_FIT], val[:_TO_SCORE]
    cost = Cost(model, *(np.stack(list(each(reader, sources, "Reading images"))) for sources in samples))
    units = track(deletable(model), "Deleting each unit", len(deletable(model)))
    costs = {unit: cost.error(Cut((*arch.deleted, unit), arch.input_scale)) for unit in units}
    cheapest = sorted(costs, key=costs.__getitem__)
    cuts: list[Cut] = []
    for count in np.unique(np.linspace(0, 0.8 * len(cheapest), 1 + _DEPTHS).round().astype(int)).tolist():
        deleted = tuple(sorted((*arch.deleted, *cheapest[:count])))
        cuts += [Cut(deleted, scale) for scale in _fast_scales(model, before, deleted, faster)[:1]]
        if cuts and cuts[-1].input_scale == arch.input_scale:
            break
    shape = model.input_shape[1:]
    while cuts:  # the file itself decides, in which resizing takes time too
        cuts.remove(cut := min(cuts, key=cost))
        if speed_up(before, shape, as_onnx(cut.of(model)), shape, seconds=0.5) >= _MARGIN * faster:
            return cut
        cuts += [cut._replace(input_scale=scale) for scale in _scales(model) if scale < cut.input_scale][:1]
    raise UsageError(f"This model cannot be made {faster:g} times as fast on this machine. Lower --faster.")


def _fast_scales(model: ResNet, before: OnnxFile, deleted: tuple[int, ...], faster: float) -> list[float]:
    """Those at which the net without these units is fast enough. One file that takes any size times them all."""
    shape, scales = model.input_shape[1:], _scales(model)
    after = as_onnx(Cut(deleted, 1.0).of(model, input_shape=(None, None, shape[2])))

    def is_fast(scale: float) -> bool:
        return speed_up(before, shape, after, (*scaled_size(shape, scale), shape[2])) >= _MARGIN * faster

    return scales[bisect_left(scales, True, key=is_fast) :]


def _scales(model: ResNet) -> list[float]:
    """From its own downwards, in even steps of about a sixteenth of the image."""
    arch = model.architecture
    side = min(model.input_shape[1:3])
    sides = range(side, int(_SMALLEST_SCALE * side), -2 * max(side // 32, 1))
    return [arch.input_scale, *(smaller / side for smaller in sides if smaller / side < arch.input_scale)]

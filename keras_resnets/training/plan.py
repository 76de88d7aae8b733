"""All that decides the result of a run. It is resolved, and compared with a stored run, before anything is changed."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_resnets import recipes
from keras_resnets._backend.threads import ahead
from keras_resnets._support import records
from keras_resnets._support.values import plain
from keras_resnets.data import Data
from keras_resnets.data.manifest import Manifest
from keras_resnets.data.sets import SAMPLE
from keras_resnets.data.splits import present_in
from keras_resnets.errors import UsageError, some
from keras_resnets.images.pixels import Range, choose_range
from keras_resnets.images.reading import load, measure
from keras_resnets.images.transform import Transform
from keras_resnets.inference import labels
from keras_resnets.metadata import Card, Seen
from keras_resnets.nets import identity
from keras_resnets.nets.architecture import expand
from keras_resnets.nets.net import Net
from keras_resnets.recipes import Recipe
from keras_resnets.tasks import CLASSIFICATION, Task, task_named
from keras_resnets.training.scale import Scale
from keras_resnets.training.teachers import Teacher

MANY_IMAGES = 5000  # from here on, the steps that a recipe saves repay the tracing that it costs
FEW_EPOCHS = 16  # in fewer, a net cannot overfit so many

_OPTIONAL = ("folds", "teacher", "unlabelled")  # settings that a run may lack

Record = dict[str, Any]


@dataclass(frozen=True)
class Request:
    """What the caller asked for, apart from the data and the model."""

    recipe: Recipe | str | None
    changes: dict[str, Any]
    resize: str | None = None
    precision: str = "auto"
    seed: int = 0
    sync_bn: bool = False
    validates: bool = False  # a callback watches the validation split
    folds: int | None = None
    is_a_fold: bool = False  # whose training images may lack a rare class

    @property
    def name(self) -> str | None:
        return self.recipe.name if isinstance(self.recipe, Recipe) else self.recipe

    @property
    def asked(self) -> dict[str, Any] | None:
        """What was asked of a named recipe. A `Recipe` speaks for itself."""
        return None if isinstance(self.recipe, Recipe) else plain(self.changes)


@dataclass(frozen=True)
class Plan:
    """Attributes:
    card: The metadata that the model will have.
    scale: That of the numbers to predict, and `scales_head` whether the head has yet to take it up.
    settings: All of it as plain values, which a folder's run must share in order to be continued.
    """

    request: Request
    recipe: Recipe
    manifest: Manifest
    card: Card
    scale: Scale
    scales_head: bool
    settings: dict[str, Any]
    unlabelled: Manifest | None = None

    @property
    def task(self) -> Task:
        return task_named(self.card.task)

    def taught(self, teacher: Teacher | None, unlabelled: Manifest | None) -> "Plan":
        """By this teacher, or by itself, and on these images too."""
        images = unlabelled and unlabelled.fingerprint(())
        seen = self.card.seen.including(unlabelled.seen()) if unlabelled else self.card.seen
        if teacher and not teacher.is_recorded:
            seen = replace(seen, unrecorded={})
        settings = self.settings | {"teacher": teacher.digest if teacher else "itself", "unlabelled": images or None}
        return replace(self, card=replace(self.card, seen=seen), settings=settings, unlabelled=unlabelled or None)

    def extends(self, folder: Path, stored: Record) -> bool:
        """Whether it is a finished run's with another length. Any other difference from a stored run is an error."""
        if not stored:
            return False
        settings: dict[str, Any] = dict.fromkeys(_OPTIONAL) | with_defaults(stored["settings"])
        if settings["start"] == "random" != self.settings["start"]:
            raise UsageError(
                f"{folder} was made with other settings: its start was a new model, and this one is trained. To "
                "continue or extend that run, pass the model as it was. To fine-tune this one, choose another --out."
            )
        if "outputs" in settings and not identity.is_close(settings.pop("outputs"), self.settings.get("outputs", [])):
            raise UsageError(
                f"{folder} was made with other settings: its model computes something else. Choose another --out."
            )
        if stored["versions"]["keras"] != keras.__version__:  # each version has other fields in a layer's config
            settings.pop("layers", None)
        recipe = settings["recipe"] | {name: self.settings["recipe"][name] for name in ("epochs", "steps")}
        is_other = stored["status"] == "finished" and recipe != settings["recipe"]
        records.check_settings(folder, settings | {"recipe": recipe} if is_other else settings, self.settings)
        return is_other


def changes_of(changes: Mapping[str, Any] | None, **named: Any) -> dict[str, Any]:
    """All that was asked of the recipe."""
    named = {name: value for name, value in named.items() if value is not None}
    if twice := named.keys() & (changes or {}).keys():
        raise UsageError(f"{some(twice)} is given twice.")
    return named | dict(changes or {})


def choose_recipe(
    request: Request,
    needs: recipes.Needs,
    is_trained: bool,
    images: int,
    task: Task = CLASSIFICATION,
    accelerated: bool = False,
    imbalance: float = 1.0,
) -> Recipe:
    """A recipe that is given by name is fitted to the net, the devices and the data.

    `imbalance` is the size of the largest class over that of the smallest.
    """
    if isinstance(request.recipe, Recipe):
        return request.recipe.replace(**request.changes)
    if request.recipe in ("finetune", "probe") and not is_trained:
        raise UsageError(
            f"The {request.recipe} recipe needs a trained model to start from, such as --weights imagenet."
        )
    recipe = recipes.get(request.recipe or ("finetune" if is_trained else "fast"), needs)
    fitted: dict[str, Any] = {}
    if recipe.is_probe and (idle := request.changes.keys() - recipes.OF_A_PROBE):
        raise UsageError(f"A linear probe has no {some(idle)}. To fine-tune it further, pass its run as --model.")
    if recipe.name != "paper":  # a small set needs small batches, to get enough steps from its epochs
        fitted["batch_size"] = min(recipe.batch_size, 2 ** int(np.log2(max(images / 10, 8))))
    if images < MANY_IMAGES or accelerated:  # a GPU compiles each size anew, for each device
        fitted |= {"sizes": (1.0,), "cpu_replicas": 1}
    elif recipe.name == "fast" and request.changes.get("epochs", recipe.epochs) in range(FEW_EPOCHS):
        fitted["shift"] = (recipe.shift + 1) // 2
    if recipe.balance and imbalance >= recipes.IMBALANCE and "balance" not in request.changes:
        fitted |= recipes.FOR_IMBALANCE
    if request.validates:  # a score after small images would mislead the callbacks
        fitted["sizes"] = (1.0,)
    if recipe.is_probe and images >= MANY_IMAGES:  # mirrored copies would double the time, and add little
        fitted["flip"] = False
    if task.is_scaled and recipe.is_probe:  # numbers are noisier than classes
        fitted["weight_decay"] = 5 * recipe.weight_decay
    if task.is_scaled:  # each of these would change an angle, a place, a size or a brightness
        fitted |= {"flip": False, "shift": 0, "zoom": None, "sizes": (1.0,), "colour_noise": 0.0, "views": "center"}
    return recipe.replace(**fitted).replace(**request.changes)


def stored_recipe(stored: Record, request: Request, name: str) -> Recipe | None:
    """A stored run's own recipe, if the same is asked for again: what a name stands for may have changed since."""
    if not stored or request.asked is None or stored["asked"] is None:
        return None
    recipe = Recipe(**stored["settings"]["recipe"])
    is_same = recipe.name == name and stored["asked"].keys() <= request.asked.keys()
    return recipe.replace(**request.asked) if is_same else None


def choose_transform(
    request: Request, net: Net, size: tuple[int, int], data: Data, recipe: Recipe, stored: Record
) -> Transform:
    """Weights keep the view of images that they know. A new head sees each whole, unless the papers are followed."""
    known = replace(net.card.transform, size=size)
    mode = request.resize or stored.get("defaults", {}).get("resize")
    if not mode and (recipe.name == "paper" or _knows_classes(net, data)):
        return known
    crop_fraction = known.crop_fraction if mode == "crop" else 1.0
    return replace(known, mode=mode or "squash", crop_fraction=crop_fraction)


def in_order_of_outputs(data: Data, net: Net, stored: Record) -> Data:
    """With the classes numbered as the model's are, or as they were in the stored run."""
    is_as_stored = stored.get("classes") == list(data.classes)
    return data if is_as_stored else labels.in_order_of(net.card, net.classes, data)


def resolve(
    request: Request,
    net: Net,
    data: Data,
    manifest: Manifest,
    recipe: Recipe,
    transform: Transform,
    seen: Seen,
    stored: Record,
) -> Plan:
    """`seen` is what the weights that it starts from have seen."""
    train = manifest.split("train")
    if not request.is_a_fold:
        check_classes(data, train.labels)
    if recipe.sizes != (1,) and not net.takes_any_size:
        raise UsageError("Progressive resizing (the recipe's sizes) needs a model that takes images of any size.")
    if stored:
        pixel_range = stored["settings"]["transform"].get("pixel_range")
    else:
        pixel_range = transform.pixel_range or pixel_range_of(train)
    card = replace(
        net.card.naming(data.classes),
        transform=replace(transform, pixel_range=transform.pixel_range or pixel_range),
        test_transform=None,
        seen=manifest.seen(ranked=request.validates).including(seen),
        task=data.task.name,
        label=data.label,
        separator=data.separator,
        group=data.group or net.card.group,
        temperature=1.0,
        detector=None,
    )
    settings = {
        "data": {"fingerprint": manifest.fingerprint(data.classes), "images": manifest.counts},
        **identity.identity_of(net, transform.size),
        **plain({"transform": card.transform, "recipe": recipe}),
        **plain({"precision": request.precision, "seed": request.seed, "sync_bn": request.sync_bn}),
        "folds": request.folds,
    }
    scale = Scale.of(train.labels) if data.task.is_scaled else Scale()
    has_scale = net.card.task == data.task.name and _knows_classes(net, data)
    return Plan(request, recipe, manifest, card, scale, data.task.is_scaled and not has_scale, settings)


def check_classes(data: Data, training_labels: np.ndarray) -> None:
    present = present_in(training_labels)
    if data.task.is_scaled:
        constant = np.ptp(training_labels, axis=0) == 0
        if constant.any():
            raise UsageError(f"{some(np.array(data.classes)[constant])} is the same for every training image.")
    elif len(present) < data.task.classes_of(1):
        found = f"only {data.classes[present[0]]!r}" if len(present) else "no labels"
        raise UsageError(f"Training needs at least two classes, and {data.name} has {found}.")
    everywhere = np.concatenate([split.present for split in data.splits.values()])
    if data.named and len(lacking := np.setdiff1d(everywhere, present)):
        are_left_out = np.isin(lacking, data.split("train").present).any()
        cause = " once those like held-out ones are left out" * bool(are_left_out)
        raise UsageError(f"These classes have no training images{cause}: {some(data.classes[n] for n in lacking)}.")


def with_defaults(settings: dict[str, Any]) -> dict[str, Any]:
    """Stored settings, with the default of each field that their release did not have."""
    readers: dict[str, Any] = {
        "architecture": lambda **fields: expand(**fields).keywords(),
        "transform": Transform,
        "recipe": Recipe,
    }
    return settings | {key: plain(read(**settings[key])) for key, read in readers.items() if key in settings}


def _knows_classes(net: Net, data: Data) -> bool:
    card = net.card
    return bool(net.is_trained and labels.order_for(card, net.classes, data) and (card.class_names or card.seen))


def pixel_range_of(rows: Manifest) -> Range | None:
    """The range to stretch images of a high bit depth over, if they need one."""
    sample = rows.sources[np.argsort(rows.digests, kind="stable")[:SAMPLE]]
    images = [image for image in sample if (header := measure(image)) and header.has_high_bit_depth]
    return choose_range(ahead(load, images))

"""All that decides the result of a run, and how a stored run is told to be the same one."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from keras_resnets._support import records
from keras_resnets._support.values import plain
from keras_resnets.data import Data, holdout, version1
from keras_resnets.data.memory import Memory
from keras_resnets.data.transform import Transform
from keras_resnets.errors import UsageError
from keras_resnets.inference import labels
from keras_resnets.nets.architecture import expand
from keras_resnets.nets.net import Net
from keras_resnets.recipes import Recipe
from keras_resnets.training.scale import Scale

# The length of each named recipe in format 1, whose records do not say what was asked for.
_FIRST_EPOCHS = {"fast": (30,), "finetune": (15,), "paper": (30, 90)}


@dataclass(frozen=True)
class Job:
    """`version` is the run folder's. A run of format 1 goes on with the splits and the pixels that it began with."""

    net: Net
    data: Data
    memory: Memory  # of the weights that the run starts from
    recipe: Recipe
    precision: str
    seed: int
    sync_bn: bool
    version: int
    scale: Scale

    def settings(self) -> dict[str, Any]:
        """The same as plain values, which a folder's run must share in order to be continued."""
        fingerprint = version1.fingerprint(self.data) if self.version == 1 else self.data.fingerprint()
        return {
            "data": {"fingerprint": fingerprint, "images": {name: len(s) for name, s in self.data.splits.items()}},
            **self.net.identity(),
            **plain({"transform": self.net.card.transform, "recipe": self.recipe}),
            **plain({"precision": self.precision, "seed": self.seed, "sync_bn": self.sync_bn}),
        }

    def extends(self, folder: Path, record: dict[str, Any]) -> bool:
        """Whether it is a finished run's with another length. Any other difference from a stored run is an error."""
        stored, own = parsed(record["settings"]), self.settings()
        if self.version == 1:  # which did not record them
            stored["changes"] = own["changes"]
        length = {name: own["recipe"][name] for name in ("epochs", "steps")}
        is_other = record["status"] == "finished" and stored["recipe"] | length != stored["recipe"]
        records.check_settings(folder, stored | {"recipe": stored["recipe"] | length} if is_other else stored, own)
        return is_other


def view_of(net: Net, data: Data, recipe: Recipe, resize: str | None, version: int) -> Transform:
    """Weights keep the view of images that they know. A new head sees each whole, unless the papers are followed."""
    view = net.card.transform
    if resize or (version > 1 and recipe.name != "paper" and not _knows_classes(net, data)):
        return replace(view, mode=resize or "squash", crop_fraction=view.crop_fraction if resize == "crop" else 1.0)
    return view


def _knows_classes(net: Net, data: Data) -> bool:
    card = net.card
    return bool(net.is_trained and labels.order_for(card, net.classes, data) and (card.class_names or card.memory))


def lay_out(net: Net, data: Data, recipe: Recipe, view: Transform, version: int, **settings: Any) -> Job:
    """A run's splits, with the model's outputs as labels. The model gets their names and how to read them."""
    card, knows_classes = replace(net.card, transform=view), _knows_classes(net, data)
    memory = version1.recall(card.memory, data)
    if recipe.sizes != (1,) and not (net.chain or net.input_shape[:2] == (None, None)):
        raise UsageError("The recipe's sizes need a model that takes images of any size.")
    if version == 1:
        data = version1.for_training(data, recipe.validation)
    else:
        data = holdout.for_training(labels.in_order_of(card, net.classes, data), memory, recipe.validation)
        card = card.transforming(pixel_range=card.transform.pixel_range or data.split("train").pixel_range())
    scale = Scale.of(data.split("train").labels) if data.task.is_scaled else Scale()
    if data.task.is_scaled and not (card.task == data.task.name and knows_classes):
        scale.apply(net.head)
    learned: dict[str, Any] = {"task": data.task.name, "label": data.label, "separator": data.separator}
    net.card = replace(card.naming(data.classes), test_transform=None, **learned)
    return Job(net, data, memory, recipe, version=version, scale=scale, **settings)


def parsed(settings: dict[str, Any]) -> dict[str, Any]:
    """Stored settings, with the default of each field that their release did not have."""
    readers: dict[str, Any] = {
        "architecture": lambda **f: expand(**f).keywords(),
        "transform": Transform,
        "recipe": Recipe,
    }
    return settings | {key: plain(read(**settings[key])) for key, read in readers.items() if key in settings}


def request(recipe: Recipe | str | None, changes: dict[str, Any]) -> dict[str, Any] | None:
    """What was asked of a named recipe. A `Recipe` speaks for itself."""
    return None if isinstance(recipe, Recipe) else plain(changes)


def own_recipe(record: dict[str, Any], asked: dict[str, Any] | None, recipe: Recipe) -> Recipe:
    """A stored run's own recipe, if the same is asked for again: what a name stands for may have changed since."""
    if not record or asked is None:
        return recipe
    stored = Recipe(**record["settings"]["recipe"])
    is_usual = stored.steps or stored.epochs in _FIRST_EPOCHS.get(stored.name, ())
    before = record.get("asked", {} if is_usual else {"epochs": stored.epochs})
    if before is None or stored.name != recipe.name or not before.keys() <= asked.keys():
        return recipe
    return stored.replace(**asked)

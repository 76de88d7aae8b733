"""All that decides the result of a run, and how a stored run is told to be the same one."""

from dataclasses import dataclass, replace
from typing import Any

from keras_resnets._support.values import plain
from keras_resnets.data import Data, holdout, version1
from keras_resnets.data.memory import Memory
from keras_resnets.data.transform import Transform
from keras_resnets.inference import labels
from keras_resnets.nets.architecture import expand
from keras_resnets.nets.net import Net
from keras_resnets.recipes import Recipe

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

    def settings(self) -> dict[str, Any]:
        """The same as plain values, which a folder's run must share in order to be continued."""
        fingerprint = version1.fingerprint(self.data) if self.version == 1 else self.data.fingerprint()
        return {
            "data": {"fingerprint": fingerprint, "images": {name: len(s) for name, s in self.data.splits.items()}},
            **self.net.identity(),
            **({"changes": {}} if self.version == 1 else {}),
            **plain({"transform": self.net.card.transform, "recipe": self.recipe}),
            **plain({"precision": self.precision, "seed": self.seed, "sync_bn": self.sync_bn}),
        }


def lay_out(net: Net, data: Data, recipe: Recipe, resize: str | None, version: int) -> tuple[Data, Memory]:
    """A run's splits, with the model's outputs as labels. The model gets their names and how to read them."""
    card = net.card
    memory = version1.recall(card.memory, data)
    # Weights keep the view of images that they know. A new head sees each image whole, unless the papers are followed.
    knows_classes = net.is_trained and labels.order_for(card, net.classes, data.classes, data.named)
    is_open = version > 1 and recipe.name != "paper" and not (knows_classes and (card.class_names or card.memory))
    if resize or is_open:
        card = card.transforming(mode=resize or "squash", **({} if resize == "crop" else {"crop_fraction": 1.0}))
    if version == 1:
        data = version1.for_training(data, recipe.validation)
    else:
        data = holdout.for_training(labels.in_order_of(card, net.classes, data), memory, recipe.validation)
        card = card.transforming(pixel_range=card.transform.pixel_range or data.split("train").pixel_range())
    net.card = replace(card.naming(data.classes), test_transform=None)
    return data, memory


def parsed(settings: dict[str, Any]) -> dict[str, Any]:
    """Stored settings, with the default of each field that their release did not have."""
    readers: dict[str, Any] = {
        "architecture": lambda **f: expand(**f).keywords(),
        "transform": Transform,
        "recipe": Recipe,
    }
    return settings | {key: plain(read(**settings[key])) for key, read in readers.items() if key in settings}


def request(recipe: Recipe | str | None, **changes: Any) -> dict[str, Any] | None:
    """What was asked of a named recipe. A `Recipe` speaks for itself."""
    return None if isinstance(recipe, Recipe) else plain({k: v for k, v in changes.items() if v is not None})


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

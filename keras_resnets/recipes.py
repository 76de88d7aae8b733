"""How a net is trained. A recipe is a frozen value: vary one with `replace`."""

import dataclasses
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from types import NoneType, UnionType
from typing import Any, NamedTuple, get_args, get_origin, get_type_hints

from keras_resnets._support.values import make_plain
from keras_resnets.errors import UsageError, check_choice, check_count
from keras_resnets.nets.architecture import MAX_IMAGE_SIZE, Architecture, Shape

MAX_EPOCHS = 100_000
MAX_ZOOM = 16


class Phase(NamedTuple):
    """What changes the work of a step, so that it must be traced anew."""

    head_only: bool
    size: float


@dataclass(frozen=True)
class Recipe:
    """The settings of a training run.

    Attributes:
        name: What the recipe is called in a run's record.
        epochs: The length of the run, unless `steps` is set.
        steps: The length in updates. Giving `epochs` to `train` clears it.
        batch_size: The number of images per update, over all devices together.
        optimizer: `"momentum"` (Caffe's classical form), `"nesterov"`, `"adamw"` or `"muon"`. `"lbfgs"` fits only
            the last layer, on frozen features, with `weight_decay` as its penalty for each feature.
        learning_rate: The peak learning rate.
        momentum: The decay of the velocity, or of Adam's first moment.
        weight_decay: For the two SGD forms it is added to the gradient, as in the papers. For the others
            it is decoupled, and multiplied by the learning rate.
        decay_all: Whether batch norm's weights and the biases decay too, and not only the kernels.
        schedule: The learning rate schedule. `"step"` divides it by 10 at each of `drops`, and `"linear"` decays it
            to zero.
        drops: When the learning rate drops, as fractions of the run.
        ramp: The warm-up, as the fraction of the run over which the learning rate rises from zero.
        warmup_steps: The papers' warm-up: steps at a tenth of the learning rate, at most a tenth of the run.
        label_smoothing: The fraction of each label that is spread over all classes.
        balance: Class weights, as each class's size to the power of minus this. 1 makes all classes count equally.
        shift: Pad each side by this many pixels of the mean colour, and crop at random.
        flip: Mirror half of the images, as a horizontal flip. A probe learns each image both ways.
        zoom: The range from which the image's shorter side is drawn, as multiples of the crop's.
        colour_noise: The standard deviation of AlexNet's noise along the colours' principal axes.
        head_only: The fraction of the run in which only the classifier trains.
        backbone_rate: The learning rate of the last stage, as a multiple of the classifier's. After `head_only` it
            rises from zero over another `ramp`.
        stage_decay: Layer-wise learning rate decay: the factor from each stage to the one before it, and to the stem.
        freeze_bn: Freeze the weights and the moving averages of batch norm.
        validation: The fraction of the training images to hold out, if the data has no validation split. Data without
            any splits gives up a fifth at least.
        views: How the final evaluation sees an image: `"center"`, `"ten_crop"` or `"multi_scale"`.
        frozen_stages: Freeze the first layers: 1 is the stem, and 2 the first stage too. The last stage always trains.
        relative_rates: Scale each conv's learning rate by the initial size of its kernel, which differs several times
            from one set of weights to another.
        sizes: Progressive resizing. The run is cut into as many equal parts, in which the images are shrunk to these
            fractions of their size.
        alternate_flips: Mirror each image in every other epoch, and not at random (Jordan, 2024).
        flip_vertical: Turn half of the images upside down.
        rotation: Turn each image by up to so many degrees, either way.
        mixup: The alpha of the beta distribution by which two images and their labels are blended. 0 is off.
        cutmix: The same for pasting a box of one image into another. With `mixup`, the two take turns.
        calibrate: Fit a temperature on the validation split, if there is one, and divide the last layer by it.
        cpu_replicas: On a CPU, so many replicas share each batch, whatever the number of cores, if each gets 32
            images. As on several GPUs, batch norm then sees each one's share.
        logit_adjustment: In the loss, each class's logit is raised by this times the logarithm of its share, so that
            rare classes must win by a margin (Menon et al., 2021). For the temperature, it is used as `balance` is.
    """

    name: str = "custom"
    epochs: int = 30
    steps: int | None = None
    batch_size: int = 128
    optimizer: str = "momentum"
    learning_rate: float = 0.1
    momentum: float = 0.9
    weight_decay: float = 1e-4
    decay_all: bool = False
    schedule: str = "step"
    drops: tuple[float, ...] = (1 / 2, 3 / 4)
    ramp: float = 0.0
    warmup_steps: int = 0
    label_smoothing: float = 0.0
    balance: float = 0.0
    shift: int = 0
    flip: bool = True
    zoom: tuple[float, float] | None = None
    colour_noise: float = 0.0
    head_only: float = 0.0
    backbone_rate: float = 1.0
    stage_decay: float = 1.0
    freeze_bn: bool = False
    validation: float = 0.0
    views: str = "center"
    frozen_stages: int = 0
    sizes: tuple[float, ...] = (1.0,)
    alternate_flips: bool = False
    relative_rates: bool = False
    flip_vertical: bool = False
    rotation: float = 0.0
    mixup: float = 0.0
    cutmix: float = 0.0
    calibrate: bool = False
    cpu_replicas: int = 1
    logit_adjustment: float = 0.0

    def __post_init__(self) -> None:
        make_plain(self)
        check_count("epochs", self.epochs, high=MAX_EPOCHS)
        check_count("steps", 1 if self.steps is None else self.steps)
        check_count("batch_size", self.batch_size)
        check_count("cpu_replicas", self.cpu_replicas, high=64)
        for name in ("frozen_stages", "warmup_steps"):
            check_count(name, getattr(self, name), low=0)
        check_choice("optimizer", self.optimizer, ("momentum", "nesterov", "adamw", "muon", "lbfgs"))
        check_choice("schedule", self.schedule, ("step", "linear"))
        check_choice("views", self.views, ("center", "ten_crop", "multi_scale"))
        for name in ("momentum", "ramp", "label_smoothing", "validation"):
            if not 0 <= getattr(self, name) < 1:
                raise UsageError(f"{name} must be at least 0 and below 1, not {getattr(self, name)}.")
        rates = ("learning_rate", "weight_decay", "backbone_rate", "stage_decay", "head_only")
        for name in (*rates, "colour_noise", "rotation", "mixup", "cutmix", "balance", "logit_adjustment"):
            if not 0 <= getattr(self, name) < math.inf:
                raise UsageError(f"{name} must be at least 0, not {getattr(self, name)}.")
        check_count("shift", self.shift, low=0, high=MAX_IMAGE_SIZE)
        if not all(0 <= drop <= 1 for drop in self.drops):
            raise UsageError(f"drops must be fractions of the run, from 0 to 1, not {self.drops}.")
        if not (self.sizes and all(0 < size <= 1 for size in self.sizes)):
            raise UsageError(f"sizes must be shares above 0 and up to 1, not {self.sizes}.")
        if self.zoom and not (len(self.zoom) == 2 and 1 <= self.zoom[0] <= self.zoom[1] <= MAX_ZOOM):
            raise UsageError(f"zoom must be a range that starts at 1 or more and ends by {MAX_ZOOM}, not {self.zoom}.")

    def replace(self, **changes: Any) -> "Recipe":
        """The same recipe with other values. New `epochs` take the place of `steps`."""
        for name in changes:
            check_choice("recipe setting", name, vars(self))
        if "epochs" in changes:
            changes.setdefault("steps", None)
        return dataclasses.replace(self, **changes)

    @property
    def is_probe(self) -> bool:
        return self.optimizer == "lbfgs"

    def length(self, steps_per_epoch: int) -> int:
        return self.steps or self.epochs * steps_per_epoch

    def rate(self, step: int, steps: int) -> float:
        """The learning rate of update `step`, counted from 0, in a run of `steps`."""
        if step < min(self.warmup_steps, steps // 10):
            return self.learning_rate / 10
        rise = math.ceil(self.ramp * steps)
        if step < rise:
            return self.learning_rate * (step + 1) / (rise + 1)
        if self.schedule == "linear":
            return self.learning_rate * (steps - step) / (steps - rise)
        return self.learning_rate / 10 ** sum(step >= max(1, round(drop * steps)) for drop in self.drops)

    def phase(self, step: int, steps: int) -> Phase:
        return Phase(self.thaw(step, steps) == 0, self.sizes[step * len(self.sizes) // steps])

    def thaw(self, step: int, steps: int) -> float:
        """How far the backbone is unfrozen at update `step`, from 0 to 1."""
        since = step + 1 - math.ceil(self.head_only * steps)
        return min(max(since / (self.ramp * steps + 1), 0.0), 1.0) if self.head_only else 1.0


_FLAGS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_READERS: dict[Any, Callable[[str], Any]] = {
    bool: lambda text: _FLAGS[text.lower()],
    tuple: lambda text: tuple(float(part) for part in text.strip("()[]").split(",") if part.strip()),
}


def parse_changes(texts: Iterable[str]) -> dict[str, Any]:
    """From `NAME=VALUE`, as in `mixup=0.2`, `flip=false`, `zoom=1,1.5` or `zoom=none`."""
    changes, hints = {}, get_type_hints(Recipe)
    for name, _, text in (map(str.strip, setting.partition("=")) for setting in texts):
        check_choice("recipe setting", name := name.replace("-", "_"), hints)
        kinds = get_args(hints[name]) if isinstance(hints[name], UnionType) else (hints[name],)
        kind = get_origin(kinds[0]) or kinds[0]
        try:
            changes[name] = None if text.lower() == "none" and NoneType in kinds else _READERS.get(kind, kind)(text)
        except (KeyError, ValueError):
            raise UsageError(f"{name} cannot be {text!r}. Write it as {name}={getattr(FINETUNE, name)}.") from None
    return changes


PAPER_CIFAR = Recipe("paper", steps=64_000, shift=4)
"""Deep Residual Learning, section 4.2."""

PAPER_IMAGENET = Recipe(
    "paper",
    epochs=90,
    batch_size=256,
    drops=(1 / 3, 2 / 3),
    zoom=(256 / 224, 480 / 224),
    colour_noise=0.1,
    views="ten_crop",
)
"""Deep Residual Learning, section 3.4, with the fixed drops of Identity Mappings."""

FAST = Recipe(
    "fast",
    optimizer="muon",
    learning_rate=0.04,
    momentum=0.85,
    weight_decay=0.04,
    schedule="linear",
    ramp=0.05,
    label_smoothing=0.1,
    shift=2,
    alternate_flips=True,
    calibrate=True,
)
"""One short cycle, tuned for ResNet-20 on a validation split of CIFAR-10."""

# What `fast` adds under the CIFAR stem.
SMALL_FIRST, CPU_REPLICAS = (0.5, 0.625, 0.75, 0.75, 1.0, 1.0), 2

FINETUNE = Recipe(
    "finetune",
    epochs=8,
    batch_size=32,
    optimizer="adamw",
    learning_rate=3e-3,
    momentum=0.7,
    weight_decay=0.01,
    schedule="linear",
    ramp=0.15,
    label_smoothing=0.1,
    balance=1.0,
    zoom=(1.0, 1.15),
    backbone_rate=0.09,
    validation=0.1,
    frozen_stages=2,
    relative_rates=True,
    alternate_flips=True,
    calibrate=True,
)
"""For pretrained weights: all after the first stage trains from the first step on, with batch norm."""

PROBE = Recipe("probe", epochs=1, optimizer="lbfgs", weight_decay=0.1, balance=1.0, validation=0.1, calibrate=True)
"""For pretrained weights: a linear head on the frozen, pooled outputs of the last three stages."""

# The fields that mean something to it.
OF_A_PROBE = {"name", "optimizer", "weight_decay", "balance", "logit_adjustment", "flip"}
OF_A_PROBE |= {"validation", "calibrate", "views"}

# What `finetune` and `probe` change if one class has so many times the images of another. Weighting the loss would
# make the rare classes' probabilities far too high.
IMBALANCE, FOR_IMBALANCE = 3, {"balance": 0.0, "label_smoothing": 0.0, "logit_adjustment": 0.7}


class Outline(NamedTuple):
    """What a recipe needs to know of a model that has no `Architecture`."""

    input_shape: Shape
    stem: str
    placement: str = "full_preact"
    shortcut: str = "identity"
    depth: int = 0
    takes_any_size: bool = True


Needs = Architecture | Outline


def _paper(arch: Needs) -> Recipe:
    if arch.stem != "cifar":
        return PAPER_IMAGENET
    # The first paper warms up from 110 layers on. The second, which has all other variants, always does.
    in_first_paper = arch.placement == "original" and arch.shortcut in ("identity", "none")
    return PAPER_CIFAR.replace(warmup_steps=0 if in_first_paper and arch.depth < 110 else 400)


def _fast(arch: Needs) -> Recipe:
    height, width, channels = (side or 32 for side in arch.input_shape)
    # Grey images are mostly digits, letters or scans, whose mirror image means something else.
    recipe = FAST.replace(flip=channels != 1, shift=min(height, width) // 16)
    if arch.stem != "cifar":
        return recipe.replace(shift=0, zoom=(1.0, 1.5))
    can_shrink = min(height, width) >= 28 and arch.takes_any_size
    return recipe.replace(sizes=SMALL_FIRST if can_shrink else (1.0,), cpu_replicas=CPU_REPLICAS)


def _finetune(arch: Needs) -> Recipe:
    # A stem for other bands than grey or RGB is only a guess, so it must train.
    channels = arch.input_shape[2]
    return FINETUNE.replace(flip=channels != 1, frozen_stages=FINETUNE.frozen_stages * (channels in (1, 3)))


def _probe(arch: Needs) -> Recipe:
    return PROBE.replace(flip=arch.input_shape[2] != 1)


RECIPES = {"fast": _fast, "paper": _paper, "finetune": _finetune, "probe": _probe}


def get(name: str, arch: Needs) -> Recipe:
    """The form of the `"fast"`, `"paper"`, `"finetune"` or `"probe"` recipe that suits a net."""
    check_choice("recipe", name, RECIPES)
    return RECIPES[name](arch)

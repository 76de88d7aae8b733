"""What a network is, as plain values: the papers' tables, and the `Architecture` that picks from them."""

import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from keras_resnets._support.values import make_plain, plain
from keras_resnets.data.arrays import MAX_CLASSES
from keras_resnets.data.pixels import has_channels_first
from keras_resnets.errors import UsageError, check_choice, check_count

MAX_DEPTH = 10_000
MAX_IMAGE_SIZE = 16_384


class Placement(NamedTuple):
    """Where BN and ReLU stand, apart from the pair between any two convs."""

    before_first_conv: tuple[str, ...]
    after_last_conv: tuple[str, ...]
    after_sum: tuple[str, ...]


# Identity Mappings, Figure 4.
PLACEMENTS = {
    "original": Placement((), ("bn",), ("relu",)),
    "bn_after_add": Placement((), (), ("bn", "relu")),
    "relu_before_add": Placement((), ("bn", "relu"), ()),
    "relu_preact": Placement(("relu",), ("bn",), ()),
    "full_preact": Placement(("bn", "relu"), (), ()),
}

# Identity Mappings, Figure 2. Each shortcut has its settings, at the values that did best in Table 1.
SHORTCUTS: dict[str, dict[str, float]] = {
    "identity": {},
    "none": {},
    "scaled": {"shortcut_scale": 0.5, "branch_scale": 0.5},
    "exclusive_gate": {"gate_bias": -6.0},
    "shortcut_gate": {"gate_bias": -6.0},
    "conv": {},
    "dropout": {"shortcut_dropout": 0.5},
}
SHORTCUT_SETTINGS = tuple(dict.fromkeys(name for settings in SHORTCUTS.values() for name in settings))

# The convs of a branch, as (kernel size, multiple of the stage's width).
UNITS = {
    "basic": ((3, 1), (3, 1)),
    "bottleneck": ((1, 1), (3, 1), (1, 4)),
    "single": ((3, 1),),
}


class Stem(NamedTuple):
    kernel: int
    stride: int
    pool: bool
    image_size: int
    crop_fraction: float


STEMS = {
    "cifar": Stem(kernel=3, stride=1, pool=False, image_size=32, crop_fraction=1.0),
    "imagenet": Stem(kernel=7, stride=2, pool=True, image_size=224, crop_fraction=0.875),
}


class Family(NamedTuple):
    widths: tuple[int, ...]
    stem: str
    classes: int
    stride_on: str
    pools: bool = False  # max pooling shrinks the map between stages, in place of a stride


FAMILIES = {
    # The papers stride on a bottleneck's first 1x1. All current ImageNet weights stride on its 3x3.
    "imagenet": Family((64, 128, 256, 512), "imagenet", 1000, "3x3"),
    "cifar": Family((16, 32, 64), "cifar", 10, "1x1"),
    # The baseline of the ensembles paper: one width throughout, so that any layer can be deleted.
    "vgg": Family((128, 128, 128), "cifar", 10, "3x3", pools=True),
}


class Layout(NamedTuple):
    family: str
    unit: str
    stages: tuple[int, ...]


# The nets that a depth means before the CIFAR formulas are tried.
NAMED_LAYOUTS = (
    Layout("imagenet", "basic", (2, 2, 2, 2)),
    Layout("imagenet", "basic", (3, 4, 6, 3)),
    Layout("imagenet", "bottleneck", (3, 4, 6, 3)),
    Layout("imagenet", "bottleneck", (3, 4, 23, 3)),
    Layout("imagenet", "bottleneck", (3, 8, 36, 3)),
    Layout("imagenet", "bottleneck", (3, 24, 36, 3)),
    Layout("imagenet", "single", (4, 4, 4, 4)),
    Layout("imagenet", "single", (6, 8, 12, 6)),
    Layout("cifar", "bottleneck", (18, 18, 18)),
    Layout("cifar", "bottleneck", (111, 111, 111)),
    Layout("vgg", "single", (3, 5, 5)),
)

# What the start of a name such as `resnetv2_110` stands for.
KINDS: dict[str, dict[str, str]] = {
    "resnet": {},
    "resnetv2_": {"placement": "full_preact"},
    "plain": {"shortcut": "none"},
    "plainv2_": {"shortcut": "none", "placement": "full_preact"},
    "vgg": {"shortcut": "none", "family": "vgg", "unit": "single"},
}

Shape = tuple[int | None, int | None, int]


@dataclass(frozen=True)
class Architecture:
    """Everything that decides a network's graph. `expand` makes one from a depth.

    `stages` counts the units of each stage. `order` and `deleted` record the edits of `kr.analysis`, by the
    numbers that the units had when the net was built. `branch_factors` keeps the `test_factors` of weights that
    were trained with other chances of dropping a branch. The other fields are the builders' keywords.
    """

    family: str
    unit: str
    stages: tuple[int, ...]
    stem: str
    downsample: str
    stride_on: str
    input_shape: Shape
    classes: int
    placement: str = "original"
    shortcut: str = "identity"
    shortcut_scale: float | None = None
    branch_scale: float | None = None
    gate_bias: float | None = None
    shortcut_dropout: float | None = None
    zero_init_residual: bool = False
    stochastic_depth: float = 0.0
    active_units: int | None = None
    output_stride: int = 32
    include_top: bool = True
    pooling: str | None = None
    classifier_activation: str | None = "softmax"
    include_preprocessing: bool = True
    order: tuple[int, ...] = ()
    deleted: tuple[int, ...] = ()
    branch_factors: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        make_plain(self)
        for name, valid in (
            ("placement", PLACEMENTS),
            ("shortcut", SHORTCUTS),
            ("downsample", ("zero_pad", "projection")),
            ("stride_on", ("3x3", "1x1")),
            ("output_stride", (8, 16, 32)),
            ("pooling", (None, "avg", "max")),
            ("classifier_activation", (None, "softmax", "sigmoid", "log_softmax", "linear")),
        ):
            check_choice(name, getattr(self, name), valid)
        check_count("classes", self.classes, high=MAX_CLASSES)
        self._check_input_shape()
        self._check_shortcut_settings()
        self._check_branch_options()

    def _check_input_shape(self) -> None:
        if len(self.input_shape) != 3:
            raise UsageError(f"input_shape must be (height, width, channels), not {self.input_shape}.")
        check_count("The number of channels in input_shape", self.input_shape[2])
        for side in self.input_shape[:2]:
            if side is not None:
                check_count("An image's height and width", side, high=MAX_IMAGE_SIZE)

    def _check_shortcut_settings(self) -> None:
        for name in SHORTCUT_SETTINGS:
            if getattr(self, name) is not None and name not in SHORTCUTS[self.shortcut]:
                owners = " or ".join(repr(key) for key, settings in SHORTCUTS.items() if name in settings)
                raise UsageError(f"{name} belongs to the shortcut {owners}, not to {self.shortcut!r}.")
        for name in ("shortcut_dropout", "stochastic_depth"):
            if not 0 <= (getattr(self, name) or 0) < 1:
                raise UsageError(f"{name} must be at least 0 and below 1, not {getattr(self, name)}.")

    def _check_branch_options(self) -> None:
        if self.active_units is not None:
            check_count("active_units", self.active_units, high=sum(self.stages))
            if self.stochastic_depth:
                raise UsageError("active_units and stochastic_depth both choose the units to train. Use one.")
        if self.shortcut == "none" and (self.drops_branches or self.zero_init_residual):
            raise UsageError(
                "Without shortcuts nothing passes a dropped or zeroed branch, so stochastic_depth, "
                "active_units and zero_init_residual cannot be used."
            )
        if self.zero_init_residual and "relu" in PLACEMENTS[self.placement].after_last_conv:
            raise UsageError(
                f"zero_init_residual cannot be used with {self.placement!r}: "
                "a ReLU of zero passes no gradient, so the branches would never train."
            )

    @property
    def depth(self) -> int:
        """The stem, the branches' convs and the classifier. Projections do not count."""
        return _depth(Layout(self.family, self.unit, self.stages))

    @property
    def drops_branches(self) -> bool:
        return bool(self.stochastic_depth or self.active_units)

    @property
    def survival(self) -> tuple[float, ...]:
        """Each branch's chance to be trained on a batch."""
        units = sum(self.stages)
        if self.active_units:
            return (self.active_units / units,) * units
        return tuple(1 - self.stochastic_depth * number / units for number in range(1, units + 1))

    @property
    def test_factors(self) -> tuple[float, ...]:
        """What each branch is multiplied by at test time."""
        return self.branch_factors or self.survival

    @property
    def name(self) -> str:
        """The most specific of the names in `KINDS` that fits, with the depth."""
        fits = [kind for kind, options in KINDS.items() if options.items() <= vars(self).items()]
        return f"{fits[-1]}{self.depth}"

    def keywords(self) -> dict[str, Any]:
        """What `expand` takes to make this architecture."""
        return {"depth": self.depth} | {key: value for key, value in vars(self).items() if key != "stages"}

    def to_json(self) -> dict[str, Any]:
        return {key: list(value) if isinstance(value, tuple) else value for key, value in asdict(self).items()}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Architecture":
        architecture = cls(**fields)
        check_count("depth", architecture.depth, high=MAX_DEPTH)
        return architecture


def expand(depth: int, family: str | None = None, unit: str | None = None, **options: Any) -> Architecture:
    """The architecture that a depth stands for, with the papers' choice for each option left out or `None`."""
    layout = _find_layout(depth, family, unit)
    given = {k: v for k, v in plain(options).items() if v is not None or k == "classifier_activation"}
    if has_channels_first(shape := tuple(given.get("input_shape", ()))):
        raise UsageError(f"input_shape is {shape}, with its channels first. Give it as (height, width, channels).")
    if shape:
        given["input_shape"] = shape
    row = FAMILIES[layout.family]
    stem, shortcut = given.get("stem", row.stem), given.get("shortcut", "identity")
    check_choice("stem", stem, STEMS)
    check_choice("shortcut", shortcut, SHORTCUTS)
    size = STEMS[stem].image_size if given.get("include_top", True) else None
    projects = layout.family == "imagenet" or layout.unit == "bottleneck" or shortcut == "conv"
    defaults: dict[str, Any] = {
        "stem": stem,
        "downsample": "projection" if projects else "zero_pad",
        "stride_on": row.stride_on,
        "input_shape": (size, size, 3),
        "classes": row.classes,
        **SHORTCUTS[shortcut],
    }
    return Architecture(*layout, **defaults | given)


def parse_name(name: str) -> dict[str, Any] | None:
    """The keywords of `expand` that a name such as `resnetv2_110` stands for, if it is one."""
    match = re.fullmatch(r"([a-z]+(?:v2_)?)[-_]?(\d{1,9})", name.lower())
    return {"depth": int(match[2]), **KINDS[match[1]]} if match and match[1] in KINDS else None


def _depth(layout: Layout) -> int:
    return sum(layout.stages) * len(UNITS[layout.unit]) + 2


def _layouts(depth: int, family: str | None, unit: str | None) -> Iterator[Layout]:
    """The nets of this depth, the usual reading first. One-conv units are only built on request."""
    formulas = [Layout("cifar", name, ((depth - 2) // (3 * len(convs)),) * 3) for name, convs in UNITS.items()]
    for layout in (*NAMED_LAYOUTS, *formulas):
        wanted_family = layout.family == family if family else layout.family != "vgg"
        wanted_unit = layout.unit == unit if unit else layout.unit != "single" or family == "vgg"
        if _depth(layout) == depth and min(layout.stages) > 0 and wanted_family and wanted_unit:
            yield layout


def _find_layout(depth: int, family: str | None, unit: str | None) -> Layout:
    check_count("depth", depth, high=MAX_DEPTH)
    check_choice("family", family, (*FAMILIES, None))
    check_choice("unit", unit, (*UNITS, None))
    if layout := next(_layouts(int(depth), family, unit), None):
        return layout
    nearest = [
        next((str(other) for other in side if any(_layouts(other, family, unit))), None)
        for side in (range(depth, 0, -1), range(depth, MAX_DEPTH + 1))
    ]
    kind = " ".join(filter(None, (family, unit, "net")))
    valid = " and ".join(filter(None, nearest)) or "none"
    raise UsageError(f"No {kind} has depth {depth}. The nearest valid depths: {valid}.")

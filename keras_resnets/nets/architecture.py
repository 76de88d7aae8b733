"""What a network is, as plain values that pick from the tables of variants."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any

from keras_resnets._support.values import make_plain, plain
from keras_resnets.errors import UsageError, check_choice, check_count
from keras_resnets.images.pixels import has_channels_first
from keras_resnets.nets import branches, names
from keras_resnets.nets.branches import PLACEMENTS, UNITS
from keras_resnets.nets.names import FAMILIES, MAX_DEPTH
from keras_resnets.nets.parts import ACTIVATIONS, ANTI_ALIASING, ATTENTION, NORMS, Setting, Variant
from keras_resnets.nets.shortcuts import DOWNSAMPLES, SHORTCUTS
from keras_resnets.nets.stems import STEMS
from keras_resnets.tasks.task import MAX_CLASSES

MAX_IMAGE_SIZE = MAX_WIDTH = 16_384
MAX_STAGES = 8

Shape = tuple[int | None, int | None, int]

HEADS = {"last_stage": 1, "three_stages": 3}  # how many stages the classifier sees, pooled

# The fields that name a row of a table, or one of a few values.
CHOICES: dict[str, Mapping[Any, Any]] = {
    "family": FAMILIES,
    "unit": UNITS,
    "stem": STEMS,
    "placement": PLACEMENTS,
    "shortcut": SHORTCUTS,
    "downsample": DOWNSAMPLES,
    "attention": {None: None} | ATTENTION,
    "anti_alias": {None: None} | ANTI_ALIASING,
    "norm": NORMS,
    "activation": ACTIVATIONS,
    "stride_on": dict.fromkeys(("3x3", "1x1")),
    "standardize": dict.fromkeys((False, True)),
    "zero_init_residual": dict.fromkeys((False, True)),
    "output_stride": dict.fromkeys(2**power for power in range(3, MAX_STAGES + 2)),
    "pooling": dict.fromkeys((None, "avg", "max")),
    "head": HEADS,
    "classifier_activation": dict.fromkeys((None, "softmax", "sigmoid", "log_softmax", "linear")),
}


def settings_of(field: str, value: Any) -> Mapping[str, Setting]:
    return row.settings if isinstance(row := CHOICES[field].get(value), Variant) else {}


def all_settings() -> dict[str, tuple[str, Setting]]:
    """Each setting of any variant, with the field that picks such variants."""
    rows = ((field, value) for field, table in CHOICES.items() for value in table)
    return {name: (field, setting) for field, value in rows for name, setting in settings_of(field, value).items()}


@dataclass(frozen=True)
class Architecture:
    """Everything that decides a network's graph. Its attributes are the builders' keywords, and a few more.

    `settings` holds those of the chosen variants, such as `gate_bias`. `order` and `deleted` record the edits of
    `kr.analysis`, by the numbers that the units had when the net was built. `branch_factors` keeps the
    `test_factors` of weights that were trained with other chances of dropping a branch.
    """

    family: str
    unit: str
    stages: tuple[int, ...]
    widths: tuple[int, ...]
    stem: str
    stem_width: int
    downsample: str
    stride_on: str
    input_shape: Shape
    classes: int
    placement: str = "original"
    shortcut: str = "identity"
    groups: int = 1
    inner_ratio: float = 1.0
    attention: str | None = None
    anti_alias: str | None = None
    norm: str = "batch"
    activation: str = "relu"
    standardize: bool = False
    zero_init_residual: bool = False
    stochastic_depth: float = 0.0
    active_units: int | None = None
    output_stride: int = 32
    include_top: bool = True
    pooling: str | None = None
    classifier_activation: str | None = "softmax"
    include_preprocessing: bool = True
    settings: tuple[tuple[str, float], ...] = ()
    order: tuple[int, ...] = ()
    deleted: tuple[int, ...] = ()
    branch_factors: tuple[float, ...] = ()
    head: str = "last_stage"
    input_scale: float = 1.0

    def __post_init__(self) -> None:
        make_plain(self)
        for field, table in CHOICES.items():
            check_choice(field, getattr(self, field), table)
        self._check_sizes()
        self._check_settings()
        self._check_combination()

    def __getattr__(self, name: str) -> Any:
        """A variant's setting, which is `None` if the net does not have that variant."""
        if name not in all_settings():
            raise AttributeError(name)
        return dict(self.settings).get(name)

    def _check_sizes(self) -> None:
        check_count("depth", self.depth, high=MAX_DEPTH)
        check_count("classes", self.classes, high=MAX_CLASSES)
        check_count("groups", self.groups)
        if len(self.widths) != len(self.stages):
            raise UsageError(f"There are {len(self.stages)} stages, but widths has {len(self.widths)} numbers.")
        _check_number("inner_ratio", self.inner_ratio, (0, MAX_WIDTH))
        for width in (self.stem_width, *self.widths):
            check_count("A width", width, high=MAX_WIDTH)
            for channels in branches.filters(self, width) if width in self.widths else ():
                check_count(f"A conv's width, at inner_ratio={self.inner_ratio},", channels, high=4 * MAX_WIDTH)
        if len(self.input_shape) != 3:
            raise UsageError(f"input_shape must be (height, width, channels), not {self.input_shape}.")
        check_count("The number of channels in input_shape", self.input_shape[2], high=MAX_WIDTH)
        for side in self.input_shape[:2]:
            if side is not None:
                check_count("An image's height and width", side, high=MAX_IMAGE_SIZE)

    def _check_settings(self) -> None:
        for name, value in self.settings:
            field, setting = all_settings()[name]
            if name not in settings_of(field, chosen := getattr(self, field)):
                owners = " or ".join(repr(key) for key in CHOICES[field] if name in settings_of(field, key))
                raise UsageError(f"{name} belongs to the {field} {owners}, not to {chosen!r}.")
            _check_number(name, value, setting.within)
        if self.input_scale != 1:
            _check_number("input_scale", self.input_scale, (0.01, 1))
        _check_number("stochastic_depth", self.stochastic_depth, (0, 1))
        if self.active_units is not None:
            check_count("active_units", self.active_units, high=sum(self.stages))

    def _check_combination(self) -> None:
        convs, after_last_conv = UNITS[self.unit], PLACEMENTS[self.placement].after_last_conv
        filters = [branches.filters(self, width) for width in self.widths]
        outputs = [self.stem_width, *(stage[-1] for stage in filters)]
        refusals = {
            "input_scale needs an input_shape with a height and a width.": (
                self.input_scale != 1 and None in self.input_shape
            ),
            "active_units and stochastic_depth both choose the units to train. Use one.": (
                self.active_units and self.stochastic_depth
            ),
            "Without shortcuts nothing passes a dropped or zeroed branch, so stochastic_depth, active_units and "
            "zero_init_residual cannot be used.": (
                self.shortcut == "none" and (self.drops_branches or self.zero_init_residual)
            ),
            f"zero_init_residual cannot be used with {self.placement!r}: a ReLU of zero passes no gradient, so the "
            "branches would never train.": self.zero_init_residual and "relu" in after_last_conv,
            f"zero_init_residual would zero a conv under {self.placement!r}, and a kernel of zeros cannot be "
            "standardised.": self.zero_init_residual and self.standardize and not after_last_conv,
            f"groups divide the middle conv of a bottleneck, and a {self.unit} unit has none.": (
                self.groups > 1 and not any(conv.grouped for conv in convs)
            ),
            f"groups={self.groups} must divide the inner widths, which are {[stage[0] for stage in filters]}.": any(
                channels % self.groups for stage in filters for channels in stage[:-1]
            ),
            "inner_ratio widens all convs of a branch but the last, and a single unit has only that.": (
                self.inner_ratio != 1 and len(convs) == 1
            ),
            f'Zeros can only pad a shortcut to more channels, and these go {outputs}. Use downsample="projection".': (
                self.downsample == "zero_pad" and self.shortcut not in ("none", "conv") and outputs != sorted(outputs)
            ),
            f"anti_alias smooths the strides of convs, and a {self.family} net has none.": (
                self.anti_alias and FAMILIES[self.family].pools
            ),
        }
        for reason, applies in refusals.items():
            if applies:
                raise UsageError(reason)

    @property
    def depth(self) -> int:
        """The stem as one layer, the branches' convs and the classifier. Projections do not count."""
        return names.Layout(self.family, self.unit, self.stages).depth

    @property
    def name(self) -> str:
        """The most specific name that fits, such as `resnetv2_110`."""
        return names.name_of(self.keywords())

    @property
    def takes_any_size(self) -> bool:
        return self.input_scale == 1

    @property
    def inner_size(self) -> tuple[int, int]:
        """That of the images once `input_scale` has shrunk them."""
        return scaled_size(self.input_shape, self.input_scale)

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

    def keywords(self) -> dict[str, Any]:
        """What `expand` takes to make this architecture. It is stored as these."""
        own = {field.name: getattr(self, field.name) for field in fields(self) if field.name != "settings"}
        return own | dict(self.settings)


def keyword_names() -> list[str]:
    return ["depth", *(field.name for field in fields(Architecture) if field.name != "settings"), *all_settings()]


def expand(depth: int | None = None, **options: Any) -> Architecture:
    """The architecture that some keywords stand for, with the papers' choice for each one left out or `None`."""
    given = {k: v for k, v in plain(options).items() if v is not None or k == "classifier_activation"}
    for key, value in given.items():
        check_choice("option", key, keyword_names())
        if key in CHOICES:
            check_choice(key, value, CHOICES[key])
        if key in ("stages", "widths", "input_shape") and not isinstance(value, tuple):
            raise UsageError(f"{key} must be a sequence of numbers, not {value!r}.")
    for count in given.get("stages", ()):
        check_count("A stage's number of units", count, high=MAX_DEPTH)
    check_count("The number of stages", len(given.get("stages", (1,))), high=MAX_STAGES)
    layout = names.find_layout(plain(depth), *(given.get(key) for key in names.Layout._fields))
    family, chosen = FAMILIES[layout.family], {"shortcut": "identity"} | given
    stem = STEMS[given.get("stem", family.stem)]
    size = stem.image_size if given.get("include_top", True) else None
    widths = given.get("widths") or tuple(family.width * family.growth**stage for stage in range(len(layout.stages)))
    projects = layout.family == "imagenet" or len(UNITS[layout.unit]) > 2 or chosen["shortcut"] == "conv"
    defaults: dict[str, Any] = {
        "widths": widths,
        "stem": family.stem,
        "stem_width": widths[0],
        "downsample": "projection" if projects else "zero_pad",
        "stride_on": family.stride_on,
        "input_shape": (size, size, 3),
        "classes": family.classes,
        "output_stride": max(32, stem.stride * 2 ** (len(layout.stages) - 1)),
        **{name: s.values[0] for f in CHOICES for name, s in settings_of(f, chosen.get(f)).items()},
    }
    values = defaults | given | layout._asdict()
    settings = tuple((name, values.pop(name)) for name in all_settings() if name in values)
    return Architecture(**values, settings=settings)


def scaled_size(shape: Sequence[Any], scale: float) -> tuple[int, int]:
    return max(round(shape[0] * scale), 1), max(round(shape[1] * scale), 1)


def check_input_shape(shape: Any) -> None:
    if has_channels_first(shape := plain(shape) if hasattr(shape, "__len__") else ()):
        raise UsageError(f"input_shape is {shape}, with its channels first. Give it as (height, width, channels).")


def _check_number(name: str, value: Any, within: tuple[float, float]) -> None:
    if not (isinstance(value, Real) and within[0] <= float(value) < within[1]):
        raise UsageError(f"{name} must be at least {within[0]:g} and below {within[1]:g}, not {value!r}.")

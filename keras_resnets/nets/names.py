"""Depths and names, which are only ways to look up the keywords of an `Architecture`. No other module reads one."""

import difflib
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from keras_resnets.errors import UsageError, check_count
from keras_resnets.nets.branches import UNITS

MAX_DEPTH = 10_000

Keywords = dict[str, Any]


class Family(NamedTuple):
    """The defaults of a kind of net."""

    width: int  # of the first stage
    growth: int  # from one stage to the next
    stem: str
    classes: int
    stride_on: str
    pools: bool = False  # max pooling shrinks the map between stages, in place of a stride


FAMILIES = {
    # The papers stride on a bottleneck's first 1x1. All current ImageNet weights stride on its 3x3.
    "imagenet": Family(64, 2, "imagenet", 1000, "3x3"),
    "cifar": Family(16, 2, "cifar", 10, "1x1"),
    # The baseline of the ensembles paper: one width throughout, so that any layer can be deleted.
    "vgg": Family(128, 1, "cifar", 10, "3x3", pools=True),
}


class Layout(NamedTuple):
    family: str
    unit: str
    stages: tuple[int, ...]

    @property
    def depth(self) -> int:
        return sum(self.stages) * len(UNITS[self.unit]) + 2


def _imagenet(unit: str, *stages: tuple[int, ...]) -> dict[int, Layout]:
    return {layout.depth: layout for layout in (Layout("imagenet", unit, counts) for counts in stages)}


_PAPERS = _imagenet("basic", (2, 2, 2, 2), (3, 4, 6, 3))
_PAPERS |= _imagenet("bottleneck", (3, 4, 6, 3), (3, 4, 23, 3), (3, 8, 36, 3), (3, 24, 36, 3))
# The nets that a depth means before the CIFAR formulas are tried.
_NAMED_LAYOUTS = (
    *_PAPERS.values(),
    *_imagenet("single", (4, 4, 4, 4), (6, 8, 12, 6)).values(),
    Layout("cifar", "bottleneck", (18, 18, 18)),
    Layout("cifar", "bottleneck", (111, 111, 111)),
    Layout("vgg", "single", (3, 5, 5)),
)
# What the number in one of timm's names stands for, which is not always the depth.
_TIMM_LAYOUTS = _PAPERS | _imagenet("basic", (1, 1, 1, 1))
_TIMM_LAYOUTS |= _imagenet("bottleneck", (1, 1, 1, 1), (2, 2, 2, 2))
_TIMM_LAYOUTS |= {
    number: Layout("imagenet", "bottleneck", stages)
    for number, stages in {
        269: (3, 30, 48, 8),
        201: (3, 24, 36, 4),
        270: (4, 29, 53, 4),
        350: (4, 36, 72, 4),
        420: (4, 44, 87, 4),
    }.items()
}

V2 = {"placement": "full_preact"}
C = {"stem": "deep"}
D = C | {"downsample": "average_pool"}
T = D | {"stem": "tiered"}
SE, ECA = {"attention": "se"}, {"attention": "eca"}
AA, BLUR = {"anti_alias": "average"}, {"anti_alias": "blur"}

# What stands before any valid depth.
KINDS: dict[str, Keywords] = {
    "resnet": {},
    "resnetv2_": V2,
    "plain": {"shortcut": "none"},
    "plainv2_": V2 | {"shortcut": "none"},
    "vgg": {"shortcut": "none", "family": "vgg", "unit": "single"},
}


def _next(groups: int, width: int) -> Keywords:
    """ResNeXt's `32x4d`: so many groups, each of this width in the first stage."""
    return {"groups": groups, "inner_ratio": groups * width / 64}


def _bit(factor: int) -> Keywords:
    widths = tuple(factor * width for width in (64, 128, 256, 512))
    return V2 | {"stem": "bit", "norm": "group", "standardize": True, "widths": widths}


_TIMM_PATTERNS: dict[str, tuple[Keywords, tuple[int, ...]]] = {
    "resnet{}": ({}, (18, 26, 34, 50, 101, 152, 200)),
    "resnet{}c": (C, (50, 101, 152)),
    "resnet{}s": (C | {"stem_width": 128}, (50, 101, 152)),
    "resnet{}d": (D, (18, 26, 34, 50, 101, 152, 200)),
    "resnet{}t": (T, (10, 14, 26, 50)),
    "resnet{}_gn": ({"norm": "group"}, (50,)),
    "wide_resnet{}_2": ({"inner_ratio": 2.0}, (50, 101)),
    "resnetaa{}": (AA, (50,)),
    "resnetaa{}d": (AA | D, (34, 50, 101)),
    "resnetblur{}": (BLUR, (18, 50)),
    "resnetblur{}d": (BLUR | D, (50, 101)),
    "resnetrs{}": (SE | D | {"stem": "rs", "se_ratio": 0.25}, (50, 101, 152, 200, 270, 350, 420)),
    "resnext{}_32x4d": (_next(32, 4), (50, 101)),
    "resnext{}d_32x4d": (_next(32, 4) | D, (50,)),
    **{f"resnext{{}}_{g}x{w}d": (_next(g, w), (101,)) for g, w in ((32, 8), (32, 16), (32, 32), (64, 4))},
    "seresnet{}": (SE, (18, 34, 50, 101, 152)),
    "seresnet{}d": (SE | D, (152, 200, 269)),
    "seresnet{}t": (SE | T, (50,)),
    "seresnetaa{}d": (SE | AA | D, (50,)),
    "seresnext{}_32x4d": (SE | _next(32, 4), (50, 101)),
    "seresnext{}d_32x4d": (SE | _next(32, 4) | D, (26,)),
    "seresnext{}t_32x4d": (SE | _next(32, 4) | T, (26,)),
    "seresnext{}_32x8d": (SE | _next(32, 8), (101,)),
    "seresnext{}_64x4d": (SE | _next(64, 4), (101,)),
    "seresnext{}d_32x8d": (SE | _next(32, 8) | D, (101,)),
    "seresnextaa{}d_32x8d": (SE | _next(32, 8) | AA | D, (101,)),
    "seresnextaa201d_32x8d": (SE | _next(32, 8) | AA | D | {"stem_width": 128}, (201,)),
    "senet154": (
        SE | _next(64, 4) | C | {"stem_width": 128, "unit": "narrow_bottleneck", "downsample": "projection_3x3"},
        (152,),
    ),
    "ecaresnet{}d": (ECA | D, (50, 101, 200, 269)),
    "ecaresnet{}t": (ECA | T, (26, 50)),
    "ecaresnetlight": (ECA | {"downsample": "average_pool", "stages": (1, 1, 11, 3)}, (50,)),
    "ecaresnext{}t_32x4d": (ECA | _next(32, 4) | T, (26, 50)),
    "resnetv2_{}": (V2, (18, 34, 50, 101, 152)),
    "resnetv2_{}d": (V2 | D, (18, 34, 50, 101, 152)),
    "resnetv2_{}t": (V2 | T, (50,)),
    "resnetv2_{}d_gn": (V2 | D | {"norm": "group"}, (50,)),
    **{f"resnetv2_{{}}x{k}_bit": (_bit(k), (50, 101) if k % 2 else (152,)) for k in (1, 2, 3, 4)},
}
TIMM = {
    pattern.format(number): _TIMM_LAYOUTS[number]._asdict() | keywords
    for pattern, (keywords, numbers) in _TIMM_PATTERNS.items()
    for number in numbers
}
REFUSED = {
    "ecaresnet50d_pruned": "each of its convs was pruned to a width of its own",
    "ecaresnet101d_pruned": "each of its convs was pruned to a width of its own",
    "resnetv2_50d_evos": "it has EvoNorm in place of a norm and an activation",
    "resnetv2_50d_frn": "it has filter response normalisation in place of a norm and an activation",
    "test_resnet": "it mixes basic and bottleneck stages",
}


def parse(name: str, as_in_timm: bool = False) -> Keywords | None:
    """The keywords that a name stands for, if it is one.

    `resnet26` alone has two meanings: the papers' CIFAR net of that depth, and timm's ImageNet net.
    """
    name = name.lower()
    if name in REFUSED:
        raise UsageError(f"timm's {name} cannot be built here: {REFUSED[name]}.")
    if as_in_timm and name in TIMM:
        return dict(TIMM[name])
    if (match := re.fullmatch(r"([a-z]+(?:v2_)?)[-_]?(\d{1,9})", name)) and match[1] in KINDS:
        return {"depth": int(match[2]), **KINDS[match[1]]}
    if match := re.fullmatch(r"wrn[-_]?(\d{1,9})[-_](\d{1,9})", name):
        return _wide(int(match[1]), int(match[2]))
    return dict(TIMM[name]) if name in TIMM else None


def _wide(depth: int, factor: int) -> Keywords:
    """Zagoruyko and Komodakis, 2016. Their depth counts two more layers than the ResNet papers' does."""
    if depth % 6 != 4 or depth < 10 or not factor:
        raise UsageError(
            f"A Wide ResNet is wrnD_K, where D is 10, 16, 22, 28, ... and K at least 1, not {depth}_{factor}."
        )
    widths = {"widths": (16 * factor, 32 * factor, 64 * factor), "stem_width": 16, "downsample": "projection"}
    return V2 | Layout("cifar", "basic", (depth // 6,) * 3)._asdict() | widths


def name_of(fields: Mapping[str, Any]) -> str:
    """The most specific name that fits a net."""
    depth = Layout(*(fields[key] for key in Layout._fields)).depth
    names = {f"{kind}{depth}": keywords for kind, keywords in KINDS.items()}
    if fields["shortcut"] != "none":
        names |= {name: keywords for name, keywords in TIMM.items() if name not in names}
    if depth % 6 == 2 and (factor := fields["widths"][0] // 16) > 1:
        names[f"wrn{depth + 2}_{factor}"] = _wide(depth + 2, factor)
    fitting = [name for name, keywords in names.items() if keywords.items() <= fields.items()]
    return max(reversed(fitting), key=lambda name: len(names[name]))


def nearest(name: str) -> list[str]:
    known = [*TIMM, "wrn16_8", "wrn28_10", "vgg15", *(f"{k}{d}" for k in list(KINDS)[:4] for d in (20, 56, 110))]
    return difflib.get_close_matches(name.lower(), known)


def find_layout(depth: int | None, family: str | None, unit: str | None, stages: tuple[int, ...] | None) -> Layout:
    """What a depth stands for. With `stages`, it only has to agree, and tells the unit if that is not given."""
    if stages is not None:
        family = family or ("imagenet" if len(stages) > 3 else "cifar")
        layouts = [Layout(family, name, stages) for name in ([unit] if unit else UNITS)]
        if layout := next((layout for layout in layouts if depth in (None, layout.depth)), None):
            return layout
        raise UsageError(f"stages={stages} makes a net of depth {layouts[0].depth}, not {depth}. Leave the depth out.")
    check_count("depth", depth, high=MAX_DEPTH)
    assert depth
    if layout := next(_layouts(depth, family, unit), None):
        return layout
    nearest = [
        next((str(other) for other in side if any(_layouts(other, family, unit))), None)
        for side in (range(depth, 0, -1), range(depth, MAX_DEPTH + 1))
    ]
    kind = " ".join(filter(None, (family, unit, "net")))
    valid = " and ".join(filter(None, nearest)) or "none"
    raise UsageError(f"No {kind} has depth {depth}. The nearest valid depths: {valid}.")


def _layouts(depth: int, family: str | None, unit: str | None) -> Iterator[Layout]:
    """The nets of this depth, the usual reading first. One-conv units are only built on request."""
    formulas = [Layout("cifar", name, ((depth - 2) // (3 * len(convs)),) * 3) for name, convs in UNITS.items()]
    for layout in (*_NAMED_LAYOUTS, *formulas):
        wanted_family = layout.family == family if family else layout.family != "vgg"
        wanted_unit = layout.unit == unit if unit else layout.unit != "single" or family == "vgg"
        if layout.depth == depth and min(layout.stages) > 0 and wanted_family and wanted_unit:
            yield layout

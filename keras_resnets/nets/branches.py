"""A unit's branch: its convs, and where batch norm and ReLU stand among them."""

from collections import Counter
from typing import TYPE_CHECKING, NamedTuple

from keras_resnets.nets import parts
from keras_resnets.nets.chain import Steps
from keras_resnets.nets.parts import ANTI_ALIASING, Site

if TYPE_CHECKING:
    from keras_resnets.nets.architecture import Architecture


class Placement(NamedTuple):
    """Where batch norm and ReLU stand, apart from the pair between any two convs."""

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


class Conv(NamedTuple):
    kernel: int
    width: float  # as a multiple of the stage's
    grouped: bool = False


UNITS = {
    "basic": (Conv(3, 1), Conv(3, 1)),
    "bottleneck": (Conv(1, 1), Conv(3, 1, grouped=True), Conv(1, 4)),
    "single": (Conv(3, 1),),
    "narrow_bottleneck": (Conv(1, 0.5), Conv(3, 1, grouped=True), Conv(1, 4)),  # SENet-154's
}


def filters(arch: "Architecture", width: int) -> list[int]:
    """The channels that each conv of a branch gives, in a stage of this width."""
    *inner, last = UNITS[arch.unit]
    return [*(int(width * conv.width * arch.inner_ratio) for conv in inner), int(width * last.width)]


def branch(arch: "Architecture", site: Site) -> tuple[Steps, Steps, Steps]:
    """The layers before the first conv, from there to the sum, and after the sum."""
    placement, convs = PLACEMENTS[arch.placement], UNITS[arch.unit]
    counts: Counter[str] = Counter()

    def activations(kinds: tuple[str, ...], channels: int, zero: bool = False) -> Steps:
        counts.update(kinds)
        options = {"gamma_initializer": "zeros"} if zero else {}
        return tuple(parts.activation(arch, k, f"{site.name}_{k}{counts[k]}", channels, **options) for k in kinds)

    strided = [conv.kernel for conv in convs].index(3) if arch.stride_on == "3x3" else 0
    smoothing = ANTI_ALIASING[arch.anti_alias] if arch.anti_alias and site.opens_stage else None
    before = activations(placement.before_first_conv, site.channels_in)
    steps: Steps = ()
    for i, (conv, channels) in enumerate(zip(convs, filters(arch, site.width), strict=True)):
        last = i == len(convs) - 1
        # A branch starts at zero through its last weights: batch norm's scale if it ends with one, or else the conv.
        zero = last and arch.zero_init_residual
        steps += parts.conv(
            arch,
            f"{site.name}_conv{i + 1}",
            channels,
            conv.kernel,
            stride=site.stride if i == strided and not smoothing else 1,
            dilation=site.dilation_in if i <= strided else site.dilation_out,
            groups=arch.groups if conv.grouped else 1,
            **({"kernel_initializer": "zeros"} if zero and not placement.after_last_conv else {}),
        )
        steps += activations(placement.after_last_conv if last else ("bn", "relu"), channels, zero)
        if smoothing and i == strided:
            steps += smoothing.build(site.name, site.stride)
    return before, steps, activations(placement.after_sum, site.channels_out)

"""`models`: the named nets, with their sizes and published weights."""

from typing import Any

from keras_resnets.nets.architecture import FAMILIES, PLACEMENTS, STEMS, UNITS, Architecture, expand, parse_name
from keras_resnets.nets.assembly import sites
from keras_resnets.zoo.catalogue import CATALOGUE

_DEPTHS = (18, 34, 50, 101, 152, 200, 20, 32, 44, 56, 110, 164, 1001, 1202)
NAMES = (
    *(f"{kind}{depth}" for kind in ("resnet", "resnetv2_") for depth in _DEPTHS),
    *(f"plain{depth}" for depth in (18, 34, 20, 56, 110)),
)


def models() -> list[dict[str, Any]]:
    """A row for each named net: its depth, trainable parameters, multiply-adds for one image, and weights."""
    rows = []
    for name in NAMES:
        net = expand(**parse_name(name) or {})
        parameters, multiply_adds = cost(net)
        weights, published = next(
            ((key, table[name]) for key, table in CATALOGUE.items() if name in table), (None, None)
        )
        rows.append(
            {
                "name": name,
                "depth": net.depth,
                "image_size": net.input_shape[0],
                "parameters": parameters,
                "multiply_adds": multiply_adds,
                "weights": weights,
                **(published._asdict() if published else {}),
            }
        )
    return rows


def cost(net: Architecture) -> tuple[int, int]:
    """The parameters and multiply-adds of a named net, counted without the minutes that building all would take."""
    stem, placement, convs = STEMS[net.stem], PLACEMENTS[net.placement], UNITS[net.unit]
    bn_before = "bn" in placement.before_first_conv
    size, width = stem.image_size // stem.stride, FAMILIES[net.family].widths[0]
    layers = [(stem.kernel, 3, width, size)]  # kernel size, channels in, channels out, and the output's side
    normalised = width  # the stem's BN, which pre-activation moves into the first unit
    size //= 2 if stem.pool else 1
    for site in sites(net):
        channels, shrunk = site.channels_in, size // site.stride
        for i, (kernel, factor) in enumerate(convs):
            before_stride = net.stride_on == "3x3" and i == 0 and kernel == 1
            layers.append((kernel, channels, site.width * factor, size if before_stride else shrunk))
            channels = site.width * factor
            normalised += channels
        if not site.keeps_shape and net.shortcut != "none" and net.downsample == "projection":
            layers.append((1, site.channels_in, channels, shrunk))
            normalised += 0 if bn_before else channels
        size = shrunk
    layers.append((1, channels, net.classes, 1))
    kernels = [kernel**2 * before * after for kernel, before, after, _ in layers]
    multiply_adds = sum(count * side**2 for count, (*_, side) in zip(kernels, layers, strict=True))
    return sum(kernels) + 2 * normalised + net.classes, multiply_adds

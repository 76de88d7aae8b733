"""A drawing of a unit, made from the layers that the library builds for it."""

from html import escape

from keras_resnets.nets.architecture import expand
from keras_resnets.nets.assembly import build_chain
from keras_resnets.nets.chain import layers_of

LEFT, RIGHT, ROW = 42, 128, 31
INK = 'stroke="#546e7a" fill="none"'
BOXES = {  # a label and a colour for each kind of layer
    "Conv2D": (lambda layer: "{0}&#215;{0} conv".format(layer.kernel_size[0]), "#bbdefb"),
    "BatchNormalization": (lambda layer: "BN", "#ffe0b2"),
    "ReLU": (lambda layer: "ReLU", "#c8e6c9"),
    "Rescaling": (lambda layer: f"&#215; {layer.scale:g}", "#eceff1"),
    "Dropout": (lambda layer: "dropout", "#eceff1"),
}


def unit(option: str, value: str) -> str:
    """An ordinary unit of a basic net with this placement or shortcut, as SVG."""
    built = build_chain(expand(14, **{option: value})).units[1]
    shared, branch, shortcut, after = (
        [(BOXES[kind][0](layer), BOXES[kind][1]) for layer in layers_of(path or ()) if (kind := type(layer).__name__)]
        for path in (built.shared, built.branch, built.shortcut, built.after)
    )
    if built.gate:
        shortcut.append(("&#215; (1 &#8722; g)", "#e1bee7"))
        branch += [("&#215; g", "#e1bee7")] * built.gates_branch
    fork = 44 + ROW * len(shared)
    total = fork + ROW * (len(branch) + 0.8)
    height = total + ROW * (len(after) + 1)
    parts = [f'<text x="85" y="10" font-weight="bold">{escape(value)}</text>']
    if built.shortcut is None:
        parts.append(f'<path d="M85 26V{height}" {INK}/>')
        columns = [(85, fork + 24, branch), (85, total, after)]
    else:
        parts.append(f'<path d="M{LEFT} 26V{height}M{LEFT} {fork}H{RIGHT}V{total}H{LEFT}" {INK}/>')
        parts.append(f'<circle cx="{LEFT}" cy="{total}" r="9" fill="white" stroke="#546e7a"/>')
        parts.append(f'<text x="{LEFT}" y="{total}">+</text>')
        columns = [
            (LEFT, 46, shared),
            (RIGHT, fork + 24, branch),
            (LEFT, fork + 55, shortcut),
            (LEFT, total + 30, after),
        ]
    for x, top, boxes in columns:
        for row, (label, colour) in enumerate(boxes):
            y = top + ROW * row
            parts.append(f'<rect x="{x - 36}" y="{y - 11}" width="72" height="22" rx="4" fill="{colour}"/>')
            parts.append(f'<text x="{x}" y="{y}">{label}</text>')
    return f'<svg width="168" height="{height:.0f}" role="img" aria-label="{escape(value)}">{"".join(parts)}</svg>'

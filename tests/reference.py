"""The papers' formulas in NumPy, written out case by case and sharing nothing with the library but layer names."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

# Identity Mappings, Figure 4, for a two-conv unit. W is a conv, and + the sum.
ORDERS = {
    "original": "W bn relu W bn + relu",
    "bn_after_add": "W bn relu W + bn relu",
    "relu_before_add": "W bn relu W bn relu +",
    "relu_preact": "relu W bn relu W bn +",
    "full_preact": "bn relu W bn relu W +",
}
STEMS = {"relu_preact": ["bn"], "full_preact": []}
TAILS = {"relu_preact": ["relu"], "full_preact": ["bn", "relu"]}


def conv(x, kernel, stride=1):
    pad = kernel.shape[0] // 2
    windows = sliding_window_view(np.pad(x, [(0, 0), (pad, pad), (pad, pad), (0, 0)]), kernel.shape[:2], (1, 2))
    return np.tensordot(windows[:, ::stride, ::stride], kernel, ([4, 5, 3], [0, 1, 2]))


def cifar_logits(model, images, placement, shortcut, convs=2, units=2, projects=False, strided=1, deleted=()):
    weights = {layer.name: [w.astype(np.float64) for w in layer.get_weights()] for layer in model.layers}

    def bn(x, name):
        gamma, beta, mean, variance = weights[name]
        return gamma * (x - mean) / np.sqrt(variance + 1e-5) + beta

    def activate(x, kinds, place):
        for kind in kinds:
            x = bn(x, f"{place}_bn") if kind == "bn" else np.maximum(x, 0)
        return x

    def unit(x, name, stride, is_first, is_deleted):
        order = ORDERS[placement].replace("W bn relu W", " bn relu ".join("W" * convs)).split()
        lead, plus = order.index("W"), order.index("+")
        numbers = {"W": 0, "bn": 0, "relu": 0}

        def apply(x, kinds):
            for kind in kinds:
                number = numbers[kind] = numbers[kind] + 1
                if kind == "W":
                    x = conv(x, weights[f"{name}_conv{number}"][0], stride if number == strided else 1)
                else:
                    x = bn(x, f"{name}_bn{number}") if kind == "bn" else np.maximum(x, 0)
            return x

        activated = apply(x, order[:lead])
        f = apply(activated, order[lead:plus])
        changes = f.shape != x.shape or stride == 2
        x = activated if changes or is_first or shortcut == "conv" else x
        if shortcut == "none":
            return apply(f, order[plus + 1 :])
        h = x
        if shortcut == "conv" or (changes and projects):
            h = conv(x, weights[f"{name}_shortcut_conv"][0], stride)
            h = h if placement in ("bn_after_add", "full_preact") else bn(h, f"{name}_shortcut_bn")
        elif changes:
            h = np.pad(x[:, ::stride, ::stride], [(0, 0)] * 3 + [((f.shape[3] - x.shape[3]) // 2,) * 2])
        f = f * (not is_deleted)
        if "gate" in shortcut:
            kernel, bias = weights[f"{name}_gate"]
            g = 1 / (1 + np.exp(-conv(x, kernel, stride) - bias))
            total = (1 - g) * h + (g * f if shortcut == "exclusive_gate" else f)
        else:
            total = {"scaled": 0.5 * h + 0.5 * f, "dropout": 0.5 * h + f}.get(shortcut, h + f)
        return apply(total, order[plus + 1 :])

    mean, std = weights["normalize"]
    x = activate(conv((images - mean) / std, weights["stem_conv"][0]), STEMS.get(placement, ["bn", "relu"]), "stem")
    for number in range(3 * units):
        stage, index = divmod(number, units)
        stride = 2 if stage and not index else 1
        x = unit(x, f"stage{stage + 1}_unit{index + 1}", stride, number == 0, number in deleted)
    kernel, bias = weights["classifier"]
    return activate(x, TAILS.get(placement, []), "final").mean(axis=(1, 2)) @ kernel + bias


def update(optimizer, gradient, pull, rate, count, slot):
    """The change of one variable. `pull` is its weight decay times itself, and `slot` keeps what a rule remembers."""
    if optimizer in ("momentum", "nesterov"):
        descent = rate * (gradient + pull)
        slot["first"] = 0.9 * slot["first"] - descent
        return slot["first"] if optimizer == "momentum" else 0.9 * slot["first"] - descent
    slot["first"] = 0.9 * slot["first"] + 0.1 * gradient
    slot["second"] = 0.99 * slot["second"] + 0.01 * gradient**2
    direction = slot["first"] / (1 - 0.9**count) / (np.sqrt(slot["second"] / (1 - 0.99**count)) + 1e-8)
    if optimizer == "muon" and gradient.ndim == 4:
        ahead = (0.9 * slot["first"] + 0.1 * gradient).reshape(-1, gradient.shape[-1])
        left, values, right = np.linalg.svd(ahead / (np.linalg.norm(ahead) + 1e-12), full_matrices=False)
        for _ in range(5):
            values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
        direction = (left * values @ right).reshape(gradient.shape)
    elif optimizer == "muon":
        direction = direction / 4
    return -rate * (direction + pull)

"""The three builders. They take the same keywords, and differ only in their defaults."""

import warnings
from collections.abc import Sequence
from os import PathLike
from typing import Any, TypedDict, Unpack

import keras

from keras_resnets.errors import UsageError, check_choice
from keras_resnets.nets.architecture import expand
from keras_resnets.nets.assembly import build_chain
from keras_resnets.nets.changes import in_layers
from keras_resnets.nets.model import ResNet, deep_recursion
from keras_resnets.zoo.catalogue import find_trained


class Options(TypedDict, total=False):
    """The keywords of `ResNetV1`, `ResNetV2` and `PlainNet`.

    Attributes:
        family: `"cifar"` or `"imagenet"`, in place of what the depth implies.
        unit: `"basic"`, `"bottleneck"` or `"single"` (one conv per unit), likewise.
        stem: `"cifar"` (a 3x3 conv) or `"imagenet"` (a 7x7 conv and a max pool, each with stride 2).
            It follows the family. ResNet-18 on 32-pixel images needs the first.
        placement: `"original"`, `"bn_after_add"`, `"relu_before_add"`, `"relu_preact"` or `"full_preact"`.
        shortcut: `"identity"`, `"none"`, `"scaled"`, `"exclusive_gate"`, `"shortcut_gate"`, `"conv"`
            (option C) or `"dropout"`.
        shortcut_scale: The factor on a `"scaled"` shortcut, 0.5 by default.
        branch_scale: The factor on its branch, 0.5 by default.
        gate_bias: The initial bias of a gate, -6 by default.
        shortcut_dropout: The rate of a `"dropout"` shortcut, 0.5 by default.
        downsample: `"zero_pad"` (option A) or `"projection"` (option B), for the units that change shape.
            The default is A in CIFAR nets without bottlenecks, and B in the others.
        stride_on: Which conv of a bottleneck strides: `"3x3"` (the ImageNet default, as in all current
            weights) or `"1x1"` (the CIFAR default, and the papers').
        zero_init_residual: Start each branch at zero.
        stochastic_depth: The chance that a training batch skips the last branch. It falls linearly
            towards the first. Trained weights compute at test time what they did without it.
        active_units: Train a fresh draw of exactly this many branches on each batch.
        output_stride: 8, 16 or 32. Later strides turn into dilation, on the same weights.
        include_top: Whether the pooling and the classifier are included.
        weights: `"imagenet"`, `"cifar10"`, `"hf://OWNER/REPO"`, a timm or Transformers folder, a run folder,
            or a `.safetensors`, `.weights.h5` or `.keras` file. The default is random weights.
        mean: The mean of each channel, on a scale of 0 to 1, in place of the one that `weights` implies.
        std: Likewise, the standard deviation.
        input_tensor: A Keras tensor to build on. If it is not itself an `Input`, the result is an ordinary
            `keras.Model` that includes the layers before it.
        input_shape: `(height, width, channels)`. Height and width may be `None`.
        pooling: Without the top: `None`, `"avg"` or `"max"`.
        classes: The number of outputs. Pretrained weights with another number get a fresh head.
        classifier_activation: `"softmax"` by default, or `None` for logits.
        include_preprocessing: Whether the model normalises its input, which is then RGB from 0 to 255.
        name: The model's name, and a prefix for the name of each layer.
    """

    family: str | None
    unit: str | None
    stem: str | None
    placement: str
    shortcut: str
    shortcut_scale: float | None
    branch_scale: float | None
    gate_bias: float | None
    shortcut_dropout: float | None
    downsample: str | None
    stride_on: str | None
    zero_init_residual: bool
    stochastic_depth: float
    active_units: int | None
    output_stride: int | None
    include_top: bool
    weights: str | PathLike[str] | None
    mean: Sequence[float] | None
    std: Sequence[float] | None
    input_tensor: Any
    input_shape: Sequence[int | None] | None
    pooling: str | None
    classes: int | None
    classifier_activation: str | None
    include_preprocessing: bool
    name: str | None


def ResNetV1(depth: int = 50, **options: Unpack[Options]) -> ResNet:
    """A net of *Deep Residual Learning*, with a ReLU after each sum.

    Args:
        depth: 18, 34, 50, 101, 152 and 200 are the ImageNet nets, and 164 and 1001 the CIFAR bottleneck nets.
            Any other 6n+2 is a CIFAR basic net, and then any other 9n+2 a CIFAR bottleneck net.
        **options: See `Options`.
    """
    return build(depth, **options)


def ResNetV2(depth: int = 50, **options: Unpack[Options]) -> ResNet:
    """A net of *Identity Mappings*: `ResNetV1` with `placement="full_preact"`."""
    return build(depth, **{"placement": "full_preact", **options})


def PlainNet(depth: int = 56, **options: Unpack[Options]) -> ResNet:
    """The same layers without shortcuts: `ResNetV1` with `shortcut="none"`."""
    return build(depth, **{"shortcut": "none", **options})


def from_pretrained(source: str | PathLike[str], **options: Unpack[Options]) -> ResNet:
    """A pretrained model, with the architecture that its source describes.

    Args:
        source: A timm or Transformers repository (`"hf://OWNER/REPO"`) or folder, or one of our own run
            folders, `.keras` files or `.weights.h5` files.
        **options: Changes that the weights allow, such as `include_top` or `output_stride`.
    """
    trained = find_trained(source)
    if not trained.options:
        raise UsageError(f"{source} holds only tensors. Name its architecture too, as in ResNetV1(50, weights=...).")
    return build(**{**trained.options, **options, "weights": source})


def build(depth: int, **options: Any) -> ResNet:
    for key in options.keys() - {"order", "deleted", "branch_factors"}:
        check_choice("option", key, Options.__annotations__)
    weights, mean, std, tensor, name = (
        options.pop(key, None) for key in ("weights", "mean", "std", "input_tensor", "name")
    )
    if tensor is not None:
        options["input_shape"] = _tensor_shape(tensor, options.get("input_shape"))
    net = expand(depth, **options)
    trained = None if weights is None else find_trained(weights, net)
    if trained:
        net = trained.complete(net, given=[key for key, value in options.items() if value is not None])

    prefix = f"{name}_" if name else ""
    changes = trained.changes_for(net) if trained else {}
    chain = in_layers(build_chain(net, prefix), changes, prefix)
    inputs = [tensor] if tensor is None else keras.utils.get_source_inputs(tensor)
    # A ResNet is saved as its architecture, which would leave out the caller's layers before it.
    outputs = None if inputs[0] is tensor else chain(tensor)
    model = ResNet(
        net, name=name, prefix=prefix, chain=chain, images=tensor if outputs is None else None, changes=changes
    )
    if trained:
        trained.load_into(model, mean, std)
    elif mean is not None or std is not None:
        model.normalize_with(mean, std)
    if net.stem == "imagenet" and model.stage_outputs[-1].shape[1:3] == (1, 1):
        warnings.warn(
            f'The ImageNet stem shrinks {net.input_shape[:2]} pixels to one. Use stem="cifar" or larger images.',
            stacklevel=3,
        )
    if outputs is None:
        return model
    with deep_recursion():
        return keras.Model(inputs[0] if len(inputs) == 1 else inputs, outputs, name=model.name)


def _tensor_shape(tensor: Any, input_shape: Sequence[int | None] | None) -> tuple[int | None, ...]:
    if not keras.backend.is_keras_tensor(tensor):
        raise UsageError(f"input_tensor must be a Keras tensor, such as keras.Input(...), not {type(tensor)}.")
    if input_shape is not None and tuple(input_shape) != tensor.shape[1:]:
        raise UsageError(f"input_shape is {input_shape}, but input_tensor has the shape {tensor.shape[1:]}.")
    return tensor.shape[1:]

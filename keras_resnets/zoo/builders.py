"""The three builders. They take the same keywords, and differ only in their defaults."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypedDict, Unpack

import keras

from keras_resnets._support.files import PathLike
from keras_resnets.errors import UsageError, check_choice, some
from keras_resnets.nets.architecture import Architecture, check_input_shape, expand, keyword_names
from keras_resnets.nets.assembly import build_chain
from keras_resnets.nets.customizations import in_layers
from keras_resnets.nets.model import ResNet, deep_recursion
from keras_resnets.nets.sizes import check_size
from keras_resnets.nets.stems import STEMS
from keras_resnets.weights.sources import read_trained
from keras_resnets.weights.trained import Trained
from keras_resnets.zoo.catalogue import CATALOGUE


class Options(TypedDict, total=False):
    """The keywords of `ResNetV1`, `ResNetV2` and `PlainNet`.

    Attributes:
        stages: The number of units in each stage, in place of a depth. Up to three make a CIFAR net.
        widths: The channels of each stage. A bottleneck gives four times as many.
        family: `"cifar"` or `"imagenet"`, in place of what the depth implies.
        unit: `"basic"`, `"bottleneck"` or `"single"` (one conv per unit), likewise.
        stem: `"cifar"` (a 3x3 conv) or `"imagenet"` (a 7x7 conv and a max pool, each with stride 2).
            It follows the family. ResNet-18 on 32-pixel images needs the first. `"deep"` and `"tiered"` have
            three 3x3 convs, `"rs"` a fourth in place of the pool, and `"bit"` pads the pool with zeros.
        stem_width: The channels that the stem gives, by default those of the first stage.
        groups: The groups of a bottleneck's 3x3 conv, as in ResNeXt.
        inner_ratio: Widens all of a branch's convs but the last. It is 2 in ResNeXt 32x4d and Wide ResNet-50-2.
        attention: `"se"` or `"eca"`, at the end of each branch.
        se_ratio: The share of the channels that `"se"` squeezes to, 1/16 by default.
        anti_alias: `"blur"` or `"average"`, which takes over the strides of the branches and of the stem's pool.
        norm: `"batch"` or `"group"`.
        activation: `"relu"`, `"leaky_relu"`, `"gelu"`, `"silu"`, `"mish"` or `"elu"`.
        standardize: Standardise each filter before use, as Big Transfer does.
        placement: `"original"`, `"bn_after_add"`, `"relu_before_add"`, `"relu_preact"` or `"full_preact"`.
        shortcut: `"identity"`, `"none"`, `"scaled"`, `"exclusive_gate"`, `"shortcut_gate"`, `"conv"`
            (option C) or `"dropout"`.
        shortcut_scale: The factor on a `"scaled"` shortcut, 0.5 by default.
        branch_scale: The factor on its branch, 0.5 by default.
        gate_bias: The initial bias of a gate, -6 by default.
        shortcut_dropout: The rate of a `"dropout"` shortcut, 0.5 by default.
        downsample: `"zero_pad"` (option A), `"projection"` (option B), `"average_pool"` (ResNet-D) or
            `"projection_3x3"`, for the units that change shape. The default is A in CIFAR nets without bottlenecks,
            and B in the others.
        stride_on: Which conv of a bottleneck strides: `"3x3"` (the ImageNet default, as in all current
            weights) or `"1x1"` (the CIFAR default, and the papers').
        zero_init_residual: Start each branch at zero.
        stochastic_depth: The chance that a training batch skips the last branch. It falls linearly
            towards the first. Trained weights compute at test time what they did without it.
        active_units: Train a fresh draw of exactly this many branches on each batch.
        output_stride: 8, 16 or 32. Later strides turn into dilation, on the same weights.
        include_top: Whether the pooling and the classifier are included.
        head: What the classifier sees, pooled: `"last_stage"`, or the last `"three_stages"`, as after a probe.
        input_scale: Shrink each image to this share of its height and width inside the model, as `shrink` may.
        weights: `"imagenet"`, `"cifar10"`, `"hf://OWNER/REPO"`, a timm or Transformers folder, a run folder,
            or a `.safetensors`, `.weights.h5` or `.keras` file. The default is random weights.
        test_size: Take the larger images that the publisher of the weights tests them on.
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

    stages: Sequence[int] | None
    widths: Sequence[int] | None
    family: str | None
    unit: str | None
    stem: str | None
    stem_width: int | None
    groups: int
    inner_ratio: float
    attention: str | None
    se_ratio: float | None
    anti_alias: str | None
    norm: str
    activation: str
    standardize: bool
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
    head: str
    input_scale: float
    weights: PathLike | None
    test_size: bool
    mean: Sequence[float] | None
    std: Sequence[float] | None
    input_tensor: Any
    input_shape: Sequence[int | None] | None
    pooling: str | None
    classes: int | None
    classifier_activation: str | None
    include_preprocessing: bool
    name: str | None


def ResNetV1(depth: int | None = None, **options: Unpack[Options]) -> ResNet:
    """A net of *Deep Residual Learning*, with a ReLU after each sum.

    Args:
        depth: 18, 34, 50, 101, 152 and 200 are the ImageNet nets, and 164 and 1001 the CIFAR bottleneck nets.
            Any other 6n+2 is a CIFAR basic net, and then any other 9n+2 a CIFAR bottleneck net.
            The default is 50, unless there are `stages`.
        **options: See `Options`.
    """
    return build(depth, **options)


def ResNetV2(depth: int | None = None, **options: Unpack[Options]) -> ResNet:
    """A net of *Identity Mappings*: `ResNetV1` with `placement="full_preact"`."""
    return build(depth, **{"placement": "full_preact", **options})


def PlainNet(depth: int | None = None, **options: Unpack[Options]) -> ResNet:
    """The same layers without shortcuts: `ResNetV1` with `shortcut="none"`, and by default 56 layers."""
    return build(56 if depth is None and options.get("stages") is None else depth, **{"shortcut": "none", **options})


def from_pretrained(source: PathLike, **options: Unpack[Options]) -> ResNet:
    """A pretrained model, with the architecture that its source describes.

    Args:
        source: A timm or Transformers repository (`"hf://OWNER/REPO"`) or folder, or one of our own run
            folders, `.keras` files or `.weights.h5` files.
        **options: Changes that the weights allow, such as `include_top` or `output_stride`.
    """
    trained = find_trained(source)
    if options.get("test_size"):
        trained = replace(trained, options={k: v for k, v in trained.options.items() if k != "input_shape"})
    if not trained.options:
        raise UsageError(
            f"{source} holds only tensors. Name its net too, as in ResNetV1(50, weights=...) or --model resnet50."
        )
    return build(**{**trained.options, **options, "weights": trained})


def find_trained(weights: PathLike | Trained, arch: Architecture | None = None) -> Trained:
    """`net` tells which of the published weights a name such as `"imagenet"` means."""
    if isinstance(weights, Trained):
        return weights
    if not (isinstance(weights, str) and weights in CATALOGUE):
        return read_trained(weights)
    table = CATALOGUE[weights]
    if arch is None or arch.name not in table:
        wanted = f"{arch.name} has no {weights} weights" if arch else f"{weights!r} does not name one net"
        raise UsageError(f"{wanted}. These nets have them: {some(table)}.")
    return read_trained(table[arch.name].place).licensed(table[arch.name].licence)


def build(depth: int | None = None, **options: Any) -> ResNet:
    for key in options:
        check_choice("option", key, dict.fromkeys([*Options.__annotations__, *keyword_names()]))
    weights, test_size, mean, std, tensor, name = (
        options.pop(key, None) for key in ("weights", "test_size", "mean", "std", "input_tensor", "name")
    )
    if tensor is not None:
        options["input_shape"] = _tensor_shape(tensor, options.get("input_shape"))
    check_input_shape(options.get("input_shape"))
    arch = expand(50 if depth is None and options.get("stages") is None else depth, **options)
    check_size(arch)
    trained = None if weights is None else find_trained(weights, arch)
    if test_size:
        if not (trained and trained.card and trained.card.test_transform):
            raise UsageError("test_size needs weights that were published with a test size.")
        trained = replace(trained, card=replace(trained.card, transform=trained.card.test_transform))
    if trained:
        arch = trained.complete(arch, given=[key for key, value in options.items() if value is not None])

    prefix = f"{name}_" if name else ""
    customizations = trained.customizations_for(arch) if trained else {}
    chain = in_layers(build_chain(arch, prefix), customizations, prefix)
    inputs = [tensor] if tensor is None else keras.utils.get_source_inputs(tensor)
    # A ResNet is saved as its architecture, which would leave out the caller's layers before it.
    outputs = None if inputs[0] is tensor else chain(tensor)
    model = ResNet(
        arch,
        name=name,
        prefix=prefix,
        chain=chain,
        images=tensor if outputs is None else None,
        customizations=customizations,
    )
    if trained:
        trained.load_into(model, mean, std)
    elif mean is not None or std is not None:
        model.normalize_with(mean, std)
    if STEMS[arch.stem].stride > 1 and model.stage_outputs[-1].shape[1:3] == (1, 1):
        warnings.warn(
            f'The ImageNet stem shrinks {arch.input_shape[:2]} pixels to one. Use stem="cifar" or larger images.',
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

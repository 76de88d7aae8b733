"""The layers that Keras lacks or runs slowly, and the papers' settings for those that it has."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_resnets._backend.tensors import Tensor
from keras_resnets.metadata import Card
from keras_resnets.migration.models import load_card, save_card

# Torchvision's ImageNet statistics, on a scale of 0 to 1.
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)

NORM_LAYERS = (keras.layers.BatchNormalization, keras.layers.GroupNormalization)

register = keras.saving.register_keras_serializable("keras_resnets")


@register
class BatchNormalization(keras.layers.BatchNormalization):
    """Keras' batch norm, computed by TensorFlow's fused kernel instead of a dozen elementary ops."""

    def call(self, inputs: Tensor, training: bool | None = None, mask: Tensor = None) -> Tensor:
        if not self._can_fuse(inputs) or mask is not None:
            return super().call(inputs, training=training, mask=mask)
        import tensorflow as tf

        learning = bool(training and self.trainable)
        outputs, mean, variance, *_ = tf.raw_ops.FusedBatchNormV3(
            x=inputs,
            scale=self.gamma.value,
            offset=self.beta.value,
            mean=[] if learning else self.moving_mean.value,
            variance=[] if learning else self.moving_variance.value,
            epsilon=self.epsilon,
            is_training=learning,
        )
        if learning:
            # The kernel returns the unbiased variance, and Keras averages the biased one.
            count = ops.shape(inputs)[0] * ops.shape(inputs)[1] * ops.shape(inputs)[2]
            variance *= 1 - 1 / count if isinstance(count, int) else 1 - 1 / tf.cast(count, tf.float32)
            for average, batch in ((self.moving_mean, mean), (self.moving_variance, variance)):
                average.assign(average.value * self.momentum + tf.stop_gradient(batch) * (1 - self.momentum))
        return outputs

    def _can_fuse(self, inputs: Tensor) -> bool:
        usual = len(inputs.shape) == 4 and self.axis in (-1, 3) and self.scale and self.center
        special = self.synchronized or getattr(self, "renorm", False) or self.variable_dtype != "float32"
        return keras.backend.backend() == "tensorflow" and usual and not special


@register
class Conv2D(keras.layers.Conv2D):
    """Keras' conv, kept off TensorFlow's slow kernels. A net's first one also keeps its card."""

    card: Card | None = None
    as_one_op = False  # for a converter, whose runtime has grouped convs of its own

    def convolution_op(self, inputs: Tensor, kernel: Tensor) -> Tensor:
        size, padding = self.kernel_size[0], self.padding
        # On AVX2, oneDNN trains a conv fifty times slower if the map is smaller than the kernel.
        if padding == "same" and any(side is not None and side < size for side in inputs.shape[1:3]):
            margin = (size // 2 * self.dilation_rate[0],) * 2
            inputs, padding = ops.pad(inputs, ((0, 0), margin, margin, (0, 0))), "valid"
        if self.groups == 1 or keras.backend.backend() != "tensorflow":
            return ops.conv(inputs, kernel, self.strides, padding, dilation_rate=self.dilation_rate)
        from keras_resnets._backend.groups import grouped_conv

        return grouped_conv(inputs, kernel, self.strides, padding, self.dilation_rate, self.as_one_op)

    def save_own_variables(self, store: Any) -> None:
        super().save_own_variables(store)
        if self.card:
            save_card(self.card, store)

    def load_own_variables(self, store: Any) -> None:
        super().load_own_variables({key: store[key] for key in store.keys() if key != "card"})  # noqa: SIM118
        self.card = load_card(store) or self.card


@register
class StandardizedConv2D(Conv2D):
    """A conv whose filters each get a mean of 0 and a variance of 1 before use, as in Big Transfer."""

    def convolution_op(self, inputs: Tensor, kernel: Tensor) -> Tensor:
        return super().convolution_op(inputs, ops.cast(standardized(kernel), self.compute_dtype))


def standardized(kernel: Tensor) -> Tensor:
    kernel = ops.cast(kernel, "float32")
    centred = kernel - ops.mean(kernel, axis=(0, 1, 2))
    return centred * ops.rsqrt(ops.mean(centred * centred, axis=(0, 1, 2)) + 1e-8)


@register
class Normalize(keras.layers.Layer):
    """`(x - mean) / std` for each channel. Both are weights, so they travel with the others."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs | {"autocast": False})

    def build(self, input_shape: tuple[int, ...]) -> None:
        shape = input_shape[-1:]
        self.mean, self.std = (
            self.add_weight(shape, keras.initializers.Constant(start), trainable=False, autocast=False, name=name)
            for name, start in (
                ("mean", (255 * np.resize(IMAGENET_MEAN, shape)).tolist()),
                ("std", (255 * np.resize(IMAGENET_STD, shape)).tolist()),
            )
        )

    def call(self, images: Tensor) -> Tensor:
        return ops.cast((ops.cast(images, self.variable_dtype) - self.mean) / self.std, self.compute_dtype)

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return input_shape


@register
class UnitSampler(keras.layers.Layer):
    """A factor for each unit's branch. A training batch drops some branches, and scales up the others to match.

    With `active_units`, exactly that many units are drawn. Otherwise unit l of L survives with probability
    `1 - stochastic_depth * l / L`. The factors at test time are by default those probabilities, as in the papers,
    so that a drawn branch has the factor 1.
    """

    def __init__(
        self,
        units: int,
        stochastic_depth: float,
        active_units: int | None,
        branch_factors: Sequence[float] = (),
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.units, self.stochastic_depth, self.active_units = units, stochastic_depth, active_units
        self.branch_factors = tuple(branch_factors)
        self.seed_generator = keras.random.SeedGenerator()

    @property
    def survival(self) -> np.ndarray:
        if self.active_units:
            return np.full(self.units, self.active_units / self.units, "float32")
        return 1 - self.stochastic_depth * np.arange(1, self.units + 1, dtype="float32") / self.units

    @property
    def test_factors(self) -> np.ndarray:
        return np.array(self.branch_factors, "float32") if self.branch_factors else self.survival

    def call(self, images: Tensor, training: bool | None = None) -> Tensor:
        if not training:
            return ops.cast(self.test_factors, self.compute_dtype)
        draw = keras.random.uniform((self.units,), seed=self.seed_generator, dtype="float32")
        kept = ops.argsort(draw) < self.active_units if self.active_units else ops.less(draw, self.survival)
        return ops.cast(ops.where(kept, self.test_factors / self.survival, 0.0), self.compute_dtype)

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return (self.units,)

    def get_config(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in ("units", "stochastic_depth", "active_units", "branch_factors")}
        return super().get_config() | own


def conv(
    name: str, filters: int, kernel: int, stride: int = 1, dilation: int = 1, kind: type = Conv2D, **options: Any
) -> list[Any]:
    """A conv without bias, with He initialisation by fan-out, padded equally on all sides."""
    # Keras' "same" pads only the bottom and right of an even map when it strides.
    explicit = stride > 1 and kernel > 1
    he_normal = keras.initializers.VarianceScaling(2.0, "fan_out", "untruncated_normal")
    layer = kind(
        filters,
        kernel,
        strides=stride,
        dilation_rate=dilation if kernel > 1 else 1,
        padding="valid" if stride > 1 else "same",
        name=name,
        **{"use_bias": False, "kernel_initializer": he_normal} | options,
    )
    return [keras.layers.ZeroPadding2D(kernel // 2, name=f"{name}_pad"), layer] if explicit else [layer]


def batch_norm(name: str, **options: Any) -> BatchNormalization:
    """Batch norm with the constants of Caffe and Torch. Keras' own are 1e-3 and 0.99."""
    return BatchNormalization(epsilon=1e-5, momentum=0.9, name=name, **options)


def classifier(name: str, classes: int, activation: str | None) -> keras.layers.Dense:
    """The last layer, initialised as in Torch, and in float32 under any policy."""
    uniform = keras.initializers.VarianceScaling(1 / 3, "fan_in", "uniform")
    return keras.layers.Dense(classes, activation, kernel_initializer=uniform, dtype="float32", name=name)


def has_trained(layer: keras.Layer) -> bool:
    """Whether this is a norm that has met images. The first step moves its averages, or its offsets."""
    return any(weight.numpy().any() for weight in layer.weights if weight.name in ("moving_mean", "beta"))


@contextmanager
def overriding(layers: Iterable[keras.Layer], **attributes: Any) -> Iterator[None]:
    """Give layers other attributes for a while, such as a `dtype_policy` to be traced with."""
    saved = [(layer, name, getattr(layer, name)) for layer in layers for name in attributes]
    try:
        for layer, name, _ in saved:
            setattr(layer, name, attributes[name])
        yield
    finally:
        for layer, name, value in saved:
            setattr(layer, name, value)


@contextmanager
def watching(layers: Iterable[keras.Layer]) -> Iterator[dict[keras.Layer, Tensor]]:
    """What each of these layers is called on meanwhile."""
    inputs: dict[keras.Layer, Tensor] = {}

    def watched(layer: keras.Layer, call: Any) -> Any:
        def record(x: Tensor, *others: Any, **options: Any) -> Tensor:
            inputs[layer] = x
            return call(x, *others, **options)

        return record

    saved = {layer: vars(layer).get("call") for layer in layers}
    try:
        for layer in saved:
            vars(layer)["call"] = watched(layer, layer.call)
        yield inputs
    finally:
        for layer, own in saved.items():
            del vars(layer)["call"]
            if own:
                vars(layer)["call"] = own

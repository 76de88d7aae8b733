import itertools

import keras
import numpy as np
import pytest
import reference
import tensorflow as tf
from helpers import outputs, pictures, scramble

import keras_resnets as kr
from keras_resnets.nets.branches import PLACEMENTS
from keras_resnets.nets.layers import batch_norm, conv
from keras_resnets.nets.shortcuts import SHORTCUTS

LOGITS = {"input_shape": (9, 12, 3), "classifier_activation": None}
VARIANTS = list(itertools.product(PLACEMENTS, SHORTCUTS))


def assert_follows_formula(model, *arguments, **options):
    images = pictures(2, 9, 12, 3)
    expected = reference.cifar_logits(scramble(model), images, *arguments, **options)
    tolerance = 1e-4 * np.abs(expected).max()
    np.testing.assert_allclose(outputs(model, images), expected, atol=tolerance)
    np.testing.assert_allclose(kr.predictor(model)(images), expected, atol=tolerance)


@pytest.mark.parametrize(("placement", "shortcut"), VARIANTS)
def test_every_variant_follows_its_formula(placement, shortcut):
    assert_follows_formula(kr.ResNetV1(14, placement=placement, shortcut=shortcut, **LOGITS), placement, shortcut)


@pytest.mark.parametrize(("placement", "shortcut"), VARIANTS[::4])
def test_other_units_follow_their_formulas(placement, shortcut):
    options = {"placement": placement, "shortcut": shortcut, **LOGITS}
    assert_follows_formula(kr.ResNetV1(8, unit="single", **options), placement, shortcut, convs=1)
    bottleneck = {"convs": 3, "units": 1, "projects": True}
    assert_follows_formula(kr.ResNetV1(11, **options), placement, shortcut, **bottleneck)
    assert_follows_formula(kr.ResNetV1(11, stride_on="3x3", **options), placement, shortcut, strided=2, **bottleneck)


@pytest.mark.parametrize("shortcut", SHORTCUTS)
def test_any_size_and_channel_count(shortcut):
    model = kr.ResNetV2(8, stem="imagenet", shortcut=shortcut, include_top=False, input_shape=(None, None, 5))
    for height, width in ((31, 33), (75, 101)):
        assert model(pictures(1, height, width, 5)).shape == (1, -(-height // 16), -(-width // 16), 64)


def test_a_map_smaller_than_the_kernel_is_convolved_as_by_stock_keras():
    for shape, dilation in (((2, 2), 1), ((1, 5), 1), ((2, 2), 2)):
        (ours,), x = conv("ours", 4, 3, dilation=dilation), pictures(2, *shape, 3)
        found, stock = outputs(ours, x), keras.layers.Conv2D.from_config(ours.get_config())
        stock.build(x.shape)
        stock.set_weights(ours.get_weights())
        np.testing.assert_allclose(found, outputs(stock, x), atol=1e-3)


def test_initialisation_is_he_normal_by_fan_out():
    model = kr.ResNetV1(11, shortcut="exclusive_gate", gate_bias=-4)
    kernel = model.get_layer("stage3_unit1_conv3").kernel.numpy()  # 1x1, from 64 to 256 channels
    assert kernel.std() == pytest.approx(np.sqrt(2 / 256), rel=0.03)
    assert np.abs(kernel).max() > 3 * kernel.std()
    assert (model.get_layer("stage1_unit1_gate").bias.numpy() == -4).all()
    bn = model.get_layer("stem_bn")
    assert (bn.epsilon, bn.momentum) == (1e-5, 0.9)


@pytest.mark.parametrize("placement", ["original", "full_preact"])
def test_zero_init_makes_each_branch_start_at_zero(placement):
    model = kr.ResNetV1(14, placement=placement, zero_init_residual=True, **LOGITS)
    images = pictures(2, 9, 12, 3)
    np.testing.assert_allclose(outputs(model, images), outputs(kr.analysis.delete_units(model, range(6)), images))


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("policy", ["float32", "mixed_bfloat16"])
def test_fused_bn_agrees_with_stock_keras(training, policy):
    x = tf.constant(np.random.default_rng(0).normal(1, 2, (3, 2, 2, 4)), keras.DTypePolicy(policy).compute_dtype)
    mix = np.random.default_rng(1).normal(size=x.shape)
    results = []
    for layer in (batch_norm("ours", dtype=policy), keras.layers.BatchNormalization(-1, 0.9, 1e-5, dtype=policy)):
        layer.build(x.shape)
        scramble(layer)
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = tf.cast(layer(x, training=training), tf.float32)
            loss = tf.reduce_sum(y * mix)
        results.append([y, *tape.gradient(loss, [x, layer.gamma.value, layer.beta.value]), *layer.get_weights()])
    for ours, stock in zip(*results, strict=True):
        np.testing.assert_allclose(np.float32(ours), np.float32(stock), atol=1e-5 if policy == "float32" else 0.04)


def test_a_users_own_fit_gets_the_fused_kernel(noise):
    model = kr.ResNetV1(8, input_shape=(8, 8, 3), classes=3)
    graph = tf.function(lambda x: model(x, training=True)).get_concrete_function(tf.TensorSpec((None, 8, 8, 3))).graph
    assert [op.type for op in graph.get_operations()].count("FusedBatchNormV3") == 7
    model.compile(keras.optimizers.SGD(0.05, 0.9), "sparse_categorical_crossentropy", metrics=["accuracy"])
    model.fit(*noise[0], batch_size=16, epochs=25, verbose=0)
    assert model.evaluate(*noise[0], verbose=0)[1] > 0.9  # BN's averages have kept up


@pytest.mark.parametrize(("depth", "stride_on"), [(18, None), (50, "1x1")])
def test_output_stride_computes_the_same_features_more_densely(depth, stride_on):
    usual, dense = (kr.ResNetV1(depth, stride_on=stride_on, include_top=False, output_stride=s) for s in (32, 8))
    dense.set_weights(usual.get_weights())
    images = pictures(1, 65, 65, 3)
    expected, found = outputs(usual, images), outputs(dense, images)
    assert found.shape[1:3] == (9, 9)
    np.testing.assert_allclose(found[:, ::4, ::4], expected, atol=1e-4 * expected.max())


def test_the_pyramid_shares_the_weights_and_ends_with_the_features():
    model = kr.ResNetV2(18, include_top=False)
    pyramid, images = kr.feature_pyramid(model), pictures(1, 64, 96, 3)
    stages = pyramid(images)
    assert {k: v.shape[1:] for k, v in stages.items()} == {
        f"stage{i + 1}": (16 >> i, 24 >> i, 64 << i) for i in range(4)
    }
    np.testing.assert_array_equal(stages["stage4"], model(images))
    assert {id(weight) for weight in pyramid.weights} == {id(weight) for weight in model.weights}


def test_two_nets_join_in_one_model_nested_or_flat():
    options, images = {"include_top": False, "pooling": "avg"}, pictures(4, 8, 8, 3)
    x = keras.Input((8, 8, 3))
    nested = [kr.ResNetV1(8, **options)(x) for _ in range(2)]
    flat = [kr.ResNetV1(8, input_tensor=x, name=name, **options).output for name in ("left", "right")]
    model = keras.Model(x, keras.layers.Dense(1)(keras.layers.Concatenate()(nested + flat)))
    model.compile("sgd", "mse")
    model.fit(images, np.zeros(4), verbose=0)
    model.save("joined.keras")
    np.testing.assert_allclose(outputs(keras.saving.load_model("joined.keras"), images), outputs(model, images), 1e-5)


def test_layers_before_an_input_tensor_are_saved_too():
    model = kr.ResNetV1(8, input_tensor=keras.layers.Rescaling(255.0)(keras.Input((8, 8, 3))))
    model.save("model.keras")
    images = pictures(2, 8, 8, 3) / 255
    np.testing.assert_allclose(outputs(keras.saving.load_model("model.keras"), images), outputs(model, images), 1e-5)


def test_the_imagenet_stem_warns_of_small_images():
    with pytest.warns(UserWarning, match='stem="cifar"'):
        kr.ResNetV1(18, input_shape=(32, 32, 3))
    assert kr.ResNetV1(18, stem="cifar").stage_outputs[-1].shape[1:3] == (4, 4)


def test_unit_draws_have_the_papers_rates():
    images = pictures(1, 8, 8, 3)
    exact = kr.ResNetV2(20, active_units=4).chain.sampler
    draws = np.array([outputs(exact, images, training=True) for _ in range(300)])
    assert (draws.sum(axis=1) == 4).all()
    np.testing.assert_allclose(draws.mean(axis=0), 4 / 9, atol=0.13)
    linear, survival = kr.ResNetV2(20, stochastic_depth=0.5).chain.sampler, 1 - 0.5 * np.arange(1, 10) / 9
    np.testing.assert_allclose(outputs(linear, images), survival, 1e-6)
    np.testing.assert_allclose(
        np.mean([outputs(linear, images, training=True) for _ in range(300)], 0), survival, 0, 0.13
    )


def test_fit_does_not_run_a_dropped_branch(noise):
    model = kr.ResNetV1(14, active_units=2, input_shape=(8, 8, 3), classes=3)
    model.compile("sgd", "sparse_categorical_crossentropy")
    model.fit(*noise[0], batch_size=48, verbose=0)
    ran = [model.get_layer(f"{unit.name}_bn1").moving_mean.numpy().any() for unit in model.chain.units]
    assert sum(ran) == 2

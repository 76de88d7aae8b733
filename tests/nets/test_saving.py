import json
import zipfile

import keras
import numpy as np
import pytest
from helpers import outputs, pictures, python, scramble, static

import keras_resnets as kr
from keras_resnets.nets.branches import PLACEMENTS
from keras_resnets.nets.shortcuts import SHORTCUTS
from keras_resnets.nets.sizes import measure

SMALL = {"input_shape": (8, 8, 3), "classes": 3}
LOAD = """
import sys, numpy as np, keras_resnets, keras
limit = sys.getrecursionlimit()
for name in sys.argv[1:]:
    model = keras.saving.load_model(name + ".keras", safe_mode=True)
    np.testing.assert_allclose(model(np.load("images.npy"), training=False), np.load(name + ".npy"), 1e-5, 1e-7)
    assert sys.getrecursionlimit() == limit == 1000
    print(model.architecture.name, model.class_names)
"""


def store(model, name):
    np.save("images.npy", images := pictures(2, 8, 8, 3))
    model.save(f"{name}.keras")
    np.save(f"{name}.npy", result := outputs(model, images))
    assert np.isfinite(result).all()
    return name


@pytest.mark.heavy
def test_every_variant_reloads_in_a_fresh_process():
    variants = [{"shortcut": name} for name in SHORTCUTS] + [{"placement": name} for name in PLACEMENTS]
    variants += [{"stochastic_depth": 0.5}, {"name": "mine"}]
    names = []
    for number, options in enumerate(variants):
        model = scramble(kr.ResNetV1(8, **SMALL, **options))
        model.class_names = ["a", "b", "c"]
        assert not any(isinstance(layer, keras.layers.Lambda) for layer in model.layers)
        names.append(store(model, str(number)))
    assert python(LOAD, *names).count("['a', 'b', 'c']") == len(variants)


@pytest.mark.slow
@pytest.mark.parametrize(("build", "options"), [(kr.ResNetV1, {"zero_init_residual": True}), (kr.PlainNet, {})])
def test_1202_layers_reload_at_the_default_recursion_limit(build, options):
    model = build(1202, input_shape=(8, 8, 3), **options)
    assert sum(np.prod(weight.shape) for weight in model.trainable_weights) == 19_421_274
    assert measure(model.architecture)[0] == 19_421_274
    assert "1202" in python(LOAD, store(model, "deep"))


def test_frozen_layers_and_the_policy_survive():
    keras.config.set_dtype_policy("mixed_bfloat16")
    try:
        model = kr.ResNetV1(8, **SMALL)
    finally:
        keras.config.set_dtype_policy("float32")
    model.trainable = False
    model.unfreeze()
    model.save("model.keras")
    for copy in (keras.saving.load_model("model.keras"), keras.models.clone_model(model)):
        assert not copy.get_layer("stem_bn").trainable
        assert copy.get_layer("stem_conv").trainable
        assert copy.get_layer("stem_conv").compute_dtype == "bfloat16"


def test_a_weights_file_carries_the_normalisation_and_the_names():
    model = scramble(kr.ResNetV1(8, mean=0.1, std=0.9, **SMALL))
    model.class_names = ["a", "b", "c"]
    model.save_weights("a.weights.h5")
    images, other = pictures(2, 8, 8, 3), kr.ResNetV1(8, **SMALL)
    other.load_weights("a.weights.h5")
    for copy in (other, kr.ResNetV1(8, weights="a.weights.h5"), kr.from_pretrained("a.weights.h5")):
        np.testing.assert_allclose(outputs(copy, images), outputs(model, images), 1e-5)
        assert copy.class_names == ["a", "b", "c"]


@pytest.mark.parametrize("other", [{"stride_on": "3x3"}, {"placement": "relu_before_add"}, {"shortcut": "scaled"}])
def test_weights_of_equal_shapes_are_refused_by_another_graph(other):
    kr.ResNetV1(11).save_weights("a.weights.h5")
    with pytest.raises(ValueError, match=next(iter(other))):
        kr.ResNetV1(11, **other).load_weights("a.weights.h5")
    with pytest.raises(kr.UsageError, match=next(iter(other))):
        kr.ResNetV1(11, weights="a.weights.h5", **other)


def test_a_newer_format_is_refused_by_name():
    kr.ResNetV1(8).save("old.keras")
    with zipfile.ZipFile("old.keras") as old, zipfile.ZipFile("new.keras", "w") as new:
        config = json.loads(old.read("config.json"))
        config["config"]["format"] += 1
        new.writestr("config.json", json.dumps(config))
    with pytest.raises(kr.UsageError, match="Upgrade"):
        kr.load_model("new.keras")


@keras.saving.register_keras_serializable("tests")
def squashed(x):
    return x / (1 + keras.ops.abs(x))


def set_on(role, **attributes):
    return lambda model: [setattr(model.get_layer(role), name, value) for name, value in attributes.items()]


def with_lora(model):
    for role in ("stage2_unit1_conv1", "classifier"):
        (layer := model.get_layer(role)).enable_lora(2)
        layer.lora_kernel_b.assign(np.random.default_rng(0).normal(0, 0.1, layer.lora_kernel_b.shape))


CHANGES = {
    "bn": set_on("stem_bn", momentum=np.float32(0.5), epsilon=0.1),
    "penalties": set_on(
        "stem_conv", kernel_regularizer=keras.regularizers.L2(0.1), kernel_constraint=keras.constraints.MaxNorm(9)
    ),
    "an activation before bn": set_on("stage1_unit1_conv1", activation=squashed),
    "a leaky relu": set_on("stem_relu", negative_slope=0.3),
    "the last activation": set_on("classifier", activation=keras.activations.sigmoid),
    "lora": with_lora,
    "int8": lambda model: model.quantize("int8"),
    "int4": lambda model: model.quantize("int4"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_what_is_saved_comes_back_and_is_what_predict_and_export_compute(change):
    model, images = scramble(kr.ResNetV1(8, **SMALL)), static(3)
    CHANGES[change](model)
    expected = outputs(model, images)
    model.save("model.keras")
    model.save_weights("model.weights.h5")
    loaded = keras.saving.load_model("model.keras")
    for ours, theirs in zip(model.chain.layers, loaded.chain.layers, strict=True):
        assert len({json.dumps(keras.saving.serialize_keras_object(layer)) for layer in (ours, theirs)}) == 1
    kr.export(loaded, "stock.keras")
    others = (
        kr.from_pretrained("model.keras"),
        kr.load_model("model.weights.h5"),
        keras.saving.load_model("stock.keras"),
    )
    for copy in (loaded, *others):
        np.testing.assert_allclose(outputs(copy, images), expected, atol=1e-4)
    assert [row["probabilities"][0] for row in kr.predict(model, images)] == pytest.approx(
        expected.max(axis=1), abs=1e-3
    )
    assert kr.analysis.grad_cam(model, images).shape == (3, 8, 8)


@pytest.mark.parametrize("suffix", ["onnx", "tflite"])
@pytest.mark.parametrize("mode", ["int8", "int4"])
def test_a_quantised_model_exports(mode, suffix):
    model = scramble(kr.ResNetV1(8, **SMALL))
    model.quantize(mode)
    assert kr.export(model, f"model.{suffix}").agreement == 1


def test_the_settings_of_single_variables_survive():
    model = kr.ResNetV1(8, **SMALL)
    model.get_layer("stem_conv").kernel.regularizer = keras.regularizers.L1(0.5)
    model.get_layer("stem_bn").gamma.trainable = False
    model.save("model.keras")
    loaded = kr.load_model("model.keras")
    assert float(loaded.losses[0]) == pytest.approx(0.5 * np.abs(model.get_layer("stem_conv").kernel).sum())
    assert len(loaded.trainable_weights) == len(model.trainable_weights)


@pytest.mark.parametrize("activation", [lambda x: x, outputs], ids=["lambda", "unregistered"])
def test_what_cannot_be_kept_is_refused_and_the_earlier_file_stays(activation):
    model = kr.ResNetV1(8, **SMALL)
    model.save("model.keras")
    model.get_layer("stem_conv").activation = activation
    with pytest.raises(kr.UsageError, match=r"stem_conv \(activation\)"):
        model.save("model.keras")
    assert kr.load_model("model.keras").output_shape == (None, 3)


def test_numpy_numbers_serve_as_options(noise):
    net = {"depth": np.int64(8), "stochastic_depth": np.float32(0.25), "input_shape": np.array([8, 8, 3])}
    recipe = kr.Recipe(learning_rate=np.float32(0.01), flip=np.False_, drops=np.array([0.5]))
    run = kr.train(noise, net, recipe=recipe, epochs=np.int64(1), seed=np.uint8(1))
    assert kr.load_model(run.folder).architecture.stochastic_depth == 0.25


@pytest.mark.parametrize("first", [{}, {"stochastic_depth": 0.5}])
@pytest.mark.parametrize("then", [{}, {"stochastic_depth": 0.2}, {"active_units": 2}])
def test_the_chance_of_dropping_a_branch_never_changes_what_trained_weights_compute(first, then):
    model, images = scramble(kr.ResNetV1(8, classifier_activation=None, **SMALL, **first)), static(2)
    model.save("first.keras")
    kr.ResNetV1(8, weights="first.keras", classifier_activation=None, **then).save("then.keras")
    other = kr.load_model("then.keras")
    for found in (outputs(other, images), kr.predictor(other)(images)):
        np.testing.assert_allclose(found, outputs(model, images), atol=1e-3)
    if then:  # and training sees the same on average
        draws = [outputs(other.chain.sampler, images, training=True) for _ in range(200)]
        np.testing.assert_allclose(np.mean(draws, axis=0), model.architecture.test_factors, atol=0.17)

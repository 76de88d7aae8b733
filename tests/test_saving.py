import json
import zipfile

import keras
import numpy as np
import pytest
from helpers import outputs, pictures, python, scramble

import keras_resnets as kr
from keras_resnets.architecture import PLACEMENTS, SHORTCUTS
from keras_resnets.zoo import cost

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
    assert cost(model.architecture)[0] == 19_421_274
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

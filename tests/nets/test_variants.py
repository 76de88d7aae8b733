"""The variants beyond the papers, and users' own stages and widths. tests/weights compares them with timm."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import outputs, pictures, python, scramble, static
from hypothesis import given, settings
from hypothesis import strategies as st

import keras_resnets as kr
from keras_resnets._backend import groups, private
from keras_resnets.nets import architecture, names, shortcuts
from keras_resnets.nets.architecture import CHOICES, expand
from keras_resnets.nets.parts import Setting, Variant
from keras_resnets.nets.sizes import measure
from keras_resnets.zoo import listing

TINY = {"stages": (1, 2), "widths": (8, 16), "input_shape": (32, 32, 3), "classes": 3}
EVERYTHING = {
    "next": {
        "unit": "bottleneck",
        "groups": 4,
        "attention": "se",
        "stem": "deep",
        "downsample": "average_pool",
        "anti_alias": "blur",
    },
    "bit": {
        "placement": "full_preact",
        "norm": "group",
        "standardize": True,
        "attention": "eca",
        "activation": "silu",
        "stem": "bit",
    },
}
VARIED = (
    "unit",
    "stem",
    "placement",
    "shortcut",
    "downsample",
    "attention",
    "anti_alias",
    "norm",
    "activation",
    "standardize",
)


def test_wide_resnets_have_their_papers_counts():
    assert measure(expand(**names.parse("wrn28_10"))).parameters == 36_479_194
    model = kr.load_model("wrn16_2")
    assert sum(np.prod(weight.shape) for weight in model.trainable_weights) == 691_674


def test_a_users_own_stages_train_save_and_reload_as_themselves(noise):
    model = kr.ResNetV2(stages=(1, 3, 2), widths=(24, 40, 56), input_shape=(8, 8, 3), classes=3)
    run = kr.train(noise, model, epochs=1)
    model.save_weights("own.weights.h5")
    for copy in (kr.load_model(run.folder), kr.from_pretrained(run.folder), kr.load_model("own.weights.h5")):
        assert copy.architecture == model.architecture
        np.testing.assert_allclose(outputs(copy, noise[1][0]), outputs(model, noise[1][0]), atol=1e-6)
    assert (copy.architecture.depth, [x.shape[-1] for x in copy.stage_outputs]) == (14, [24, 40, 56])


@pytest.mark.heavy
@settings(max_examples=20)
@given(st.fixed_dictionaries({field: st.sampled_from(list(CHOICES[field])) for field in VARIED}), st.integers(33, 40))
def test_any_rows_compose_fold_and_are_counted(options, size):
    model = scramble(kr.ResNetV1(**TINY | {"input_shape": (None, None, 3)}, **options, classifier_activation=None))
    expected = outputs(model, images := pictures(2, size, 37, 3))
    np.testing.assert_allclose(kr.predictor(model)(images), expected, atol=1e-4 * np.abs(expected).max())
    assert measure(model.architecture).parameters == sum(np.prod(weight.shape) for weight in model.trainable_weights)


@pytest.mark.heavy
@pytest.mark.parametrize("kind", EVERYTHING)
def test_the_later_variants_train_dilate_are_analysed_and_export(kind):
    options, images, labels = TINY | EVERYTHING[kind], static(24, 32), np.arange(24) % 3
    model = kr.train((images, labels), options | {"stochastic_depth": 0.2}, epochs=2, out="run").model
    assert model.is_trained
    dense = kr.from_pretrained("run", output_stride=8, include_top=False, input_shape=(64, 64, 3))
    assert [x.shape[1] for x in kr.feature_pyramid(dense)(static(1, 64)).values()] == [16, 8]
    numbers = kr.analyze("run", {"test": (static(16, 32, 1), labels[:16])}, budget=1).numbers
    assert len(next(iter(numbers["single_deletions"].values()))["errors"]) == 3
    assert kr.analysis.grad_cam(model, images[:2]).shape == (2, 32, 32)
    for name, int8 in (
        ("a.keras", None),
        ("a.onnx", (images, labels)),
        ("a.tflite", (images, labels)),
        ("b.tflite", None),
    ):
        assert kr.export(model, name, int8=int8).difference < (0.05 if int8 else 1e-4)


@pytest.mark.heavy
def test_groups_train_and_predict_where_tensorflow_leaves_onednn_off():
    code = """
import os, numpy as np, tensorflow, keras_resnets as kr
tensorflow.constant(0) + 1
del os.environ["TF_ENABLE_ONEDNN_OPTS"]
images = np.random.default_rng(0).integers(256, size=(16, 8, 8, 3), dtype=np.uint8)
net = {"stages": (1, 1), "unit": "bottleneck", "groups": 4, "stride_on": "3x3", "classifier_activation": None}
model = kr.train((images, np.arange(16) % 2), net, epochs=1, precision="float32").model
np.testing.assert_allclose(kr.predictor(model)(images), model.predict(images), atol=1e-3)
for name in ("a.onnx", "a.tflite", "served"):
    kr.export(model, name)
import onnx
assert max(a.i for node in onnx.load("a.onnx").graph.node for a in node.attribute if a.name == "group") == 4
"""
    python(code, TF_ENABLE_ONEDNN_OPTS="0")


@pytest.mark.parametrize(("count", "stride"), [(4, 1), (16, 2)])
def test_a_grouped_conv_has_its_gradient_without_onednn(monkeypatch, count, stride):
    monkeypatch.setattr(private, "uses_one_dnn", lambda: False)
    x, kernel = tf.random.normal((2, 5, 5, 64)), tf.random.normal((3, 3, 64 // count, 128))
    results = []
    for convolve in (
        lambda: groups.grouped_conv(x, kernel, (stride, stride), "valid", (1, 1), False),
        lambda: tf.concat(
            [
                tf.nn.conv2d(*pair, stride, "VALID")
                for pair in zip(tf.split(x, count, 3), tf.split(kernel, count, 3), strict=True)
            ],
            3,
        ),
    ):
        with tf.GradientTape() as tape:
            tape.watch([x, kernel])
            y = convolve()
        results.append([y, *tape.gradient(y, [x, kernel], tf.sin(y))])
    for ours, expected in zip(*results, strict=True):
        np.testing.assert_allclose(ours, expected, atol=2e-3)


def test_one_row_adds_a_variant_with_its_setting(monkeypatch):
    def leaky(unit, net, site):
        return (
            shortcuts.SHORTCUTS["identity"]
            .build(unit, net, site)
            .scaled(keras.layers.Rescaling(net.leak, name=f"{site.name}_leak"))
        )

    monkeypatch.setitem(shortcuts.SHORTCUTS, "leaky", Variant(leaky, {"leak": Setting((0.1, 0.2))}))
    kr.ResNetV1(8, shortcut="leaky", leak=0.3).save("leaky.keras")
    assert kr.load_model("leaky.keras").get_layer("stage1_unit1_leak").scale == 0.3
    assert kr.search.ResNetHyperModel("resnet8").choices["leak"] == [0.1, 0.2]


def test_each_name_finds_its_net_again_and_the_listing_is_current():
    for name in listing.listed_names():
        assert expand(**names.parse(name, as_in_timm=True)).name == name
    rows = {row["name"]: row for row in kr.models()}
    assert list(rows) == listing.listed_names()
    for name in ("resnet20", "resnetv2_50", "wrn28_10", "seresnext26t_32x4d"):
        assert listing.measured(name).items() <= rows[name].items()
    assert kr.load_model("resnet26").architecture.stages == (4, 4, 4)


def test_the_options_name_every_keyword():
    internal = {"depth", "order", "deleted", "branch_factors"}
    fields = set(architecture.keyword_names()) - internal - architecture.all_settings().keys()
    assert fields <= kr.Options.__annotations__.keys()


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("resnet50e", "Did you mean resnet50"),
        ("wrn27_10", "10, 16, 22, 28"),
        ("wrn28_100000", "A width"),
        ({"stages": (2, 2), "widths": (8, 8, 8)}, "2 stages, but widths has 3"),
        ({"stages": (2, 0)}, "number of units"),
        ({"stages": 3}, "sequence"),
        ({"stages": (1,) * 9}, "number of stages"),
        ({"stages": (1, 1), "depth": 20}, "depth 6, not 20"),
        ({"stages": (4000, 4000)}, "10,000"),
        ({"stages": (99, 99), "widths": (16_000, 16_000)}, "limit is 2,000,000,000"),
        ({"stages": (1, 1), "widths": (32, 16)}, 'downsample="projection"'),
        ({"depth": 18, "groups": 4}, "bottleneck"),
        ({"depth": 50, "groups": 48}, "must divide"),
        ({"depth": 50, "attention": "eca", "se_ratio": 0.5}, "belongs to the attention 'se'"),
        ({"depth": 50, "inner_ratio": 0}, "inner_ratio"),
        ({"depth": 20, "test_size": True}, "published with a test size"),
    ],
    ids=str,
)
def test_what_makes_no_sense_is_refused_with_the_reason(model, message):
    with pytest.raises(kr.UsageError, match=message):
        kr.load_model(model)

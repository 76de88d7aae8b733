import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import keras_resnets as kr
from keras_resnets.nets.architecture import expand
from keras_resnets.nets.branches import PLACEMENTS
from keras_resnets.nets.names import parse
from keras_resnets.nets.shortcuts import SHORTCUTS
from keras_resnets.nets.sizes import measure

A, V2, PLAIN = {"downsample": "zero_pad"}, {"placement": "full_preact"}, {"shortcut": "none"}
PARAMETERS = [  # 1202 layers take long to build, and are counted where they are saved
    (18, {}, 11_689_512),
    (18, A, 11_515_688),
    (18, PLAIN, 11_515_688),
    (34, {}, 21_797_672),
    (34, A, 21_623_848),
    (34, PLAIN, 21_623_848),
    (50, {}, 25_557_032),
    (101, {}, 44_549_160),
    (152, {}, 60_192_808),
    (152, V2, 60_185_128),
    (200, {}, 64_673_832),
    (200, V2, 64_666_152),
    (20, {}, 269_722),
    (32, {}, 464_154),
    (44, {}, 658_586),
    (56, {}, 853_018),
    (110, {}, 1_727_962),
    (110, V2, 1_727_962),
    (164, {}, 1_704_154),
    (164, V2, 1_703_258),
    pytest.param(1001, {}, 10_328_602, marks=pytest.mark.slow),
    pytest.param(1001, V2, 10_327_706, marks=pytest.mark.slow),
]


@pytest.mark.parametrize(("depth", "options", "count"), PARAMETERS, ids=str)
def test_parameter_counts_are_the_papers(depth, options, count):
    model = kr.ResNetV1(depth, **options)
    assert sum(np.prod(weight.shape) for weight in model.trainable_weights) == count
    assert measure(model.architecture)[0] == count


@pytest.mark.parametrize(
    ("depth", "original", "on_3x3"),
    [(18, 1.81, 1.81), (34, 3.66, 3.66), (50, 3.86, 4.09), (101, 7.57, 7.80), (152, 11.28, 11.51), (200, 14.78, 15.01)],
)
def test_multiply_adds(depth, original, on_3x3):
    assert [round(measure(expand(depth, stride_on=on))[1] / 1e9, 2) for on in ("1x1", "3x3")] == [original, on_3x3]


def test_option_c_has_thirteen_more_projections_than_b():
    b, c = (kr.ResNetV1(34, shortcut=name) for name in ("identity", "conv"))
    assert [sum(layer.name.endswith("shortcut_conv") for layer in net.layers) for net in (b, c)] == [3, 16]


@pytest.mark.parametrize(
    ("depth", "options", "layout"),
    [
        (50, {}, ("imagenet", "bottleneck", (3, 4, 6, 3))),
        (50, {"family": "cifar"}, ("cifar", "basic", (8, 8, 8))),
        (164, {"unit": "basic"}, ("cifar", "basic", (27, 27, 27))),
        (29, {}, ("cifar", "bottleneck", (3, 3, 3))),
        (110, {"unit": "single"}, ("cifar", "single", (36, 36, 36))),
    ],
)
def test_how_a_depth_is_read(depth, options, layout):
    net = expand(depth, **options)
    assert (net.family, net.unit, net.stages) == layout


@given(st.integers(1, 10_000))
def test_a_depth_is_built_or_refused(depth):
    if depth in (18, 34) or (depth > 2 and 0 in ((depth - 2) % 6, (depth - 2) % 9)):
        assert expand(depth).depth == depth
    else:
        with pytest.raises(kr.UsageError, match="nearest valid depths"):
            expand(depth)


@given(st.sampled_from([8, 18, 29, 50]), st.sampled_from(list(PLACEMENTS)), st.sampled_from(list(SHORTCUTS)))
def test_an_architecture_survives_json(depth, placement, shortcut):
    net = expand(depth, placement=placement, shortcut=shortcut)
    assert expand(**json.loads(json.dumps(net.keywords()))) == net


@pytest.mark.parametrize("name", ["resnet20", "resnetv2_110", "plain56", "plainv2_20", "vgg15"])
def test_names_round_trip(name):
    assert expand(**parse(name)).name == name


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"depth": 23}, "20 and 26"),
        ({"depth": 10**12}, "10,000"),
        ({"depth": 20.5}, "whole number"),
        ({"depth": 20, "family": "imagenet"}, "18 and 34"),
        ({"placement": "preact"}, "original, bn_after_add"),
        ({"shortcut": "gate"}, "exclusive_gate, shortcut_gate"),
        ({"shortcuts": "none"}, "Unknown option 'shortcuts'"),
        ({"gate_bias": -3}, "belongs to the shortcut"),
        ({"active_units": 10}, "from 1 to 9"),
        ({"shortcut": "none", "stochastic_depth": 0.5}, "Without shortcuts"),
        ({"placement": "relu_before_add", "zero_init_residual": True}, "never train"),
        ({"input_shape": (32, 32)}, "height, width, channels"),
        ({"input_shape": (3, 32, 32)}, "channels first"),
        ({"input_shape": (1, None, None)}, "channels first"),
        ({"classes": 0}, "classes"),
        ({"weights": "imagenet"}, "resnet18, resnet34"),
    ],
)
def test_bad_options_are_refused_with_the_cause(options, message):
    with pytest.raises(ValueError, match=message):
        kr.ResNetV1(**{"depth": 20} | options)

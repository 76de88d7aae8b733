import itertools
import json
import re

import keras
import numpy as np
import pytest
import reference
import tensorflow as tf
from helpers import outputs, pictures, scramble
from hypothesis import given
from hypothesis import strategies as st

import keras_resnets as kr
from keras_resnets import analysis
from keras_resnets._backend import tracing
from keras_resnets.analysis.summary import error_interval
from keras_resnets.images.reading import read
from keras_resnets.inference import forward
from keras_resnets.nets.branches import PLACEMENTS

LOGITS = {"input_shape": (8, 8, 3), "classifier_activation": None}


def error(model, images, labels):
    return 100 * np.mean(outputs(model, images).argmax(axis=1) != labels)


def gradient_at(tensor_of, model, images, labels):
    """Plain Keras' gradient of the mean loss at a tensor of the flat graph."""
    tapped, images = keras.Model(model.input, [tensor_of(model), model.output]), tf.constant(images)
    with tf.GradientTape() as tape:
        tape.watch(images)
        tensor, logits = tapped(images)
        loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
    return tape.gradient(loss, tensor).numpy()


@pytest.mark.parametrize("placement", PLACEMENTS)
def test_a_deleted_unit_keeps_its_shortcut(placement):
    model, images = scramble(kr.ResNetV1(14, placement=placement, **LOGITS)), pictures(2, 8, 8, 3)
    before = outputs(model, images)
    expected = reference.cifar_logits(model, images, placement, "identity", deleted=(0, 2, 5))
    np.testing.assert_allclose(outputs(analysis.delete_units(model, [0, 2, 5]), images), expected, 1e-4, 1e-4)
    np.testing.assert_array_equal(outputs(model, images), before)


def test_reordering_equals_swapping_the_weights_and_edits_reload():
    model, swapped, images = scramble(kr.ResNetV2(20, **LOGITS)), kr.ResNetV2(20, **LOGITS), pictures(2, 8, 8, 3)
    for layer in swapped.layers[1:]:
        source = re.sub(r"stage2_unit([23])", lambda match: f"stage2_unit{5 - int(match[1])}", layer.name)
        layer.set_weights(model.get_layer(source).get_weights())
    edited = analysis.reorder_units(model, [0, 1, 2, 3, 5, 4, 6, 7, 8])
    np.testing.assert_allclose(outputs(edited, images), outputs(swapped, images), 1e-5)
    edited = analysis.delete_units(edited, [4])
    edited.save("edited.keras")
    expected = outputs(analysis.delete_units(swapped, [4]), images)
    np.testing.assert_allclose(outputs(keras.saving.load_model("edited.keras"), images), expected, 1e-5)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda model: analysis.reorder_units(model, [0, 1, 3, 2, 4, 5]), "shapes differ"),
        (lambda model: analysis.reorder_units(model, [0, 3, 2, 1, 4, 5]), "shapes differ"),
        (lambda model: analysis.reorder_units(model, [0, 0, 2, 3, 4, 5]), "exactly once"),
        (lambda model: analysis.delete_units(model, [6]), "from 0 to 5"),
        (lambda model: analysis.delete_units(kr.PlainNet(8), [1]), "delete_each_layer"),
        (lambda model: analysis.layer_responses(model, pictures(1, 8, 8, 1)), "shape"),
    ],
)
def test_impossible_requests_are_refused(edit, message):
    with pytest.raises(kr.UsageError, match=message):
        edit(kr.ResNetV1(14))


def test_sweeps_agree_with_edited_models_and_trace_each_unit_once(digits_run, digits, monkeypatch):
    model, traces = digits_run.model, []
    monkeypatch.setattr(forward, "compiled", lambda function: traces.append(function) or tracing.compiled(function))
    each = analysis.delete_each_unit(model, *digits)
    assert each["errors"] == pytest.approx([error(analysis.delete_units(model, [i]), *digits) for i in range(9)])
    assert (each["intact"], each["downsampling"]) == (pytest.approx(error(model, *digits)), [3, 6])
    traces.clear()
    swaps = analysis.swap_random_units(model, *digits, swaps=[1, 3], trials=10)
    assert len(traces) == 9 + 2
    for case in swaps["cases"][::7]:
        assert case["error"] == pytest.approx(error(analysis.reorder_units(model, case["order"]), *digits))
        assert case["tau"] == pytest.approx(
            np.mean([np.sign(b - a) for a, b in itertools.combinations(case["order"], 2)])
        )
    many = analysis.delete_random_units(model, *digits, counts=[0, 9], trials=1)["errors"]
    assert many == {0: [each["intact"]], 9: [pytest.approx(error(analysis.delete_units(model, range(9)), *digits))]}


def test_a_net_without_shortcuts_loses_one_layer_at_a_time():
    vgg = scramble(kr.load_model({"depth": 15, "family": "vgg", "shortcut": "none", **LOGITS}))
    images = pictures(40, 8, 8, 3)
    vgg.chain.classifier.bias.assign_sub(outputs(vgg, images).mean(axis=0))  # so that the guesses vary
    labels = outputs(vgg, images).argmax(axis=1)
    result = analysis.delete_each_layer(vgg, images, labels)
    assert (result["intact"], len(result["errors"])) == (0, 13)
    # A conv that copies its input, with a BN that does nothing, is the same as none.
    kernel = np.zeros((3, 3, 128, 128))
    kernel[1, 1] = np.eye(128)
    vgg.get_layer("stage3_unit5_conv1").set_weights([kernel])
    vgg.get_layer("stage3_unit5_bn1").set_weights([np.full(128, value) for value in (1, 0, 0, 1)])
    assert result["errors"]["stage3_unit5_conv1"] == error(vgg, images, labels) > 0


@pytest.mark.parametrize("options", [{}, {"placement": "full_preact", "shortcut": "exclusive_gate"}], ids=str)
def test_the_gradients_of_all_paths_add_up_to_the_ordinary_one(options):
    model, images, labels = scramble(kr.ResNetV1(8, **LOGITS, **options)), pictures(2, 8, 8, 3), np.array([1, 7])
    paths = [units for length in range(4) for units in itertools.combinations(range(3), length)]
    gradients = [analysis.path_gradient(model, images, labels, units) for units in paths]
    expected = gradient_at(lambda model: model.get_layer("normalize").output, model, images, labels)
    expected /= model.normalization.std.numpy()
    np.testing.assert_allclose(np.sum(gradients, axis=0), expected, atol=1e-4 * np.abs(expected).max())
    norms = analysis.path_gradients(model, images, labels, lengths=[0, 3], samples=2)
    assert list(norms.values()) == pytest.approx([np.linalg.norm(gradients[0]), np.linalg.norm(gradients[-1])], 1e-4)


def test_path_counts_are_the_papers():
    counts = analysis.path_counts(54)
    assert sum(counts) == 2**54
    assert round(100 * sum(counts[5:18]) / 2**54, 2) == 0.45
    assert round(100 * sum(counts[19:36]) / 2**54, 1) == 98.0


@given(st.integers(1, 600), st.floats(0, 1), st.floats(0.4, 0.9))
def test_shares_of_paths_and_gradients(units, fraction, decay):
    from scipy.stats import binom

    deleted = int(fraction * units)
    left = zip(analysis.surviving_paths(units, deleted), analysis.path_counts(units), strict=True)
    assert sum(share * count for share, count in left) == pytest.approx(2.0 ** (units - deleted))
    shares = analysis.gradient_shares({0: 1.0, units: decay**units}, units)
    np.testing.assert_allclose(shares, binom.pmf(range(units + 1), units, decay / (1 + decay)), atol=1e-9)
    found = analysis.effective_range(shares)
    inside = shares[found["shortest"] : found["longest"] + 1]
    assert sum(inside) >= 0.95 - 1e-9 > sum(inside) - min(inside) - 1e-9


def test_responses_and_unit_gradients_match_the_flat_graph():
    model, images, labels = scramble(kr.ResNetV2(11, **LOGITS)), pictures(130, 8, 8, 3), np.arange(130) % 10
    responses = analysis.layer_responses(model, images)
    expected = keras.Model(model.input, [model.get_layer(name).output for name in responses])(images)
    assert list(responses.values()) == pytest.approx([np.std(np.float64(tensor)) for tensor in expected], 1e-4)
    assert len(responses) == 10
    gradient = gradient_at(lambda model: model.get_layer("stage1_unit1_add").output, model, images, labels)
    assert analysis.unit_gradients(model, images, labels)[1] == pytest.approx(np.linalg.norm(gradient), 1e-3)


@pytest.mark.parametrize(("side", "stage"), [(28, 3), (16, 2)])
def test_grad_cam_follows_its_definition_on_the_last_map_of_seven_pixels_or_more(side, stage):
    scramble(kr.ResNetV1(8, **LOGITS | {"input_shape": (side, side, 3)})).save("model.keras")
    model, images = keras.saving.load_model("model.keras"), pictures(1, side, side, 3)
    with tf.GradientTape() as tape:
        layer = model.get_layer(f"stage{stage}_unit1_relu2")
        maps, logits = keras.Model(model.input, [layer.output, model.output])(images)
        best = tf.reduce_max(logits)
    weights = tf.reduce_mean(tape.gradient(best, maps), (1, 2)) if stage == 3 else tape.gradient(best, maps)
    heat = tf.image.resize(tf.nn.relu(tf.reduce_sum(maps * weights, -1, keepdims=True)), (side, side))[..., 0].numpy()
    np.testing.assert_allclose(analysis.grad_cam(model, images), heat / heat.max(), atol=1e-3)


@pytest.mark.slow
def test_the_resnet56_trained_in_pytorch_gives_its_lesions_and_responses(real_data, cifar_test):
    expected = json.loads((real_data / "cifar10-weights/expected.json").read_text())["resnet56"]
    model = kr.ResNetV1(56, weights=real_data / "cifar10-weights/cifar10-resnet56.safetensors")
    paths = [path for folder in sorted((cifar_test / "test").iterdir()) for path in sorted(folder.iterdir())[:100]]
    images, labels = np.stack([read(path, 3) for path in paths]), np.repeat(np.arange(10), 100)
    errors = analysis.delete_each_unit(model, images, labels)["errors"]
    np.testing.assert_allclose(errors, expected["subset_error_percent_without_unit"], atol=0.2)
    responses = list(analysis.layer_responses(model, images).values())
    np.testing.assert_allclose(responses, expected["subset_response_std"], atol=2e-3)


def test_the_report_is_one_page_in_which_names_stay_text(digits_run, digits):
    np.savez("<b>digits.npz", x_test=digits[0], y_test=digits[1])
    contrast = scramble(kr.PlainNet(8, input_shape=(8, 8, 1)))
    report = kr.analyze(digits_run.folder, "<b>digits.npz", contrast=contrast, budget=1, out="report")
    page = report.path.read_text()
    assert "&lt;b&gt;digits" in page
    assert re.findall(r'src="(.{14})', page) == ["data:image/png"] * 7
    numbers = json.loads(report.path.with_suffix(".json").read_text())
    assert (numbers["images"], len(numbers["single_deletions"]), len(numbers["paths"]["norms"])) == (16, 2, 10)
    rows = {row["measure"]: row["here"] for row in numbers["summary"]}
    assert rows["Longest effective path"] == str(numbers["paths"]["effective"]["longest"])
    assert page.count("<tr>") == len(rows) + 1 == 12


@pytest.mark.parametrize(("edits", "spread"), [(1, 0), (5, 0), (5, 4)])
def test_an_errors_interval_holds_the_truth_19_times_in_20(edits, spread):
    """Each image has a hardness, which all the edits share."""
    random, held = np.random.default_rng(0), []
    for _ in range(600):
        errors = 100 * (random.random((400, 1)) < random.normal(0.2, spread / 100, edits)).mean(axis=0)
        low, high = error_interval(errors.tolist(), 400)
        held.append(low <= 20 <= high)
    assert 0.93 < np.mean(held) < 0.99


def test_the_interval_of_the_effective_lengths_narrows_to_the_truth():
    random, true = np.random.default_rng(0), {length: 0.25**length for length in range(0, 55, 2)}
    longest = analysis.effective_range(analysis.gradient_shares(true, 54))["longest"]
    few, many = ({k: norm * random.lognormal(0, 1.5, count) for k, norm in true.items()} for count in (4, 2000))
    (low, high), (close_low, close_high) = (analysis.paths.effective_intervals(n, 54)["longest"] for n in (few, many))
    assert close_low <= longest <= close_high
    assert close_high - close_low <= 1 < high - low

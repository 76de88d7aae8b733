from pathlib import Path

import keras
import numpy as np
import pytest
from helpers import outputs, scenes, scramble
from sklearn.linear_model import LogisticRegression, Ridge

import keras_resnets as kr
from keras_resnets.inference.forward import on_arrays
from keras_resnets.tasks import CLASSIFICATION, MULTILABEL, REGRESSION, linear
from keras_resnets.training import probing, trainer


def labels_of(images):
    tints = images.mean(axis=(1, 2))
    return {
        "classification": tints.argmax(axis=1),
        "multilabel": (np.median(tints, axis=0) < tints).astype(int),
        "regression": 2000 + tints[:, 0],
    }


IMAGES, UNSEEN = scenes(150, 16), scenes(500, 16, seed=1)
LABELS = labels_of(IMAGES)


def backbone():
    return scramble(kr.ResNetV1(8, input_shape=(16, 16, 3), classes=7))


def test_the_fit_is_scikit_learns():
    random = np.random.default_rng(0)
    features = random.normal(3, [1, 2, 5, 9], (300, 4))
    mean, std = linear.moments(features)
    standard = (features - mean) / std
    numbers = standard[:, :3] + random.normal(size=(300, 3))
    weights, labels = random.uniform(0.5, 2, 300), numbers.argmax(axis=1)
    ours = linear.fit(CLASSIFICATION, features, linear.as_rows(labels, 3), 2, weights)
    theirs = LogisticRegression(C=1 / 8, tol=1e-8).fit(standard, labels, weights)
    np.testing.assert_allclose(CLASSIFICATION.answers(ours(features)), theirs.predict_proba(standard), atol=0.01)
    flags = np.where(np.arange(300) < 200, labels == 0, -1)[:, None]
    theirs = LogisticRegression(C=1 / 8, tol=1e-8).fit(standard[:200], flags[:200, 0])
    np.testing.assert_allclose(
        linear.fit(MULTILABEL, features, flags, 2)(features)[:, 0], theirs.decision_function(standard), atol=0.05
    )
    expected = Ridge(alpha=8).fit(standard, numbers).predict(standard)
    np.testing.assert_allclose(linear.fit(REGRESSION, features, numbers, 2)(features), expected, atol=0.01)


@pytest.mark.parametrize("task", LABELS)
def test_a_probe_learns_each_task_and_its_score_is_the_saved_models(task):
    data, start = (IMAGES, LABELS[task]), backbone()
    run = kr.train(data, start, task=task, recipe="probe", out="run")
    result = kr.evaluate("run", data)
    assert result.scores[run.metric.name] == pytest.approx(run.score, rel=1e-3)
    unseen = kr.evaluate("run", (UNSEEN, labels_of(UNSEEN)[task]))
    score = unseen.scores[run.metric.name]
    assert score < 0.6 * unseen.baseline if task == "regression" else score > unseen.baseline + 0.2
    assert run.model.chain.classifier.kernel.shape[0] == 16 + 32 + 64
    np.testing.assert_array_equal(run.model.get_layer("stem_conv").kernel, start.get_layer("stem_conv").kernel)
    assert "unfamiliar" in kr.predict("run", IMAGES[0])[0]
    written = Path("run/model.keras").stat().st_mtime_ns
    assert kr.train(data, start, task=task, recipe="probe", out="run").history == run.history
    assert Path("run/model.keras").stat().st_mtime_ns == written


@pytest.mark.parametrize("flip", [True, False])
def test_a_probe_learns_each_image_mirrored_too_unless_told_not_to(flip):
    """The label is the brighter side, so an image and its mirror image contradict each other."""
    sides = np.arange(150) % 2
    images = IMAGES // 2 + np.uint8(100 * (sides[:, None] == np.arange(16) // 8))[:, None, :, None]
    kr.train(
        (images, sides),
        backbone(),
        recipe="probe",
        changes={"calibrate": False} | ({} if flip else {"flip": False}),
        out="run",
    )
    assert (kr.evaluate("run", (images, sides)).loss < 0.2) != flip


@pytest.mark.heavy
def test_a_probes_model_exports_explains_and_trains_further():
    data = IMAGES, LABELS["classification"]
    run = kr.train(data, backbone(), recipe="probe", out="run")
    expected = outputs(run.model, np.float32(IMAGES))
    assert [kr.export("run", name).agreement for name in ("a.onnx", "a.keras")] == [1, 1]
    np.testing.assert_allclose(outputs(kr.ResNetV1(8, weights="run"), np.float32(IMAGES)), expected, atol=1e-5)
    assert kr.ResNetV1(8, weights="run", include_top=False, pooling="avg").output_shape == (None, 64)
    kr.predict("run", IMAGES[:2], explain="why")
    error = 100 * np.mean(expected.argmax(axis=1) != data[1])
    assert kr.analysis.delete_each_unit(run.model, *data)["intact"] == pytest.approx(error)
    further = kr.train(data, "run", epochs=1, lr=1e-6, changes={"freeze_bn": True}, out="further")
    assert (further.model.architecture.head, further.accuracy) == ("three_stages", run.accuracy)


def test_a_probe_fits_a_users_single_output_and_cross_validates():
    base = kr.ResNetV1(8, weights=kr.weights.trained.trained_of(backbone()), include_top=False, pooling="avg")
    model = keras.Sequential([keras.Input((16, 16, 3)), base, keras.layers.Dense(1, "sigmoid")])
    labels = np.arange(150) % 2
    run = kr.train((IMAGES // 2 + np.uint8(100 * labels)[:, None, None, None], labels), model, recipe="probe", folds=2)
    assert run.record["results"]["folds"]["images"] == 150
    assert run.accuracy > 0.9


@pytest.mark.heavy
def test_folds_share_their_features_and_each_is_the_probe_that_it_would_be_alone(monkeypatch):
    def counting(*arguments):
        forward = on_arrays(*arguments)
        return lambda images: passed.append(len(images)) or forward(images)

    passed, start, labels = [], backbone(), LABELS["classification"]
    monkeypatch.setattr(probing, "on_arrays", counting)
    kr.train((IMAGES, labels), start, recipe="probe", folds=2, out="run")
    assert sum(passed) == 2 * len(IMAGES)  # as it is, and mirrored
    monkeypatch.setattr(trainer, "probe", lambda *arguments: probing.probe(*arguments[:-1], cache={}))
    kr.train((IMAGES, labels), start, recipe="probe", folds=2, out="alone")
    for part in ("folds/2", "."):
        shared, alone = (outputs(kr.load_model(Path(name, part)), np.float32(IMAGES)) for name in ("run", "alone"))
        np.testing.assert_allclose(shared, alone, atol=1e-2)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"epochs": 3}, "no epochs"),
        ({"callbacks": [keras.callbacks.History()]}, "no callbacks"),
        ({"model": "resnet8"}, "trained model"),
    ],
)
def test_what_a_probe_cannot_do_is_refused(options, cause):
    with pytest.raises(kr.UsageError, match=cause):
        kr.train((IMAGES, LABELS["classification"]), **{"model": backbone()} | options, recipe="probe")
    assert not list(Path().iterdir())

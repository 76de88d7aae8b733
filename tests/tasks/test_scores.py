"""The scores against scikit-learn's, and their intervals against simulated truth."""

from dataclasses import replace

import keras
import numpy as np
import pytest
from scipy.special import softmax
from sklearn import dummy, metrics

from keras_resnets.tasks import CLASSIFICATION, MULTILABEL, REGRESSION


def classified(labels, probabilities, units=None):
    kind = CLASSIFICATION.evaluation
    return kind(labels, kind.keep(probabilities, labels), "abcd"[: probabilities.shape[1]], units)


def draw(random, groups, size, skill=2.0):
    """Uneven classes, and groups whose images share a class and most of their noise."""
    units = np.repeat(np.arange(groups), random.integers(1, 2 * size, groups))
    labels = random.choice(3, groups, p=(0.6, 0.28, 0.12))[units]
    noise = random.normal(size=(groups, 3))[units] + 0.5 * random.normal(size=(len(units), 3))
    return classified(labels, softmax(skill * np.eye(3)[labels] + noise, axis=1), units)


def test_the_scores_of_one_label_are_scikit_learns():
    random = np.random.default_rng(0)
    labels = random.choice(3, 300, p=(0.7, 0.2, 0.1))
    said = softmax(np.round(np.eye(3)[labels] + random.normal(size=(300, 3))), axis=1)  # with ties
    result = classified(labels, said)
    assert result.balanced_accuracy == pytest.approx(metrics.balanced_accuracy_score(labels, said.argmax(axis=1)))
    assert result.auc == pytest.approx(metrics.roc_auc_score(labels, said, multi_class="ovr"))
    assert result.baseline == dummy.DummyClassifier().fit(said, labels).score(said, labels)
    given = said[:, 1] >= 0.3
    expected = metrics.precision_score(labels == 1, given), metrics.recall_score(labels == 1, given)
    assert result.one_against_rest[1].at_thresholds()[2] == pytest.approx(expected)
    assert [next(result.rows())[f"probability_{name}"] for name in "abc"] == pytest.approx(said[0], abs=1e-6)
    assert "top-5" not in str(result)


def test_a_class_without_images_stays_in_the_table_and_one_class_has_no_auc():
    result = classified(np.zeros(5, int), np.tile([0.2, 0.7, 0.1], (5, 1)))
    assert [row[:2] for row in result.table()[1]] == [["a", "5"], ["b", "0"], ["c", "0"]]
    assert result.to_json()["auc"] is None


def test_an_unknown_label_counts_in_neither_the_loss_nor_a_score():
    random = np.random.default_rng(0)
    labels, said = random.integers(-1, 2, (60, 2)).astype(np.int8), random.random((60, 2))
    other = np.where(labels < 0, 1 - said, said)
    first, second = (MULTILABEL.evaluation(labels, answers, "ab") for answers in (said, other))
    assert first.to_json() == second.to_json()
    known = labels[:, 0] >= 0
    assert first.per_class["a"]["average_precision"] == metrics.average_precision_score(
        labels[known, 0], said[known, 0]
    )
    losses = (MULTILABEL.loss(keras.ops.array(x, "float32"), keras.ops.array(labels), 0.1) for x in (said, other))
    np.testing.assert_array_equal(*losses)


@pytest.mark.parametrize(("groups", "size", "skill"), [(100, 1, 2), (30, 5, 2), (15, 10, 2), (40, 5, 4)])
def test_the_intervals_cover_the_truth_nine_times_in_ten_and_are_not_idly_wide(groups, size, skill):
    random = np.random.default_rng(0)
    truth, names = draw(random, 40_000, size, skill), ("accuracy", "balanced_accuracy", "auc")
    expected = [*(getattr(truth, name) for name in names), truth.per_class["b"]["recall"]]
    results = [draw(random, groups, size, skill) for _ in range(200)]
    spans = np.array([[*r.intervals(*names).values(), r.class_intervals().get("b", (0, 1))] for r in results])
    assert (((spans[..., 0] <= expected) & (expected <= spans[..., 1])).mean(axis=0) >= 0.9).all()
    assert np.ptp(spans[:, 0], axis=1).mean() < max(2 * 3.92 * np.std([r.accuracy for r in results]), 6 / groups)


@pytest.mark.heavy
@pytest.mark.parametrize("size", [1, 6])
def test_the_intervals_of_an_error_and_of_a_paired_difference_cover_the_truth(size):
    random, covered = np.random.default_rng(0), []
    units = np.repeat(np.arange(25), size)
    for _ in range(200):
        errors = random.normal(size=(25, 1))[units]
        better, worse = (REGRESSION.evaluation(0 * errors, errors * k, "a", units) for k in (1, 1.5))
        spans = better.intervals("mae")["mae"], replace(worse, other=better).against["interval"]
        covered.append([low <= k * np.sqrt(2 / np.pi) <= high for k, (low, high) in zip((1, 0.5), spans, strict=True)])
    assert (np.mean(covered, axis=0) >= 0.9).all()

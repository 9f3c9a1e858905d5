import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from pipeline_lib.metrics.intervals import score_predictions
from pipeline_lib.metrics.sites import site_auroc
from pipeline_lib.metrics.scores import METRICS


@given(st.integers(0, 999), st.integers(2, 4))
def test_weighted_scores_with_ties_equal_scikit_learn(seed, count):
    random = np.random.default_rng(seed)
    labels, p, weights = (
        np.arange(40) % count,
        random.integers(1, 4, (40, count)).astype(float),
        random.integers(1, 4, 40),
    )
    p /= p.sum(axis=1, keepdims=True)
    hot, called, given_weights = np.eye(count)[labels], p.argmax(1), {"sample_weight": weights}
    expected = {
        "auroc": metrics.roc_auc_score(hot, p, **given_weights),
        "auprc": metrics.average_precision_score(hot, p, **given_weights),
        "accuracy": metrics.accuracy_score(labels, called, **given_weights),
        "balanced_accuracy": metrics.balanced_accuracy_score(labels, called, **given_weights),
        "f1": metrics.f1_score(labels, called, average="macro", **given_weights),
        "brier": metrics.brier_score_loss(labels, p if count > 2 else p[:, 1], **given_weights),
    }
    assert {name: METRICS[name](labels, p, weights[None], list(range(count)))[0] for name in expected} == pytest.approx(
        expected
    )


def test_calibration_error_by_hand():
    p = np.array([[0.15, 0.85]] * 2 + [[0.75, 0.25]] * 2)
    assert METRICS["calibration_error"](np.array([1, 0, 0, 0]), p, np.ones((1, 4)), [1])[0] == pytest.approx(
        (0.35 + 0.25) / 2
    )


def predictions(count=200):
    random = np.random.default_rng(0)
    labels = np.arange(count) % 2
    p = 1 / (1 + np.exp(-(labels + random.normal(size=count))))
    return pd.DataFrame(
        {
            "patient_id": np.arange(count).astype(str),
            "fold": np.arange(count) % 5,
            "label": np.array(["a", "b"])[labels],
            "p_a": 1 - p,
            "p_b": p,
        }
    )


def test_auroc_is_the_mean_over_folds_with_an_interval_of_the_known_width():
    table = predictions()
    score = score_predictions(table, ["a", "b"], "b").set_index("metric").loc["auroc"]
    assert score["value"] == pytest.approx(
        np.mean([metrics.roc_auc_score(fold["label"], fold["p_b"]) for _, fold in table.groupby("fold")])
    )
    area = score["value"]  # Hanley and McNeil's standard error
    variance = (area * (1 - area) + 99 * (area / (2 - area) + 2 * area**2 / (1 + area) - 2 * area**2)) / 100**2
    assert score["high"] - score["low"] == pytest.approx(3.92 * variance**0.5, rel=0.2)


def test_more_slides_or_repeats_of_the_same_patients_narrow_nothing():
    table = predictions(60)
    once = score_predictions(table, ["a", "b"], "b")
    pd.testing.assert_frame_equal(score_predictions(pd.concat([table, table[:20]]), ["a", "b"], "b"), once)
    pd.testing.assert_frame_equal(
        score_predictions(pd.concat([table.assign(repeat=0), table.assign(repeat=1)]), ["a", "b"], "b"), once
    )


def test_site_auroc_sees_confounding_and_not_the_number_of_sites():
    table = predictions()
    assert site_auroc(table.assign(site=table["label"])) == 1
    assert site_auroc(table.assign(site=table["patient_id"])) == 0.5

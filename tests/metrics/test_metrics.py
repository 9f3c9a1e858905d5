import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from scipy.stats import binomtest
from sklearn import metrics

from pipeline_lib.metrics.calibration import at_prevalence, fit_temperature
from pipeline_lib.metrics.intervals import auroc_estimate, score_predictions
from pipeline_lib.metrics.outliers import FIGURES, standing_out
from pipeline_lib.metrics.proportions import mean_of_proportions
from pipeline_lib.metrics.scores import METRICS
from pipeline_lib.metrics.sites import site_auroc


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
    area = score["value"]  # Hanley and McNeil's standard error, for a model that was trained elsewhere
    variance = (area * (1 - area) + 99 * (area / (2 - area) + 2 * area**2 / (1 + area) - 2 * area**2)) / 100**2
    external = auroc_estimate(table.assign(fold=None), ["a", "b"], [1])
    assert external.high - external.low == pytest.approx(3.92 * variance**0.5, rel=0.1)
    assert score["low"] < external.low


def test_the_auroc_interval_covers_a_model_that_is_cross_validated_on_noise():
    random, labels, folds, covered = np.random.default_rng(0), np.arange(100) < 50, np.arange(100) % 5, []
    for _ in range(200):
        features, scores = random.normal(size=(100, 20)), np.empty(100)
        for fold in range(5):
            rest = folds != fold
            scores[~rest] = features[~rest] @ (features[rest & labels].mean(0) - features[rest & ~labels].mean(0))
        columns = {"patient_id": range(100), "fold": folds, "label": np.where(labels, "b", "a"), "p_b": scores}
        estimate = auroc_estimate(pd.DataFrame(columns).assign(p_a=-scores), ["a", "b"], [1])
        covered.append(estimate.low <= 0.5 <= estimate.high)
    assert 0.92 <= np.mean(covered) < 1


@given(st.integers(1, 60), st.floats(0, 1))
def test_one_proportion_gets_wilsons_interval(count, share):
    hits = round(count * share)
    expected = binomtest(hits, count).proportion_ci(method="wilson")
    assert mean_of_proportions([hits / count], [count])[1:] == pytest.approx(expected, abs=1e-6)


def test_calibration_recovers_the_true_probabilities_of_a_rare_class():
    random = np.random.default_rng(0)
    labels = (random.random(40_000) < 0.1).astype(int)
    log_odds = 2 * (random.normal(size=len(labels)) + 2 * labels) - 2  # exact, for classes that are equally common
    timid = np.c_[np.zeros(len(labels)), log_odds / 2]
    assert fit_temperature(timid, labels) == pytest.approx(0.5, rel=0.1)
    p = at_prevalence(softmax(2 * timid, axis=1), np.bincount(labels))
    assert METRICS["calibration_error"](labels, p, np.ones((1, len(labels))), [1])[0] < 0.01
    assert fit_temperature(np.array([[3.0, -3], [-3, 3]] * 3), np.array([0, 1] * 3)) == pytest.approx(1)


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


@pytest.mark.parametrize("count", [10, 40, 1000])
def test_slides_stand_out_only_when_they_differ(count):
    random = np.random.default_rng(0)

    def cohort():
        return pd.DataFrame(np.exp(random.normal(0, [0.15, 0.15, 0.1, 0.5], (count, 4))), columns=list(FIGURES))

    assert np.mean([any(standing_out(cohort())) for _ in range(200)]) <= 0.05
    planted = cohort()
    planted.loc[0, "focus"], planted.loc[1, "stain_strength"], planted.loc[2, "focus"] = 0.1, 0.1, np.nan
    assert standing_out(planted)[:4] == ["soft focus", "pale stain", "", ""]

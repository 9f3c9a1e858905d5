"""Each figure against another library, and each test on noise and on a planted truth."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lifelines.utils import concordance_index
from scipy import stats
from scipy.special import expit
from sklearn import metrics
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.metrics import concordance_index_censored, concordance_index_ipcw, cumulative_dynamic_auc
from sksurv.util import Surv

from pipeline_lib.endpoints.comparing import paired_comparisons, subgroup_figures
from pipeline_lib.endpoints.statistics import statistics_for
from pipeline_lib.metrics import concordance, correlation
from pipeline_lib.metrics.curves import area, mean_curve
from pipeline_lib.metrics.resampling import Resamples
from pipeline_lib.metrics.thresholds import balanced_threshold, call_rates, threshold_for_sensitivity
from pipeline_lib.report.figures.classes import _precision_steps
from pipeline_lib.steps.training import EndpointRecord

KINDS = {"classes": {"label": "y"}, "survival": {"time": "t", "event": "e"}, "numbers": {"value": "y"}}
SEEDS = st.integers(0, 10_000)


def statistics_of(kind):
    settings = KINDS[kind] | {"kind": kind}
    return statistics_for(EndpointRecord(settings=settings, classes=["low", "high"], positive="high"))


def cohort(count=200, *, signal=1.0, seed=0, model=0, folds=4):
    """The columns of all kinds. The scores hold `signal` times the truth, and the noise of `model`."""
    random = np.random.default_rng(seed)
    truth = random.normal(size=count)
    survival, seen, values = random.exponential(np.exp(-truth)), random.exponential(2, count), random.normal(truth)
    scores = signal * truth + np.random.default_rng([seed, model, 1]).normal(size=count)
    p = {
        f"{name}_{side}": expit(sign * scores)
        for name in ("p", "calibrated")
        for side, sign in (("low", -1), ("high", 1))
    }
    return pd.DataFrame(
        {
            "patient_id": [f"p{number}" for number in range(count)],
            "repeat": 0,
            "fold": np.arange(count) % folds,
            "label": np.where(values > 0, "high", "low"),
            "time": np.minimum(survival, seen),
            "event": (survival <= seen) * 1,
            "value": values,
            "risk": scores,
            "predicted": scores,
            "threshold": 0.5,
        }
        | p
    )


def resamples_of(rows):
    return Resamples(rows["patient_id"], seed=0)


@given(SEEDS)
def test_survival_figures_with_ties_equal_those_of_scikit_survival(seed):
    random = np.random.default_rng(seed)
    time, event, risk = (
        random.integers(1, 15, 60).astype(float),
        random.random(60) < 0.6,
        random.integers(0, 9, 60) * 1.0,
    )
    time[:2], event[:2], ones = (1, 20), True, np.ones((1, 60))
    outcome = Surv.from_arrays(event, time)
    assert concordance.harrell(time, event, risk, ones) == pytest.approx(
        concordance_index_censored(event, time, risk)[0]
    )
    assert concordance.harrell(time, event, risk, ones) == pytest.approx(concordance_index(time, -risk, event))
    uno = concordance_index_ipcw(outcome, outcome, risk, tau=10)[0]
    assert concordance.uno(time, event, risk, ones, horizon=10) == pytest.approx(uno)
    (at_seven,), _ = cumulative_dynamic_auc(outcome, outcome, risk, [7])
    assert concordance.auroc_at(time, event, risk, ones, horizon=7) == pytest.approx(at_seven)


@given(SEEDS)
def test_a_weight_counts_as_that_many_patients(seed):
    random = np.random.default_rng(seed)
    values, predicted, counts = (
        random.integers(0, 9, 40) * 1.0,
        random.integers(0, 9, 40) * 1.0,
        random.integers(0, 4, 40),
    )
    repeated, weights = (values.repeat(counts), predicted.repeat(counts)), counts[None] * 1.0
    references = {
        correlation.pearson: stats.pearsonr(*repeated).statistic,
        correlation.spearman: stats.spearmanr(*repeated).statistic,
        correlation.mean_absolute_error: metrics.mean_absolute_error(*repeated),
        correlation.r_squared: metrics.r2_score(*repeated),
    }
    for figure, expected in references.items():
        assert figure(values, predicted, weights) == pytest.approx(expected, abs=1e-9)
    event = random.random(40) < 0.7
    expected = concordance_index(repeated[0], -repeated[1], event.repeat(counts))
    assert concordance.harrell(values, event, predicted, weights) == pytest.approx(expected)


@given(SEEDS)
def test_the_area_under_the_plotted_curve_is_the_mean_over_folds(seed):
    random = np.random.default_rng(seed)
    folds = [(np.arange(size) % 3 == 0, random.integers(0, 6, size) + 9.0 * size) for size in (7, 12, 20)]
    roc = mean_curve([metrics.roc_curve(*fold)[:2] for fold in folds])
    assert area(roc) == pytest.approx(np.mean([metrics.roc_auc_score(*fold) for fold in folds]))
    precision = mean_curve([_precision_steps(*fold) for fold in folds])
    assert area(precision) == pytest.approx(np.mean([metrics.average_precision_score(*fold) for fold in folds]))


def test_rates_of_calls_have_wilsons_intervals():
    random = np.random.default_rng(0)
    truth = random.random(90) < 0.3
    called = truth ^ (random.random(90) < 0.2)
    (true_negative, false_positive), (missed, found) = metrics.confusion_matrix(truth, called)
    counts = {
        "sensitivity": (found, missed),
        "specificity": (true_negative, false_positive),
        "ppv": (found, false_positive),
        "npv": (true_negative, missed),
    }
    rates = call_rates(np.tile(truth, 3), np.tile(called, 3), repeats=3)
    for name, (right, wrong) in counts.items():
        test = stats.binomtest(right, right + wrong)
        assert rates[name] == pytest.approx((test.statistic, *test.proportion_ci(method="wilson")), abs=1e-6)


def test_thresholds_meet_their_aims_on_new_patients():
    random = np.random.default_rng(0)
    reached = [
        stats.norm.sf(threshold_for_sensitivity(random.normal(size=29), random.normal(-1, 1, 300), 0.9))
        for _ in range(2000)
    ]
    assert np.mean(reached) == pytest.approx(0.9, abs=0.005)
    assert threshold_for_sensitivity(np.arange(10.0, 40), np.arange(5.0), 0.8) == 7
    balanced = [balanced_threshold(random.normal(5, 1, 15), random.normal(3, 1, 60)) for _ in range(200)]
    assert np.mean(balanced) == pytest.approx(4, abs=0.1) and np.std(balanced) < 0.25
    assert 1 < balanced_threshold(np.array([9.0, 9.0]), np.array([1.0, 1.0])) < 9


@pytest.mark.parametrize("kind", KINDS)
def test_a_paired_interval_equals_scipys_bootstrap(kind):
    statistics, (one, other) = statistics_of(kind), (cohort(signal=signal, model=signal, folds=1) for signal in (2, 1))
    reference = {
        "classes": lambda rows: metrics.roc_auc_score(rows["label"] == "high", rows["p_high"]),
        "survival": lambda rows: concordance_index_censored(rows["event"] > 0, rows["time"], rows["risk"])[0],
        "numbers": lambda rows: stats.pearsonr(rows["value"], rows["predicted"]).statistic,
    }[kind]
    expected = stats.bootstrap(
        [np.arange(200)],
        lambda rows: reference(one.iloc[rows]) - reference(other.iloc[rows]),
        n_resamples=200,
        method="percentile",
        rng=0,
    )
    compared = paired_comparisons(statistics, {1: one, 2: other}, [(1, 2)], resamples_of(one), cross_validated=False)
    (row,) = compared.itertuples()
    assert row.difference == pytest.approx(reference(one) - reference(other))
    assert (row.high - row.low) / 2 / 1.96 == pytest.approx(expected.standard_error, rel=0.15)


def test_the_interval_of_r_in_an_external_cohort_is_fishers():
    rows = cohort(folds=1)
    estimate = statistics_of("numbers").estimate(rows, resamples_of(rows), cross_validated=False)
    expected = stats.pearsonr(rows["value"], rows["predicted"])
    assert estimate == pytest.approx((expected.statistic, *expected.confidence_interval()), abs=0.012)


@pytest.mark.parametrize("kind", KINDS)
def test_verdicts_are_quiet_on_noise_and_fire_on_a_signal(kind):
    statistics = statistics_of(kind)

    def verdicts(signal, seed):
        models = {"a": cohort(120, signal=signal, seed=seed), "b": cohort(120, signal=0, seed=seed, model=1)}
        resamples = resamples_of(models["a"])
        compared = paired_comparisons(statistics, models, [("a", "b")], resamples, cross_validated=True)
        return statistics.beats_guessing(models["a"], resamples)["high"], compared["p_adjusted"][0] < 0.05

    assert np.sum([verdicts(0, seed) for seed in range(20)]) <= 1
    assert verdicts(5, 1) == (True, True)


@pytest.mark.parametrize("kind", KINDS)
def test_the_scale_of_a_folds_model_changes_no_ranking_figure(kind):
    statistics, rows = statistics_of(kind), cohort()
    rescaled = rows.copy()
    for column in statistics.score_columns:
        rescaled[column] = rows[column] * (1 + rows["fold"]) + 5 * rows["fold"]
    sites = pd.DataFrame({"site": ["tiny", *["A", "B"] * 99, None]}, rows["patient_id"])
    figures = [
        subgroup_figures(statistics, each, sites, resamples_of(rows), cross_validated=True) for each in (rows, rescaled)
    ]
    pd.testing.assert_frame_equal(*figures)
    assert figures[0]["patients"].tolist() == [99, 99, 1] and figures[0]["value"].isna().tolist() == [
        False,
        False,
        True,
    ]
    estimates = [statistics.estimate(each, resamples_of(rows), cross_validated=True) for each in (rows, rescaled)]
    assert estimates[0] == pytest.approx(estimates[1])


@pytest.mark.parametrize("kind", KINDS)
def test_a_subgroup_in_which_the_model_fails_shows(kind):
    statistics, rows = statistics_of(kind), pd.concat([cohort(400, signal=3)[:200], cohort(400, signal=0)[200:]])
    sex = pd.DataFrame({"sex": np.repeat(["f", "m"], 200)}, rows["patient_id"])
    works, fails = subgroup_figures(statistics, rows, sex, resamples_of(rows), cross_validated=True).itertuples()
    assert fails.low < statistics.chance < fails.high < works.low


def test_the_adjusted_hazard_ratio_equals_that_of_scikit_survival():
    rows = cohort(folds=1)
    covariates = pd.DataFrame({"age": rows["value"].to_numpy(), "sex": ["f", "m"] * 100}, rows["patient_id"])
    ratios = statistics_of("survival").further_tables(rows, covariates, cross_validated=False)["hazard_ratios"]
    design = np.column_stack([rows["risk"] > 0.5, rows["value"], np.arange(200) % 2])
    expected = CoxPHSurvivalAnalysis().fit(design, Surv.from_arrays(rows["event"] > 0, rows["time"])).coef_[0]
    (ratio,) = ratios.query("term == 'high against low risk' and adjusted_for == 'age, sex'")["hazard_ratio"]
    assert ratio == pytest.approx(np.exp(expected), rel=1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_an_external_cohort_of_one_patient_gets_no_figure(kind):
    statistics, rows = statistics_of(kind), cohort(1).assign(fold=None, event=0)
    figures = statistics.metrics(rows, resamples_of(rows), cross_validated=False)
    assert figures[0]["metric"] == statistics.metric and np.isnan(figures[0]["value"])

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lifelines import CoxPHFitter
from scipy import stats

from pipeline_lib.cohort.analysis import CohortAnalysis, Symbolic
from pipeline_lib.cohort.clustering import CannotCluster, cluster_patients, positive_like
from pipeline_lib.cohort.permutation import cox_z, permutation_test
from pipeline_lib.cohort.survival import compare_survival
from pipeline_lib.metrics.cox import adjusted_cox, kaplan_meier
from pipeline_lib.metrics.resampling import holm
from pipeline_lib.study.config import parse_config
from pipeline_lib.study.samples import read_sheet
from pipeline_lib.study.settings.analysis import CohortSettings


def patients(seed=0, count=80):
    random = np.random.default_rng(seed)
    group = random.random(count) < 0.4
    return pd.DataFrame(
        {"time": random.exponential(np.where(group, 4, 8)).round(), "event": random.random(count) < 0.7, "group": group}
    )


@given(st.integers(0, 999))
def test_fast_cox_equals_lifelines_with_many_ties(seed):
    table = patients(seed)
    expected = CoxPHFitter().fit(table, "time", "event").summary["z"].item()
    assert cox_z(table["time"].to_numpy(), table["event"].to_numpy(), table["group"].to_numpy()[None])[
        0
    ] == pytest.approx(expected, abs=1e-3)


def test_logrank_and_kaplan_meier_equal_scipy():
    table = patients()
    inside, outside = (
        stats.CensoredData.right_censored(part["time"], ~part["event"])
        for part in (table[table["group"]], table[~table["group"]])
    )
    assert compare_survival(table)["p_logrank"] == pytest.approx(stats.logrank(inside, outside).pvalue)
    curve = kaplan_meier(table[table["group"]])
    assert curve["survival"].to_numpy() == pytest.approx(stats.ecdf(inside).sf.evaluate(curve["time"]))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"event": False}, "no events"),
        ({"group": True}, "empty"),
        ({"event": lambda table: ~table["group"]}, "converge"),
    ],
)
def test_no_estimate_gives_a_reason_and_no_number(change, words):
    result = compare_survival(patients().assign(**change))
    assert words in result["reason"] and "hazard_ratio" not in result


def test_adjusting_for_a_confounder_removes_its_effect():
    random = np.random.default_rng(0)
    age = random.normal(size=400)
    table = pd.DataFrame(
        {"time": random.exponential(np.exp(-age)), "event": True, "group": age + random.normal(size=400) > 0}
    )
    assert compare_survival(table)["p_cox"] < 1e-6
    assert adjusted_cox(table, covariates=pd.DataFrame({"age": age, "sex": list("fm") * 200}))["p_cox"] > 0.05


def test_the_permutation_test_ignores_what_the_label_brings_and_finds_what_it_does_not():
    random, label = np.random.default_rng(0), np.arange(120) < 40
    group, event = random.random(120) < np.where(label, 0.8, 0.15), np.ones(120, bool)
    p = [
        permutation_test(random.exponential(np.where(label, 5, 1)), event, group, label, draws=199, seed=at).p
        for at in range(300)
    ]
    assert 0.02 <= np.mean(np.array(p) <= 0.05) <= 0.08
    longer = random.exponential(np.where(group, 9, 1))
    assert [
        permutation_test(longer, event, group, label, draws=199, direction=way).p
        for way in ("two-sided", "protective", "harmful")
    ] == [0.01, 0.005, 1]
    assert permutation_test(longer, event, label, label, draws=99).p == 1


def test_holm_by_hand():
    assert holm(np.array([0.04, np.nan, 0.01, 0.03])) == pytest.approx([0.06, np.nan, 0.03, 0.06], nan_ok=True)


@pytest.mark.parametrize("method", ["agglomerative", "kmeans"])
def test_clusters_are_found_and_external_patients_only_join_them(method):
    truth = np.repeat([0, 1, 2, 1], [30, 20, 10, 5])
    vectors, fitted = (
        np.eye(4)[truth] + np.random.default_rng(0).normal(0, 0.05, (65, 4)) * [1, 1, 1, 0],
        np.arange(65) < 60,
    )
    vectors[-1] *= 50
    assert np.array_equal(cluster_patients(vectors, fitted, CohortSettings(method=method)).clusters, truth + 1)
    with pytest.raises(CannotCluster):
        cluster_patients(np.ones((9, 3)), np.ones(9, bool), CohortSettings())


def test_positive_like_by_odds_or_by_share():
    clusters, positive = np.repeat([1, 2, 3], 10), np.isin(np.arange(30), [0, 1, 2, 3, 4, 5, 10, 11, 12])
    assert positive_like(clusters, positive, clusters > 0)[::10].tolist() == [True, False, False]
    assert positive_like(clusters, positive, clusters > 0, 0.2)[::10].tolist() == [True, True, False]


def test_survival_never_chooses_the_clusters_and_artefacts_show():
    table, random = (
        patients().assign(label=["a", "b"] * 40, site=None, cohort=None, fold=["0"] * 40 + ["1"] * 40),
        np.random.default_rng(0),
    )
    vectors, found = (
        pd.DataFrame(random.normal(size=(80, 3)) + 9 * (np.arange(80) < 40)[:, None], columns=list("xyz")),
        [],
    )
    for times in (table["time"], random.permutation(table["time"])):
        analysis = CohortAnalysis(table.assign(time=times), pd.DataFrame(), "b", CohortSettings(permutations=9))
        analysis.add_symbolic(Symbolic("m", "c", vectors, ["x"], pd.Series("none", table.index)))
        found.append(analysis.tables())
    pd.testing.assert_frame_equal(found[0]["clusters"], found[1]["clusters"])
    assert found[0]["cluster_associations"].set_index("column")["cramers_v"]["fold"] == pytest.approx(1)


def test_real_hpv_survival_equals_the_reference(data):
    config = {
        "samples": str(data / "hnsc/samples.tsv"),
        "clinical": str(data / "hnsc/data_clinical_patient.txt"),
        "columns": {"time": "OS_MONTHS", "event": "OS_STATUS"},
    }
    table = (
        pd.DataFrame(map(vars, read_sheet(parse_config(config)).samples))
        .drop_duplicates("patient_id")
        .dropna(subset=["time", "event"])
    )
    result = compare_survival(table.assign(group=table["label"] == "HPV+"))
    assert [result[name] for name in ("patients", "events", "hazard_ratio", "z", "p_logrank")] == pytest.approx(
        [396, 185, 0.6236, -1.639, 0.0980], abs=5e-4
    )


def test_groups_that_only_mirror_sites_with_other_survival_are_no_finding():
    random, sites = np.random.default_rng(0), np.arange(200) // 100
    in_first_group = random.random(200) < np.where(sites, 0.1, 0.9)
    table = pd.DataFrame({"time": random.exponential(np.where(sites, 9, 1)), "event": 1, "cohort": None, "fold": "0"})
    table["label"] = np.where(random.random(200) < np.where(in_first_group, 0.8, 0.2), "b", "a")
    vectors, rows = pd.DataFrame(random.normal(size=(200, 2)) + 20 * in_first_group[:, None], columns=list("xy")), []
    for site in (None, sites.astype(str)):
        analysis = CohortAnalysis(
            table.assign(site=site, stratum=table["label"]), pd.DataFrame(), "b", CohortSettings(permutations=199)
        )
        analysis.add_symbolic(Symbolic("m", "c", vectors, ["x"], pd.Series("none", table.index)))
        rows.append(analysis.tables()["survival"].iloc[0])
    assert rows[0]["p_permutation"] <= 0.01 < 0.05 < rows[1]["p_permutation"]
    assert np.isnan(rows[1]["p_cox_one_sided"])


@pytest.mark.parametrize("only", [None, "b"])
@pytest.mark.parametrize("with_rule", [0, 1])
def test_nobody_left_to_cluster_is_a_reason_and_no_fault(only, with_rule):
    table = patients(count=5).assign(cohort=None, fold="0", site=None, label="a", stratum="a")
    risks, vectors = pd.DataFrame({"call": "a", "risk": 0.0}, table.index), pd.DataFrame({"x": 1.0}, table.index)
    analysis = CohortAnalysis(table, pd.DataFrame(), "b", CohortSettings(only=only))
    analysis.add_symbolic(Symbolic("m", "c", vectors[:with_rule], ["x"], pd.Series("none", table.index), risks))
    assert analysis.groupings[0].reason and analysis.tables()["clusters"].empty

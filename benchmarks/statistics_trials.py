"""How often each endpoint's intervals and tests fire, for cross-validated linear models on noise and on a signal."""

import argparse
import os
from collections import Counter

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
import pandas as pd
from scipy.special import expit

from pipeline_lib.endpoints.catalogue import OBJECTIVES
from pipeline_lib.endpoints.comparing import paired_comparisons, subgroup_figures
from pipeline_lib.endpoints.linear import Ridge
from pipeline_lib.endpoints.objective import log_odds
from pipeline_lib.endpoints.statistics import statistics_for
from pipeline_lib.metrics.resampling import Resamples
from pipeline_lib.steps.training import EndpointRecord

FOLDS, FEATURES = 5, 10
SETTINGS = {"classes": {"label": "y"}, "survival": {"time": "t", "event": "e"}, "numbers": {"value": "y"}}


def targets_for(kind: str, truth: np.ndarray, random: np.random.Generator) -> np.ndarray:
    if kind == "survival":
        survival, seen = random.exponential(np.exp(-truth)), random.exponential(1.5, len(truth))
        return np.column_stack([np.minimum(survival, seen), survival <= seen])
    values = truth + random.normal(size=len(truth))
    return (values > 0 if kind == "classes" else values)[:, None].astype(float)


def held_out(kind: str, features: np.ndarray, targets: np.ndarray) -> pd.DataFrame:
    folds, scores = np.arange(len(targets)) % FOLDS, np.empty(len(targets))
    for fold in range(FOLDS):
        model = Ridge(OBJECTIVES[kind](targets[folds != fold]), features[folds != fold]).fit(0.1)
        scores[folds == fold] = log_odds(model(features[folds == fold]))
    p = {"p_low": expit(-scores), "p_high": expit(scores), "calibrated_low": 0.5, "calibrated_high": 0.5}
    columns = {
        "classes": {"label": np.where(targets[:, 0], "high", "low"), **p},
        "survival": {"time": targets[:, 0], "event": targets[:, -1], "risk": scores},
        "numbers": {"value": targets[:, 0], "predicted": scores},
    }
    ids = [f"p{number}" for number in range(len(targets))]
    return pd.DataFrame({"patient_id": ids, "repeat": 0, "fold": folds, "threshold": 0.0} | columns[kind])


def trial(kind: str, patients: int, signals: tuple[float, float], seed: int) -> dict[str, float]:
    """Two models each see their own features, of which one carries its signal."""
    random = np.random.default_rng(seed)
    features = random.normal(size=(2, patients, FEATURES))
    targets = targets_for(kind, np.array(signals) @ features[:, :, 0], random)
    record = EndpointRecord(settings=SETTINGS[kind] | {"kind": kind}, classes=["low", "high"], positive="high")
    statistics, models = (
        statistics_for(record),
        {name: held_out(kind, own, targets) for name, own in zip("ab", features)},
    )
    resamples, first = Resamples(models["a"]["patient_id"], seed=seed), models["a"]
    sites = pd.DataFrame({"site": random.choice(list("vwxyz"), patients)}, first["patient_id"])
    subgroups = subgroup_figures(statistics, first, sites, resamples, cross_validated=True)
    fired = {
        "better than guessing": statistics.beats_guessing(first, resamples)["high"],
        "subgroup above chance": (subgroups["low"] > statistics.chance).mean(),
        "models differ": paired_comparisons(statistics, models, [("a", "b")], resamples, cross_validated=True)["p"][0]
        < 0.05,
    }
    for ratios in statistics.further_tables(first, pd.DataFrame(), cross_validated=True).values():
        fired |= {term: p < 0.05 for term, p in zip(ratios.get("term", []), ratios.get("p_cox", []))}
    return {name: float(value) for name, value in fired.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cohorts", type=int, default=200)
    options = parser.parse_args()
    for kind in SETTINGS:
        for patients, signals in ((60, (0, 0)), (200, (0, 0)), (200, (0.6, 0.6)), (200, (0.8, 0))):
            totals = Counter[str]()
            for seed in range(options.cohorts):
                totals.update(trial(kind, patients, signals, seed))
            shares = "; ".join(f"{name} {count / options.cohorts:.1%}" for name, count in totals.items())
            print(f"{kind}, {patients} patients, signals {signals}: {shares}", flush=True)

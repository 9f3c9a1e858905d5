"""Is a concept mostly one hospital's? Clusters of features often are, as stains and scanners differ."""

import numpy as np
import pandas as pd

DRAWS, SIGNIFICANT = 499, 0.01
ONE_SITE_FROM = 0.5
"""How far a site's share of a concept has gone, from its share of the cohort towards all of it."""
COLUMNS = ["concept", "site", "share", "share_of_cohort", "p", "from_one_site"]


def concept_sites(shares: pd.DataFrame, sites: pd.Series, *, seed: int = 0) -> pd.DataFrame:
    """For each concept, the site that holds most more of it than its size explains. Both inputs are by patient.

    The p-value compares that excess with the largest under random shuffles of the sites among the patients.
    """
    codes, names = pd.factorize(sites)
    if len(names) < 2:
        return pd.DataFrame(columns=COLUMNS)
    weights = (shares / shares.sum()).to_numpy()
    expected = np.bincount(codes) / len(codes)

    def held_by_sites(site_codes: np.ndarray) -> np.ndarray:
        return np.array([np.bincount(site_codes, concept, len(names)) for concept in weights.T])

    def excess(held: np.ndarray) -> np.ndarray:
        return (held - expected) / (1 - expected)

    random, held = np.random.default_rng(seed), held_by_sites(codes)
    top, largest = excess(held).argmax(axis=1), excess(held).max(axis=1)
    null = np.array([excess(held_by_sites(random.permutation(codes))).max(axis=1) for _ in range(DRAWS)])
    p = (1 + (null >= largest - 1e-9).sum(axis=0)) / (1 + DRAWS)
    flagged = (largest >= ONE_SITE_FROM) & (p <= SIGNIFICANT)
    columns = [shares.columns, names[top], held[np.arange(len(top)), top], expected[top], p, flagged]
    return pd.DataFrame(dict(zip(COLUMNS, columns)))

import numpy as np
import pandas as pd

from pipeline_lib.concepts.sites import concept_sites


def flagged(seed, planted):
    """Many patients hold one concept alone, so that a rare concept can be one site's by chance."""
    random = np.random.default_rng(seed)
    sites = pd.Series(random.choice(list("ABCDEF"), 80))
    shares = pd.DataFrame(random.dirichlet([0.3, 0.3, 0.3, 0.02], 80), columns=list("wxyz"))
    if planted:
        shares.loc[sites != "C", "x"] *= 0.02
    return concept_sites(shares, sites).query("from_one_site")[["concept", "site"]].to_numpy().tolist()


def test_a_concept_of_one_site_is_named_and_chance_is_not():
    assert sum(flagged(seed, True) == [["x", "C"]] for seed in range(10)) >= 9
    assert sum(bool(flagged(seed, False)) for seed in range(50)) <= 2

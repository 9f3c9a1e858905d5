"""The composition-matched permutation test: is a grouping's survival more than its labels bring with them?"""

from dataclasses import dataclass

import numpy as np

VALUES_AT_ONCE, MOST_STEPS = 2**18, 50


def cox_z(time: np.ndarray, event: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Wald's z, with Efron's ties, for each row of a boolean matrix; infinite where the estimate is.

    With one binary covariate the likelihood needs only counts at risk, so all rows take Newton's steps together.
    """
    order = np.lexsort((~event, time))
    time, event, groups = time[order], event[order], groups[:, order]
    deaths = np.flatnonzero(event)
    first = np.searchsorted(time, time[deaths])  # of those tied with each death; deaths sort before the censored
    tied = np.bincount(first)[first]
    share = (deaths - first) / tied
    before = np.pad(groups.cumsum(axis=1, dtype=np.int32), ((0, 0), (1, 0)))
    inside = before[:, -1:] - before[:, first] - share * (before[:, first + tied] - before[:, first])
    outside = len(time) - first - share * tied - inside
    died = groups[:, deaths].sum(axis=1)
    never, always = died <= (outside < 1e-9).sum(axis=1), died >= (inside > 1e-9).sum(axis=1)
    finite = ~(never | always)
    inside, outside, died, beta = inside[finite], outside[finite], died[finite], np.zeros(finite.sum())
    for _ in range(MOST_STEPS):
        weighted = inside * np.exp(beta)[:, None]
        chance = weighted / (weighted + outside)
        information = (chance * (1 - chance)).sum(axis=1)
        step = ((died - chance.sum(axis=1)) / information).clip(-1, 1)
        beta += step
        if np.abs(step).max(initial=0) < 1e-7:
            break
    z = np.where(never & always, 0.0, np.where(never, -np.inf, np.inf))
    z[finite] = beta * np.sqrt(information)
    return z


@dataclass(frozen=True)
class PermutationTest:
    p: float
    null: np.ndarray


def permutation_test(
    time: np.ndarray,
    event: np.ndarray,
    group: np.ndarray,
    strata: np.ndarray,
    *,
    draws: int = 5000,
    direction: str = "two-sided",
    seed: int = 0,
) -> PermutationTest:
    """Random groups hold as many patients of each stratum as `group` does.

    Their z is not centred on 0, since they inherit the strata's prognosis. So two-sided means twice the nearer tail.
    """
    random, observed, parts = np.random.default_rng(seed), cox_z(time, event, group[None])[0], []
    at_once = max(1, VALUES_AT_ONCE // len(time))
    for start in range(0, draws, at_once):
        groups = np.tile(group, (min(at_once, draws - start), 1))
        for stratum in np.unique(strata):
            groups[:, strata == stratum] = random.permuted(groups[:, strata == stratum], axis=1)
        parts.append(cox_z(time, event, groups))
    null = np.concatenate(parts)
    lower, upper = ((1 + hits.sum()) / (1 + draws) for hits in (null <= observed + 1e-6, null >= observed - 1e-6))
    return PermutationTest(
        {"protective": lower, "harmful": upper}.get(direction, min(1.0, 2 * min(lower, upper))), null
    )

"""Find the rules over concepts' shares that agree best with a model's calls.

The search is exhaustive. For one to three concepts, cumulative histograms give the weight of slides in every corner at
every choice of thresholds, and a rule's agreement is a sum over the corners in which it is true.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import combinations, product

import numpy as np

from pipeline_lib.explain.formulas import Formula, atom, majority

THRESHOLDS = np.array([0, 1, 2, 3, 5, 7, 10, 15, 20, 25, 30, 35, 40, 45, 50, 55, 60, 70, 80, 90]) / 100
"""The first stands for mere presence."""
FINE_THRESHOLDS = np.arange(1, 100) / 100
KEPT_PER_SIZE = 12
TIE = 1e-9


@dataclass(frozen=True)
class Rule:
    """A formula in which each concept stands for its share being above a threshold."""

    formula: Formula
    thresholds: Mapping[str, float]

    def __str__(self) -> str:
        return str(self.formula.with_thresholds(self.thresholds))

    def in_words(self) -> str:
        return self.formula.with_thresholds(self.thresholds).in_words()

    @property
    def size(self) -> tuple[int, int]:
        """Its concepts and its thresholds. The lower is the simpler."""
        return len(self.thresholds), sum(threshold > 0 for threshold in self.thresholds.values())

    def terms(self, shares: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {name: shares[name] > threshold + TIE for name, threshold in self.thresholds.items()}

    def truth(self, shares: Mapping[str, np.ndarray]) -> np.ndarray:
        return self.formula.truth(self.terms(shares))


def best_rules(
    shares: Mapping[str, np.ndarray], gains: np.ndarray, *, max_atoms: int = 3, negation: bool = True
) -> dict[tuple[int, int], list[Rule]]:
    """For each size, from the simplest, the best few rules. A rule earns the `gains` of the slides where it is true."""
    bins = {name: np.searchsorted(THRESHOLDS + TIE, values) for name, values in shares.items()}
    found = defaultdict(list)
    for count in range(1, max_atoms + 1):
        formulas, tables = _shapes(count, negation)
        for names in combinations(shares, count):
            scores = np.tensordot(tables, _corner_sums([bins[name] for name in names], gains), 1)
            for free in product((False, True), repeat=count):
                part = scores[(slice(None), *(slice(1, None) if is_free else slice(1) for is_free in free))]
                flat = part.reshape(len(formulas), -1)
                best = flat.max(axis=1).round(9)
                for shape in np.argsort(-best, kind="stable")[:KEPT_PER_SIZE]:
                    places = np.add(np.unravel_index(flat[shape].argmax(), part.shape[1:]), free)
                    found[count, sum(free)].append((-best[shape], formulas[shape].negations, names, shape, places))
    return {
        size: [
            _rule(_shapes(size[0], negation)[0][shape], names, places)
            for _, _, names, shape, places in sorted(candidates, key=lambda entry: entry[:2])[:KEPT_PER_SIZE]
        ]
        for size, candidates in sorted(found.items())
    }


def best_threshold(rule: Rule, name: str, shares: Mapping[str, np.ndarray], gains: np.ndarray) -> np.ndarray:
    """For each row of `gains`: the middle of this concept's equally good thresholds, the others staying as they are."""
    terms = rule.terms(shares)
    above, below = (rule.formula.truth(terms | {name: np.full(gains.shape[-1], value)}) for value in (True, False))
    scores = (gains * (above.astype(int) - below)) @ (shares[name][:, None] > FINE_THRESHOLDS + TIE)
    is_best = scores >= scores.max(axis=-1, keepdims=True) - TIE
    middle = (is_best.cumsum(axis=-1) >= is_best.sum(axis=-1, keepdims=True) / 2).argmax(axis=-1)
    return FINE_THRESHOLDS[middle]


def refined(rule: Rule, shares: Mapping[str, np.ndarray], gains: np.ndarray) -> Rule:
    for name in [name for name, threshold in rule.thresholds.items() if threshold]:
        rule = Rule(rule.formula, {**rule.thresholds, name: float(best_threshold(rule, name, shares, gains))})
    return rule


def _rule(shape: Formula, names: Sequence[str], places: np.ndarray) -> Rule:
    formula = shape.respelled({str(number): name for number, name in enumerate(names)})
    return Rule(formula, dict(zip(names, THRESHOLDS[places].tolist())))


def _corner_sums(bins: Sequence[np.ndarray], gains: np.ndarray) -> np.ndarray:
    """Corners × thresholds × ...: the sum of gains below or above each threshold of each concept."""
    shape = (len(THRESHOLDS) + 1,) * len(bins)
    corners = [np.bincount(np.ravel_multi_index(tuple(bins), shape), gains, np.prod(shape)).reshape(shape)]
    for axis in range(len(bins)):
        cumulative = [corner.cumsum(axis) for corner in corners]
        below = [sums.take(np.arange(len(THRESHOLDS)), axis) for sums in cumulative]
        corners = [side for sums, low in zip(cumulative, below) for side in (low, sums.take([-1], axis) - low)]
    return np.stack(corners)


@cache
def _shapes(count: int, negation: bool) -> tuple[list[Formula], np.ndarray]:
    """Every formula that names each of the concepts "0", "1", ... once, and its truth in each corner."""
    formulas: list[Formula] = []
    for negated in sorted(product((False, True)[: 1 + negation], repeat=count), key=sum):
        terms = [~atom(str(number)) if is_negated else atom(str(number)) for number, is_negated in enumerate(negated)]
        formulas += _joined(*sorted(terms, key=lambda term: term.negations))
    corners = np.array(list(product((False, True), repeat=count)))
    truth = {str(number): column for number, column in enumerate(corners.T)}
    return formulas, np.array([formula.truth(truth) for formula in formulas], float)


def _joined(*terms: Formula) -> Iterator[Formula]:
    match terms:
        case [a]:
            yield a
        case [a, b]:
            yield from (a & b, a | b)
        case [a, b, c]:
            yield from (a & b & c, a | b | c)
            for alone, one, other in ((a, b, c), (b, a, c), (c, a, b)):
                yield from (alone & (one | other), alone | (one & other))
            yield majority(a, b, c)

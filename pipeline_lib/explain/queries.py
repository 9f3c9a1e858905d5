"""The space of queries that a model is compared with."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import combinations

import numpy as np

from pipeline_lib.explain.formulas import Formula, atom, majority, parse_formula
from pipeline_lib.study.errors import StudyError, listing, suggestion
from pipeline_lib.study.settings.analysis import ExplainSettings
from pipeline_lib.study.settings.base import MOST_CONCEPTS
from pipeline_lib.tables.values import among, name_key


@cache
def subsets(count: int) -> np.ndarray:
    """The non-empty subsets of `count` concepts as rows. Row i holds concept c if bit c of i + 1 is set."""
    return (np.arange(1, 2**count)[:, None] >> np.arange(count) & 1).astype(bool)


def check_concept_count(concepts: Sequence[str]) -> None:
    if len(concepts) > MOST_CONCEPTS:
        raise StudyError(
            f"{len(concepts)} concepts ({listing(concepts)}) are more than the {MOST_CONCEPTS} whose sub-bags can all"
            " be scored. Merge some with the map's rename, or drop some with ignore."
        )


class QuerySpace:
    """The paper's templates over every choice of up to three concepts, then the user's own formulas."""

    def __init__(
        self, concepts: Sequence[str], *, negation: bool = True, max_atoms: int = 3, extra: Iterable[str] = ()
    ) -> None:
        check_concept_count(concepts)
        self.concepts = list(concepts)
        chosen = (choice for size in range(1, max_atoms + 1) for choice in combinations(map(atom, concepts), size))
        built_in = [
            formula for choice in chosen for formula in _templates(*choice) if negation or not formula.negations
        ]
        self.formulas = list(dict.fromkeys([*built_in, *map(self._own, extra)]))
        self.names = [str(formula) for formula in self.formulas]
        present = dict(zip(concepts, subsets(len(concepts)).T))
        self.truth = np.array([formula.truth(present) for formula in self.formulas], bool).reshape(
            len(self), 2 ** len(concepts) - 1
        )
        """Queries × non-empty subsets."""

    def __len__(self) -> int:
        return len(self.formulas)

    def _own(self, text: str) -> Formula:
        formula, known = parse_formula(text), {name_key(name): name for name in self.concepts}
        for name in formula.atoms:
            if name_key(name) not in known:
                raise StudyError(
                    f'The rule "{text}" names "{name}", which is no concept. {suggestion(name, self.concepts)}'
                )
        return formula.respelled({name: known[name_key(name)] for name in formula.atoms})

    def simplest_first(self, present: Sequence[str]) -> np.ndarray:
        """Queries by fewest absent concepts, then fewest literals, then fewest negations, then as listed."""
        costs = [
            (sum(name not in present for name in each.atoms), len(each.atoms), each.negations) for each in self.formulas
        ]
        return np.array(sorted(range(len(self)), key=costs.__getitem__), int)


def _templates(*atoms: Formula) -> Iterator[Formula]:
    match atoms:
        case [a]:
            yield from (a, ~a)
        case [a, b]:
            yield from (a & b, a | b, b & ~a, a & ~b, ~a | b, a | ~b, ~a | ~b)
        case [a, b, c]:
            yield from (
                a & b & c,
                a | b | c,
                a | (b & c),
                a & (b | c),
                b | (a & c),
                b & (a | c),
                c | (a & b),
                c & (a | b),
            )
            yield from (majority(a, b, c), a & b & ~c, a & c & ~b, b & c & ~a)


def fits_map(query: str, concepts: list[str]) -> bool:
    used = parse_formula(query).atoms
    return among(used, concepts) == used


def query_space(settings: ExplainSettings, concepts: list[str]) -> QuerySpace:
    """With those of the user's queries whose concepts the map has."""
    extra = [query for query in settings.queries if fits_map(query, concepts)]
    return QuerySpace(concepts, negation=settings.negation, max_atoms=settings.max_atoms, extra=extra)

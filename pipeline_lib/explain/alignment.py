"""Which query a model's sub-bag scores follow, and how far that can be trusted."""

from dataclasses import dataclass

import numpy as np

from pipeline_lib.explain.games import dividends
from pipeline_lib.explain.queries import QuerySpace, subsets
from pipeline_lib.explain.scores import SubBagScores, scalar
from pipeline_lib.study.settings.analysis import ExplainSettings

TIE, FLAT, CHANCE = 1e-9, 1e-5, 0.05


@dataclass(frozen=True)
class Alignment:
    vector: np.ndarray
    """The symbolic vector: each query's correlation, NaN where it is constant over this bag's sub-bags."""
    rule: str | None = None
    score: float = np.nan
    movement: float = 0.0
    """The range of the explained class's probability over the sub-bags."""
    tied: tuple[str, ...] = ()
    margin: float = np.nan
    stability: float = np.nan
    """The share of resamples in which the rule is still best."""
    p_shuffle: float = np.nan
    reason: str = ""
    """Why there is no rule."""

    @property
    def at_chance(self) -> bool | None:
        return None if np.isnan(self.p_shuffle) else self.p_shuffle > CHANCE


@dataclass(frozen=True)
class _View:
    """The queries as seen by bags with one set of concepts."""

    sub_bags: np.ndarray
    """For each column of `truth`, its sub-bag's row + 1; 0 for an empty one."""
    truth: np.ndarray
    """Centred and of unit length, or NaN."""
    order: np.ndarray


class Aligner:
    def __init__(self, queries: QuerySpace, settings: ExplainSettings = ExplainSettings(), *, target: int = -1) -> None:
        self.queries, self.settings, self.target = queries, settings, target
        self._views: dict[tuple[str, ...], _View] = {}

    def align(self, scores: SubBagScores | None) -> Alignment:
        """Correlate the sub-bags' scores with each query's truth values."""
        undefined = np.full(len(self.queries), np.nan)
        if scores is None:
            return Alignment(undefined, reason="no concepts")
        view = self._view(tuple(scores.present))
        if len(view.sub_bags) < 3:
            return Alignment(undefined, reason="only one concept")
        (vector,), (spread,) = self._correlate(scores.logits[None], view)
        if spread < FLAT or np.isnan(vector).all():
            return Alignment(undefined, reason="the score does not move")
        best = float(np.nanmax(vector))
        winners = view.order[vector[view.order] >= best - TIE]
        rest = vector[vector < best - TIE]
        formulas = self.queries.formulas
        return Alignment(
            vector,
            self.queries.names[winners[0]],
            best,
            movement=float(np.ptp(scalar(scores.logits, self.target, "probability"))),
            tied=tuple(self.queries.names[at] for at in winners[1:] if set(formulas[at].atoms) <= set(scores.present)),
            margin=best - rest.max() if len(rest) else np.nan,
            stability=self._stability(scores, view, winners[0]),
            p_shuffle=self._p_shuffle(scores, view),
        )

    def _view(self, present: tuple[str, ...]) -> _View:
        if present not in self._views:
            queries = self.queries
            places = np.array([queries.concepts.index(name) for name in present])
            if self.settings.absent == "drop":
                columns, sub_bags = subsets(len(present)) @ 2**places - 1, np.arange(1, 2 ** len(present))
            else:
                columns, sub_bags = (
                    slice(None),
                    subsets(len(queries.concepts))[:, places] @ 2 ** np.arange(len(present)),
                )
            order = np.arange(len(queries)) if self.settings.conventions == "paper" else queries.simplest_first(present)
            self._views[present] = _View(sub_bags, _standardised(queries.truth[:, columns].astype(float))[0], order)
        return self._views[present]

    def _correlate(self, logits: np.ndarray, view: _View) -> tuple[np.ndarray, np.ndarray]:
        """For a stack of sub-bag tables: each one's correlations, and the spread of its scores."""
        values = scalar(logits, self.target, self.settings.score)
        values = np.concatenate([np.zeros_like(values[:, :1]), values], axis=1)[:, view.sub_bags]
        unit, length = _standardised(dividends(values) if self.settings.method == "harsanyi" else values)
        return (unit @ view.truth.T).clip(-1, 1), length

    def _stability(self, scores: SubBagScores, view: _View, winner: int) -> float:
        if not len(scores.resampled):
            return np.nan
        vectors = np.nan_to_num(self._correlate(scores.resampled, view)[0], nan=-2)
        return float(np.mean((vectors[:, winner] >= vectors.max(axis=1) - TIE) & (vectors[:, winner] > -2)))

    def _p_shuffle(self, scores: SubBagScores, view: _View) -> float:
        """The statistic is the movement that the best rule explains. Correlation alone is high for mere noise."""
        if not len(scores.shuffled):
            return np.nan
        vectors, spreads = self._correlate(scores.shuffled, view)
        explained = np.nan_to_num(vectors).max(axis=1) * spreads
        return float(np.mean(explained >= explained[0] - FLAT))


def _standardised(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    centred = rows - rows.mean(axis=1, keepdims=True)
    length = np.linalg.norm(centred, axis=1)
    return centred / np.where(length > 0, length, np.nan)[:, None], length

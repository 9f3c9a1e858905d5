"""Sub-bag scores, heatmaps and symbolic vectors on disk."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pipeline_lib.explain.probes import Probes
from pipeline_lib.explain.queries import QuerySpace
from pipeline_lib.explain.scores import SubBagScores
from pipeline_lib.storage.arrays import Arrays, write_arrays

DROPPING = "dropping "


def write_scores(path: Path, scores: Mapping[str, SubBagScores | None], probes: Mapping[str, Probes]) -> None:
    scored = {slide: sub_bags for slide, sub_bags in scores.items() if sub_bags is not None}
    arrays = {f"{slide}/sub_bags": sub_bags.stacked() for slide, sub_bags in scored.items()}
    arrays |= {f"{slide}/probes": probed.stacked() for slide, probed in probes.items()}
    metadata = {f"{slide}/sub_bags": (sub_bags.present, len(sub_bags.shuffled)) for slide, sub_bags in scored.items()}
    write_arrays(
        path, arrays, metadata | {f"{slide}/probes": probed.shares.shape[1] for slide, probed in probes.items()}
    )


class StoredScores:
    def __init__(self, shards: Iterable[Path]) -> None:
        self._shard_of = {name: shard for shard in map(Arrays, shards) for name in shard}

    def __getitem__(self, slide: str) -> SubBagScores | None:
        if (shard := self._shard_of.get(name := f"{slide}/sub_bags")) is None:
            return None
        present, shuffled = shard.metadata[name]
        return SubBagScores.unstacked(present, shard[name], shuffled=shuffled)

    def probes(self, slide: str) -> Probes | None:
        if (shard := self._shard_of.get(name := f"{slide}/probes")) is None:
            return None
        return Probes.unstacked(shard[name], concepts=shard.metadata[name])


@dataclass(frozen=True)
class Heatmap:
    logits: list[float]
    fold: int
    arrays: Mapping[str, np.ndarray]
    """`relevance`, `counterfactual`, ProtoMIL's matrix and, on some slides, a curve for each order of dropping."""


def write_heatmaps(path: Path, heatmaps: Mapping[str, Heatmap]) -> None:
    arrays = {f"{slide}/{name}": array for slide, heatmap in heatmaps.items() for name, array in heatmap.arrays.items()}
    metadata = {slide: (heatmap.logits, heatmap.fold, list(heatmap.arrays)) for slide, heatmap in heatmaps.items()}
    write_arrays(path, arrays, metadata)


class StoredHeatmaps:
    def __init__(self, shards: Iterable[Path]) -> None:
        self._shard_of = {slide: shard for shard in map(Arrays, shards) for slide in shard.metadata}

    def __getitem__(self, slide: str) -> Heatmap:
        shard = self._shard_of[slide]
        logits, fold, names = shard.metadata[slide]
        return Heatmap(logits, fold, {name: shard[f"{slide}/{name}"] for name in names})

    def call(self, slide: str) -> int:
        """The class that the model gives the slide."""
        logits, _, _ = self._shard_of[slide].metadata[slide]
        return int(np.argmax(logits))

    def counterfactual(self, slide: str) -> np.ndarray:
        return self._shard_of[slide][f"{slide}/counterfactual"]

    def dropping_curves(self) -> Iterator[tuple[str, np.ndarray]]:
        """Each with its order of dropping."""
        for slide, shard in self._shard_of.items():
            _, _, names = shard.metadata[slide]
            for name in names:
                if name.startswith(DROPPING):
                    yield name.removeprefix(DROPPING), shard[f"{slide}/{name}"]


@dataclass(frozen=True)
class SymbolicVectors:
    """Each slide's alignment with each query, for one model on one map."""

    values: np.ndarray
    queries: list[str]
    simplest_first: list[int]
    without_negation: list[str]


def write_vectors(
    path: Path, vectors: Mapping[tuple[str, str, str], np.ndarray], spaces: Mapping[str, QuerySpace]
) -> None:
    """`vectors` is by endpoint, model and map."""
    metadata = {
        name: (
            space.names,
            space.simplest_first(space.concepts),
            [query for query, formula in zip(space.names, space.formulas) if not formula.negations],
        )
        for name, space in spaces.items()
    }
    write_arrays(path, {"/".join(names): values for names, values in vectors.items()}, metadata)


def read_vectors(path: Path, endpoint: str, model: str, name: str) -> SymbolicVectors:
    stored = Arrays(path)
    return SymbolicVectors(stored[f"{endpoint}/{model}/{name}"], *stored.metadata[name])

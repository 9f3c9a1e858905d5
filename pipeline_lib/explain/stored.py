"""Sub-bag scores on disk."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from pipeline_lib.explain.scores import SubBagScores
from pipeline_lib.study.arrays import Arrays, write_arrays


def write_scores(path: Path, scores: Mapping[str, SubBagScores | None]) -> None:
    scored = {slide: own for slide, own in scores.items() if own is not None}
    facts = {slide: {"present": own.present, "shuffled": len(own.shuffled)} for slide, own in scored.items()}
    write_arrays(path, {slide: own.stacked() for slide, own in scored.items()}, facts)


class StoredScores:
    def __init__(self, shards: Iterable[Path]) -> None:
        self._shard_of = {slide: shard for shard in map(Arrays, shards) for slide in shard}

    def __getitem__(self, slide: str) -> SubBagScores | None:
        if (shard := self._shard_of.get(slide)) is None:
            return None
        return SubBagScores.unstacked(
            shard.facts[slide]["present"], shard[slide], shuffled=shard.facts[slide]["shuffled"]
        )

"""One bag's sub-bag scores as rows of tidy tables."""

from functools import cache
from itertools import compress

from pipeline_lib.explain.games import interactions, shapley_values
from pipeline_lib.explain.queries import subsets
from pipeline_lib.explain.scores import SubBagScores, scalar
from pipeline_lib.tables.writing import Rows


@cache
def _sub_bag_names(present: tuple[str, ...]) -> list[str]:
    return [" + ".join(compress(present, members)) for members in subsets(len(present))]


def sub_bag_rows(scores: SubBagScores, target: int, score: str) -> Rows:
    values, probabilities = (scalar(scores.logits, target, scale).tolist() for scale in (score, "probability"))
    names = _sub_bag_names(tuple(scores.present))
    return [
        {"concepts": name, "score": value, "probability": p} for name, value, p in zip(names, values, probabilities)
    ]


def concept_effects(scores: SubBagScores, target: int, score: str) -> Rows:
    shapley, alone = shapley_values(scalar(scores.logits, target, score)), scores.alone()
    sufficient = alone.argmax(axis=1) == target % alone.shape[1]
    return [
        {"concept": name, "shapley": value, "probability_alone": p, "suffices": enough}
        for name, value, p, enough in zip(
            scores.present, shapley.tolist(), scalar(alone, target, "probability").tolist(), sufficient.tolist()
        )
    ]


def pair_effects(scores: SubBagScores, target: int, score: str) -> Rows:
    found = interactions(scalar(scores.logits, target, score))
    return [
        {"concept": scores.present[one], "other": scores.present[other], "interaction": value}
        for (one, other), value in found.items()
    ]

"""Run models on sub-bags."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from pipeline_lib.concepts.maps import NONE, SlideConcepts
from pipeline_lib.explain.queries import check_concept_count, subsets
from pipeline_lib.explain.scores import SubBagScores
from pipeline_lib.models.base import MILModel
from pipeline_lib.study.settings.analysis import ExplainSettings

Scorer = Callable[[Tensor, Tensor, Tensor], Tensor]
"""From a bag's patches, their concepts and S × M memberships, to S × classes logits."""
FULL_CHECKS_UP_TO_CONCEPTS, FEWEST_PER_CONCEPT = 5, 4


def plain_loop(model: Callable[[Tensor], Tensor]) -> Scorer:
    """For any model that maps N × ... patches to its logits. A single logit is read as the log-odds of class 1."""

    def score(patches: Tensor, concepts: Tensor, members: Tensor) -> Tensor:
        logits = torch.stack([model(patches[row[concepts]]).flatten() for row in members])
        return torch.cat([torch.zeros_like(logits), logits], 1) if logits.shape[1] == 1 else logits

    return score


@torch.no_grad()
def score_sub_bags(
    ensemble: Sequence[tuple[Scorer, Tensor]],
    concepts: SlideConcepts,
    settings: ExplainSettings = ExplainSettings(),
    *,
    seed: int = 0,
) -> SubBagScores | None:
    """Each member is a scorer with the patches it takes. None if no patch has a concept."""
    used = np.flatnonzero(concepts.codes != NONE)
    if not len(used):
        return None
    present, codes = np.unique(concepts.codes[used], return_inverse=True)
    names = [concepts.names[code] for code in present]
    check_concept_count(names)
    device = ensemble[0][1].device
    members = torch.tensor(subsets(len(present)), device=device)

    def logits_of(rows: np.ndarray, row_codes: np.ndarray) -> np.ndarray:
        chosen, labels = torch.tensor(used[rows], device=device), torch.tensor(row_codes, device=device)
        return ensemble_logits([scorer(patches[chosen], labels, members) for scorer, patches in ensemble]).cpu().numpy()

    logits = logits_of(np.arange(len(used)), codes)
    if len(present) < 2:
        return SubBagScores.of(names, logits)
    random = np.random.default_rng(seed)
    groups = [np.flatnonzero(codes == code) for code in range(len(present))]
    # Each further concept doubles the sub-bags, so the sample halves.
    budget = settings.check_patches / 2 ** max(0, len(present) - FULL_CHECKS_UP_TO_CONCEPTS)
    sizes = [min(len(group), max(FEWEST_PER_CONCEPT, round(len(group) * budget / len(used)))) for group in groups]

    def sample(*, replace: bool) -> np.ndarray:
        return np.sort(np.concatenate([random.choice(group, size, replace) for group, size in zip(groups, sizes)]))

    rows = sample(replace=False)
    shuffled = [logits if len(rows) == len(used) else logits_of(rows, codes[rows])] if settings.shuffles else []
    shuffled += [logits_of(rows, random.permutation(codes[rows])) for _ in range(settings.shuffles)]
    resampled = [logits_of(rows, codes[rows]) for rows in (sample(replace=True) for _ in range(settings.resamples))]
    return SubBagScores(
        names, logits, *(np.array(each, logits.dtype).reshape(-1, *logits.shape) for each in (shuffled, resampled))
    )


def ensemble_logits(members: Sequence[Tensor]) -> Tensor:
    """Logits whose softmax is the members' mean probability."""
    stack = torch.stack(list(members)).float()
    return stack[0] if len(stack) == 1 else stack.log_softmax(-1).logsumexp(0) - float(np.log(len(stack)))


def ensemble_relevance(ensemble: Sequence[tuple[MILModel, Tensor]], target: int) -> np.ndarray:
    return torch.stack([model.relevance(tokens, target) for model, tokens in ensemble]).mean(0).cpu().numpy()


def own_scorer(model: MILModel, tokens: Tensor) -> tuple[Scorer, Tensor]:
    return model.sub_bag_logits, tokens

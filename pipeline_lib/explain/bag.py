"""Explain any torch MIL model on one bag."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pipeline_lib.concepts.maps import NONE, SlideConcepts
from pipeline_lib.explain.alignment import Aligner, Alignment
from pipeline_lib.explain.queries import QuerySpace
from pipeline_lib.explain.scoring import own_scorer, plain_loop, score_sub_bags
from pipeline_lib.explain.tables import concept_effects, pair_effects, sub_bag_rows
from pipeline_lib.models.base import MILModel
from pipeline_lib.study.errors import StudyError
from pipeline_lib.study.settings.analysis import ExplainSettings
from pipeline_lib.tables.values import natural_order
from pipeline_lib.training.inference import tokens_of


@dataclass(frozen=True)
class Explanation:
    alignment: Alignment
    queries: pd.Series
    """Each query's correlation with the model."""
    sub_bags: pd.DataFrame
    concepts: pd.DataFrame
    """Each concept's Shapley value, and whether it is enough alone."""
    interactions: pd.DataFrame

    @property
    def rule(self) -> str | None:
        return self.alignment.rule


def explain_bag(
    model: Callable[[Tensor], Tensor],
    bag: Tensor | np.ndarray,
    concepts: Sequence[str | None],
    *,
    target: int = -1,
    names: Sequence[str] | None = None,
    settings: ExplainSettings = ExplainSettings(),
    seed: int = 0,
) -> Explanation:
    """`model` maps N × ... patches to logits. `concepts` has a name or None per patch; `names`, the whole map's."""
    if len(concepts) != len(bag):
        raise StudyError(f"{len(concepts)} concepts were given for {len(bag)} patches. Give one name or None for each.")
    given = [None if name is None else str(name) for name in concepts]
    order = list(names or natural_order(name for name in given if name is not None))
    queries = QuerySpace(order, negation=settings.negation, max_atoms=settings.max_atoms, extra=settings.queries)
    codes = np.array([NONE if name is None else order.index(name) for name in given])
    training = [module for module in model.modules() if module.training] if isinstance(model, torch.nn.Module) else []
    try:
        for module in training:  # dropout would turn the scores into noise
            module.training = False
        patches = torch.as_tensor(bag)
        if isinstance(model, MILModel):
            scorer = own_scorer(model, tokens_of(model, patches.numpy(force=True)))
        else:
            scorer = (plain_loop(model), patches)
        scores = score_sub_bags([scorer], SlideConcepts(codes, order), settings, seed=seed)
    finally:
        for module in training:
            module.training = True
    alignment = Aligner(queries, settings, target=target).align(scores)
    tables = [
        pd.DataFrame(rows(scores, target, settings.score) if scores else [])
        for rows in (sub_bag_rows, concept_effects, pair_effects)
    ]
    return Explanation(alignment, pd.Series(alignment.vector, queries.names), *tables)

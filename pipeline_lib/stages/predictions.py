"""From the folds' logits to a table of predictions."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pipeline_lib.endpoints.statistics import Answers, Statistics
from pipeline_lib.stages.fold_outputs import FoldOutput
from pipeline_lib.steps.training import Case, Split


def prediction_table(
    statistics: Statistics, cases: Mapping[str, Case], split: Split, outputs: Sequence[FoldOutput]
) -> pd.DataFrame:
    """A row per slide. Where several folds' models may speak, scores and thresholds are means, and have a `spread`."""
    folds = pd.concat([_of_fold(statistics, cases, split, fold, output) for fold, output in enumerate(outputs)])
    by_slide = folds.groupby(level=0)
    table = _described(statistics, cases, split, by_slide.mean())
    return table.assign(spread=table["slide_id"].map(by_slide[statistics.shown_score[0]].std()))


def _of_fold(
    statistics: Statistics, cases: Mapping[str, Case], split: Split, fold: int, output: FoldOutput
) -> pd.DataFrame:
    def scores(logits: Mapping[str, Any]) -> pd.DataFrame:
        answers = Answers(np.array(list(logits.values()), float), *output.scale, split.counts[fold])
        return pd.DataFrame(statistics.scores(answers), list(logits), statistics.score_columns)

    def validation() -> pd.DataFrame:
        return statistics.per_patient(_described(statistics, cases, split, scores(output.validation)))

    threshold = statistics.threshold(validation, output.scale[0]) if output.validation else output.threshold
    return scores(output.logits).assign(threshold=np.nan if threshold is None else threshold)


def _described(statistics: Statistics, cases: Mapping[str, Case], split: Split, scores: pd.DataFrame) -> pd.DataFrame:
    unknown = (None,) * len(statistics.target_columns)
    rows = [
        (
            case.slide_id,
            case.patient_id,
            split.folds[split.slides[case.follows].fold] if case.follows else None,
            *(statistics.target_cells(case.target) if case.target else unknown),
        )
        for case in map(cases.__getitem__, scores.index)
    ]
    slides = pd.DataFrame(rows, scores.index, ["slide_id", "patient_id", "fold", *statistics.target_columns])
    cohorts = [cases[slide].cohort for slide in scores.index]
    return slides.join(scores).assign(cohort=cohorts, repeat=split.repeat).reset_index(drop=True)

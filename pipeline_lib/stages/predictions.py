"""From the folds' logits to a table of predictions."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pipeline_lib.endpoints.statistics import Answers, Statistics
from pipeline_lib.stages.fold_outputs import FoldOutput
from pipeline_lib.steps.training import Case, Split


def prediction_table(
    statistics: Statistics, cases: Mapping[str, Case], split: Split, outputs: Sequence[FoldOutput]
) -> pd.DataFrame:
    """A row per slide. Where several folds' models may speak, their scores and thresholds are averaged."""
    parts = []
    for fold, output in enumerate(outputs):
        seen = {(slide.patient_id, slide.target) for slide in split.slides.values() if slide.fold != fold}
        scores = partial(_scores, statistics, output.scale, np.array([target for _, target in seen]))

        def validation(output: FoldOutput = output, scores: Any = scores) -> pd.DataFrame:
            return statistics.per_patient(_described(statistics, cases, split, scores(output.validation)))

        parts.append(scores(output.logits).assign(threshold=statistics.threshold(validation, output.scale[0])))
    return _described(statistics, cases, split, pd.concat(parts).groupby(level=0).mean())


def _scores(
    statistics: Statistics, scale: tuple[float, float], training_targets: np.ndarray, logits: Mapping[str, Any]
) -> pd.DataFrame:
    answers = Answers(np.array(list(logits.values()), float), *scale, training_targets)
    return pd.DataFrame(statistics.scores(answers), list(logits), statistics.score_columns)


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

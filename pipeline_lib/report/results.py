"""Everything that the earlier stages published, as the report's parts read it."""

from collections import defaultdict
from typing import Any

import pandas as pd
from scipy.stats import binomtest

from pipeline_lib.explain.alignment import CHANCE
from pipeline_lib.plots.colours import categorical, concept_colours
from pipeline_lib.study.manifest import Manifest
from pipeline_lib.study.plan import Plan
from pipeline_lib.study.published import read_published

MODEL_TITLES = {
    "transmil": "TransMIL",
    "protomil": "ProtoMIL",
    "abmil": "ABMIL",
    "meanpool": "Mean pooling",
    "maxpool": "Max pooling",
}


def title_of(model: str) -> str:
    return MODEL_TITLES.get(model, model)


class Results:
    def __init__(self, plan: Plan) -> None:
        self.plan, self.manifest = plan, Manifest(plan)
        self.tables: dict[str, pd.DataFrame] = defaultdict(pd.DataFrame)
        self.facts: dict[str, Any] = {}
        for stage in ("features", "concepts", "train", "explain", "cohort"):
            tables, self.facts[stage] = read_published(plan, stage)
            self.tables |= tables
        self.colours = concept_colours(self.facts["concepts"])
        self.model_colours, self.class_colours = categorical(plan.models), categorical(plan.classes)
        self.cohorts: list[str | None] = [
            None,
            *sorted({sample.cohort for sample in self.manifest.usable if sample.cohort}),
        ]

    def select(self, table: str, **wanted: Any) -> pd.DataFrame:
        """The rows with these values, where None means an empty cell."""
        rows = self.tables[table]
        for column, value in wanted.items() if len(rows) else []:
            rows = rows[rows[column].isna() if value is None else rows[column] == value]
        return rows

    def rows(self, table: str, **wanted: Any) -> list[dict[str, Any]]:
        found = self.select(table, **wanted)
        return found.astype(object).where(found.notna(), None).to_dict("records")

    def first(self, table: str, **wanted: Any) -> dict[str, Any] | None:
        return next(iter(self.rows(table, **wanted)), None)

    def rules_at_chance(self, model: str, name: str) -> bool:
        """No more slides beat their shuffles than luck allows. One small slide's test is weak; many are not."""
        tested = [row["at_chance"] for row in self.rows("rules", model=model, map=name, cohort=None)]
        passed, count = tested.count(False), len(tested) - tested.count(None)
        return count > 0 and binomtest(passed, count, CHANCE, "greater").pvalue >= CHANCE

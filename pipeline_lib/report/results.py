"""Everything that the earlier stages published, as the report's parts read it."""

from collections import defaultdict
from typing import Any

import pandas as pd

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

    def chance_share(self, model: str, name: str) -> float | None:
        """The share of slides whose rule is no better than chance, each counted by how much its prediction moves."""
        tested = self.select("rules", model=model, map=name, cohort=None).dropna(subset="at_chance")
        weights = tested["movement"].astype(float) + 1e-12
        return float(weights[tested["at_chance"].astype(bool)].sum() / weights.sum()) if len(tested) else None

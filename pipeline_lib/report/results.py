"""Everything that the earlier steps tabulated, as the report's parts read it."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from pipeline_lib.plots.colours import categorical, concept_colours
from pipeline_lib.steps.analysis import Reporting
from pipeline_lib.steps.manifest import Manifest
from pipeline_lib.tables.values import natural_order
from pipeline_lib.tables.writing import Rows, load_tables


class Results:
    def __init__(self, settings: Reporting, manifest: Manifest, tables: Iterable[Path]) -> None:
        self.settings, self.manifest = settings, manifest
        self.tables: dict[str, pd.DataFrame] = defaultdict(pd.DataFrame)
        for path in tables:
            self.tables |= load_tables(path)
        self.concepts = {name: natural_order(self.select("composition", map=name)["concept"]) for name in settings.maps}
        self.colours = concept_colours(self.concepts)
        self.model_colours, self.class_colours = categorical(settings.models), categorical(settings.classes)
        self.cohorts: list[str | None] = [None, *sorted({case.cohort for case in settings.cases if case.cohort})]
        self.slide_numbers = {slide: number for number, slide in enumerate(manifest.slides)}

    def select(self, table: str, **wanted: Any) -> pd.DataFrame:
        """The rows with these values, where None means an empty cell."""
        rows = self.tables[table]
        for column, value in wanted.items() if len(rows) else []:
            rows = rows[rows[column].isna() if value is None else rows[column] == value]
        return rows

    def rows(self, table: str, **wanted: Any) -> Rows:
        selected = self.select(table, **wanted)
        return selected.astype(object).where(selected.notna(), None).to_dict("records")

    def first(self, table: str, **wanted: Any) -> dict[str, Any] | None:
        return next(iter(self.rows(table, **wanted)), None)

    def grouping(self, model: str, name: str) -> dict[str, Any]:
        (row,) = self.rows("groupings", model=model, map=name)
        return row

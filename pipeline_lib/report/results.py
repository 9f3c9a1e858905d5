"""Everything that the earlier steps tabulated, as the report's parts read it."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from pipeline_lib.endpoints.statistics import statistics_for
from pipeline_lib.plots.colours import categorical, concept_colours
from pipeline_lib.steps.analysis import Reporting
from pipeline_lib.steps.manifest import Manifest
from pipeline_lib.study.settings.endpoints import qualified
from pipeline_lib.tables.values import natural_order
from pipeline_lib.tables.writing import Rows, Tables, load_tables, of_endpoint, stack


class Results:
    """Of the whole study."""

    def __init__(self, settings: Reporting, manifest: Manifest, tables: Tables) -> None:
        self.settings, self.manifest = settings, manifest
        self.tables: dict[str, pd.DataFrame] = defaultdict(pd.DataFrame, tables)
        self.concepts = {
            name: settings.packaged_concepts.get(name) or natural_order(self.select("composition", map=name)["concept"])
            for name in settings.maps
        }
        self.colours = concept_colours(self.concepts)
        self.model_colours = categorical(list(settings.train.models))
        self.slide_numbers = {slide: number for number, slide in enumerate(manifest.slides)}

    @classmethod
    def read(cls, settings: Reporting, manifest: Manifest, paths: Iterable[Path]) -> "Results":
        return cls(settings, manifest, {name: table for path in paths for name, table in load_tables(path).items()})

    @cached_property
    def endpoints(self) -> list["EndpointResults"]:
        return [EndpointResults(self, name) for name in self.settings.endpoints]

    @property
    def applies_package(self) -> bool:
        return self.settings.packaged_features is not None

    @property
    def explained(self) -> list["EndpointResults"]:
        return [] if self.settings.left_out else self.endpoints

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


class EndpointResults(Results):
    """Its tables hold only one endpoint's rows."""

    def __init__(self, study: Results, name: str) -> None:
        super().__init__(study.settings, study.manifest, of_endpoint(study.tables, name))
        self.name, self.endpoint = name, study.settings.endpoints[name]
        for table, rows in self.endpoint.packaged.tables.items() if self.endpoint.packaged else []:
            if rows:  # they stand where a study's own cross-validation would
                self.tables[table] = stack([pd.DataFrame(rows).assign(cohort=None), self.tables[table]])
        self.statistics = statistics_for(self.endpoint.record)
        self.class_colours = categorical(self.endpoint.classes)
        self.cohorts: list[str | None] = [None, *sorted({case.cohort for case in self.endpoint.cases if case.cohort})]

    @property
    def main_cohort(self) -> str | None:
        """The cross-validation or, with a package, the first new cohort."""
        return next(filter(None, self.cohorts), None) if self.applies_package else None

    def qualified(self, text: str, separator: str = ": ") -> str:
        return qualified(self.name, text, separator)

    def patients(self, model: str, cohort: str | None, **wanted: Any) -> pd.DataFrame:
        """Those with a target, with their scores and calls."""
        return self.statistics.with_target(self.select("calls", model=model, cohort=cohort, **wanted))

    def grouping(self, model: str, name: str) -> dict[str, Any]:
        (row,) = self.rows("groupings", model=model, map=name)
        return row

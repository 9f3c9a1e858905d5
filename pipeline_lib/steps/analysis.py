"""Settings of the steps of `explain`, `cohort` and `report`."""

from pathlib import Path
from typing import ClassVar

from pipeline_lib.steps.base import AFTER_EXPLAIN, Step
from pipeline_lib.steps.concepts import MapsStep
from pipeline_lib.steps.training import ModelsStep
from pipeline_lib.storage.records import Record
from pipeline_lib.study.settings.analysis import CohortSettings, ExplainSettings, ReportSettings
from pipeline_lib.study.settings.concepts import AnyMap
from pipeline_lib.study.settings.slides import FeatureSettings, TileSettings
from pipeline_lib.study.settings.training import TrainSettings


class ExplainStep(ModelsStep, MapsStep):
    """A step on some models and some maps. Of the section `explain`, it gets only the keys that it uses."""

    explain: ExplainSettings
    positive: str | None
    seed: int
    left_out: str = ""
    """Why trained models are not explained."""
    version: int = 4

    outdates: ClassVar[tuple[str, ...]] = AFTER_EXPLAIN

    @property
    def pairs(self) -> list[tuple[str, str]]:
        """Each model with each map."""
        return [(model, name) for model in self.trained.models for name in self.maps if not self.left_out]


class Scoring(ExplainStep):
    forced_by = frozenset({"explain"})


class Explaining(ExplainStep):
    targets: list[str]
    """The classes that get a headline."""


class Patient(Record):
    """One row for each of a patient's slides."""

    slide_id: str
    patient_id: str
    label: str | None
    site: str | None
    cohort: str | None
    time: float | None
    event: int | None
    covariates: dict[str, str]


class CohortStep(Step):
    cohort: CohortSettings
    patients: list[Patient]
    pairs: list[tuple[str, str]]
    positive: str | None
    has_survival: bool
    seed: int

    outdates = ("cohort", "report")


class Views(ExplainStep):
    classes: list[str]
    folds: list[str]
    geojson: bool

    outdates = ("views", "report")
    forced_by = frozenset({"report"})


class Reporting(ExplainStep):
    """The methods paragraph describes the whole study, so this step gets every section that shapes a result."""

    tiles: TileSettings
    features: FeatureSettings
    concepts: dict[str, AnyMap]
    train: TrainSettings
    cohort: CohortSettings
    report: ReportSettings
    classes: list[str]
    folds: list[str]
    labels: dict[str, str | None]
    """Of every slide on the sheet."""
    given_folds: bool
    given_outlines: bool
    notes: list[str]
    logs: dict[str, list[Path]]
    """The folders of each stage's logs, which hold its jobs' times."""

    outdates = ("report",)

    @property
    def models(self) -> list[str]:
        return list(self.trained.models)

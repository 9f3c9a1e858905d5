"""Settings of the steps of `explain`, `cohort`, `report` and `package`."""

from pathlib import Path
from typing import Any, ClassVar

from pipeline_lib.steps.base import AFTER_EXPLAIN, Step
from pipeline_lib.steps.concepts import MapsStep
from pipeline_lib.steps.package import Findings, PackagedFeatures
from pipeline_lib.steps.training import EachEndpoint, EndpointRecord, ModelsStep, Target
from pipeline_lib.storage.records import Record
from pipeline_lib.study.settings.analysis import CohortSettings, ExplainSettings, PackagingSettings, ReportSettings
from pipeline_lib.study.settings.base import Selection
from pipeline_lib.study.settings.concepts import AnyMap
from pipeline_lib.study.settings.slides import FeatureSettings, TileSettings
from pipeline_lib.study.settings.training import TrainSettings


class ExplainStep(ModelsStep, MapsStep):
    """A step on some models and some maps. Of the section `explain`, it gets only the keys that it uses."""

    explain: ExplainSettings
    positive: str | None
    seed: int
    version: int = 4

    outdates: ClassVar[tuple[str, ...]] = AFTER_EXPLAIN

    @property
    def pairs(self) -> list[tuple[str, str]]:
        """Each model with each map."""
        return [(model, name) for model in self.trained.models for name in self.maps]


class Scoring(ExplainStep):
    concepts: int = 0
    """How many its map is expected to have, for the cluster's request."""

    forced_by = frozenset({"explain"})


class EndpointExplaining(ExplainStep):
    targets: list[str]
    """The classes that get a headline."""
    packaged: Findings | None


class Explaining(EachEndpoint[EndpointExplaining], MapsStep):
    left_out: str
    """Why trained models are not explained."""

    outdates = AFTER_EXPLAIN


class Patient(Record):
    """One row for each of a patient's slides."""

    slide_id: str
    patient_id: str
    target: Target | None
    site: str | None
    cohort: str | None
    time: float | None
    event: int | None
    covariates: dict[str, str]


class EndpointCohort(Step):
    record: EndpointRecord
    cohort: CohortSettings
    patients: list[Patient]
    pairs: list[tuple[str, str]]
    has_survival: bool
    seed: int
    packaged: Findings | None


class CohortStep(EachEndpoint[EndpointCohort]):
    outdates = ("cohort", "report", "package")


class EndpointViews(ExplainStep):
    classes: list[str]
    folds: list[str]


class Views(EachEndpoint[EndpointViews], MapsStep):
    geojson: bool

    outdates = ("views", "report")
    forced_by = frozenset({"report"})


class EndpointReport(ExplainStep):
    left_out: str
    record: EndpointRecord
    covariates: list[str]
    folds: list[str]
    given_folds: bool
    packaged: Findings | None
    targets: dict[str, Target | None]
    """Of every slide that takes part, usable or not."""

    @property
    def models(self) -> list[str]:
        return list(self.trained.models)

    @property
    def classes(self) -> list[str]:
        return self.record.classes

    @property
    def pairs(self) -> list[tuple[str, str]]:
        return [] if self.left_out else super().pairs


class Reporting(EachEndpoint[EndpointReport], MapsStep):
    """The methods paragraph describes the whole study, so this step gets every section that shapes a result."""

    left_out: str
    seed: int
    tiles: TileSettings
    features: FeatureSettings
    concepts: dict[str, AnyMap]
    train: TrainSettings
    explain: ExplainSettings
    cohort: CohortSettings
    report: ReportSettings
    include: Selection
    exclude: Selection
    given_outlines: bool
    packaged_features: PackagedFeatures | None
    """None unless the study applies a package."""
    packaged_concepts: dict[str, list[str]]
    notes: list[str]
    logs: dict[str, list[Path]]
    """The folders of each stage's logs, which hold its jobs' times."""

    outdates = ("report",)


class EndpointPackaging(ModelsStep):
    record: EndpointRecord
    folds: list[str]
    explained_classes: list[str]


class Packaging(EachEndpoint[EndpointPackaging], MapsStep):
    fits: dict[str, str]
    config: dict[str, Any]
    """The settings that travel."""
    features: FeatureSettings | None
    """None if they are imported."""
    packaging: PackagingSettings
    synthetic: bool

    outdates = ("package",)

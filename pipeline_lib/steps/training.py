"""Settings of the steps of `train`, and the split that they store."""

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Generic, TypeVar

from pipeline_lib.steps.base import AFTER_TRAIN, FEATURE_RULES, Step
from pipeline_lib.steps.inputs import in_folder
from pipeline_lib.steps.package import Findings
from pipeline_lib.storage.files import digest
from pipeline_lib.storage.records import Record
from pipeline_lib.study.settings.endpoints import AnyEndpoint
from pipeline_lib.study.settings.training import AnyModel

MEAN_FEATURES, COVARIATES = "mean features", "covariates alone"
"""The baselines. No model's name can hold a space."""
Target = tuple[float, ...]
"""The number of a class, a time and an event, or a number."""


def with_covariates(model: str) -> str:
    return f"covariates + {model}"


class EndpointRecord(Record):
    settings: AnyEndpoint
    classes: list[str]
    """Of a risk or a number: low and high."""
    positive: str


class LabelledSlide(Record):
    slide_id: str
    key: str
    patient_id: str
    target: Target
    group: str
    """Slides of one group share a fold: those of a patient or a site, and copies of a file."""
    fold: str | None
    """From the sheet."""


class Splitting(Step):
    kind: str
    slides: list[LabelledSlide]
    classes: list[str]
    folds: list[str]
    seed: int
    version: int = 2


class SplitSlide(Record):
    patient_id: str
    label: str
    """Its class. An early event, or a value above the mean, counts as high."""
    target: Target
    fold: int


class Split(Record):
    """The fold of each cross-validated slide, in one repeat."""

    repeat: int
    kind: str
    classes: list[str]
    folds: list[str]
    slides: dict[str, SplitSlide]
    counts: list[list[int]]
    """For each fold, the patients of each class that its models learn from."""

    @cached_property
    def checksum(self) -> str:
        return digest(self)

    def folds_for(self, case: "Case") -> list[int]:
        """The fold that held the slide's patient out or, if none was trained on them, all folds."""
        return [self.slides[case.follows].fold] if case.follows else list(range(len(self.folds)))


class Training(Step):
    split: str
    model: AnyModel
    refit: bool
    patient_bags: bool
    patch_size: int
    seed: int
    version: int = 3

    forced_by = FEATURE_RULES | {"split", "train", "train_fold"}


class Case(Record):
    """A usable slide, and whose it is."""

    slide_id: str
    patient_id: str
    label: str | None
    target: Target | None
    cohort: str | None
    follows: str | None
    """The cross-validated slide whose fold it shares: itself, or one of the same patient or file."""

    @property
    def cross_validated(self) -> bool:
        return self.follows == self.slide_id


class CrossValidation(Record):
    """Names the split and the checkpoints that a step uses."""

    split: str
    folds: int
    repeats: int
    models: dict[str, str]
    """Each model's digest."""
    packaged_as: str | None = None
    """The endpoint's name, if they lie in a package and not under the results."""

    @property
    def split_folder(self) -> tuple[str, ...]:
        return ("endpoints", self.packaged_as) if self.packaged_as else ("splits", self.split)

    def model_folder(self, model: str) -> tuple[str, ...]:
        return (*self.split_folder, model) if self.packaged_as else ("models", f"{model}-{self.models[model]}")

    def splits(self, paths: Iterable[Path]) -> list[Split]:
        """Its own, from a rule's inputs."""
        return [Split.read(path) for path in in_folder(paths, *self.split_folder)]

    def checkpoints(self, paths: list[Path]) -> dict[str, list[Path]]:
        return {model: in_folder(paths, *self.model_folder(model)) for model in self.models}


class ModelsStep(Step):
    """A step that uses the trained models of one endpoint, or that endpoint's part of a step."""

    endpoint: str
    trained: CrossValidation
    cases: list[Case]
    patch_size: int

    @cached_property
    def by_id(self) -> dict[str, Case]:
        return {case.slide_id: case for case in self.cases}

    @property
    def parts(self) -> list["ModelsStep"]:
        return [self]


Part = TypeVar("Part", bound=Step)


class EachEndpoint(Step, Generic[Part]):
    """A step that goes through all endpoints, as its tables hold them all."""

    endpoints: dict[str, Part]

    @property
    def parts(self) -> list[Part]:
        return list(self.endpoints.values())


class Prediction(ModelsStep):
    patient_bags: bool

    outdates = AFTER_TRAIN


class EndpointBaselines(ModelsStep):
    covariates: list[str]
    cells: dict[str, dict[str, str]]
    """By slide and column."""
    patient_bags: bool
    refit: bool


class Baselines(EachEndpoint[EndpointBaselines]):
    outdates = AFTER_TRAIN


class EndpointEvaluation(ModelsStep):
    record: EndpointRecord
    covariates: list[str]
    subgroups: list[str]
    cells: dict[str, dict[str, str]]
    """By slide and column. They include the site."""
    grouped_by_site: bool
    seed: int
    packaged: Findings | None

    @property
    def has_others(self) -> bool:
        return not all(case.cross_validated for case in self.cases)


class Evaluation(EachEndpoint[EndpointEvaluation]):
    outdates = AFTER_TRAIN


class Shift(Step):
    slides: list[tuple[str, str, str | None]]
    """Each with its patient and its cohort."""

    outdates = ("shift", "report")

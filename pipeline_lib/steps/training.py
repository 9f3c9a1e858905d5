"""Settings of the steps of `train`, and the split that they store."""

from functools import cached_property

from pipeline_lib.steps.base import AFTER_TRAIN, FEATURE_RULES, Step
from pipeline_lib.storage.files import digest
from pipeline_lib.storage.records import Record
from pipeline_lib.study.settings.training import AnyModel


class LabelledSlide(Record):
    slide_id: str
    key: str
    patient_id: str
    label: str
    group: str
    """Slides of one group share a fold: those of a patient or a site, and copies of a file."""
    fold: str | None
    """From the sheet."""


class Splitting(Step):
    slides: list[LabelledSlide]
    classes: list[str]
    folds: list[str]
    seed: int


class SplitSlide(Record):
    patient_id: str
    label: str
    fold: int


class Split(Record):
    """The fold of each cross-validated slide, in one repeat."""

    repeat: int
    classes: list[str]
    folds: list[str]
    slides: dict[str, SplitSlide]

    @cached_property
    def checksum(self) -> str:
        return digest(self)


class Training(Step):
    split: str
    model: AnyModel
    refit: bool
    patient_bags: bool
    patch_size: int
    seed: int
    version: int = 2

    forced_by = FEATURE_RULES | {"split", "train", "train_fold"}


class Case(Record):
    """A usable slide, and whose it is."""

    slide_id: str
    patient_id: str
    label: str | None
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


class ModelsStep(Step):
    """A step that uses trained models."""

    trained: CrossValidation
    cases: list[Case]
    patch_size: int

    @cached_property
    def by_id(self) -> dict[str, Case]:
        return {case.slide_id: case for case in self.cases}


class Prediction(ModelsStep):
    patient_bags: bool

    outdates = AFTER_TRAIN


class Evaluation(ModelsStep):
    positive: str | None
    sites: dict[str, str | None]
    grouped_by_site: bool
    seed: int

    outdates = AFTER_TRAIN

    @property
    def has_others(self) -> bool:
        return not all(case.cross_validated for case in self.cases)

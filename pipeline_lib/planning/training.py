"""Plan the steps of `train`."""

from pipeline_lib.planning.slides import SlidePlan
from pipeline_lib.steps.base import Step
from pipeline_lib.steps.training import (
    Case,
    CrossValidation,
    Evaluation,
    LabelledSlide,
    Prediction,
    Splitting,
    Training,
)
from pipeline_lib.study.patients import Groups, grouped, linked
from pipeline_lib.study.samples import Sample
from pipeline_lib.study.validation import classes_of, positive_class
from pipeline_lib.tables.values import natural_order


class TrainingPlan:
    """`people` groups the sheet's slides by patient and by file."""

    def __init__(self, slides: SlidePlan, usable: list[Sample], people: Groups) -> None:
        config, train = slides.config, slides.config.train
        self.slides, self.usable, self.people = slides, usable, people
        self.labelled = {sample.slide_id: sample for sample in usable if sample.cross_validated}
        self.classes = classes_of(slides.samples)
        self.positive = positive_class(config, self.classes)
        self.given_folds = natural_order(
            sample.fold for sample in slides.samples if sample.fold and sample.cross_validated
        )
        self.folds = self.given_folds or [str(fold) for fold in range(train.folds)]
        self.cases = self._cases()
        self.steps: dict[str, Step] = {}

        split = self.splitting = Splitting(
            slides=self._labelled_slides(), classes=self.classes, folds=self.folds, seed=config.seed
        )
        self.steps[f"splits/{split.digest}"] = split
        digests = {}
        for name, model in train.models.items() if self.classes else []:
            training = Training(
                split=split.digest,
                model=model,
                refit=train.refit,
                patient_bags=train.bags == "patient",
                patch_size=config.tiles.size,
                seed=config.seed,
            )
            digests[name] = training.digest
            self.steps[f"models/{name}-{training.digest}"] = training
        self.trained = CrossValidation(split=split.digest, folds=len(self.folds), repeats=train.repeats, models=digests)
        for name in digests:
            self.steps[f"predictions/{name}"] = Prediction(
                upstream=[slides.gathering.digest],
                trained=self.trained.model_copy(update={"models": {name: digests[name]}}),
                cases=self.cases,
                patch_size=config.tiles.size,
                patient_bags=train.bags == "patient",
            )
        self.steps["steps/train"] = Evaluation(
            upstream=[slides.gathering.digest],
            trained=self.trained,
            cases=self.cases,
            patch_size=config.tiles.size,
            positive=self.positive,
            sites={sample.slide_id: sample.site for sample in usable},
            grouped_by_site=train.group_by == "site",
            seed=config.seed,
        )

    def _cases(self) -> list[Case]:
        follows: dict[str, str | None] = {}
        for slides in self.people:
            first = next((sample.slide_id for sample in slides if sample.slide_id in self.labelled), None)
            follows |= {sample.slide_id: first for sample in slides}
        return [
            Case(
                slide_id=sample.slide_id,
                patient_id=sample.patient_id,
                label=sample.label,
                cohort=sample.cohort,
                follows=sample.slide_id if sample.cross_validated else follows[sample.slide_id],
            )
            for sample in self.usable
        ]

    def _labelled_slides(self) -> list[LabelledSlide]:
        column = "site" if self.slides.config.train.group_by == "site" else "patient_id"
        group_of: dict[str, str] = {}
        for slides in linked(self.people, grouped(self.labelled.values(), column)):
            members = [sample for sample in slides if sample.slide_id in self.labelled]
            name = min((getattr(sample, column) for sample in members), default="")
            group_of |= {sample.slide_id: name for sample in members}
        return [
            LabelledSlide(
                slide_id=slide,
                key=self.slides.content_key(slide),
                patient_id=sample.patient_id,
                label=sample.label,
                group=group_of[slide],
                fold=sample.fold,
            )
            for slide, sample in self.labelled.items()
        ]

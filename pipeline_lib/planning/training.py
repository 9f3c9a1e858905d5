"""Plan the steps of `train`."""

from collections.abc import Collection, Mapping, Set
from typing import Any

from pipeline_lib.planning.slides import SlidePlan
from pipeline_lib.steps.base import Step
from pipeline_lib.steps.package import Findings, Package
from pipeline_lib.steps.slides import Labels
from pipeline_lib.steps.training import (
    Baselines,
    Case,
    CrossValidation,
    EndpointBaselines,
    EndpointEvaluation,
    EndpointRecord,
    Evaluation,
    LabelledSlide,
    Prediction,
    Shift,
    Splitting,
    Training,
)
from pipeline_lib.storage.files import digest
from pipeline_lib.study.endpoints import Endpoint
from pipeline_lib.study.errors import refuse
from pipeline_lib.study.patients import Groups, grouped, leaks_through_copies, linked
from pipeline_lib.tables.values import natural_order


class TrainingPlan:
    """`people` groups the sheet's slides by patient and by file."""

    def __init__(self, slides: SlidePlan, endpoints: Mapping[str, Endpoint], failed: Set[str], people: Groups) -> None:
        self.slides = slides
        self.endpoints = {name: EndpointPlan(slides, endpoint, failed, people) for name, endpoint in endpoints.items()}
        self.steps = {folder: step for plan in self.endpoints.values() for folder, step in plan.steps.items()}
        upstream, plans = [slides.gathering.digest], self.endpoints.items()
        if slides.package:
            usable = [
                (each.slide_id, each.patient_id, each.cohort) for each in slides.samples if each.slide_id not in failed
            ]
            self.steps["steps/shift"] = Shift(
                upstream=[*upstream, *slides.package.checksums_under("shift")], slides=usable
            )
        else:
            baselines = {name: plan.baselines() for name, plan in plans}
            self.steps["steps/baselines"] = Baselines(upstream=upstream, endpoints=baselines)
        self.steps["steps/train"] = Evaluation(
            upstream=upstream, endpoints={name: plan.evaluation() for name, plan in plans}
        )


class EndpointPlan:
    """Its digests hold nothing of other endpoints, nor its own name. So adding or renaming one retrains no model."""

    def __init__(self, slides: SlidePlan, endpoint: Endpoint, failed: Set[str], people: Groups) -> None:
        config, train = slides.config, slides.config.train
        self.slides, self.config, self.endpoint = slides, config, endpoint
        self.record = EndpointRecord(
            settings=endpoint.settings, classes=endpoint.classes, positive=str(endpoint.positive)
        )
        taking_part = {sample.slide_id: sample for sample in endpoint.samples}
        self.people = [
            members
            for group in people
            if (members := [taking_part[sample.slide_id] for sample in group if sample.slide_id in taking_part])
        ]
        refuse(leaks_through_copies(self.people))
        self.usable = [sample for sample in endpoint.samples if sample.slide_id not in failed]
        self.labelled = {sample.slide_id: sample for sample in self.usable if sample.cross_validated}
        self.given_folds = natural_order(sample.fold for sample in endpoint.cross_validated if sample.fold)
        self.folds = self.given_folds or [str(fold) for fold in range(train.folds)]
        self.cases = self._cases()
        self.steps: dict[str, Step] = {}
        self.splitting: Splitting | None = None
        self.trained = self._from_package(slides.package) if slides.package else self._to_train()
        for name in train.models:
            self.steps[f"predictions/{endpoint.name}/{name}"] = Prediction(
                **self.using([name]), upstream=[slides.gathering.digest], patient_bags=train.bags == "patient"
            )

    def _to_train(self) -> CrossValidation:
        config, train, digests = self.config, self.config.train, {}
        split = self.splitting = Splitting(
            kind=self.endpoint.settings.kind,
            slides=self._labelled_slides(),
            classes=self.endpoint.classes,
            folds=self.folds,
            seed=config.seed,
        )
        self.steps[f"splits/{split.digest}"] = split
        for name, model in train.models.items():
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
        return CrossValidation(split=split.digest, folds=len(self.folds), repeats=train.repeats, models=digests)

    def _from_package(self, package: Package) -> CrossValidation:
        name, train = self.endpoint.name, self.config.train
        self.folds = [str(fold) for fold in range(package.folds[name])]
        return CrossValidation(
            split=digest(package.checksums_under(f"endpoints/{name}/repeat")),
            folds=len(self.folds),
            repeats=train.repeats,
            models={model: digest(package.checksums_under(f"endpoints/{name}/{model}/")) for model in train.models},
            packaged_as=name,
        )

    def packaged(self, *tables: str, clusters: bool = False) -> Findings | None:
        package = self.slides.package
        return package.endpoints[self.endpoint.name].only(*tables, clusters=clusters) if package else None

    def using(self, models: Collection[str], **changes: Any) -> dict[str, Any]:
        """What every step gets that uses these models."""
        digests = {model: self.trained.models[model] for model in models}
        return {
            "endpoint": self.endpoint.name,
            "trained": self.trained.model_copy(update={"models": digests, **changes}),
            "cases": self.cases,
            "patch_size": self.config.tiles.size,
        }

    def _cells(self, columns: list[str]) -> dict[str, dict[str, str]]:
        cells = ({"site": sample.site, **sample.extra} for sample in self.usable)
        return {
            sample.slide_id: {column: text for column in columns if (text := known.get(column))}
            for sample, known in zip(self.usable, cells)
        }

    def baselines(self) -> EndpointBaselines:
        return EndpointBaselines(
            **self.using([]),
            covariates=self.covariates,
            cells=self._cells(self.covariates),
            patient_bags=self.config.train.bags == "patient",
            refit=self.config.train.refit,
        )

    @property
    def covariates(self) -> list[str]:
        """Those that any cross-validated slide has a value in or, with a package, any slide."""
        slides = self.labelled.values() or self.usable
        return [column for column in self.endpoint.covariates if any(column in slide.extra for slide in slides)]

    def evaluation(self) -> EndpointEvaluation:
        has_sites = any(sample.site for sample in self.usable)
        subgroups = list(dict.fromkeys(["site"] * has_sites + self.config.subgroups))
        return EndpointEvaluation(
            **self.using(self.trained.models),
            record=self.record,
            covariates=self.covariates,
            subgroups=subgroups,
            cells=self._cells([*self.covariates, *subgroups]),
            grouped_by_site=self.config.train.group_by == "site",
            seed=self.config.seed,
            packaged=self.packaged(),
        )

    def labels(self) -> Labels:
        return Labels(
            description=list(self.endpoint.description()),
            splitting=self.splitting,
            sites={sample.slide_id: sample.site for sample in self.usable},
            grouped_by_site=self.config.train.group_by == "site",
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
                target=sample.target,
                cohort=sample.cohort,
                follows=sample.slide_id if sample.cross_validated else follows[sample.slide_id],
            )
            for sample in self.usable
        ]

    def _labelled_slides(self) -> list[LabelledSlide]:
        column = "site" if self.config.train.group_by == "site" else "patient_id"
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
                target=sample.target,
                group=group_of[slide],
                fold=sample.fold,
            )
            for slide, sample in self.labelled.items()
        ]

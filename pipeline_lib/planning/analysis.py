"""Plan the steps of `explain`, `cohort` and `report`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

from pipeline_lib.planning.concepts import ConceptPlan
from pipeline_lib.planning.package import packaging_step
from pipeline_lib.planning.training import EndpointPlan, TrainingPlan
from pipeline_lib.steps.analysis import (
    CohortStep,
    EndpointCohort,
    EndpointExplaining,
    EndpointReport,
    EndpointViews,
    Explaining,
    ExplainStep,
    Patient,
    Reporting,
    Scoring,
    Views,
)
from pipeline_lib.steps.base import Step
from pipeline_lib.steps.package import HEADLINE_TABLES
from pipeline_lib.study.endpoints import has_survival
from pipeline_lib.study.settings.analysis import ExplainSettings
from pipeline_lib.tables.values import named

AnyStep = TypeVar("AnyStep", bound=ExplainStep)
ONE_VECTOR = "each slide has one vector, so there are no parts of it to take away"
LOGGED_UNDER = {
    "concepts": ("fits/", "concepts/", "batches/cells/", "steps/concepts", "steps/overlays"),
    "train": ("splits/", "models/", "predictions/", "steps/baselines", "steps/shift", "steps/train"),
    "explain": ("sub_bags/", "heatmaps/", "audits/", "steps/explain"),
    "cohort": ("steps/cohort",),
}


class AnalysisPlan:
    def __init__(
        self, concepts: ConceptPlan, training: TrainingPlan, slide_table: Step, notes: list[str], *, largest_bag: int
    ) -> None:
        self.concepts, self.training, self.config = concepts, training, concepts.config
        package = training.slides.package
        one_vector = not package.explained if package else largest_bag == 1
        self.left_out = ONE_VECTOR if one_vector and training.endpoints else ""
        self.explained = {} if self.left_out else training.endpoints
        self.models, self.maps = list(self.config.train.models), list(self.config.concepts)
        self.steps = concepts.steps | training.steps | {"steps/features": slide_table}
        self.steps["steps/explain"] = Explaining(
            upstream=self._digests("steps/train"),
            endpoints={name: self._add_explain(plan) for name, plan in self.explained.items()},
            maps=self.maps,
            shards=concepts.shards,
            left_out=self.left_out,
        )
        self.steps["steps/cohort"] = CohortStep(
            upstream=self._digests("steps/explain"),
            endpoints={name: self._cohort(plan) for name, plan in training.endpoints.items()},
        )
        self._add_report(notes)
        if training.endpoints and not training.slides.package:
            self.steps["steps/package"] = packaging_step(training, concepts, self._digests("steps/cohort"))

    def _digests(self, *folders: str) -> list[str]:
        return [self.training.slides.gathering.digest, *(self.steps[folder].digest for folder in folders)]

    def _step(
        self,
        kind: type[AnyStep],
        plan: EndpointPlan,
        models: list[str],
        maps: list[str],
        explain: ExplainSettings,
        *,
        after: Iterable[str] = (),
        **own: Any,
    ) -> AnyStep:
        """`after` names the steps that make its inputs, beside the models and the maps."""
        shared = plan.using(models, repeats=1) | {
            "upstream": self._digests(*after, *(f"concepts/{name}" for name in maps)),
            "maps": maps,
            "shards": self.concepts.shards,
            "explain": explain,
            "positive": plan.record.positive,
            "seed": self.config.seed,
        }
        return kind(**shared | own)

    def _add_explain(self, plan: EndpointPlan) -> EndpointExplaining:
        explain, audits = self.config.explain, []
        dropping = explain.with_only("faithfulness_slides")
        checks = explain.with_only("shuffles", "resamples", "check_patches")
        transfers = explain.with_only() if self.training.slides.package else explain.with_only("benign", "transfers")
        for model in self.models:
            folder = f"{plan.endpoint.name}/{model}"
            self.steps[f"heatmaps/{folder}"] = self._step(Scoring, plan, [model], [], dropping)
            for name in self.maps:
                scored = [f"heatmaps/{folder}", f"sub_bags/{folder}/{name}"]
                self.steps[scored[1]] = self._step(
                    Scoring,
                    plan,
                    [model],
                    [name],
                    checks,
                    positive=None,
                    concepts=self.config.concepts[name].expected_concepts,
                )
                audits.append(f"audits/{folder}/{name}")
                self.steps[audits[-1]] = self._step(ExplainStep, plan, [model], [name], transfers, after=scored)
        targets = plan.endpoint.explained_classes
        return self._step(
            EndpointExplaining,
            plan,
            self.models,
            self.maps,
            explain,
            after=audits,
            targets=targets,
            packaged=plan.packaged(*HEADLINE_TABLES),
        )

    def _cohort(self, plan: EndpointPlan) -> EndpointCohort:
        cohort = self.config.cohort
        patients = [
            Patient(
                slide_id=sample.slide_id,
                patient_id=sample.patient_id,
                target=sample.target,
                site=sample.site,
                cohort=sample.cohort,
                time=sample.time,
                event=sample.event,
                covariates=sample.extra,
            )
            for sample in plan.usable
        ]
        own = {"only": named(cohort.only, plan.record.classes), "adjust": plan.endpoint.covariates}
        return EndpointCohort(
            record=plan.record,
            cohort=cohort.model_copy(update=own),
            patients=patients,
            pairs=[(model, name) for model in self.models for name in self.maps if not self.left_out],
            has_survival=has_survival(plan.endpoint.samples),
            seed=self.config.seed,
            packaged=plan.packaged("cluster_rules", clusters=True),
        )

    def _add_report(self, notes: list[str]) -> None:
        config, models, maps, score = self.config, self.models, self.maps, self.config.explain.with_only("score")
        self.steps["steps/views"] = Views(
            upstream=self._digests("steps/explain", *(f"concepts/{name}" for name in maps)),
            endpoints={
                name: self._step(
                    EndpointViews, plan, models, maps, score, classes=plan.record.classes, folds=plan.folds
                )
                for name, plan in self.explained.items()
            },
            maps=maps,
            shards=self.concepts.shards,
            geojson=config.report.geojson,
        )
        package = self.training.slides.package
        logs = {
            stage: [Path(config.results, "logs", folder) for folder in self.steps if folder.startswith(starts)]
            for stage, starts in LOGGED_UNDER.items()
        }
        endpoints = {
            name: self._step(
                EndpointReport,
                plan,
                models,
                maps,
                config.explain,
                left_out=self.left_out,
                record=plan.record,
                covariates=plan.covariates,
                folds=plan.folds,
                given_folds=bool(plan.given_folds),
                packaged=plan.packaged("counts", "metrics", "baselines", "sites", "shortcuts", "prototypes"),
                targets={sample.slide_id: sample.target for sample in plan.endpoint.samples},
            )
            for name, plan in self.training.endpoints.items()
        }
        self.steps["steps/report"] = Reporting(
            upstream=self._digests(
                *(f"steps/{name}" for name in ("features", "overlays", "train", "cohort", "views")),
                *["steps/shift"] * bool(package),
            ),
            endpoints=endpoints,
            maps=maps,
            shards=self.concepts.shards,
            left_out=self.left_out,
            seed=config.seed,
            tiles=config.tiles,
            features=config.features.recipe(),
            concepts=config.concepts,
            train=config.train,
            explain=config.explain,
            cohort=config.cohort,
            report=config.report,
            include=config.include,
            exclude=config.exclude,
            given_outlines=any({"mask", "exclude"} & sample.files.keys() for sample in self.concepts.usable),
            packaged_features=package.features if package else None,
            packaged_concepts=package.concepts if package else {},
            notes=notes,
            logs=logs,
        )

"""Plan the steps of `explain`, `cohort` and `report`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

from pipeline_lib.planning.concepts import ConceptPlan
from pipeline_lib.planning.training import TrainingPlan
from pipeline_lib.steps.analysis import CohortStep, Explaining, ExplainStep, Patient, Reporting, Scoring, Views
from pipeline_lib.steps.base import Step
from pipeline_lib.study.settings.analysis import ExplainSettings
from pipeline_lib.study.validation import class_named, has_survival

AnyStep = TypeVar("AnyStep", bound=ExplainStep)
ONE_VECTOR = "each slide has one vector, so there are no parts of it to take away"
LOGGED_UNDER = {
    "concepts": ("fits/", "concepts/", "batches/cells/", "steps/concepts", "steps/overlays"),
    "train": ("splits/", "models/", "predictions/", "steps/train"),
    "explain": ("sub_bags/", "heatmaps/", "audits/", "steps/explain"),
    "cohort": ("steps/cohort",),
}


class AnalysisPlan:
    def __init__(
        self, concepts: ConceptPlan, training: TrainingPlan, slide_table: Step, notes: list[str], *, largest_bag: int
    ) -> None:
        self.concepts, self.training, self.config = concepts, training, concepts.config
        self.left_out = ONE_VECTOR if largest_bag == 1 and training.trained.models else ""
        self.models = [] if self.left_out else list(training.trained.models)
        """Those to explain."""
        self.maps = list(self.config.concepts)
        self.steps = concepts.steps | training.steps | {"steps/features": slide_table}
        self._add_explain()
        self._add_cohort()
        self._add_report(notes)

    def _step(
        self,
        kind: type[AnyStep],
        models: list[str],
        maps: list[str],
        explain: ExplainSettings,
        *,
        after: Iterable[str] = (),
        **own: Any,
    ) -> AnyStep:
        """`after` names the steps that make its inputs, beside the models and the maps."""
        training, after = self.training, [*after, *(f"concepts/{name}" for name in maps)]
        digests = {model: training.trained.models[model] for model in models}
        shared = {
            "upstream": [training.slides.gathering.digest, *(self.steps[folder].digest for folder in after)],
            "trained": training.trained.model_copy(update={"models": digests, "repeats": 1}),
            "cases": training.cases,
            "patch_size": self.config.tiles.size,
            "maps": maps,
            "shards": self.concepts.shards,
            "explain": explain,
            "positive": training.positive,
            "seed": self.config.seed,
            "left_out": self.left_out,
        }
        return kind(**shared | own)

    def _add_explain(self) -> None:
        explain, audits = self.config.explain, []
        for model in self.models:
            self.steps[f"heatmaps/{model}"] = self._step(Scoring, [model], [], explain.with_only("faithfulness_slides"))
            for name in self.maps:
                checks = explain.with_only("shuffles", "resamples", "check_patches")
                self.steps[f"sub_bags/{model}/{name}"] = self._step(Scoring, [model], [name], checks, positive=None)
                audits.append(f"audits/{model}/{name}")
                scored = [f"heatmaps/{model}", f"sub_bags/{model}/{name}"]
                transfers = explain.with_only("benign", "transfers")
                self.steps[audits[-1]] = self._step(ExplainStep, [model], [name], transfers, after=scored)
        classes, positive = self.training.classes, self.training.positive
        every_class = len(classes) > 2 and self.config.positive is None
        self.steps["steps/explain"] = self._step(
            Explaining,
            self.models,
            self.maps,
            explain,
            after=[*audits, "steps/train"],
            targets=[name for name in classes if every_class or name == positive],
        )

    def _add_cohort(self) -> None:
        training, cohort = self.training, self.config.cohort
        patients = [
            Patient(
                slide_id=sample.slide_id,
                patient_id=sample.patient_id,
                label=sample.label,
                site=sample.site,
                cohort=sample.cohort,
                time=sample.time,
                event=sample.event,
                covariates=sample.extra,
            )
            for sample in training.usable
        ]
        self.steps["steps/cohort"] = CohortStep(
            upstream=[self.steps["steps/explain"].digest],
            cohort=cohort.model_copy(update={"only": cohort.only and class_named(cohort.only, training.classes)}),
            patients=patients,
            pairs=[(model, name) for model in self.models for name in self.maps],
            positive=training.positive,
            has_survival=has_survival(training.slides.samples),
            seed=self.config.seed,
        )

    def _add_report(self, notes: list[str]) -> None:
        config, training, samples = self.config, self.training, self.training.slides.samples
        self.steps["steps/views"] = self._step(
            Views,
            self.models,
            self.maps,
            config.explain.with_only("score"),
            after=["steps/explain"],
            classes=training.classes,
            folds=training.folds,
            geojson=config.report.geojson,
        )
        logs = {
            stage: [Path(config.results, "logs", folder) for folder in self.steps if folder.startswith(starts)]
            for stage, starts in LOGGED_UNDER.items()
        }
        self.steps["steps/report"] = self._step(
            Reporting,
            list(training.trained.models),
            self.maps,
            config.explain,
            after=[f"steps/{name}" for name in ("features", "overlays", "train", "cohort", "views")],
            tiles=config.tiles,
            features=config.features.recipe(),
            concepts=config.concepts,
            train=config.train,
            cohort=config.cohort,
            report=config.report,
            classes=training.classes,
            folds=training.folds,
            labels={sample.slide_id: sample.label for sample in samples},
            given_folds=bool(training.given_folds),
            given_outlines=any({"mask", "exclude"} & sample.files.keys() for sample in training.usable),
            notes=notes,
            logs=logs,
        )

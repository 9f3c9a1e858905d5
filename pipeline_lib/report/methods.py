"""A methods paragraph from the settings actually used, with its references, versions and times."""

import platform
from importlib.metadata import version

from pipeline_lib import __version__
from pipeline_lib.features.backbones import backbone_for
from pipeline_lib.report.results import EndpointResults, Results
from pipeline_lib.study.settings.base import Selection
from pipeline_lib.study.settings.training import title_of

REFERENCES = {
    "transmil": (
        "Shao et al. TransMIL: transformer based correlated multiple instance learning for whole slide image"
        " classification. NeurIPS 2021."
    ),
    "protomil": (
        "Rymarczyk et al. ProtoMIL: multiple instance learning with prototypical parts for fine-grained"
        " interpretability. arXiv:2108.10612, 2021."
    ),
    "abmil": "Ilse, Tomczak and Welling. Attention-based deep multiple instance learning. ICML 2018.",
    "symb": (
        "Symb-xMIL: symbolic explanations for multiple instance learning in digital pathology. arXiv:2606.06224, 2026."
    ),
    "xmil": (
        "Hense et al. xMIL: insightful explanations for multiple instance learning in histopathology. NeurIPS 2024."
    ),
    "lifelines": "Davidson-Pilon. lifelines: survival analysis in Python. Journal of Open Source Software, 2019.",
    "macenko": "Macenko et al. A method for normalizing histology slides for quantitative analysis. ISBI 2009.",
}
PACKAGES = ("torch", "timm", "openslide-python", "numpy", "scikit-learn", "lifelines")
SOURCES = {
    "annotations": "outlined regions",
    "cells": "the most frequent class of detected cell",
    "cell_classifier": "the most frequent class of cell, found by a detector trained on the labelled nuclei",
    "classifier": "a logistic regression on the features, trained on the annotated slides",
    "clusters": "k-means clusters of the features, fitted without labels",
    "table": "a given table",
    "regions": "tumour, border and non-tumour regions of another map",
    "combine": "pairs of concepts from two other maps",
}
SCORES = {"log_odds": "log-odds", "logit": "logit", "probability": "probability"}


def _selection(include: Selection, exclude: Selection) -> str:
    sentences = [
        f"Only cases whose “{column}” is {' or '.join(values)} took part. " for column, values in include.items()
    ]
    sentences += [
        f"Cases whose “{column}” is {' or '.join(values)} were left out. " for column, values in exclude.items()
    ]
    return "".join(sentences)


class Methods:
    def __init__(self, results: Results) -> None:
        self.results, self.settings, self.manifest = results, results.settings, results.manifest
        self.references: list[str] = []
        parts = [self._features(), *([self._concepts()] if self.settings.concepts else [])]
        if results.applies_package:
            parts.append(self._package())
        elif results.endpoints:
            parts += [self._training(), *map(self._endpoint, results.endpoints), self._baselines()]
            parts += [self._explaining(), self._headlines(), self._cohort()] if results.explained else []
        self.paragraphs = [*parts, f"The analysis used SlideLogic {__version__} with seed {self.settings.seed}."]

    def _cite(self, key: str) -> str:
        if key not in REFERENCES:
            return ""
        if REFERENCES[key] not in self.references:
            self.references.append(REFERENCES[key])
        return f" [{self.references.index(REFERENCES[key]) + 1}]"

    def _features(self) -> str:
        tiles, features, usable = (
            self.settings.tiles,
            self.manifest.features,
            self.results.select("slides", status="ok"),
        )
        text = (
            f"Of {len(self.manifest.slides)} {'synthetic ' * self.settings.report.synthetic}slides, {len(usable)} from"
            f" {usable['patient_id'].nunique()} patients were analysed. "
        ) + _selection(self.settings.include, self.settings.exclude)
        if self.manifest.imported:
            return text + (
                f"Patch features of {features.width} dimensions were imported"
                f" ({features.backbone or 'backbone not recorded'})."
            )
        if tiles.centre == "cells":
            text += "Patches were centred on the given cells"
        elif tiles.segment:
            threshold = "a fixed" if tiles.threshold else "Otsu’s"
            text += (
                f"Tissue was found by {threshold} threshold on its colour difference from the"
                f" glass{', pen marks were removed' * tiles.remove_pen}"
                f"{', regions out of focus were removed' * (tiles.remove_blur and self._judged_focus())}"
            )
            text += f", and patches with at least {tiles.min_tissue:.0%} tissue were kept"
        else:
            text += "Whole images were divided into patches"
        text += f" ({tiles.size} px at {tiles.mpp:g} µm/px, {tiles.overlap:.0%} overlap). "
        text += "Colours were converted to sRGB by each slide’s profile. " * self.settings.features.colour_profile
        text += "Given masks and exclusions were applied. " * self.settings.given_outlines
        text += (
            f"Stain was normalised per slide{self._cite('macenko')}. "
            if self.settings.features.stain == "macenko"
            else ""
        )
        weights = f"{features.repository or features.backbone}, revision {str(features.weight_revision)[:19]}"
        return text + f"A frozen backbone ({weights}; {features.precision}) gave {features.width} features per patch."

    def _judged_focus(self) -> bool:
        """Masks of release 0.1.0 did not."""
        return all(
            record.tiles and "blur" in record.tiles.rejected
            for record in self.manifest.slides.values()
            if record.status == "ok"
        )

    def _concepts(self) -> str:
        maps = [
            f"“{name}” ({', '.join(self.results.concepts[name])}) from {SOURCES[own.source]}"
            for name, own in self.settings.concepts.items()
        ]
        return f"Patches were assigned to concepts in the map {'; and in the map '.join(maps)}."

    def _package(self) -> str:
        train, endpoints = self.settings.train, self.results.endpoints
        models = " and ".join(f"{title_of(own.kind)}{self._cite(own.kind)}" for own in train.models.values())
        tasks = "; and to ".join(
            f"{each.statistics.task}, on {each.statistics.describe_counts(each.rows('counts'))}" for each in endpoints
        )
        explained = (
            f" Slides were explained with Symb-xMIL{self._cite('symb')}. Fidelity is the balanced agreement of the"
            " package’s headline rule with the models’ calls, and patients joined the nearest of its clusters."
        ) * any(each.endpoint.pairs for each in endpoints)
        shift = (
            " A slide counted as unlike the training slides if the Mahalanobis distance of its mean features lay more"
            " than 1.9 robust standard deviations above that of held-out training patients, on a logarithmic scale."
        ) * bool(self.results.rows("shift"))
        return (
            f"We applied a package of {models} models, which another study had trained to {tasks}. Nothing was fitted"
            " to the new slides. A prediction is the mean of the folds’ models, and calls used the package’s"
            f" thresholds. Metrics are per patient, with 95 % intervals.{explained}{shift}"
        )

    def _training(self) -> str:
        train, descriptions = self.settings.train, []
        for name, own in train.models.items():
            details = [
                f"{own.optimizer.upper().replace('ADAM', 'Adam')} at {own.learning_rate:g}",
                f"at most {own.epochs} epochs",
            ]
            details += [f"{own.attention} attention{', PPEG' * own.ppeg}"] if own.kind == "transmil" else []
            details += (
                [f"{own.prototypes} prototypes per class, up to {own.prune:.0%} pruned"]
                if own.kind == "protomil"
                else []
            )
            details += [f"on {own.instances}"] * (own.instances != "vectors") + [
                f"{', '.join(own.search)} searched per fold"
            ] * bool(own.search)
            descriptions.append(
                f"{title_of(own.kind)}{f' as “{name}”' * (name != own.kind)}{self._cite(own.kind)}"
                f" ({'; '.join(details)})"
            )
        endpoints = self.settings.parts
        split = "given" if endpoints[0].given_folds else "stratified"
        external = " External cohorts were predicted by the mean of the folds’ models." * (
            any(len(results.cohorts) > 1 for results in self.results.endpoints)
        )
        refitted = self.results.tables["folds"]["refitted"]
        refit = (
            " The chosen schedule was then repeated on the training and validation folds together. That model was kept"
            f" unless its loss on the validation fold rose ({refitted.sum()} of {len(refitted)} were kept)."
        ) * train.refit
        paths = self.results.tables["folds"]["linear_path"]
        linear = (
            " Each network was averaged with a ridge model of the bag’s mean features, unless that raised its"
            f" validation loss ({paths.sum()} of {len(paths)} were averaged)."
        ) * bool(paths.any())
        return (
            f"We trained {' and '.join(descriptions)} on one bag per {train.bags} in {len(endpoints[0].folds)} {split}"
            f" folds grouped by {train.group_by}{f', repeated {train.repeats} times' * (train.repeats > 1)}. Each fold"
            f" was tested once; the next one alone chose the epochs and a calibration temperature.{refit}{linear}"
            f"{external} Metrics are per patient."
        )

    def _endpoint(self, results: EndpointResults) -> str:
        statistics, settings = results.statistics, results.endpoint.record.settings
        return results.qualified(
            f"The models were trained to {statistics.task}. {_selection(settings.include, settings.exclude)}"
            f"{statistics.method}"
        )

    def _baselines(self) -> str:
        covariates = (
            " A second used the covariates alone, with missing values at the training mean, and was combined with each"
            " model by weights fitted on the validation fold."
        ) * any(part.covariates for part in self.settings.parts)
        return (
            "As a baseline, a ridge model of each bag’s mean features was fitted on the same folds, with its penalty"
            f" chosen on the validation fold.{covariates} Models were compared on 1,000 paired bootstrap resamples of"
            " patients, with the variance doubled for cross-validation and Holm’s correction. For subgroups, scores"
            " were standardised within each fold and pooled."
        )

    def _explaining(self) -> str:
        explain = self.settings.explain
        values = f"{'Harsanyi dividends of the ' * (explain.method == 'harsanyi')}{SCORES[explain.score]}"
        given = f", and {len(explain.queries)} given ones" if explain.queries else ""
        return (
            f"Each slide was explained by the model that held it out, with Symb-xMIL{self._cite('symb')}: the {values}"
            f" of the explained class on every sub-bag of concepts was correlated with logical queries of up to"
            f" {explain.max_atoms} concepts, {'with' if explain.negation else 'without'} negation{given}. Empty"
            f" sub-bags were {'left out' if explain.absent == 'drop' else 'scored 0'}. In the cohort, slides counted"
            f" {'by the range of their sub-bags’ probabilities' if explain.weighting == 'movement' else 'equally'}."
            f" Each slide’s rule was checked against {explain.shuffles} shuffles of the concepts and"
            f" {explain.resamples} resamples of the patches. Heatmaps show layer-wise relevance{self._cite('xmil')} or,"
            " for pooling models, exact contributions."
        )

    def _headlines(self) -> str:
        text = (
            "A model got a headline rule only if its main figure’s interval lay above chance. The headline was the"
            " simplest rule over the concepts’ shares that no larger rule beat by two or more standard errors in"
            " balanced or plain agreement with the model’s calls."
            " Each of its concepts had to move the answer when its amount was changed"
            " at a constant bag size or, under a NOT, when it was replaced by another concept. Fidelity is the balanced"
            " agreement on each fold, for the rule that the other folds chose."
        )
        if self.results.tables["shortcuts"].empty:
            return text
        return text + (
            " Each concept listed as benign was grafted onto negative slides from a positive and from a negative"
            " donor, and the paired log-odds were compared by a one-sided Wilcoxon test."
        )

    def _cohort(self) -> str:
        own = self.settings.cohort
        share = (
            "at least twice the cohort’s odds of"
            if own.positive_share is None
            else f"more than {own.positive_share:.0%}"
        )
        text = (
            f"Patients’ mean symbolic vectors{f' (class “{own.only}” only)' * bool(own.only)} were"
            f" {'standardised and ' * own.standardise}clustered by"
            f" {'k-means' if own.method == 'kmeans' else 'Ward’s linkage'}, with k"
            f" {f'= {own.k}' if own.k else 'chosen by silhouette'}. Clusters with {share} patients of the"
            " explained class formed the group that is like that class. A model no better than guessing"
            " gave no groups. For comparison, patients were clustered in the same way by their concepts’ shares."
        )
        if self.results.tables["survival"].empty:
            return text
        learnt = [results.statistics.learns_survival for results in self.results.endpoints]
        text += (
            " For models of survival, the groups were named by the models’ held-out calls, and compared by Cox"
            " regression stratified by fold, with the variance doubled and Holm’s correction."
        ) * any(learnt)
        if all(learnt):
            return text
        return text + (
            " In an exploratory analysis, survival was compared by Kaplan–Meier curves, the log-rank test and Cox"
            f" regression{self._cite('lifelines')}, and against {own.permutations:,} random groups with the same"
            f" labels and, where given, sites"
            f" ({'two-sided' if own.direction == 'two-sided' else f'one-sided, {own.direction}'};"
            " Holm-corrected over models and maps)."
        )

    def versions(self) -> dict[str, str]:
        found = {"SlideLogic": __version__, "Python": platform.python_version()} | {
            name: version(name) for name in PACKAGES
        }
        if not self.manifest.imported:
            found |= {
                "Weights": str(self.manifest.features.weight_revision),
                "Weights’ licence": backbone_for(self.settings.features).licence,
            }
        return found

    def seconds(self) -> dict[str, float]:
        """Summed over jobs. For `tiles` and `features`, over the slides."""
        slides = self.manifest.slides.values()
        seconds = {
            "tiles": sum(slide.tiles.tiles_seconds for slide in slides if slide.tiles),
            "features": sum(slide.features_seconds for slide in slides),
        }
        for stage, folders in self.settings.logs.items():
            files = [file for folder in folders for file in folder.glob("*.seconds")]
            seconds[stage] = sum(float(file.read_text() or 0) for file in files)
        return seconds

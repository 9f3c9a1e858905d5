# Input functions. Which batches, checkpoints and maps a job needs stands in the settings of its step.

from pipeline_lib.steps import analysis, concepts, slides, training
from pipeline_lib.steps.package import fit_in_package
from pipeline_lib.study.package_files import SHIFT

UNPLANNED = "a result of other settings"


def distinct(lists):
    return list(dict.fromkeys(item for items in lists for item in items))


def stored(*parts):
    """A file of the package that this study applies, or else one that `split` or `train_fold` makes."""
    return str(Path(PACKAGE or RESULTS, *parts))


class Planned:
    """One step's folder under the results. Each method is an input, resource or thread function."""

    def __init__(self, folder, kind, request=None):
        self.folder, self.kind, self.request = folder, kind, request

    def name(self, wildcards):
        return self.folder.format(**wildcards)

    def settings(self, wildcards):
        """None for a digest that the study no longer has."""
        if workflow.is_main_process:
            return study().steps().get(self.name(wildcards))
        return self.kind.read(Path(results(self.name(wildcards)), "settings.json"))

    def settings_unless_finished(self, wildcards):
        """A costly result has its digest in its path, so it is made again only on request, whatever the times say."""
        step, file = self.settings(wildcards), results(f"{self.name(wildcards)}/settings.json")
        if step is None:
            return UNPLANNED
        return file if workflow.is_main_process and study().forced & step.forced_by else ancient(file)

    def batches(self, pattern, wildcards):
        """The sentinels of its jobs. They only order the jobs, so a job that has started has no use for them."""
        count = len(self.settings(wildcards).batches) if workflow.is_main_process else 0
        return expand(pattern, batch=range(count), **wildcards)

    def folds(self, wildcards):
        trained = [part.trained for part in self.settings(wildcards).parts]
        return distinct(
            [stored(*own.split_folder, f"repeat{repeat}.json") for repeat in range(own.repeats)] for own in trained
        )

    def checkpoints(self, wildcards):
        trained = [part.trained for part in self.settings(wildcards).parts]
        return distinct(
            [stored(*own.model_folder(model), f"repeat{repeat}-fold{fold}.safetensors") for fold in range(own.folds)]
            for own in trained
            for model in own.models
            for repeat in range(own.repeats)
        )

    def concepts(self, wildcards):
        return expand(rules.assign_concepts.output.concepts, map=self.settings(wildcards).maps, shard=SHARDS)

    def of_each_model(self, pattern):
        """`pattern` may have the wildcards endpoint, model, map and shard. A job with its own shard gets only that."""

        def files(wildcards):
            shards = wildcards.get("shard") or SHARDS
            return distinct(
                expand(pattern, endpoint=part.endpoint, model=list(part.trained.models), map=part.maps, shard=shards)
                for part in self.settings(wildcards).parts
            )

        return files

    def estimate(self, wildcards):
        part = int(wildcards.get("batch") or wildcards.get("shard") or 0)
        return self.request(Requests(slide_sizes, gpu=DEVICE != "cpu"), self.settings(wildcards), part)

    def threads(self, wildcards):
        return self.estimate(wildcards).threads

    def mem_mb(self, wildcards, attempt):
        return self.estimate(wildcards).mem_mb(attempt)

    def runtime(self, wildcards, attempt):
        return self.estimate(wildcards).runtime(attempt)


CHECKSUMS = Planned("batches/checksums", slides.Checksums, Requests.checksums)
TILING = Planned("batches/tiles", slides.Tiling, Requests.tiling)
EMBEDDING = Planned("batches/features", slides.Embedding, Requests.embedding)
IMPORTING = Planned("batches/features", slides.Embedding, Requests.importing)
FITTING = Planned("fits/{map}-{digest}", concepts.Fitting, Requests.fitting)
DETECTION = Planned("batches/cells/{map}", concepts.Detection, Requests.detecting)
ASSIGNMENT = Planned("concepts/{map}", concepts.Assignment, Requests.per_slide)
CONCEPT_TABLES = Planned("steps/concepts", concepts.ConceptTables)
OVERLAYS = Planned("steps/overlays", concepts.Overlays, Requests.per_slide)
SPLITTING = Planned("splits/{digest}", training.Splitting)
TRAINING = Planned("models/{model}-{digest}", training.Training, Requests.training)
PREDICTION = Planned("predictions/{endpoint}/{model}", training.Prediction, Requests.predicting)
BASELINES = Planned("steps/baselines", training.Baselines, Requests.baselines)
EVALUATION = Planned("steps/train", training.Evaluation)
SCORING = Planned("sub_bags/{endpoint}/{model}/{map}", analysis.Scoring, Requests.scoring)
HEATMAPS = Planned("heatmaps/{endpoint}/{model}", analysis.Scoring, Requests.scoring)
AUDIT = Planned("audits/{endpoint}/{model}/{map}", analysis.ExplainStep, Requests.auditing)
EXPLAINING = Planned("steps/explain", analysis.Explaining, Requests.summary)
GROUPING = Planned("steps/cohort", analysis.CohortStep, Requests.summary)
VIEWS = Planned("steps/views", analysis.Views, Requests.per_slide)
SHIFTING = Planned("steps/shift", training.Shift, Requests.averaging)
PACKAGING = Planned("steps/package", analysis.Packaging, Requests.averaging)
REPORTING = Planned("steps/report", analysis.Reporting, Requests.summary)


def draft(wildcards):
    """None in a cluster job, which also looks at the rules that made its inputs."""
    return drafts()[wildcards.step] if workflow.is_main_process and wildcards.step in study().steps() else None


def draft_of_settings(wildcards):
    if not draft(wildcards):
        return UNPLANNED
    path, due = draft(wildcards)
    return str(path) if due else ancient(str(path))


def manifest_before_settings(wildcards):
    """Later settings name the usable slides, and so wait for the manifest. A new one need not change them."""
    manifest = rules.gather_features.output.manifest
    return manifest if draft(wildcards) and draft(wildcards).due else after(manifest)


def draft_of_check(wildcards):
    return str(write_draft(study().check, "check", study().results).path)


def checksum_batches(wildcards):
    return CHECKSUMS.batches(rules.checksum_slides.output.sentinel, {})


def tile_batches(wildcards):
    return TILING.batches(rules.tile_slides.output.sentinel, {})


def feature_batches(wildcards):
    maker = rules.import_slides if workflow.is_main_process and study().slides.imported else rules.embed_slides
    return EMBEDDING.batches(maker.output.sentinel, {})


def fit_file(name, source, digest):
    if PACKAGE:
        return stored(fit_in_package(name))
    maker = rules.fit_cell_classifier if source.detects_cells else rules.fit_concepts
    return maker.output.fit.format(map=name, digest=digest)


def detector_fit(wildcards):
    step = DETECTION.settings(wildcards)
    return ancient(fit_file(wildcards.map, step.detector, step.fit))


def detector_environment(wildcards):
    detector = DETECTION.settings(wildcards).detector
    if detector.environment:
        return str(Path(detector.environment).absolute())
    return str(ROOT / "envs" / "cellvit.yaml") if detector.command == "cellvit" else ENVIRONMENT


def detector_weights(wildcards):
    is_preset = DETECTION.settings(wildcards).detector.command == "cellvit"
    return after(rules.download_detector.output.sentinel.format(map=wildcards.map)) if is_preset else []


def detection_batches(wildcards):
    step = ASSIGNMENT.settings(wildcards)
    maker = rules.detect_cells if step.fit else rules.run_cell_detector
    return DETECTION.batches(maker.output.sentinel, {"map": wildcards.map}) if step.detections else []


def linear_fit(wildcards):
    step = ASSIGNMENT.settings(wildcards)
    return fit_file(wildcards.map, step.map, step.fit) if step.fit and not step.detections else []


def parent_maps(wildcards):
    parents = ASSIGNMENT.settings(wildcards).map.parents
    return expand(rules.assign_concepts.output.concepts, map=parents, shard=wildcards.shard)


def all_fits(wildcards):
    step = CONCEPT_TABLES.settings(wildcards)
    return [fit_file(name, step.settings[name], digest) for name, digest in step.fits.items()]


def folds_of_model(wildcards):
    step = TRAINING.settings(wildcards)
    return ancient(rules.split.output.folds.format(digest=step.split, repeat=wildcards.repeat)) if step else UNPLANNED


def predictions_of_others(wildcards):
    parts = [part for part in EVALUATION.settings(wildcards).parts if part.has_others]
    pattern = rules.predict_others.output.logits
    return distinct(expand(pattern, endpoint=part.endpoint, model=list(part.trained.models)) for part in parts)


def shift_reference(wildcards):
    """A package of very few patients has none."""
    return [path for path in [stored(SHIFT)] if os.path.exists(path)]

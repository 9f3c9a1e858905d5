"""Settings of the steps that work on slides' files: `check`, `tiles` and `features`."""

from pathlib import Path

from pipeline_lib.features.folder import FeatureFolder
from pipeline_lib.steps.base import EVERYTHING, FEATURE_RULES, InputFile, Step
from pipeline_lib.steps.package import PackagedFeatures
from pipeline_lib.steps.training import Splitting
from pipeline_lib.storage.records import Record
from pipeline_lib.study.settings.concepts import AnnotationMap
from pipeline_lib.study.settings.slides import FeatureSettings, TileSettings


class PendingSlide(Record):
    """A slide that a batch still has to do."""

    slide_id: str
    place: str
    """Its row in the sheet, for messages."""
    key: str
    """The key of the result to be made."""
    tiles_key: str | None = None
    files: dict[str, Path]
    mpp: float | None = None
    default_mpp: float | None = None
    threshold: float | None = None
    patches: int
    """Counted if known, else guessed from the file's size."""
    redo: bool = False
    """Replace its result from an earlier run."""


class BatchedStep(Step):
    """Its results are per slide, and not declared to Snakemake, which deletes a failed job's outputs."""

    batches: list[list[PendingSlide]] = []
    run: str = ""
    """Differs each time that slides are dealt out."""

    def is_done(self, slide: PendingSlide, done_in_run: str) -> bool:
        """For a slide that has a result: an earlier attempt at this job, or another study, may have made it."""
        return done_in_run == self.run or not slide.redo


class Labels(Record):
    """What `check` says about one endpoint."""

    description: list[str]
    splitting: Splitting | None
    sites: dict[str, str | None]
    grouped_by_site: bool


class Check(BatchedStep):
    """Its one batch holds the slides whose header is to be opened."""

    slides: int = 0
    patients: int = 0
    without_features: list[str] = []
    notes: list[str] = []
    tiles: TileSettings = TileSettings()
    features: FeatureSettings | None = None
    """None if they are imported."""
    features_folder: Path = Path()
    annotation_maps: dict[str, AnnotationMap] = {}
    queries: list[str] = []
    colour_profiles: dict[str, str] = {}
    """Of the slides that are already tiled."""
    labels: list[Labels] = []


class Checksums(BatchedStep):
    """Here a slide's `files` are those that lack a checksum, by fingerprint."""

    folder: Path


class Tiling(BatchedStep):
    tiles: TileSettings
    folder: Path
    picture_only: bool
    """With imported features, a slide serves only for pictures and for placing annotations."""

    outdates = EVERYTHING
    forced_by = frozenset({"tiles", "tile_slides"})


class Download(Step):
    features: FeatureSettings
    packaged: PackagedFeatures | None = None


class Embedding(BatchedStep):
    features: FeatureSettings
    patch_size: int
    tiles_folder: Path
    folder: FeatureFolder
    imported: bool
    slides: int = 0
    """On the sheet."""
    packaged_precision: str | None = None

    forced_by = FEATURE_RULES


class GatheredSlide(Record):
    slide_id: str
    key: str
    tiles_key: str | None
    file: InputFile | None


class Gathering(Step):
    slides: list[GatheredSlide]
    tiles_folder: Path
    folder: FeatureFolder
    imported: bool
    max_damaged: float
    max_failed: float
    packaged: PackagedFeatures | None = None

    outdates = EVERYTHING


class SlideTable(Step):
    patients: dict[str, str]
    cohorts: dict[str, str | None]
    version: int = 2

    outdates = ("features", "report")

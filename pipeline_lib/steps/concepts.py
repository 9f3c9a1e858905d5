"""Settings of the steps of `concepts`."""

from pathlib import Path

from pipeline_lib.steps.base import AFTER_CONCEPTS, FEATURE_RULES, InputFile, Step
from pipeline_lib.steps.slides import BatchedStep
from pipeline_lib.storage.files import file_name
from pipeline_lib.storage.records import Record
from pipeline_lib.study.settings.concepts import AnyMap, CellClassifierMap, CellMap


class FittingSlide(Record):
    slide_id: str
    key: str
    file: InputFile | None
    patient_id: str | None
    """Only with a file, for scoring the fit on held-out patients."""


class Fitting(Step):
    map: AnyMap
    slides: list[FittingSlide]
    seed: int
    restore: list[Path] = []
    """Clusters that have names are not fitted again, but copied from the first of these files that exists."""

    forced_by = FEATURE_RULES | {"concepts", "fit_concepts"}


class DetectorFitting(Fitting):
    forced_by = frozenset({"concepts", "fit_cell_classifier"})


class Detections(Record):
    """Where one detector's cells are stored."""

    folder: Path
    keys: dict[str, str]

    def file(self, slide: str) -> Path:
        return self.folder / f"{file_name(slide)}.{self.keys[slide]}.npz"


class Detection(BatchedStep):
    detector: CellMap | CellClassifierMap
    fit: str | None
    detections: Detections

    forced_by = frozenset({"concepts", "detect_cells", "run_cell_detector", "fit_cell_classifier"})


class Assignment(Step):
    map: AnyMap
    shards: int
    files: dict[str, InputFile]
    fit: str | None
    detections: Detections | None
    labels: dict[str, str | None]
    """Only for annotations: whether a slide without outlines is all Normal depends on its class."""
    positive: str | None
    names: list[str] | None = None
    """Of a package's map. They stand whether or not the new slides hold them all."""
    version: int = 2

    outdates = AFTER_CONCEPTS
    forced_by = frozenset({"concepts"})


class ClusterOrigin(Record):
    """What clusters depend on so closely that they mean nothing without it."""

    count: int
    features: str
    imported_files: dict[str, str]
    """Imported features seldom say what made them, so each slide's file is remembered."""

    def conflict_with(self, other: "ClusterOrigin") -> str | None:
        if self.count != other.count:
            return f"count was {self.count}"
        common = self.imported_files.keys() & other.imported_files.keys()
        replaced = common and all(self.imported_files[slide] != other.imported_files[slide] for slide in common)
        return "the features were others" if self.features != other.features or replaced else None


class SavedClusters(Record):
    """A map's clusters, complete in one file: a patch belongs to the largest of features @ weights + bias."""

    format_version: int = 1
    map: str
    fit: str
    origin: ClusterOrigin
    names: list[str]
    weights: list[list[float]]
    bias: list[float]


class ClustersToSave(Record):
    origin: ClusterOrigin
    shown: Path
    """Holds the clusters that users saw last, which are the ones they will name."""
    kept: Path | None
    """Once they have names, their place outside the results."""


class MapsStep(Step):
    """A step that reads whole maps."""

    maps: list[str]
    shards: int


class ConceptTables(MapsStep):
    settings: dict[str, AnyMap]
    fits: dict[str, str]
    clusters: dict[str, ClustersToSave]
    labels: dict[str, str | None]
    sites: dict[str, tuple[str, str]]
    """The patient and the site of each slide that has one."""
    packaged: bool = False

    outdates = AFTER_CONCEPTS


class Overlays(MapsStep):
    geojson: bool
    seed: int

    outdates = ("overlays", "report")

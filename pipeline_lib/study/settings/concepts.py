"""Settings of `concepts`: one class per source of a semantic map."""

from collections.abc import Sequence
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from pipeline_lib.study.settings.base import MOST_CONCEPTS, Names, Section, Share
from pipeline_lib.tables.values import among, common_spellings, name_key


class MapSettings(Section):
    """Every map has these."""

    column: str | None = None
    """The sheet's column with this map's files, if it is not the source's usual one."""
    rename: dict[str, str] = {}
    """New names for concepts. Concepts that get the same name are merged."""
    ignore: Names = []
    """Classes to leave out."""

    usual_column: ClassVar[str | None] = None
    fitted: ClassVar[bool] = False
    """Learns from the cohort before it is applied to each slide."""

    @property
    def file_column(self) -> str | None:
        return self.column or self.usual_column

    @property
    def parents(self) -> list[str]:
        return []

    @property
    def detects_cells(self) -> bool:
        return False

    @property
    def expected_concepts(self) -> int:
        """Before the map is made. Files seldom hold more classes than this."""
        return 7

    def new_names(self, names: Sequence[str]) -> list[str | None]:
        """What `rename` and `ignore` make of each name."""
        renamed = {name_key(old): new for old, new in self.rename.items()}
        final = [renamed.get(name_key(name), name) for name in names]
        spelling = common_spellings(final)
        return [None if among([old, new], self.ignore) else spelling[new] for old, new in zip(names, final)]

    def for_fitting(self) -> Self:
        """Without the keys that act only once the map is fitted, or its cells are detected."""
        return self.without("rename", "ignore", "min_count", "min_share")


class FileMap(MapSettings):
    """Maps that read shapes or points from a file per slide."""

    origin: Literal["auto", "slide", "bounds"] = "auto"
    """What the files' coordinates start from. `auto` is the scanned bounds for QuPath and CellViT, else the slide."""
    classes: dict[int, str] = {}
    """Names for the numbers in label masks and HoVer-Net files."""


class AnnotationMap(FileMap):
    """Outlines or label masks."""

    source: Literal["annotations"]
    target: Names = []
    """Groups that mark the lesion, giving Normal, Mix and Tumor. Without it, each group is a concept."""
    exclude: Names = []
    """Groups that are cut out of the others."""
    normal_below: Share = 0.0
    """A patch is Normal up to this share of lesion."""
    tumor_above: Share = 1.0
    """A patch is Tumor from this share of lesion."""
    min_share: Share = 0.5
    """Without `target`: share of a patch that its largest group must cover."""
    background: str | None = None
    """Without `target`: the concept of patches outside all groups. Default: none."""

    usual_column = "annotations"

    @model_validator(mode="after")
    def _ordered(self) -> "AnnotationMap":
        if self.normal_below >= self.tumor_above:
            raise ValueError("normal_below must be less than tumor_above")
        return self


class CellVote(FileMap):
    """Maps in which a patch takes its most frequent class of cell."""

    min_count: int = Field(1, ge=1)
    """Cells of the winning class that a patch needs."""
    min_share: Share = 0.0
    """Share of the patch's cells that the winning class needs."""


class CellMap(CellVote):
    """Cell detections from files, or from a program that the workflow runs."""

    source: Literal["cells"]
    scale: float | None = Field(None, gt=0)
    """Level-0 pixels per unit of the files' coordinates. Default: what the format says."""
    command: Literal["cellvit"] | list[str] | None = None
    """A detector's arguments, with `{slide}`, `{mpp}`, `{magnification}` and `{out}`; or the preset `cellvit`."""
    output: str = "**/cell_detection.json*"
    """The pattern of the command's result under `{out}`."""
    environment: str | None = None
    """The conda environment file for the command, used with `--sdm conda`."""

    usual_column = "cells"

    @property
    def file_column(self) -> str | None:
        return None if self.command else super().file_column

    @property
    def detects_cells(self) -> bool:
        return self.command is not None


class CellClassifierMap(CellVote):
    """A nucleus detector and classifier, trained on the slides that have a `cells` file."""

    source: Literal["cell_classifier"]
    encoder: str = "resnet18.a1_in1k"
    """A convolutional timm model."""
    mpp: float = Field(0.5, gt=0)
    """The scale at which the detector works."""
    steps: int = Field(1500, ge=1)
    """Training steps."""

    usual_column = "cells"
    fitted = True

    @property
    def detects_cells(self) -> bool:
        return True


class ClassifierMap(FileMap):
    """A patch classifier on the stored features, trained on the slides that have annotations."""

    source: Literal["classifier"]
    exclude: Names = []
    """Groups that are cut out of the others."""
    min_share: Share = 0.8
    """Share of a patch that one group must cover for the patch to be an example of it."""
    background: str | None = None
    """The class of patches outside all groups. Default: they are not used."""

    usual_column = "annotations"
    fitted = True

    def for_fitting(self) -> Self:
        return self.without("rename")


class ClusterMap(MapSettings):
    """Concepts found by clustering patch features, named C1, C2, ... from the largest."""

    source: Literal["clusters"]
    count: int = Field(5, ge=2, le=10 * MOST_CONCEPTS)
    """Number of clusters."""

    fitted = True

    @property
    def expected_concepts(self) -> int:
        return min(self.count, MOST_CONCEPTS)


class TableMap(MapSettings):
    """A ready table of `x`, `y`, `concept`: patch corners, or any point inside each patch."""

    source: Literal["table"]

    usual_column = "concepts"


class RegionMap(MapSettings):
    """Tumor, Border and Non-Tumor, smoothed, from another map."""

    source: Literal["regions"]
    map: str
    """The map to start from."""
    target: Names
    """Its concepts that count as tumour."""
    border_um: float = Field(384, ge=0)
    """Width of the border outside the tumour, in microns."""
    smooth: bool = True
    """Let each patch follow the majority of its neighbours first."""

    @property
    def parents(self) -> list[str]:
        return [self.map]


class CombinedMap(MapSettings):
    """Pairs of concepts from two maps, named `<first>-<second>`."""

    source: Literal["combine"]
    maps: tuple[str, str]
    """The two maps."""
    keep: Names = []
    """The pairs to keep. Default: all."""

    @property
    def parents(self) -> list[str]:
        return list(self.maps)


AnyMap = Annotated[
    AnnotationMap | CellMap | CellClassifierMap | ClassifierMap | ClusterMap | TableMap | RegionMap | CombinedMap,
    Field(discriminator="source"),
]

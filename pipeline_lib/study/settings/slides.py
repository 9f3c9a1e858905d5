"""Settings of `tiles` and `features`."""

from typing import Literal, Self

from pydantic import Field

from pipeline_lib.study.settings.base import Section, Share

FINEST_MPP, COARSEST_MPP = 0.05, 20.0


class TileSettings(Section):
    """Where patches are taken."""

    mpp: float = Field(0.5, ge=FINEST_MPP, le=COARSEST_MPP)
    """Microns per pixel of a patch."""
    size: int = Field(224, ge=8, le=4096)
    """Side of a patch in pixels."""
    overlap: float = Field(0.0, ge=0, le=0.9)
    """Share of its side that a patch has in common with the next."""
    centre: Literal["grid", "cells"] = "grid"
    """`cells` takes one patch around each cell in the sheet's `cells` file."""
    segment: bool = True
    """Look for tissue. If false, the whole image is tissue."""
    min_tissue: float = Field(0.25, gt=0, le=1)
    """Share of a patch that must be tissue."""
    threshold: float | None = Field(None, gt=0, le=1)
    """Stain level above which a pixel is tissue. Default: Otsu's, kept between 0.02 and 0.035."""
    min_area_um2: float = Field(5_000, ge=0)
    """Smaller specks of tissue are dropped."""
    max_hole_um2: float = Field(30_000, ge=0)
    """Smaller holes, such as fat cells and lumina, count as tissue."""
    remove_pen: bool = True
    """Drop patches with pen marks."""
    remove_blur: bool = True
    """Drop patches that are plainly out of focus."""
    max_damaged: Share = 0.05
    """A slide fails if more than this share of its patches cannot be decoded."""

    @property
    def outline_columns(self) -> tuple[str, ...]:
        """The sheet's columns whose files say where patches lie."""
        return ("mask", "exclude", *(["cells"] if self.centre == "cells" else []))

    @property
    def patch_um(self) -> float:
        return self.mpp * self.size


class FeatureSettings(Section):
    """How patches become vectors."""

    backbone: str = "midnight"
    """A preset, any timm name, a local folder, or your own function as `file.py:name`."""
    weights: str | None = None
    """A local checkpoint or folder to load in place of the preset's download."""
    mean: tuple[float, float, float] | None = None
    """Channel means, in place of the backbone's own."""
    std: tuple[float, float, float] | None = None
    """Channel standard deviations, in place of the backbone's own."""
    input_size: int | None = Field(None, ge=32, le=4096)
    """Side to which patches are resized for a convolutional backbone. Default: their own, but at least 128."""
    colour_profile: bool = False
    """Convert each slide to sRGB with its own colour profile, as Aperio GT450 slides need."""
    stain: Literal["none", "macenko"] = "none"
    """Stain normalisation, fitted to each slide."""
    grid: bool = False
    """Also store each patch's feature grid, for ProtoMIL's prototypical parts."""
    precision: Literal["auto", "float32", "bfloat16", "float16", "int8"] = "auto"
    """`auto` uses 16 or 8 bits where they are faster and faithful, and then stays the same for the whole set."""
    batch_size: int | None = Field(None, ge=1, le=4096)
    """Patches per batch. Default: 128 on a GPU, 2 to 4 per core on a CPU."""
    compile: bool = False
    """Use `torch.compile`, which needs a C++ compiler and repays only long jobs. ResNets are fused without it."""
    folder: str | None = None
    """Where stores live, so that studies can share them. Default: `features` under `results`."""
    patch_size_level0: int | None = Field(None, ge=1)
    """Side of a patch in level-0 pixels, for imported files that do not record it."""
    max_failed: Share = 0.25
    """The run stops if more than this share of the slides fail."""
    slides_per_job: int = Field(50, ge=1)
    """Slides that one job embeds. Jobs grow beyond this when a stage would need more than 100."""

    def recipe(self) -> Self:
        """Without the keys that say where and how fast features are made. All others shape their values."""
        return self.without("batch_size", "compile", "folder", "max_failed", "slides_per_job")

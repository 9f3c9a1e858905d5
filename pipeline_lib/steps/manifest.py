"""What `tiles` and `features` made of every slide. Later steps start here, never from a listing of folders."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from pipeline_lib.features.folder import FeatureFolder, FeatureOrigin, Outcome
from pipeline_lib.storage.files import file_name
from pipeline_lib.storage.records import Record
from pipeline_lib.study.errors import StudyError

if TYPE_CHECKING:  # the Snakefile loads this module, and has no use for NumPy or OpenCV
    from pipeline_lib.features.store import Store
    from pipeline_lib.geometry.documents import Frame

NOTHING_TO_EMBED = ("no tissue", "out of focus")
READER_VERSION = 2
"""Raised when some files give other pixels than before. `planning.misread` then finds those."""


class Thumbnail(Record):
    origin: tuple[int, int]
    downsample: int
    size: tuple[int, int]


class TileRecord(Record):
    """What tiling found. Of an unreadable slide, only the status and the reason are known."""

    key: str
    run: str = ""
    status: str
    reason: str = ""
    format: str | None = None
    size: tuple[int, int] | None = None
    bounds: tuple[int, int, int, int] = (0, 0, 0, 0)
    mpp: float | None = None
    mpp_source: str | None = None
    properties: dict[str, str] = {}
    overview: Thumbnail | None = None
    patch_size_level0: int | None = None
    rejected: dict[str, int] = {}
    threshold: float | None = None
    tiles_seconds: float = 0
    note: str = ""
    colour_profile: str | None = None
    focus: float | None = None
    stain_strength: float | None = None
    stain_balance: float | None = None
    reader_version: int = 1
    forced_mask: str | None = None
    """The digest of its patches, if the user asked for them anew. A store must then follow them."""


def tiles_file(folder: Path, slide: str, ending: str) -> Path:
    return folder / f"{file_name(slide)}{ending}"


def find_tiles(folder: Path, slide: str, key: str | None) -> TileRecord | None:
    """The slide's record, if it was tiled under this key."""
    record = TileRecord.find(tiles_file(folder, slide, ".json")) if key else None
    if record is None or record.key != key:
        return None
    return record if record.status != "ok" or tiles_file(folder, slide, ".npz").exists() else None


def find_outcome(folder: FeatureFolder, slide: str, key: str, tiles: TileRecord | None) -> Outcome | None:
    """None while the slide is still to do. One that tiling left out is never embedded."""
    outcome = folder.outcome(slide, key)
    if tiles and tiles.status in NOTHING_TO_EMBED:  # also where an older mask led to a store
        outcome = None
    mask = tiles.forced_mask if tiles else None
    if mask and outcome and outcome.patches and not folder.follows_mask(slide, key, mask):
        outcome = folder.recorded_failure(slide, key)
    if outcome is None and tiles and tiles.status not in ("ok", "imported"):
        return Outcome(key=key, status=tiles.status, reason=tiles.reason)
    return outcome


class SlideRecord(Record):
    key: str
    status: str
    reason: str
    path: Path | None
    tiles: TileRecord | None
    patches: int
    damaged: int
    mpp: float | None
    patch_size_level0: int | None
    features_seconds: float
    new_mask: str | None = None


class Manifest(Record):
    slides: dict[str, SlideRecord]
    features: FeatureOrigin
    folder: FeatureFolder
    tiles_folder: Path
    imported: bool

    @cached_property
    def usable(self) -> list[str]:
        return [slide for slide, record in self.slides.items() if record.status == "ok"]

    @property
    def sizes(self) -> dict[str, int]:
        return {slide: record.patches for slide, record in self.slides.items()}

    def shard(self, number: int, count: int) -> list[str]:
        """The usable slides of one of `count` jobs."""
        return [slide for slide in list(self.slides)[number::count] if self.slides[slide].status == "ok"]

    def store(self, slide: str) -> "Store":
        from pipeline_lib.features.store import Store

        path = self.folder.store(slide, self.slides[slide].key)
        if not path.exists():
            raise StudyError(f"{self.folder.named_store(slide)}: it vanished during the run. Run again.")
        return Store(path)

    def slide_file(self, slide: str) -> Path:
        path = self.slides[slide].path
        if path is None:
            raise StudyError(f'slide "{slide}": its pixels are needed, but it has no "path". Add it to the sheet.')
        return path

    def frame(self, slide: str) -> "Frame":
        from pipeline_lib.geometry.documents import Frame

        record = self.slides[slide]
        names = (slide, *([record.path.name] if record.path else []))
        if record.tiles is None or record.tiles.size is None:
            return Frame(mpp=record.mpp, names=names)
        return Frame(record.tiles.size, record.tiles.bounds[:2], record.mpp, record.tiles.properties, names)

    def thumbnail(self, slide: str) -> Thumbnail | None:
        """Where the slide's picture lies on it, if its file could be read."""
        tiles = self.slides[slide].tiles
        return tiles.overview if tiles else None

    def tiles_file(self, slide: str, ending: str) -> Path:
        return tiles_file(self.tiles_folder, slide, ending)

"""Find the slides in a folder as labs keep it, and say what was left and why."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from pipeline_lib.storage.slide_files import (
    FEATURE_SUFFIXES,
    PICTURE_SUFFIXES,
    SLIDE_SUFFIXES,
    has_parts,
    is_dicom,
    ome_zarr_image,
    parts_of,
    why_unreadable,
)
from pipeline_lib.study.errors import StudyError, listing, refuse
from pipeline_lib.study.names import slide_name
from pipeline_lib.tables.values import name_key

HIDDEN = re.compile(r"\..*|_*trash(es)?|[$#@]?recycle(r|\.bin| bin)?|@eadir|__macosx|lost\+found", re.IGNORECASE)
DERIVED = re.compile(
    r"(^|[-_. ])(mask|thumb|thumbnail|label|macro|preview|overview|overlay|heatmap|annotation|segmentation|stitche"
    r"|contour)s?$",
    re.IGNORECASE,
)
DERIVED_START = re.compile(r"(mask|thumb|thumbnail)[-_. ]", re.IGNORECASE)
NOT_A_SLIDE = "masks, thumbnails or other pictures of slides"


@dataclass
class Found:
    column: str = "path"
    files: dict[str, Path] = field(default_factory=dict)
    """By slide id."""
    left: dict[str, list[Path]] = field(default_factory=lambda: defaultdict(list))
    """By reason."""

    def remarks(self, folder: Path) -> list[str]:
        return [
            f"Left out {len(paths)} ({listing((path.relative_to(folder) for path in paths), 3)}): {reason}."
            for reason, paths in self.left.items()
            if paths
        ]


def find_slides(folder: Path) -> Found:
    """Slides, or if there are none, feature files."""
    if not folder.is_dir():
        raise StudyError(f"{folder}: no such folder. Check the path.")
    found = Found()
    paths = list(_walk(folder, found, set()))
    parts = {part for path in paths if path.suffix.lower() in (".vms", ".vmu") for part in parts_of(path)[1:]}
    slides, features = [], []
    for path in (path for path in paths if path not in parts):
        if reason := why_unreadable(path):
            found.left[reason].append(path)
        elif path.name.lower().endswith(FEATURE_SUFFIXES):
            features.append(path)
        elif not (path.name.lower().endswith(SLIDE_SUFFIXES) or has_parts(str(path))):
            found.left["no slide or feature file"].append(path)
        elif _is_derived(path.relative_to(folder)):
            found.left[NOT_A_SLIDE].append(path)
        else:
            slides.append(path)
    named = _without_pictures_of_slides(_one_per_series(slides), found)
    if named:
        found.left["feature files, which are listed only where there are no slides"] += features
    else:
        found.column, named = "features", [(slide_name(path.name), path) for path in features]
    if not named:
        raise StudyError(f"{folder}: no slides and no feature files in it. Check the path.", *found.remarks(folder))
    by_id = defaultdict(list)
    for name, path in named:
        by_id[name_key(name)].append(path)
    refuse(
        f"{listing(same)} would share one slide_id. Rename or move all but one."
        for same in by_id.values()
        if len(same) > 1
    )
    found.files = dict(sorted(named))
    return found


def _walk(folder: Path, found: Found, seen: set[Path]) -> Iterator[Path]:
    """Links are followed, and what two of them lead to is taken once."""
    seen.add(folder.resolve())
    entries = sorted(folder.iterdir(), key=lambda path: (path.is_symlink(), path))
    data_folders = {path.with_suffix("") for path in entries if path.suffix.lower() == ".mrxs"}
    for path in (path for path in entries if path not in data_folders):
        if HIDDEN.fullmatch(path.name):
            found.left["hidden, or in the trash"].append(path)
        elif not os.access(path, os.R_OK):
            found.left["a broken link, or no permission to read it"].append(path)
        elif path.resolve() in seen:
            found.left["already taken under another name"].append(path)
        elif path.suffix.lower() == ".zarr" and not ome_zarr_image(path)[1]:
            found.left["a zarr that is no OME-Zarr image"].append(path)
        elif path.is_dir() and path.suffix.lower() != ".zarr":
            yield from _walk(path, found, seen)
        else:
            seen.add(path.resolve())
            yield path


def _is_derived(path: Path) -> bool:
    if not path.name.lower().endswith((".tif", ".tiff", ".zarr", *PICTURE_SUFFIXES)):  # only scanners write the others
        return False
    name = slide_name(path.name)
    in_such_a_folder = any(DERIVED.search(folder) and folder.lower() != "macro" for folder in path.parts[:-1])
    return in_such_a_folder or bool(DERIVED.search(name) or DERIVED_START.match(name))


def _one_per_series(slides: list[Path]) -> list[tuple[str, Path]]:
    """A DICOM series is listed by its largest file. Alone in a folder, it takes the folder's name."""
    named, series = [], defaultdict(set)
    for path in slides:
        if has_parts(str(path)) and is_dicom(path):
            series[path.parent].add(max(parts_of(path), key=lambda part: part.stat().st_size))
        else:
            named.append((slide_name(path.name), path))
    for folder, largest in series.items():
        named += [(folder.absolute().name if len(largest) == 1 else slide_name(path.name), path) for path in largest]
    return named


def _without_pictures_of_slides(named: list[tuple[str, Path]], found: Found) -> list[tuple[str, Path]]:
    """A PNG or JPEG is a slide unless it is named after a scan."""
    scans = {name_key(name) for name, path in named if path.suffix.lower() not in PICTURE_SUFFIXES}
    kept = []
    for name, path in named:
        if path.suffix.lower() in PICTURE_SUFFIXES and any(name_key(start) in scans for start in starts_of(name)):
            found.left[NOT_A_SLIDE].append(path)
        else:
            kept.append((name, path))
    return kept


def starts_of(name: str) -> list[str]:
    """The name, then ever shorter starts of it that end before a separator."""
    return [name, *(name[: gap.start()] for gap in reversed(list(re.finditer(r"[-_. ]", name))))]

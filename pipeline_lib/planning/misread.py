"""Find the slides that release 0.1.0 read with false colours, or as a preview. Only their results are made again."""

import logging
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pipeline_lib.steps.drafts import WORKSPACE
from pipeline_lib.storage.files import read_record, write_json
from pipeline_lib.storage.fingerprints import READERS
from pipeline_lib.storage.slide_files import TIFF_SUFFIXES, why_unreadable
from pipeline_lib.study.errors import SlideError

VERDICTS = WORKSPACE / "misread.json"
ANNOUNCED_FROM_SLIDES = 200


def misread_among(paths: dict[str, Path]) -> set[str]:
    """Takes and gives fingerprints. Each file is opened once, and the verdict is remembered."""
    if not paths:
        return set()
    verdicts = read_record(VERDICTS)
    if unknown := [fingerprint for fingerprint in paths if fingerprint not in verdicts]:
        if len(unknown) >= ANNOUNCED_FROM_SLIDES:
            logging.warning("Opening %d slides once, to see whether 0.1.0 read their colours right.", len(unknown))
        with ThreadPoolExecutor(READERS) as pool:
            verdicts |= dict(zip(unknown, pool.map(_was_misread, [paths[fingerprint] for fingerprint in unknown])))
        write_json(VERDICTS, verdicts)
    return {fingerprint for fingerprint in paths if verdicts[fingerprint]}


def _was_misread(path: Path) -> bool:
    if not path.name.lower().endswith(TIFF_SUFFIXES):
        return why_unreadable(path) is not None
    from pipeline_lib.slides.slide import open_slide  # slow to import
    from pipeline_lib.slides.tiff import TiffSource

    try:
        with open_slide(path) as slide:
            return isinstance(slide.source, TiffSource) and slide.source.corrects_colours
    except SlideError:
        return False

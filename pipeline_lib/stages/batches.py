"""Work through a batch of slides so that one slide's fault, or a kill, costs only that slide."""

import logging
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from pipeline_lib.slides.isolation import isolated
from pipeline_lib.steps.slides import PendingSlide
from pipeline_lib.storage.slide_files import parts_of
from pipeline_lib.study.errors import SlideError, StudyError, refuse

Work = Callable[[PendingSlide], Any]
PAUSES = (1, 5)
"""Seconds before each further try after an I/O error."""


def process_slides(
    start: Callable[[], Work], slides: Sequence[PendingSlide], failed: Callable[[PendingSlide, SlideError], None]
) -> None:
    """A slide's own fault goes to `failed`. An I/O error is no verdict on the slide: it fails the job, at the end."""
    problems: list[str] = []
    for slide, outcome in zip(slides, isolated(partial(_with_retries, start), slides)):
        if isinstance(outcome, SlideError):
            logging.warning('%s: slide "%s" is left out: %s.', slide.place, slide.slide_id, outcome)
            failed(slide, outcome)
        elif isinstance(outcome, StudyError):
            problems += outcome.problems
    refuse(problems)


def _with_retries(start: Callable[[], Work]) -> Work:
    work = start()

    def attempt(slide: PendingSlide) -> Any:
        pauses = list(PAUSES)
        while True:
            try:
                return _confirming_damage(work, slide)
            except StudyError as error:
                return error
            except OSError as error:
                if not pauses:
                    cause = f"{error.strerror or error} ({error.filename or 'while reading or writing'})"
                    return StudyError(
                        f'slide "{slide.slide_id}": {cause}. Finished slides are kept; mend it and run again.'
                    )
                time.sleep(pauses.pop(0))

    return attempt


def _confirming_damage(work: Work, slide: PendingSlide) -> Any:
    try:
        return work(slide)
    except SlideError as error:
        if error.status not in ("unreadable", "damaged"):
            raise
    # Decoders report a failing disk as a corrupt file. So it must read as plain bytes, and then fail once more.
    for part in parts_of(slide.files.get("features") or slide.files["path"]):
        with part.open("rb") as file:
            while file.read(2**24):
                pass
    return work(slide)

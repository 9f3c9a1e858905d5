"""Work through a batch of slides so that one slide's fault, or a kill, costs only that slide."""

import logging
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from pipeline_lib.slides.isolation import isolated
from pipeline_lib.study.errors import SlideError, StudyError, refuse
from pipeline_lib.study.samples import Sample

Work = Callable[[Sample], Any]
PAUSES = (1, 5)
"""Seconds before each further try after an I/O error."""


def process_slides(
    start: Callable[[], Work], samples: Sequence[Sample], failed: Callable[[Sample, SlideError], None]
) -> None:
    """A slide's own fault goes to `failed`. An I/O error is no verdict on the slide: it fails the job, at the end."""
    problems: list[str] = []
    for sample, outcome in zip(samples, isolated(partial(_patiently, start), samples)):
        if isinstance(outcome, SlideError):
            logging.warning('%s: slide "%s" is left out: %s.', sample.place, sample.slide_id, outcome)
            failed(sample, outcome)
        elif isinstance(outcome, StudyError):
            problems += outcome.problems
    refuse(problems)


def _patiently(start: Callable[[], Work]) -> Work:
    work = start()

    def attempt(sample: Sample) -> Any:
        pauses = list(PAUSES)
        while True:
            try:
                return _blaming_fairly(work, sample)
            except StudyError as error:
                return error
            except OSError as error:
                if not pauses:
                    cause = f"{error.strerror or error} ({error.filename or 'while reading or writing'})"
                    return StudyError(
                        f'slide "{sample.slide_id}": {cause}. Finished slides are kept; mend it and run again.'
                    )
                time.sleep(pauses.pop(0))

    return attempt


def _blaming_fairly(work: Work, sample: Sample) -> Any:
    try:
        return work(sample)
    except SlideError as error:
        if error.status not in ("unreadable", "damaged"):
            raise
    # Decoders report a failing disk as a corrupt file. So it must read as plain bytes, and then fail once more.
    with Path(sample.files.get("features") or sample.files["path"]).open("rb") as file:
        while file.read(2**24):
            pass
    return work(sample)

"""Write the drafts of a study's settings, and tell which of them the results do not hold yet."""

import time
import uuid
from pathlib import Path
from typing import NamedTuple

from pipeline_lib.planning.study import Study
from pipeline_lib.steps.base import Step
from pipeline_lib.steps.drafts import DRAFTS
from pipeline_lib.storage.files import digest, read_record, write_json

KEPT_SECONDS = 7 * 24 * 3600
"""A run needs its drafts only until they are copied."""


class Draft(NamedTuple):
    path: Path
    due: bool
    """Its step is to run. The draft is then newer than the step's results, which is how Snakemake knows."""


def is_current(step: Step, folder: Path) -> bool:
    return read_record(folder / "settings.json").get("checksum") == _checksum(step)


def write_draft(step: Step, folder: str, *, due: bool) -> Draft:
    checksum = _checksum(step)
    path = DRAFTS / f"{digest(folder, checksum)}.json"
    if due or not path.exists():
        # Snakemake ignores a newer input whose content it has seen, hence the nonce.
        envelope = {"folder": folder, "checksum": checksum, "nonce": uuid.uuid4().hex, "outdates": step.outdates}
        write_json(path, envelope | {"settings": step})
    return Draft(path, due)


class Drafts:
    def __init__(self, study: Study) -> None:
        self.study = study
        self._drafts: dict[str, tuple[Step, Draft]] = {}
        self._steps: dict[str, Step] = {}
        for path in DRAFTS.glob("*.json"):
            if path.stat().st_mtime < time.time() - KEPT_SECONDS:
                path.unlink(missing_ok=True)

    def __getitem__(self, folder: str) -> Draft:
        steps = self.study.steps()
        if steps is not self._steps:  # all at once, as Snakemake lists their folder only once
            self._steps = steps
            for name, step in steps.items():
                if name not in self._drafts or self._drafts[name][0] is not step:
                    self._drafts[name] = (step, write_draft(step, name, due=self._is_due(name, step)))
        return self._drafts[folder][1]

    def _is_due(self, folder: str, step: Step) -> bool:
        study = self.study
        forced = folder in study.stale or bool(study.forced & step.forced_by)
        return forced or not is_current(step, study.results / folder)


def _checksum(step: Step) -> str:
    """Unlike the digest, it also covers where the user's files are."""
    return digest(type(step).__name__, step.model_dump_json())

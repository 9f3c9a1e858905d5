"""Write the drafts of a study's settings, and tell which of them the results do not hold yet."""

import time
import uuid
from pathlib import Path
from typing import NamedTuple

import orjson

from pipeline_lib.planning.study import Study
from pipeline_lib.steps.base import Step
from pipeline_lib.steps.drafts import DRAFTS
from pipeline_lib.storage.files import digest, digest_of_text, read_record, write_json

KEPT_SECONDS = 7 * 24 * 3600
"""A run needs its drafts only until they are copied."""


class Draft(NamedTuple):
    path: Path
    due: bool
    """Its step is to run. The draft is then newer than the step's results, which is how Snakemake knows."""


def is_current(step: Step, folder: Path) -> bool:
    return _stored_checksum(folder) == digest_of_text(step.model_dump_json())


def write_draft(step: Step, folder: str, results: Path, *, forced: bool = False) -> Draft:
    text = step.model_dump_json()
    checksum = digest_of_text(text)  # unlike the digest, it also covers where the user's files are
    path = DRAFTS / f"{digest(folder, checksum)}.json"
    due = forced or _stored_checksum(results / folder) != checksum
    if due or not path.exists():
        # Snakemake ignores a newer input whose content it has seen, hence the nonce.
        envelope = {"folder": folder, "checksum": checksum, "nonce": uuid.uuid4().hex, "outdates": step.outdates}
        write_json(path, envelope | {"settings": orjson.Fragment(text)})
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
                    forced = name in self.study.stale or bool(self.study.forced & step.forced_by)
                    self._drafts[name] = (step, write_draft(step, name, self.study.results, forced=forced))
        return self._drafts[folder][1]


def _stored_checksum(folder: Path) -> str | None:
    return read_record(folder / "settings.json").get("checksum")

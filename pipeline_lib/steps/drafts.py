"""How a step's settings reach its folder, and so its jobs.

The Snakefile drafts them outside the results, where a dry run may write, and a rule copies each draft that differs
from what the folder holds. Jobs read only that copy, so an edit of the config cannot disturb a running study.
"""

from pathlib import Path

from pipeline_lib.storage.files import read_json, write_bytes
from pipeline_lib.storage.published import discard_results, withdraw

WORKSPACE = Path(".snakemake", "slidelogic")
"""Everything in it can be made again."""
DRAFTS = WORKSPACE / "drafts"


def write_settings(*, draft: Path, settings: Path, results: Path) -> None:
    """What was made with other settings goes first, so that it can never pass for a result of these."""
    for step in read_json(draft)["outdates"]:
        withdraw(results, step)
    discard_results(settings.parent)
    write_bytes(settings, draft.read_bytes())

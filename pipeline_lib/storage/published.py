"""The files that users open: tables, pictures and the report.

Each is noted in a journal before it is written. Only files in a journal are ever moved or deleted, so whatever users
save among them is safe.
"""

from contextlib import suppress
from pathlib import Path

import orjson

from pipeline_lib.storage.files import to_json

OUTDATED = "outdated"
RESULTS_OF_A_STEP = (
    *("shard[0-9]*.*", "batch[0-9]*.*", "tables.json", "summary.txt", "vectors.npz"),
    *("manifest.json", "ensemble.npz", "baselines.npz", "audit.json"),
)
"""What lies beside a step's settings, and holds only for them. Costly results have a folder for each digest instead."""


class Publication:
    """What one job shows to users. Its earlier files are set aside first."""

    def __init__(self, results: Path, name: str) -> None:
        self.results = results
        self.journal = _journal(results, name)
        _set_aside(results, self.journal)

    def file(self, *parts: str) -> Path:
        """Claim a path under the results folder."""
        _note(self.journal, ["/".join(parts)])
        return self.results.joinpath(*parts)


def withdraw(results: Path, step: str) -> None:
    """Move a step's published files to results/outdated, so that old and new ones never lie together."""
    discard_results(results / "steps" / step)
    for journal in _journal(results, step).parent.glob(f"{step}.*"):
        if journal.name.endswith(".contents.json"):
            _set_aside(results, journal)


def discard_results(folder: Path) -> None:
    for pattern in RESULTS_OF_A_STEP:
        for path in folder.glob(pattern):
            path.unlink(missing_ok=True)


def outdated_files(results: Path) -> list[Path]:
    paths = {results / OUTDATED / name for name in _names(_journal(results, OUTDATED))}
    return sorted(path for path in paths if path.is_file())


def forget_outdated(results: Path) -> None:
    _journal(results, OUTDATED).unlink(missing_ok=True)


def _set_aside(results: Path, journal: Path) -> None:
    names = [name for name in _names(journal) if (results / name).is_file()]
    if names:
        _note(_journal(results, OUTDATED), names)
    for name in names:
        (results / OUTDATED / name).parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileNotFoundError):  # another job of this run has moved it
            (results / name).replace(results / OUTDATED / name)
    journal.unlink(missing_ok=True)


def _journal(results: Path, name: str) -> Path:
    return results / ".state" / "published" / f"{name}.contents.json"


def _note(journal: Path, names: list[str]) -> None:
    journal.parent.mkdir(parents=True, exist_ok=True)
    with journal.open("ab") as file:
        file.write(b"\n" + to_json(names))


def _names(journal: Path) -> list[str]:
    names = []
    with suppress(FileNotFoundError):
        for line in journal.read_bytes().splitlines():
            with suppress(orjson.JSONDecodeError):  # empty, or cut short by a kill or a full disk
                names += orjson.loads(line)
    return names

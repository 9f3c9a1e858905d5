"""List, and on request delete, results that the study no longer uses."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pipeline_lib.cli.status import disk_use
from pipeline_lib.cli.study import open_study
from pipeline_lib.planning.orphans import orphans
from pipeline_lib.storage.files import in_units, remove
from pipeline_lib.storage.published import forget_outdated
from pipeline_lib.study.errors import StudyError

LISTED_SINGLY = 8
"""More orphans than this in one folder get one line together."""


def clean_results(configfile: Sequence[Path], config: Sequence[str], *, delete: bool = False) -> None:
    study = open_study(configfile, config)
    if delete and any(Path(".snakemake/locks").glob("*")):
        raise StudyError('Snakemake is running here, or was killed. Wait for it, or run "snakemake --unlock".')
    sizes = {path: disk_use(path) for path in sorted(set(orphans(study)))}
    _list(sizes)
    total = in_units(sum(sizes.values()))
    if not sizes:
        print("Nothing is orphaned.")
    elif delete:
        for path in sizes:
            remove(path)
            _remove_empty_folders(path.parent, study.results)
        forget_outdated(study.results)
        print(f"Deleted {total}.")
    else:
        print(f'{total} is orphaned. "slidelogic clean --delete" deletes it.')
    if study.slides.folder.shared:
        print(f"{study.slides.folder.path.parent} is left alone, as other studies may use it.")


def _list(sizes: dict[Path, int]) -> None:
    counts, lines = Counter(path.parent for path in sizes), Counter[str]()
    for path, size in sizes.items():
        count = counts[path.parent]
        lines[str(path) if count <= LISTED_SINGLY else f"{path.parent} ({count} items)"] += size
    for name, size in lines.items():
        print(f"{in_units(size):>10}  {name}")


def _remove_empty_folders(folder: Path, results: Path) -> None:
    with suppress(OSError):  # not empty
        while results in folder.parents:
            folder.rmdir()
            folder = folder.parent

"""Sort a rule's input files by the model or the map that each belongs to."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path


def by_name(paths: Iterable[Path]) -> dict[str, list[Path]]:
    """For files that lie in the folder of a model or of a map."""
    found = defaultdict(list)
    for path in paths:
        found[path.parent.name].append(path)
    return dict(found)


def by_pair(paths: Iterable[Path]) -> dict[tuple[str, str], list[Path]]:
    """For files that lie in `<model>/<map>/`."""
    found = defaultdict(list)
    for path in paths:
        found[path.parent.parent.name, path.parent.name].append(path)
    return dict(found)


def by_undigested_name(paths: Iterable[Path]) -> dict[str, list[Path]]:
    """For files that lie in `<name>-<digest>/`."""
    return {folder.rpartition("-")[0]: files for folder, files in by_name(paths).items()}

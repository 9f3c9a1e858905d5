"""Sort a rule's input files by the endpoint, the model or the map that each belongs to."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path


def by_name(paths: Iterable[Path]) -> dict[str, list[Path]]:
    """For files that lie in the folder of a map."""
    found = defaultdict(list)
    for path in paths:
        found[path.parent.name].append(path)
    return dict(found)


def in_folder(paths: Iterable[Path], *names: str) -> list[Path]:
    """Those whose folders end with these names, such as an endpoint's, a model's and a map's."""
    return [path for path in paths if path.parent.parts[-len(names) :] == names]

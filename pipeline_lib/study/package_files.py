"""Open a package's folder, and verify that it is whole."""

import hashlib
from functools import lru_cache
from pathlib import Path
from typing import Any

import orjson

from pipeline_lib.study.errors import StudyError

FORMAT_VERSION = 1
DESCRIPTION, CHECKSUMS, SHIFT = "package.json", "checksums.json", "shift.safetensors"


def checksum_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_package(folder: Path) -> dict[str, Any]:
    """Its description, with the `checksums` of its files."""
    if not (folder / DESCRIPTION).is_file():
        raise StudyError(
            f'config, package: "{folder}" holds no {DESCRIPTION}. Give the folder that "snakemake package" wrote.'
        )
    states = tuple((path, path.stat().st_mtime_ns) for path in sorted(folder.rglob("*")) if path.is_file())
    return _read(folder, states)


@lru_cache(maxsize=4)
def _read(folder: Path, states: object) -> dict[str, Any]:
    """`states` only keeps the cache from outliving a change."""
    description = _json(folder / DESCRIPTION)
    if isinstance(version := description.get("format_version"), int) and version > FORMAT_VERSION:
        raise StudyError(f"{folder}: this package was written by a newer SlideLogic. Upgrade to apply it.")
    checksums = _json(folder / CHECKSUMS)
    for name in {DESCRIPTION, *checksums}:
        path = folder / name
        inside = not Path(name).is_absolute() and ".." not in Path(name).parts
        if not (inside and path.is_file() and checksum_of(path) == checksums.get(name)):
            raise _damaged(path)
    return description | {"checksums": checksums}


def _json(path: Path) -> dict[str, Any]:
    try:
        return dict(orjson.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        raise _damaged(path) from None


def _damaged(path: Path) -> StudyError:
    return StudyError(f"{path}: this file of the package is missing, damaged or edited. Copy the package again.")

"""Atomic writes, safe file names and digests."""

import hashlib
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import orjson

UNFINISHED = ".unfinished-"
LONGEST_NAME = 180


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def sync(path: Path) -> None:
    """Put a file or folder on disk, so that a node's crash cannot leave it named but empty."""
    for file in [each for each in path.rglob("*") if each.is_file()] if path.is_dir() else [path]:
        with file.open("rb") as handle:
            os.fsync(handle.fileno())


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path for a file or folder, which takes the place of `path` only once complete."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f"{UNFINISHED}{uuid.uuid4().hex[:12]}{path.suffix}")
    replaced = scratch.with_name(f"{scratch.name}.old")
    try:
        yield scratch
        sync(scratch)
        if path.is_dir():
            path.rename(replaced)
        scratch.replace(path)
    finally:
        remove(scratch)
        remove(replaced)


def write_bytes(path: Path, content: bytes) -> None:
    with atomic(path) as scratch:
        scratch.write_bytes(content)


def to_json(value: Any) -> bytes:
    options = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS
    return orjson.dumps(value, option=options, default=_plain)


def _plain(value: Any) -> Any:
    if isinstance(value, Path):
        return str(value)
    return value.model_dump(mode="json") if hasattr(value, "model_dump") else value.tolist()


def write_json(path: Path, value: Any) -> None:
    write_bytes(path, to_json(value))


def read_json(path: Path) -> Any:
    return orjson.loads(path.read_bytes())


def read_record(path: Path) -> dict[str, Any]:
    """A JSON object that an earlier run may have written; empty if it did not."""
    try:
        return read_json(path)
    except (FileNotFoundError, orjson.JSONDecodeError):
        return {}


def digest(*parts: Any) -> str:
    return digest_of_text(to_json(parts).decode())


def digest_of_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def seed_of(*parts: Any) -> int:
    """A seed that depends on these values alone, not on the order in which jobs run."""
    return int(digest(*parts), 16) % 2**31


def in_units(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"


def file_name(text: str) -> str:
    """A distinct, harmless file name for users' text. Ordinary ids stay as they are."""
    name = re.sub(r'^\.|[\x00-\x1f/\\%:*?"<>|]', lambda found: f"%{ord(found[0]):02X}", text)
    if len(name.encode()) > LONGEST_NAME:
        return f"{name[:40]}%{digest(text)}"
    return name

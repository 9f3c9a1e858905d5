"""Identify input files by their content, so that a copy costs nothing and an edit is noticed.

Reading every slide would take hours before a study could start. So a large file is known by a sample of its bytes, and
a job records the checksum of all of them. Once the file's time changes, the checksum tells an edit from a copy.
"""

import hashlib
import logging
import os
import sys
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from pipeline_lib.storage.files import digest, in_units, read_record, write_json
from pipeline_lib.storage.records import Record
from pipeline_lib.storage.slide_files import has_parts, parts_of

SAMPLED_ABOVE_BYTES = 2**20
BLOCKS, BLOCK_BYTES = 8, 2**14
READERS = 8
"""On a network file system each read waits for the server, so several run side by side."""
ANNOUNCED_FROM_BYTES = 2**30


class FileState(NamedTuple):
    size: int
    modified_ns: int
    fingerprint: str


class Checksum(Record):
    """The whole content of the first file that had a given sample."""

    sha256: str
    modified_ns: int

    @classmethod
    def of(cls, path: Path) -> "Checksum":
        parts = parts_of(path)
        modified_ns, summary = _size_and_time(parts)[1], hashlib.sha256()
        for part in parts:
            with part.open("rb") as file:
                hashlib.file_digest(file, lambda: summary)
        return cls(sha256=summary.hexdigest(), modified_ns=modified_ns)


def _size_and_time(parts: list[Path]) -> tuple[int, int]:
    """Of a slide of several files. Its time changes with that of any of them."""
    stats = [part.stat() for part in parts]
    return sum(stat.st_size for stat in stats), sum(stat.st_mtime_ns for stat in stats) % 2**63


def checksum_file(checksums: Path, fingerprint: str) -> Path:
    return checksums / f"{fingerprint}.json"


class Fingerprints:
    """Reads only the files whose size or time differs from what the caches remember. It saves to the last cache."""

    def __init__(self, caches: list[Path], checksums: Path) -> None:
        self.cache, self.checksums = caches[-1], checksums
        self._remembered = {name: FileState(*state) for cache in caches for name, state in read_record(cache).items()}
        self._recorded = {path.stem for path in checksums.glob("*.json")}
        self._by_inode: dict[tuple[int, int, int], str] = {}
        self._learnt = False
        self.states: dict[str, FileState] = {}

    def of(self, name: str, *, sampled_above: int = SAMPLED_ABOVE_BYTES, by_time: bool = False) -> str:
        """With `by_time`, a large file gets no checksum, and counts as changed whenever its time does."""
        absolute, stat = os.path.abspath(name), os.stat(name)  # noqa: PTH100, PTH116 - faster, on 10,000 rows
        entry = f"by time: {absolute}" if by_time else absolute
        state, several = self._remembered.get(entry), has_parts(name)
        size, modified_ns = _size_and_time(parts_of(Path(name))) if several else (stat.st_size, stat.st_mtime_ns)
        if state is None or (state.size, state.modified_ns) != (size, modified_ns):
            fingerprint = self._hashed(Path(name), stat, sampled_above)
            if by_time and size > sampled_above:
                fingerprint = digest(fingerprint, modified_ns)
            elif several or size > sampled_above:
                fingerprint = self._verified(name, FileState(size, modified_ns, fingerprint))
            state = self._remembered[entry] = FileState(size, modified_ns, fingerprint)
            self._learnt = True
        if not by_time:
            self.states[name] = state
        return state.fingerprint

    def read_ahead(self, names: Iterable[str]) -> None:
        listed = list(names)
        with ThreadPoolExecutor(READERS) as pool:
            list(pool.map(lambda start: [self.of(name) for name in listed[start::READERS]], range(READERS)))

    def lacks_checksum(self, name: str, *, sampled_above: int = SAMPLED_ABOVE_BYTES) -> bool:
        state = self.states[name]
        return (state.size > sampled_above or has_parts(name)) and state.fingerprint not in self._recorded

    def save(self) -> None:
        if self._learnt:
            write_json(self.cache, {name: tuple(state) for name, state in self._remembered.items()})

    def _hashed(self, path: Path, stat: os.stat_result, sampled_above: int) -> str:
        inode = (stat.st_dev, stat.st_ino, sampled_above)
        if inode not in self._by_inode or not stat.st_ino:
            self._by_inode[inode] = _hash(path, stat.st_size, whole=stat.st_size <= sampled_above)
        return self._by_inode[inode]

    def _verified(self, name: str, sampled: FileState) -> str:
        """The sample's hash itself, unless the file differs from the one that was recorded under it."""
        sample = sampled.fingerprint
        recorded = Checksum.find(checksum_file(self.checksums, sample)) if sample in self._recorded else None
        if recorded is None or recorded.modified_ns == sampled.modified_ns:
            return sample
        if sampled.size >= ANNOUNCED_FROM_BYTES:
            logging.warning("%s has a new time. Reading its %s to see if it was edited.", name, in_units(sampled.size))
        current = Checksum.of(Path(name))
        return sample if current.sha256 == recorded.sha256 else digest(sample, current.sha256)


def _hash(path: Path, size: int, *, whole: bool) -> str:
    if path.is_dir():
        parts = parts_of(path)
        return digest([_hash(part, part.stat().st_size, whole=True) for part in parts[:: len(parts) // 64 + 1]])
    summary = hashlib.sha256(str(size).encode())
    with path.open("rb") as file:
        if whole:
            summary.update(file.read())
        else:
            if sys.platform == "linux":  # else the system reads far beyond each block
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
            for block in range(BLOCKS):
                file.seek((size - BLOCK_BYTES) * block // (BLOCKS - 1))
                summary.update(file.read(BLOCK_BYTES))
    if path.suffix.lower() == ".mrxs":  # only a preview; the scan is in the folder beside it
        sizes = sorted((part.name, part.stat().st_size) for part in path.with_suffix("").glob("*"))
        summary.update(repr(sizes).encode())
    return summary.hexdigest()[:16]

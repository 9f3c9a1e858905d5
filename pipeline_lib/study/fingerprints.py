"""Identify input files by content, so that copying or moving a study recomputes nothing costly."""

import hashlib
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pipeline_lib.study.files import digest

WHOLE_BYTES = 2**20
BLOCKS, BLOCK_BYTES = 8, 2**14
READERS = 8

Known = dict[str, tuple[int, int, str]]


class Fingerprints:
    """Hashes files, and reads only those whose size or time differs from what `known` remembers."""

    def __init__(self, known: Known) -> None:
        self.before = known
        self.known: Known = {}
        self._by_inode: dict[tuple[int, int, bool], str] = {}

    def of(self, name: str | None, *, editable: bool = False, whole_bytes: int = WHOLE_BYTES) -> str | None:
        """Files above `whole_bytes` are sampled. That can miss an edit by hand, so if `editable` the time counts."""
        if name is None:
            return None
        if name not in self.known:
            stat = os.stat(name)  # noqa: PTH116 - several times faster, on 10,000 rows
            size, time, value = self.before.get(name, (-1, -1, ""))
            if (size, time) != (stat.st_size, stat.st_mtime_ns):
                whole = stat.st_size <= whole_bytes
                if (file := (stat.st_dev, stat.st_ino, whole)) not in self._by_inode or not stat.st_ino:
                    self._by_inode[file] = _hash(Path(name), stat.st_size, whole=whole)
                value = self._by_inode[file]
                value = digest(value, stat.st_mtime_ns) if editable and not whole else value
            self.known[name] = (stat.st_size, stat.st_mtime_ns, value)
        return self.known[name][2]

    def read_ahead(self, names: list[str]) -> None:
        """Side by side, as on a network file system each read waits for the server."""
        with ThreadPoolExecutor(READERS) as pool:
            list(pool.map(lambda start: [self.of(name) for name in names[start::READERS]], range(READERS)))

    def renew_if_touched(self, name: str) -> bool:
        """A repair can leave the size and the sampled bytes as they were. Count the file as new."""
        size, time, value = self.known[name]
        if name not in self.before or self.before[name][1] == time or size <= WHOLE_BYTES:
            return False
        self.known[name] = (size, time, digest(value, time))
        return True


def _hash(path: Path, size: int, *, whole: bool) -> str:
    summary = hashlib.sha256(str(size).encode())
    with path.open("rb") as file:
        if whole:
            summary.update(file.read())
        else:
            for block in range(BLOCKS):
                file.seek((size - BLOCK_BYTES) * block // (BLOCKS - 1))
                summary.update(file.read(BLOCK_BYTES))
    if path.suffix.lower() == ".mrxs":  # only a preview; the scan is in the folder beside it
        sizes = sorted((part.name, part.stat().st_size) for part in path.with_suffix("").glob("*"))
        summary.update(repr(sizes).encode())
    return summary.hexdigest()[:16]

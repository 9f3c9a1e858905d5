"""Identify input files by content, so that copying or moving a study recomputes nothing."""

import hashlib
from pathlib import Path

from pipeline_lib.study.files import digest

WHOLE_SLIDE_BYTES = 2**22
WHOLE_TEXT_BYTES = 2**25
BLOCKS, BLOCK_BYTES = 8, 2**14

Known = dict[str, tuple[int, int, str]]


class Fingerprints:
    """Hashes files, and reads only those whose size or time differs from what `known` remembers."""

    def __init__(self, known: Known) -> None:
        self.before = known
        self.known: Known = {}

    def of(self, name: str | None, *, editable: bool = False) -> str | None:
        """Large files are sampled. A sample can miss an edit by hand, so for those the time counts too."""
        if name is None:
            return None
        if name not in self.known:
            path = Path(name)
            stat = path.stat()
            size, time, value = self.before.get(name, (-1, -1, ""))
            if (size, time) != (stat.st_size, stat.st_mtime_ns):
                whole = stat.st_size <= (WHOLE_TEXT_BYTES if editable else WHOLE_SLIDE_BYTES)
                value = _hash(path, stat.st_size, whole=whole)
                if editable and not whole:
                    value = digest(value, stat.st_mtime_ns)
            self.known[name] = (stat.st_size, stat.st_mtime_ns, value)
        return self.known[name][2]

    def renew_if_touched(self, name: str) -> bool:
        """A repair can leave the size and the sampled bytes as they were. Count the file as new."""
        size, time, value = self.known[name]
        if name not in self.before or self.before[name][1] == time or size <= WHOLE_SLIDE_BYTES:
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

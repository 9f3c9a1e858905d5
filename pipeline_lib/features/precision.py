"""One precision for all stores of a feature set, whichever node makes them."""

import tempfile
from collections import Counter
from contextlib import suppress
from itertools import islice
from pathlib import Path

from pipeline_lib.storage.files import read_record

STORES_ASKED = 25
"""A slide whose features overflowed is in float32, so several have a say."""


def stored_precision(feature_set: Path) -> str | None:
    stores = islice(feature_set.glob("[!.]*.zarr/zarr.json"), STORES_ASKED)
    counts = Counter(filter(None, (read_record(path).get("attributes", {}).get("precision") for path in stores)))
    return max(sorted(counts), key=counts.__getitem__, default=None)


def agreed_precision(marker: Path, proposal: str) -> str:
    """The first job's proposal. No folder can be renamed over one that holds a file, also on a network file system."""
    marker.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=marker.parent) as scratch, suppress(OSError):
        own = Path(scratch, "proposal")
        own.mkdir()
        (own / "precision").write_text(proposal)
        own.rename(marker)
    return (marker / "precision").read_text()

"""One precision for all stores of a feature set, whichever node makes them."""

import os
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
    """The first job's proposal. A link is made in one step, also on a network file system."""
    with suppress(FileExistsError):
        marker.symlink_to(proposal)
    return os.readlink(marker)  # noqa: PTH115 - it is a word, not a path

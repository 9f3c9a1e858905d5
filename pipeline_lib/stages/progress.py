"""Progress within a job, shown only once it has run for a while."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from tqdm import tqdm

Item = TypeVar("Item")
PROGRESS: dict[str, Any] = {"delay": 30, "mininterval": 10, "ascii": True, "smoothing": 0}


def with_progress(items: Sequence[Item], what: str) -> Iterator[Item]:
    return iter(tqdm(items, what, unit="slide", **PROGRESS))

"""Many named arrays in one file, such as one per slide of a shard. Nothing in it is pickled."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from pipeline_lib.storage.files import atomic, to_json


def write_arrays(path: Path, arrays: Mapping[str, np.ndarray], metadata: Any = None) -> None:
    """Names may be users' text, so they go in an index and not in the archive's own names."""
    index = np.frombuffer(to_json({"names": list(arrays), "facts": metadata}), np.uint8)
    with atomic(path) as scratch, scratch.open("wb") as file:
        np.savez(file, *arrays.values(), index=index)


class Arrays(Mapping[str, np.ndarray]):
    """Reads each array when it is asked for."""

    def __init__(self, path: Path) -> None:
        self._archive = np.load(path)
        index = orjson.loads(self._archive["index"].tobytes())
        self._places = {name: f"arr_{at}" for at, name in enumerate(index["names"])}
        self.metadata: Any = index["facts"]

    def __getitem__(self, name: str) -> np.ndarray:
        return self._archive[self._places[name]]

    def __contains__(self, name: object) -> bool:
        return name in self._places

    def __iter__(self) -> Any:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)

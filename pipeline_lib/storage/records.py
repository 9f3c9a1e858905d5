"""Typed records, each stored as one JSON file."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict

from pipeline_lib.storage.files import write_bytes


class Record(BaseModel):
    # Each job uses few of the many kinds of record, so their validators are built on first use.
    model_config = ConfigDict(frozen=True, defer_build=True)

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls.model_validate_json(path.read_bytes())

    @classmethod
    def find(cls, path: Path) -> Self | None:
        """The record that an earlier run may have written."""
        try:
            return cls.read(path)
        except (FileNotFoundError, ValueError):
            return None

    def write(self, path: Path) -> None:
        write_bytes(path, self.model_dump_json().encode())

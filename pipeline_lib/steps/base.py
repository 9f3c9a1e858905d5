"""What the settings of all steps share."""

from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import SerializationInfo, field_serializer

from pipeline_lib.storage.files import digest_of_text, read_json
from pipeline_lib.storage.records import Record

AFTER_EXPLAIN = ("explain", "cohort", "views", "report", "package")
AFTER_CONCEPTS = ("concepts", "overlays", *AFTER_EXPLAIN)
AFTER_TRAIN = ("train", *AFTER_EXPLAIN)
EVERYTHING = ("features", "shift", "concepts", "overlays", *AFTER_TRAIN)
FEATURE_RULES = frozenset({"features", "embed_slides", "import_slides"})
FOR_DIGEST = "digest"


class Step(Record):
    """All that a step knows beside its input files. When it changes, the step runs again."""

    version: int = 1
    """Raise a step's version when what it computes changes."""
    upstream: list[str] = []
    """The digests of the steps that make its inputs."""

    outdates: ClassVar[tuple[str, ...]] = ()
    """The steps whose published files no longer hold once these settings change."""
    forced_by: ClassVar[frozenset[str]] = frozenset()
    """The rules whose `--forcerun` must reach this step, where Snakemake would not take it there."""

    @cached_property
    def digest(self) -> str:
        """Made from every field, so that none can be forgotten."""
        return digest_of_text(self.model_dump_json(context=FOR_DIGEST))

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls.model_validate(read_json(path)["settings"])


class InputFile(Record):
    """One of the user's files. Only its content enters a digest, so that a study can move."""

    path: Path
    fingerprint: str

    @field_serializer("path")
    def _hidden_from_digests(self, path: Path, info: SerializationInfo) -> Any:
        return None if info.context == FOR_DIGEST else str(path)

"""One set of features on disk: a store for each slide, or the record of why there is none.

Stores of one slide can differ, as when two studies give it different scales. None ever replaces another: one has the
slide's own name, and the others lie under `versions`.
"""

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import Any

from pipeline_lib.storage.files import file_name, read_record, remove
from pipeline_lib.storage.records import Record

SHARED_MARK = ".shared"
"""In the folder of all feature sets, once a study has named it as `features.folder`."""


def mask_digest(coords: bytes) -> str:
    """Of the patches' corners, as 64-bit integers."""
    return hashlib.sha256(coords).hexdigest()[:12]


class FeatureOrigin(Record):
    """What made a store's features."""

    backbone: str | None = None
    repository: str | None = None
    weight_revision: str | None = None
    pooling: str | None = None
    normalisation: dict[str, Any] | None = None
    width: int | None = None
    input_size: int | None = None
    precision: str | None = None


class Outcome(FeatureOrigin):
    """The attributes of a slide's store, or the record of its failure."""

    key: str
    run: str = ""
    status: str = "ok"
    reason: str = ""
    patches: int = 0
    damaged: int = 0
    patch_size_level0: int | None = None
    slide_mpp: float | None = None
    in_level0: bool = True
    seconds: float = 0
    reader_version: int = 1
    new_mask: str | None = None
    """The digest of its patches, if they are not those with which it was first made."""

    def judged(self, max_damaged: float) -> "Outcome":
        """A store with too many damaged patches stays on disk, and is not used."""
        total = self.damaged + self.patches
        if self.damaged <= max_damaged * total:
            return self
        reason = f"{self.damaged} of its {total} patches cannot be decoded"
        return self.model_copy(update={"status": "damaged", "reason": reason})


class FeatureFolder(Record):
    path: Path
    named_in_config: bool = False

    def named_store(self, slide: str) -> Path:
        return self.path / f"{file_name(slide)}.zarr"

    def version(self, slide: str, key: str) -> Path:
        return self.path / "versions" / f"{file_name(slide)}.{key}.zarr"

    def failure(self, slide: str) -> Path:
        return self.path / f"{file_name(slide)}.failed.json"

    def store(self, slide: str, key: str) -> Path:
        """Where the store with this key is, or is to be written."""
        named = self.named_store(slide)
        return named if _attributes(named).get("key") == key else self.version(slide, key)

    def outcome(self, slide: str, key: str) -> Outcome | None:
        for store in (self.named_store(slide), self.version(slide, key)):
            attributes = _attributes(store)
            if attributes.get("key") == key and (store / "features" / "c.0.0").exists():
                return Outcome.model_validate(attributes)
        return self.recorded_failure(slide, key)

    def recorded_failure(self, slide: str, key: str) -> Outcome | None:
        failure = Outcome.find(self.failure(slide))
        return failure if failure and failure.key == key else None

    def follows_mask(self, slide: str, key: str, mask: str) -> bool:
        """Whether the store was made for these patches. One that does not say is asked for its coordinates."""
        store = self.store(slide, key)
        return (_attributes(store).get("mask") or mask_digest((store / "coords" / "c.0.0").read_bytes())) == mask

    @property
    def shared(self) -> bool:
        return self.named_in_config or (self.path.parent / SHARED_MARK).exists()

    def mark_if_shared(self) -> None:
        """The folder may lie in another study's results, and that study must then leave it alone too."""
        if self.named_in_config:
            with suppress(OSError):  # read-only
                (self.path.parent / SHARED_MARK).touch()

    def give_name(self, slide: str, key: str) -> None:
        """Give this store the slide's own name, unless another study may be reading the store that has it."""
        version, named = self.version(slide, key), self.named_store(slide)
        if not version.exists():
            return
        other_key = _attributes(named).get("key")
        if other_key is None:
            remove(named)
        elif other_key != key and not self.shared:
            remove(self.version(slide, other_key))
            named.rename(self.version(slide, other_key))
        with suppress(OSError):  # renaming onto a store fails, which also settles a race between two studies
            version.rename(named)


def _attributes(store: Path) -> dict[str, Any]:
    return read_record(store / "zarr.json").get("attributes", {})

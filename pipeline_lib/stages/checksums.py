"""The step that records the whole content of large files, by which an edit is later told from a copy."""

from pipeline_lib.stages.progress import with_progress
from pipeline_lib.steps.slides import Checksums
from pipeline_lib.storage.fingerprints import Checksum, checksum_file


def checksum_slides(*, settings: Checksums, batch: int) -> None:
    for slide in with_progress(settings.batches[batch], "Checksums"):
        for fingerprint, path in slide.files.items():
            record = checksum_file(settings.folder, fingerprint)
            if not record.exists():
                Checksum.of(path).write(record)

"""The only way from a slide to a trained model. It gives none that has seen the slide's patient."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from pipeline_lib.steps.training import Case, Split
from pipeline_lib.study.errors import StudyError
from pipeline_lib.training.checkpoints import CheckpointRecord, load_model, read_checkpoint_record

if TYPE_CHECKING:  # tabulating must not cost the import of torch
    import torch

    from pipeline_lib.models.base import MILModel

REMEDY = 'Run "snakemake --forcerun train".'


class FoldModels:
    """One model's checkpoints, for the folds of one split. Each is loaded when it is first needed."""

    def __init__(self, split: Split, checkpoints: Iterable[Path], device: "torch.device | str" = "cpu") -> None:
        self.split, self.device = split, device
        self.paths = [path for path in checkpoints if path.name.startswith(f"repeat{split.repeat}-")]
        self.records: list[CheckpointRecord] = [read_checkpoint_record(path) for path in self.paths]
        self.slide_ids = list(split.slides)
        self._models: dict[int, MILModel] = {}
        self._seen_slides, self._seen_patients = list[set[str]](), list[set[str]]()
        for path, record in zip(self.paths, self.records):
            if record.get("split") != split.checksum:
                raise StudyError(f"{path}: it was trained on another split than this study's. {REMEDY}")
            seen = {*self.slides(record, "training"), *self.slides(record, "validation")}
            self._seen_slides.append(seen)
            self._seen_patients.append({split.slides[slide].patient_id for slide in seen})
        for slide, member in split.slides.items():
            if member.patient_id in self._seen_patients[member.fold]:
                raise self._leak(member.fold, member.patient_id, slide)

    def slides(self, record: CheckpointRecord, role: str) -> list[str]:
        """None, for a package's checkpoint."""
        return [self.slide_ids[row] for row in record.get("rows", {}).get(role, [])]

    def folds_for(self, case: Case) -> list[int]:
        folds = self.split.folds_for(case)
        for fold in folds:
            self.require_unseen(fold, case)
        return folds

    def require_unseen(self, fold: int, case: Case) -> None:
        if case.patient_id in self._seen_patients[fold] or {case.slide_id, case.follows} & self._seen_slides[fold]:
            raise self._leak(fold, case.patient_id, case.slide_id)

    def _leak(self, fold: int, patient: str, slide: str) -> StudyError:
        return StudyError(
            f'{self.paths[fold]}: it has learnt from patient "{patient}", and must not be asked about their slide'
            f' "{slide}". {REMEDY}'
        )

    def model(self, fold: int) -> "MILModel":
        """Ask it only about the slides for which `folds_for` names this fold."""
        if fold not in self._models:
            self._models[fold] = load_model(self.paths[fold], self.device)
        return self._models[fold]

    def for_slide(self, case: Case) -> list["MILModel"]:
        return [self.model(fold) for fold in self.folds_for(case)]

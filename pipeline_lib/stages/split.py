"""The step that gives each cross-validated slide its fold."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from pipeline_lib.steps.training import Split, SplitSlide, Splitting
from pipeline_lib.storage.files import seed_of
from pipeline_lib.study.errors import StudyError
from pipeline_lib.training.folds import assign_folds

if TYPE_CHECKING:  # slow to import, and splitting has no use for it
    import pandas as pd


def split(*, settings: Splitting, repeat: int, folds: Path) -> None:
    make_split(settings, repeat).write(folds)


def make_split(settings: Splitting, repeat: int = 0) -> Split:
    slides, count = settings.slides, len(settings.folds)
    for label in settings.classes:
        # The sheet had enough of each class, but slides may have failed since, or be copies of each other.
        filled = {slide.fold or slide.group for slide in slides if slide.label == label}
        if len(filled) < count:
            raise StudyError(
                f'class "{label}": its usable slides can fill only {len(filled)} of {count} folds. Mend the slides that'
                " failed, use fewer folds, or merge or blank the class."
            )
    if slides[0].fold is None:
        labels, groups = [slide.label for slide in slides], [slide.group for slide in slides]
        folds = assign_folds(labels, groups, count, seed=seed_of(settings.seed, repeat)).tolist()
    else:
        folds = [settings.folds.index(str(slide.fold)) for slide in slides]
    members = {
        slide.slide_id: SplitSlide(patient_id=slide.patient_id, label=slide.label, fold=fold)
        for slide, fold in zip(slides, folds)
    }
    return Split(repeat=repeat, classes=settings.classes, folds=settings.folds, slides=members)


def site_table(split: Split, sites: Mapping[str, str | None]) -> "pd.DataFrame":
    """The `label`, `fold` and `site` of each patient, once for each label that they have."""
    import pandas as pd

    slides = pd.DataFrame([member.model_dump() | {"site": sites[slide]} for slide, member in split.slides.items()])
    return slides.drop_duplicates(["patient_id", "label"])

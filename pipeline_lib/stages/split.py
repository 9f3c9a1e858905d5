"""The step that gives each cross-validated slide its fold."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from pipeline_lib.endpoints.catalogue import OBJECTIVES
from pipeline_lib.steps.training import Split, SplitSlide, Splitting
from pipeline_lib.storage.files import seed_of
from pipeline_lib.study.errors import StudyError
from pipeline_lib.training.folds import assign_folds


def split(*, settings: Splitting, repeat: int, folds: Path) -> None:
    make_split(settings, repeat).write(folds)


def make_split(settings: Splitting, repeat: int = 0) -> Split:
    slides, count = settings.slides, len(settings.folds)
    # The sheet had enough cases, but slides may have failed since, or be copies of each other.
    remedy = "Mend the slides that failed, use fewer folds, or merge or blank the class."
    if not slides:
        raise StudyError(f'class "{settings.classes[0]}": it has no usable slide. {remedy}')
    objective = OBJECTIVES[settings.kind](np.array([slide.target for slide in slides]))
    labels = objective.labels(objective.targets)
    for number in objective.classes_in_every_fold(len(settings.classes)):
        filled = {slide.fold or slide.group for slide, label in zip(slides, labels) if label == number}
        if len(filled) < count:
            found = f"its usable slides can fill only {len(filled)} of {count} folds"
            raise StudyError(f'class "{settings.classes[number]}": {found}. {remedy}')

    def can_be_scored(rows: np.ndarray) -> bool:
        return bool(rows.any()) and objective.can_be_scored(objective.targets[rows])

    if slides[0].fold is None:
        groups, seed = [slide.group for slide in slides], seed_of(settings.seed, repeat)
        folds = assign_folds(objective.strata(), groups, count, seed=seed, usable=can_be_scored)
    else:
        folds = np.array([settings.folds.index(str(slide.fold)) for slide in slides])
        for name in (name for fold, name in enumerate(settings.folds) if not can_be_scored(folds == fold)):
            raise StudyError(f'fold "{name}": it has too few cases to score "{settings.classes[-1]}". Give it more.')
    members = {
        slide.slide_id: SplitSlide(
            patient_id=slide.patient_id, label=settings.classes[label], target=slide.target, fold=fold
        )
        for slide, label, fold in zip(slides, labels.tolist(), folds.tolist())
    }
    patients = {(member.patient_id, member.label, member.fold) for member in members.values()}
    in_fold = Counter((fold, label) for _, label, fold in patients)
    counts = [
        [sum(in_fold[other, name] for other in range(count) if other != fold) for name in settings.classes]
        for fold in range(count)
    ]
    return Split(
        repeat=repeat, kind=settings.kind, classes=settings.classes, folds=settings.folds, slides=members, counts=counts
    )


def site_check(
    split: Split, sites: Mapping[str, str | None], *, grouped_by_site: bool
) -> tuple[float | None, str | None]:
    """How well the site alone predicts the labels, and a warning if that is too well."""
    if len(set(sites.values())) < 2 or not split.slides:
        return None, None
    import pandas as pd  # slow to import, and splitting has no use for these

    from pipeline_lib.metrics.sites import site_auroc, site_warning

    slides = pd.DataFrame([member.model_dump() | {"site": sites[slide]} for slide, member in split.slides.items()])
    auroc = site_auroc(slides.drop_duplicates(["patient_id", "label"]))
    return auroc, site_warning(auroc, grouped_by_site=grouped_by_site, what=OBJECTIVES[split.kind].labels_mean)

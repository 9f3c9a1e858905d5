"""Which stages a study can run, and what stands in the way of those a run asks for."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from pipeline_lib.storage.slide_files import has_parts, parts_of
from pipeline_lib.study.config import Config
from pipeline_lib.study.errors import listing, suggestion
from pipeline_lib.study.names import likely_positive
from pipeline_lib.study.samples import Sample, Sheet
from pipeline_lib.study.settings.base import MOST_CONCEPTS
from pipeline_lib.tables.values import name_key, natural_order

REQUIRES = {
    "tiles": (),
    "features": ("tiles",),
    "concepts": ("features",),
    "train": ("features",),
    "explain": ("concepts", "train"),
    "cohort": ("explain",),
    "report": ("cohort",),
}
MOST_CLASSES = 50
FIRST_NEEDED_BY = {
    **dict.fromkeys(("slide_id", "path", "features", "coords", "mpp", "mask", "exclude", "threshold"), "tiles"),
    **dict.fromkeys(("patient_id", "label", "fold", "site", "cohort"), "train"),
}


def stages_for(targets: Iterable[str]) -> set[str]:
    """The stages that these targets run. Any target that is not a stage counts as the report."""
    stages: set[str] = set()
    for target in targets:
        stage = target if target in REQUIRES else "report"
        stages |= {stage} | stages_for(REQUIRES[stage])
    return stages


def classes_of(samples: Iterable[Sample]) -> list[str]:
    return natural_order(sample.label for sample in samples if sample.label and sample.cross_validated)


def class_named(name: str | None, classes: Sequence[str]) -> str | None:
    """YAML turns yes and no into booleans, so those spellings count as one."""
    same = {"yes": "true", "on": "true", "no": "false", "off": "false"}
    keys = [same.get(name_key(each), name_key(each)) for each in (*classes, name or "")]
    return classes[keys.index(keys[-1])] if keys[-1] in keys[:-1] else None


def positive_class(config: Config, classes: Sequence[str]) -> str | None:
    return class_named(config.positive, classes) or likely_positive(classes)


def has_survival(samples: Iterable[Sample]) -> bool:
    return any(sample.time is not None and sample.event is not None for sample in samples)


def file_columns(config: Config, stages: set[str]) -> list[str]:
    columns = ["path", "features", "coords", "mask", "exclude"]
    if config.tiles.centre == "cells":
        columns.append("cells")
    if "concepts" in stages:
        columns += [settings.file_column for settings in config.concepts.values() if settings.file_column]
    return list(dict.fromkeys(columns))


def problems_of(config: Config, sheet: Sheet, stages: set[str]) -> Iterator[str]:
    columns = file_columns(config, stages)
    for column, message in sheet.problems:
        if column in columns or FIRST_NEEDED_BY.get(column, "cohort") in stages:
            yield message
    yield from _file_problems(config, sheet.samples, columns)
    yield from _files_of_one_slide(sheet.samples)
    if "explain" in stages:
        yield from _too_many_clusters(config)
    if "concepts" in stages:
        yield from _map_problems(config, sheet.samples)
    if "train" in stages and not any(FIRST_NEEDED_BY.get(column) == "train" for column, _ in sheet.problems):
        yield from training_problems(config, sheet.samples)
    if "cohort" in stages:
        yield from _survival_problems(config, sheet)


def _file_problems(config: Config, samples: list[Sample], columns: list[str]) -> Iterator[str]:
    for sample in samples:
        for column in (column for column in columns if column in sample.files):
            name = sample.files[column]
            if os.path.isfile(name):  # noqa: PTH113 - several times faster, on 10,000 rows
                continue
            if not Path(name).is_dir():
                yield f'{sample.place}: the file in "{column}" does not exist: {name}. Correct the path.'
            elif not (column == "path" and name.lower().endswith(".zarr")):
                yield f'{sample.place}: "{column}" is the folder {name}. Give a file; of a DICOM series, any one.'
        if config.tiles.centre == "cells" and "cells" not in sample.files:
            yield f'{sample.place}: tiles.centre is "cells", but this slide has no "cells" file. Give one.'
    without = [sample.slide_id for sample in samples if "features" not in sample.files]
    if 0 < len(without) < len(samples):
        yield (
            f'{config.samples}: {listing(without)} have no "features" file and the other slides do. '
            "Features of different origin cannot be mixed: give them for all slides or for none."
        )


def _files_of_one_slide(samples: list[Sample]) -> Iterator[str]:
    paths = [(sample, sample.files["path"]) for sample in samples if "path" in sample.files]
    owners: dict[Path, Sample] = {}
    for sample, name in paths:
        if has_parts(name) and Path(name).is_file():
            for part in parts_of(Path(name)):
                owners.setdefault(part.resolve(), sample)
    for sample, name in paths if owners else []:
        owner = owners.get(Path(name).resolve(), sample)
        if Path(owner.files["path"]).resolve() != Path(name).resolve():
            yield (
                f'{sample.place}: "{Path(name).name}" is part of the same slide as "{Path(owner.files["path"]).name}"'
                f" in {owner.place}. A series of files is one slide: keep one row for it."
            )


def _too_many_clusters(config: Config) -> Iterator[str]:
    for name, settings in config.concepts.items():
        if settings.source == "clusters":
            clusters = [f"C{number + 1}" for number in range(settings.count)]
            if (count := len(set(settings.new_names(clusters)) - {None})) > MOST_CONCEPTS:
                yield (
                    f"config, concepts.{name}: its {count} concepts are more than the {MOST_CONCEPTS} that can be"
                    ' explained. Lower its count, or run "snakemake concepts" and merge some with rename.'
                )


def _map_problems(config: Config, samples: list[Sample]) -> Iterator[str]:
    for name, settings in config.concepts.items():
        column = settings.file_column
        if column and not any(column in sample.files for sample in samples):
            yield f'config, concepts.{name}: the sheet has no "{column}" column with files. Add it or drop the map.'
        if settings.detects_cells and not all("path" in sample.files for sample in samples):
            yield f'config, concepts.{name}: detecting cells needs every slide\'s "path". Add it or drop the map.'


def training_problems(config: Config, samples: Sequence[Sample]) -> Iterator[str]:
    classes = classes_of(samples)
    if not classes:
        if cohorts := sorted({sample.cohort for sample in samples if sample.label and sample.cohort}):
            yield (
                f'{config.samples}: every labelled slide has a "cohort" ({listing(cohorts)}), which marks it as'
                " external. Leave it empty for the slides to train on."
            )
        return
    if not 2 <= len(classes) <= MOST_CLASSES:
        yield f'{config.samples}: "label" has {len(classes)} class(es), {listing(classes)}. Give 2 to {MOST_CLASSES}.'
        return
    if config.positive is not None and class_named(config.positive, classes) is None:
        yield f'config, positive: no slide has the label "{config.positive}". {suggestion(config.positive, classes)}'
    for sample in samples:
        if sample.label is not None and sample.label not in classes:
            yield (
                f'{sample.place}: no training slide has the label "{sample.label}". {suggestion(sample.label, classes)}'
            )
    yield from _leaks(config, samples)
    yield from _fold_problems(config, [sample for sample in samples if sample.cross_validated], classes)
    for name, model in config.train.models.items():
        if model.instances == "grids" and (not config.features.grid or "features" in samples[0].files):
            yield f"config, train.models.{name}: grids must be embedded here, with features.grid: true. Set it."
        if model.instances == "pixels" and not all("path" in sample.files for sample in samples):
            yield f'config, train.models.{name}: training on pixels needs every slide\'s "path". Add it.'


def _leaks(config: Config, samples: Sequence[Sample]) -> Iterator[str]:
    slides_of = defaultdict(list)
    for sample in samples:
        slides_of[sample.patient_id].append(sample)
    alike = (
        ["cohort", "fold"] + ["site"] * (config.train.group_by == "site") + ["label"] * (config.train.bags == "patient")
    )
    for patient, slides in slides_of.items():
        for column in alike:
            counted = slides if column == "cohort" else [slide for slide in slides if slide.label is not None]
            values = {getattr(slide, column) or "" for slide in counted}
            if len(values) > 1:
                found = listing(sorted(values))
                yield (
                    f'{slides[-1].place}: patient "{patient}" has more than one {column} ({found}). Give all their'
                    " slides one."
                )


def _fold_problems(config: Config, samples: list[Sample], classes: list[str]) -> Iterator[str]:
    own_folds = natural_order(sample.fold for sample in samples if sample.fold)
    column = "fold" if own_folds else "site" if config.train.group_by == "site" else "patient_id"
    if lacking := [sample.slide_id for sample in samples if getattr(sample, column) is None]:
        yield f'{config.samples}: {listing(lacking)} have a label but no "{column}". Give every labelled slide one.'
        return
    if own_folds and (len(own_folds) < 3 or config.train.repeats > 1):
        yield f'{config.samples}: your own "fold" column needs 3 or more folds, and train.repeats: 1. Change it.'
        return
    if own_folds and config.train.group_by == "site":
        yield from _sites_in_several_folds(config, samples)
    needed = len(own_folds) or config.train.folds
    for label in classes:
        found = len({getattr(sample, column) for sample in samples if sample.label == label})
        if found < needed:
            yield (
                f'{config.samples}: class "{label}" has {found} {column.removesuffix("_id")}(s), too few to be in each '
                f"of {needed} folds. Use fewer folds, or merge or blank the class."
            )


def _sites_in_several_folds(config: Config, samples: list[Sample]) -> Iterator[str]:
    folds_of = defaultdict(set)
    for sample in samples:
        folds_of[sample.site].add(str(sample.fold))
    if None in folds_of:
        lacking = [sample.slide_id for sample in samples if sample.site is None]
        yield f'{config.samples}: {listing(lacking)} have a label but no "site". Give every labelled slide one.'
    for site, folds in folds_of.items():
        if site is not None and len(folds) > 1:
            yield (
                f'{config.samples}: train.group_by is "site", but site "{site}" lies in the folds'
                f' {listing(natural_order(folds))}. Give each site one fold, or drop the "fold" column.'
            )


def _survival_problems(config: Config, sheet: Sheet) -> Iterator[str]:
    given = {name for name in ("time", "event") if any(getattr(sample, name) is not None for sample in sheet.samples)}
    if len(given) == 1 and not any(column in ("time", "event") for column, _ in sheet.problems):
        yield (
            f'{config.samples}: survival needs both "time" and "event", but only "{given.pop()}" has values. Add the'
            " other."
        )
    classes = classes_of(sheet.samples)
    if classes and config.cohort.only is not None and class_named(config.cohort.only, classes) is None:
        yield (
            f'config, cohort.only: no slide has the label "{config.cohort.only}".'
            f" {suggestion(config.cohort.only, classes)}"
        )

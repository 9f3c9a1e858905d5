"""Which stages a study can run, and what stands in the way of those a run asks for."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from pipeline_lib.storage.slide_files import has_parts, parts_of
from pipeline_lib.study.config import Config
from pipeline_lib.study.endpoints import Endpoint
from pipeline_lib.study.errors import listing, suggestion
from pipeline_lib.study.samples import Sample, Sheet
from pipeline_lib.study.settings.base import MOST_CONCEPTS
from pipeline_lib.tables.values import named, natural_order

REQUIRES = {
    "tiles": (),
    "features": ("tiles",),
    "concepts": ("features",),
    "train": ("features",),
    "explain": ("concepts", "train"),
    "cohort": ("explain",),
    "report": ("cohort",),
    "package": ("cohort",),
}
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


def file_columns(config: Config, stages: set[str]) -> list[str]:
    columns = ["path", "features", "coords", "mask", "exclude"]
    if config.tiles.centre == "cells":
        columns.append("cells")
    if "concepts" in stages:
        columns += [settings.file_column for settings in config.concepts.values() if settings.file_column]
    return list(dict.fromkeys(columns))


def problems_of(config: Config, sheet: Sheet, endpoints: Collection[Endpoint], stages: set[str]) -> Iterator[str]:
    columns, further = file_columns(config, stages), config.further_columns()

    def needed_by(column: str) -> set[str]:
        usual = "train" if column.startswith("endpoints.") else FIRST_NEEDED_BY.get(column, "cohort")
        return {usual, further.get(column, usual)}

    for column, message in sheet.problems:
        if column in columns or needed_by(column) & stages:
            yield message
    yield from _file_problems(config, sheet.samples, columns)
    yield from _files_of_one_slide(sheet.samples)
    if "explain" in stages:
        yield from _too_many_clusters(config)
    if "concepts" in stages:
        yield from _map_problems(config, sheet.samples)
    if "train" in stages and not any("train" in needed_by(column) for column, _ in sheet.problems):
        for endpoint in endpoints:
            yield from _endpoint_problems(config, endpoint)
        yield from _model_problems(config, sheet.samples) if endpoints else ()
    if "cohort" in stages:
        yield from _survival_problems(config, sheet, endpoints)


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
        if column and not (config.package or any(column in sample.files for sample in samples)):
            yield f'config, concepts.{name}: the sheet has no "{column}" column with files. Add it or drop the map.'
        if settings.detects_cells and not all("path" in sample.files for sample in samples):
            yield f'config, concepts.{name}: detecting cells needs every slide\'s "path". Add it or drop the map.'


def _endpoint_problems(config: Config, endpoint: Endpoint) -> Iterator[str]:
    samples = endpoint.cross_validated
    if config.package:
        yield from endpoint.unknown_values()
        yield from _leaks(config, endpoint)
        return
    if not samples:
        if cohorts := sorted({sample.cohort for sample in endpoint.samples if sample.target and sample.cohort}):
            yield (
                f'{endpoint.place}: every labelled slide has a "cohort" ({listing(cohorts)}), which marks it as'
                " external. Leave it empty for the slides to train on."
            )
        else:
            columns = listing(endpoint.settings.columns.values())
            yield f"{endpoint.place}: no case that takes part has a value in {columns}. Check the column."
        return
    own_folds = natural_order(sample.fold for sample in samples if sample.fold)
    problems = list(endpoint.problems(len(own_folds) or config.train.folds))
    yield from problems
    yield from _leaks(config, endpoint)
    if not problems:
        yield from _fold_problems(config, endpoint, own_folds)


def _model_problems(config: Config, samples: Sequence[Sample]) -> Iterator[str]:
    for name, model in config.train.models.items():
        if model.instances == "grids" and (not config.features.grid or "features" in samples[0].files):
            yield f"config, train.models.{name}: grids must be embedded here, with features.grid: true. Set it."
        if model.instances == "pixels" and not all("path" in sample.files for sample in samples):
            yield f'config, train.models.{name}: training on pixels needs every slide\'s "path". Add it.'


def _leaks(config: Config, endpoint: Endpoint) -> Iterator[str]:
    slides_of = defaultdict(list)
    for sample in endpoint.samples:
        slides_of[sample.patient_id].append(sample)
    alike = {"cohort": "cohort"} | ({} if config.package else {"fold": "fold"})
    if config.train.group_by == "site" and not config.package:
        alike["site"] = "site"
    if config.train.bags == "patient":
        alike["target"] = " and ".join(endpoint.settings.columns.values())
    for patient, slides in slides_of.items():
        for field, title in alike.items():
            counted = slides if field == "cohort" else [slide for slide in slides if slide.target is not None]
            values = {_as_written(slide, field) for slide in counted}
            if len(values) > 1:
                found = listing(sorted(values))
                yield (
                    f'{slides[-1].place}: patient "{patient}" has more than one {title} ({found}). Give all their'
                    " slides one."
                )


def _as_written(sample: Sample, field: str) -> str:
    if field == "target":
        return sample.label or ", ".join(map(str, sample.target or ()))
    return getattr(sample, field) or ""


def _fold_problems(config: Config, endpoint: Endpoint, own_folds: list[str]) -> Iterator[str]:
    samples = endpoint.cross_validated
    column = "fold" if own_folds else "site" if config.train.group_by == "site" else "patient_id"
    if lacking := [sample.slide_id for sample in samples if getattr(sample, column) is None]:
        yield f'{config.samples}: {listing(lacking)} have a label but no "{column}". Give every labelled slide one.'
        return
    if own_folds and (len(own_folds) < 3 or config.train.repeats > 1):
        yield f'{config.samples}: your own "fold" column needs 3 or more folds, and train.repeats: 1. Change it.'
        return
    if own_folds and config.train.group_by == "site":
        yield from _sites_in_several_folds(config, samples)
    yield from endpoint.shortages(len(own_folds) or config.train.folds, column)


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


def _survival_problems(config: Config, sheet: Sheet, endpoints: Collection[Endpoint]) -> Iterator[str]:
    given = {name for name in ("time", "event") if any(getattr(sample, name) is not None for sample in sheet.samples)}
    if len(given) == 1 and not any(column in ("time", "event") for column, _ in sheet.problems):
        yield (
            f'{config.samples}: survival needs both "time" and "event", but only "{given.pop()}" has values. Add the'
            " other."
        )
    classes = [sample.label for endpoint in endpoints for sample in endpoint.cross_validated if sample.label]
    if classes and config.cohort.only is not None and named(config.cohort.only, set(classes)) is None:
        yield (
            f'config, cohort.only: no slide has the label "{config.cohort.only}".'
            f" {suggestion(config.cohort.only, classes)}"
        )

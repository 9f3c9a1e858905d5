"""The `concepts` stage."""

import logging
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pipeline_lib.concepts.maps import NONE, ConceptMap, NoConcepts, SlideConcepts, SlideInput, among
from pipeline_lib.concepts.sources import ASSIGN, FIT
from pipeline_lib.explain.queries import check_concept_count
from pipeline_lib.geometry.annotations import read_annotations
from pipeline_lib.stages.context import Context, with_progress
from pipeline_lib.study.arrays import Arrays, write_arrays
from pipeline_lib.study.errors import StudyError, listing, refuse, suggestion
from pipeline_lib.study.plan import Plan
from pipeline_lib.study.published import publish
from pipeline_lib.study.samples import Sample


def teachers(context: Context, name: str) -> list[SlideInput]:
    """The slides that a map learns from. External cohorts are never among them."""
    column = context.plan.config.concepts[name].file_column
    chosen = [
        sample for sample in context.usable if sample.cohort is None and (column is None or column in sample.files)
    ]
    if not chosen:
        raise StudyError(
            f"config, concepts.{name}: no usable slide outside the external cohorts can teach this map. Add some."
        )
    return [_slide_input(context, sample, sample.files.get(column or "")) for sample in chosen]


def _slide_input(context: Context, sample: Sample, file: str | Path | None, **more: Any) -> SlideInput:
    slide = sample.slide_id
    return SlideInput(
        slide, context.store(slide), Path(file) if file else None, context.frame(slide), sample.patient_id, **more
    )


def fit_concepts(plan: Plan, name: str) -> None:
    settings = plan.config.concepts[name]
    write_arrays(plan.fitted(name), *FIT[settings.source](settings, teachers(Context(plan), name), plan.config.seed))


def assign_concepts(plan: Plan, name: str, shard: int) -> None:
    context, settings = Context(plan), plan.config.concepts[name]
    fitted = Arrays(plan.fitted(name)) if settings.fitted else None
    parents = {parent: ConceptMap([plan.shard_files("concepts", parent)[shard]]) for parent in settings.parents}
    lesion_free = cache(lambda label: _is_lesion_free(context, settings, label))
    codes, facts, problems = {}, {}, []
    for sample in with_progress(context.shard(shard), f"Map {name}"):
        slide, note = sample.slide_id, ""
        file = plan.detections(name, slide) if settings.detects_cells else sample.files.get(settings.file_column or "")
        given = {"fitted": fitted, "parents": {parent: concepts[slide] for parent, concepts in parents.items()}}
        try:
            free = file is None and settings.source == "annotations" and lesion_free(sample.label)
            found = ASSIGN[settings.source](settings, _slide_input(context, sample, file, lesion_free=free, **given))
        except NoConcepts as reason:
            found, note = SlideConcepts(np.full(context.slides[slide]["patches"], NONE), []), str(reason)
        except StudyError as error:
            problems += [f"concepts.{name}: {problem}" for problem in error.problems]
            continue
        codes[slide], facts[slide] = (
            found.codes.astype(np.int16),
            {"names": found.names, "counts": found.counts(), "note": note},
        )
    refuse(problems)
    write_arrays(plan.shard_files("concepts", name)[shard], codes, facts)


def _is_lesion_free(context: Context, settings: Any, label: str | None) -> bool:
    """Neither the positive class, nor one in which somebody has outlined a lesion."""
    if label is None or label == context.plan.positive:
        return False
    for sample in context.usable:
        if sample.label == label and (file := sample.files.get(settings.file_column)):
            annotations = read_annotations(Path(file), context.frame(sample.slide_id), classes=settings.classes)
            if among(annotations.groups, settings.target):
                return False
    return True


def publish_concepts(plan: Plan) -> None:
    context = Context(plan)
    maps = {name: ConceptMap(plan.shard_files("concepts", name)) for name in plan.config.concepts}
    refuse(problem for name in maps for problem in _map_problems(plan, name, maps))
    counts, notes, scores = [], [], []
    for name, concepts in maps.items():
        for slide in (sample.slide_id for sample in context.usable):
            counts += [(name, slide, concept, count) for concept, count in concepts.counts(slide).items()]
            if note := concepts.facts[slide]["note"]:
                logging.warning('concepts.%s: slide "%s" has no concepts: %s.', name, slide, note)
                notes.append((name, slide, note))
        if plan.config.concepts[name].fitted:
            scores += [(name, *score) for score in Arrays(plan.fitted(name)).facts["scores"].items()]
    tables = {
        "concepts": pd.DataFrame(counts, columns=["map", "slide_id", "concept", "patches"]),
        "concepts_missing": pd.DataFrame(notes, columns=["map", "slide_id", "reason"]),
        "concept_classifiers": pd.DataFrame(scores, columns=["map", "held_out_metric", "value"]),
    }
    labels = tables["concepts"]["slide_id"].map(lambda slide: plan.by_id[slide].label or "")
    composition = (
        tables["concepts"]
        .assign(label=labels)
        .groupby(["map", "label", "concept"])["patches"]
        .agg(patches="sum", slides="size")
    )
    composition["share"] = composition["patches"] / composition.groupby(["map", "label"])["patches"].transform("sum")
    publish(
        plan,
        "concepts",
        tables | {"composition": composition.reset_index()},
        {name: concepts.names for name, concepts in maps.items()},
    )


def _map_problems(plan: Plan, name: str, maps: dict[str, ConceptMap]) -> list[str]:
    settings, concepts, place = plan.config.concepts[name], maps[name], f"config, concepts.{name}"
    if not concepts.names:
        notes = [f'slide "{slide}": {facts["note"]}' for slide, facts in concepts.facts.items() if facts["note"]]
        return [
            f"{place}: no patch of any slide has a concept{''.join(f' ({note})' for note in notes[:1])}. Check the map."
        ]
    if settings.source == "regions":
        known = maps[settings.map].names
        if unknown := [concept for concept in settings.target if not among([concept], known)]:
            return [f"{place}: {listing(unknown)} is not in the map it starts from. {suggestion(unknown[0], known)}"]
    try:
        check_concept_count(concepts.names if plan.classes and "explain" in plan.stages else [])
    except StudyError as error:
        return [f"{place}: {error}"]
    return []

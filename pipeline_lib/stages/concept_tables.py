"""The step that checks the maps, tabulates them, and saves the clusters that users are about to see."""

import logging
from collections.abc import Iterator
from pathlib import Path

from pipeline_lib.concepts.maps import ConceptMap, Fit, read_maps
from pipeline_lib.concepts.tables import concept_tables, site_table
from pipeline_lib.geometry.qupath import UNCLASSIFIED
from pipeline_lib.steps.concepts import ClustersToSave, ConceptTables, SavedClusters
from pipeline_lib.study.errors import listing, refuse, suggestion
from pipeline_lib.study.settings.concepts import AnyMap
from pipeline_lib.tables.values import among
from pipeline_lib.tables.writing import publish_tables, save_tables


def tabulate_concepts(
    *, settings: ConceptTables, maps: list[Path], fits: list[Path], tables: Path, results: Path
) -> None:
    concept_maps = read_maps(maps)
    refuse(
        problem for name in concept_maps if not settings.packaged for problem in _problems(settings, name, concept_maps)
    )
    fitted = dict(zip(settings.fits, map(Fit.read, fits), strict=True))
    for name, places in settings.clusters.items():
        _save_clusters(name, settings.fits[name], fitted[name], places)
    made = concept_tables(concept_maps, settings.labels, {name: fit.scores for name, fit in fitted.items()})
    if settings.sites:
        made["concept_sites"] = site_table(made["concepts"], settings.sites)
    for name, slide, reason in made["concepts_missing"].itertuples(index=False):
        logging.warning('concepts.%s: slide "%s" has no concepts: %s.', name, slide, reason)
    publish_tables(results, "concepts", made)
    save_tables(tables, made)


def _save_clusters(name: str, digest: str, fit: Fit, places: ClustersToSave) -> None:
    saved = SavedClusters(
        map=name,
        fit=digest,
        origin=places.origin,
        names=fit.names,
        weights=fit.arrays["weights"].tolist(),
        bias=fit.arrays["bias"].tolist(),
    )
    saved.write(places.shown)
    if places.kept and not places.kept.exists():
        saved.write(places.kept)
        logging.warning(
            "concepts.%s: its clusters have names, and stay as they are from now on. Keep %s.", name, places.kept
        )


def _unknown_names(source: AnyMap, known: list[str], place: str) -> Iterator[str]:
    named = {"rename": list(source.rename), "ignore": source.ignore}
    if source.source == "classifier":  # it ignores groups of the annotations, which its fit has checked
        del named["ignore"]
    elif source.source == "combine":
        named["keep"] = source.keep
    elif source.source == "annotations" and not source.target:  # with a target, every group must be named anyway
        named["exclude"] = source.exclude
    for key, names in named.items():
        allowed = known if key == "rename" else [*known, *source.rename.values(), UNCLASSIFIED]
        for name in (name for name in names if not among(allowed, [name])):
            yield f'{place}.{key}: no slide has "{name}". {suggestion(name, known)}'


def _problems(settings: ConceptTables, name: str, maps: dict[str, ConceptMap]) -> Iterator[str]:
    source, concepts, place = settings.settings[name], maps[name], f"config, concepts.{name}"
    if not concepts.names:
        example = next((f' (slide "{slide}": {note})' for slide, note in concepts.notes.items()), "")
        yield f"{place}: no patch of any slide has a concept{example}. Check the map."
        return
    yield from _unknown_names(source, concepts.source_names, place)
    if source.source == "regions":
        known = maps[source.map].names
        if unknown := [concept for concept in source.target if not among([concept], known)]:
            yield f"{place}: {listing(unknown)} is not in the map it starts from. {suggestion(unknown[0], known)}"

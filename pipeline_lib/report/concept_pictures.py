"""Each map as users see it before any training: overlays, GeoJSON and example patches."""

from pathlib import Path

import numpy as np

from pipeline_lib.concepts.maps import ConceptMap
from pipeline_lib.geometry.patches import Patches
from pipeline_lib.plots.colours import concept_colours
from pipeline_lib.plots.overlays import jpeg, overlay
from pipeline_lib.report.geojson import concept_geojson
from pipeline_lib.report.pictures import overview_pixels, patch_pictures, placed_patches
from pipeline_lib.study.files import file_name, write_bytes, write_json
from pipeline_lib.study.manifest import Manifest
from pipeline_lib.study.plan import Plan

EXAMPLES, GAP = 8, 4


def examples_file(plan: Plan, name: str, concept: str) -> Path:
    return plan.results / "overlays" / f"{name}.examples" / f"{file_name(concept)}.jpg"


def draw_concepts(plan: Plan, shard: int) -> None:
    manifest, maps = (
        Manifest(plan),
        {name: ConceptMap(plan.shard_files("concepts", name)) for name in plan.config.concepts},
    )
    colours = concept_colours({name: concepts.names for name, concepts in maps.items()})
    for slide in (sample.slide_id for sample in manifest.shard(shard)):
        if (patches := placed_patches(manifest, slide)) is None:
            continue
        record, pixels = manifest.slides[slide], overview_pixels(manifest, slide)
        for name, concepts in maps.items():
            own, folder = concepts[slide], plan.results / "overlays" / name
            if plan.config.report.geojson:
                write_json(
                    folder / f"{file_name(slide)}.geojson",
                    concept_geojson(patches, own, colours, manifest.bounds_origin(slide)),
                )
            if pixels is not None:
                layers = {
                    colours[concept]: Patches(patches.coords[own.codes == code], patches.side)
                    for code, concept in enumerate(own.names)
                }
                picture = overlay(pixels, record["overview"]["origin"], record["overview"]["downsample"], layers)
                write_bytes(folder / f"{file_name(slide)}.jpg", jpeg(picture))
    for name, concepts in maps.items() if shard == 0 else []:
        _draw_examples(manifest, name, concepts)
    write_json(plan.overlays[shard], colours)


def _draw_examples(manifest: Manifest, name: str, concepts: ConceptMap) -> None:
    """Drawn at random, from different slides where possible, so that they show the concept as it is."""
    random = np.random.default_rng(manifest.plan.config.seed)
    counts = {
        sample.slide_id: concepts.counts(sample.slide_id)
        for sample in manifest.usable
        if manifest.picture(sample.slide_id)
    }
    for code, concept in enumerate(concepts.names):
        if holders := {slide: own[concept] for slide, own in counts.items() if concept in own}:
            sizes = np.array(list(holders.values()))
            slides = random.choice(
                list(holders), EXAMPLES, replace=len(holders) < EXAMPLES, p=sizes / sizes.sum()
            ).tolist()
            places = [(slide, int(random.choice(np.flatnonzero(concepts[slide].codes == code)))) for slide in slides]
            if pictures := patch_pictures(manifest, places).values():
                strip = np.hstack([np.pad(each, ((0, 0), (0, GAP), (0, 0)), constant_values=255) for each in pictures])
                write_bytes(examples_file(manifest.plan, name, concept), jpeg(strip))

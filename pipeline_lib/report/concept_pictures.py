"""Each map as users see it before any training: overlays, GeoJSON and example patches."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from pipeline_lib.concepts.maps import ConceptMap, read_maps
from pipeline_lib.geometry.patches import Patches
from pipeline_lib.plots.colours import concept_colours
from pipeline_lib.plots.overlays import jpeg, overlay
from pipeline_lib.report.geojson import concept_geojson
from pipeline_lib.report.pictures import data_uri, patch_pictures, placed_patches, thumbnail_pixels
from pipeline_lib.steps.concepts import Overlays
from pipeline_lib.steps.manifest import Manifest
from pipeline_lib.storage.files import file_name, write_bytes, write_json
from pipeline_lib.storage.published import Publication

EXAMPLES, GAP = 8, 4


def draw_concepts(
    *, settings: Overlays, manifest: Manifest, concepts: list[Path], shard: int, examples: Path, results: Path
) -> None:
    """The first shard also draws the example patches, and passes them on to the report."""
    maps, publication = read_maps(concepts), Publication(results, f"overlays.{shard}")
    colours = concept_colours({name: concept_map.names for name, concept_map in maps.items()})
    for slide in manifest.shard(shard, settings.shards):
        _draw_slide(manifest, slide, maps, colours, publication, geojson=settings.geojson)
    uris: dict[str, dict[str, str]] = {name: {} for name in maps}
    for name in maps if shard == 0 else []:
        for concept, strip in _example_strips(manifest, maps[name], settings.seed).items():
            write_bytes(publication.file("overlays", f"{name}.examples", f"{file_name(concept)}.jpg"), strip)
            uris[name][concept] = data_uri(strip)
    write_json(examples, uris)


def _draw_slide(
    manifest: Manifest,
    slide: str,
    maps: Mapping[str, ConceptMap],
    colours: Mapping[str, str],
    publication: Publication,
    *,
    geojson: bool,
) -> None:
    patches = placed_patches(manifest, slide)
    if patches is None:
        return
    thumbnail = manifest.thumbnail(slide)
    pixels = thumbnail_pixels(manifest, slide) if thumbnail else None
    for name, concept_map in maps.items():
        concepts = concept_map[slide]
        if geojson:
            shapes = concept_geojson(patches, concepts, colours, manifest.frame(slide).bounds_origin)
            write_json(publication.file("overlays", name, f"{file_name(slide)}.geojson"), shapes)
        if thumbnail and pixels is not None:
            layers = {
                colours[concept]: Patches(patches.coords[concepts.codes == code], patches.side)
                for code, concept in enumerate(concepts.names)
            }
            picture = overlay(pixels, thumbnail.origin, thumbnail.downsample, layers)
            write_bytes(publication.file("overlays", name, f"{file_name(slide)}.jpg"), jpeg(picture))


def _example_strips(manifest: Manifest, concepts: ConceptMap, seed: int) -> dict[str, bytes]:
    """Drawn at random, from different slides where possible, so that they show the concept as it is."""
    random, strips = np.random.default_rng(seed), {}
    counts = {slide: concepts.counts(slide) for slide in manifest.usable if manifest.thumbnail(slide)}
    for code, concept in enumerate(concepts.names):
        holders = {slide: patches[concept] for slide, patches in counts.items() if concept in patches}
        if not holders:
            continue
        sizes = np.array(list(holders.values()))
        slides = random.choice(list(holders), EXAMPLES, replace=len(holders) < EXAMPLES, p=sizes / sizes.sum()).tolist()
        places = [(slide, int(random.choice(np.flatnonzero(concepts[slide].codes == code)))) for slide in slides]
        if pictures := patch_pictures(manifest, places).values():
            spaced = [np.pad(picture, ((0, 0), (0, GAP), (0, 0)), constant_values=255) for picture in pictures]
            strips[concept] = jpeg(np.hstack(spaced))
    return strips

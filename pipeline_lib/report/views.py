"""The data behind each slide's view: a script per slide, as a page opened from disk may load nothing else."""

import base64
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import simplejpeg
from scipy.special import softmax

from pipeline_lib.concepts.maps import ConceptMap, read_maps
from pipeline_lib.explain.games import shapley_values
from pipeline_lib.explain.scores import scalar
from pipeline_lib.explain.stored import Heatmap, StoredHeatmaps, StoredScores
from pipeline_lib.plots.overlays import jpeg, shrunk
from pipeline_lib.report.geojson import heatmap_geojson, scaled
from pipeline_lib.report.pictures import data_uri, patch_uris, placed_patches
from pipeline_lib.steps.analysis import EndpointViews, Views
from pipeline_lib.steps.inputs import in_folder
from pipeline_lib.steps.manifest import Manifest
from pipeline_lib.storage.arrays import Arrays
from pipeline_lib.storage.files import file_name, to_json, write_bytes, write_json
from pipeline_lib.storage.published import Publication
from pipeline_lib.study.settings.endpoints import qualified

TOP_PATCHES, ICON_SIDE = 4, 88


def write_views(
    *,
    settings: Views,
    manifest: Manifest,
    concepts: list[Path],
    scores: list[Path],
    heatmaps: list[Path],
    shard: int,
    icons: Path,
    results: Path,
) -> None:
    """`icons` gets a small picture of each slide, for the report's table."""
    models = [(part.endpoint, model) for part in settings.parts for model in part.trained.models]
    views = _SlideViews(
        settings,
        manifest,
        maps=read_maps(concepts),
        heatmaps={names: StoredHeatmaps(in_folder(heatmaps, *names)) for names in models},
        scores={
            (*names, name): StoredScores(in_folder(scores, *names, name)) for names in models for name in settings.maps
        },
        publication=Publication(results, f"views.{shard}"),
    )
    slides = list(manifest.slides)[shard :: settings.shards]
    for slide in slides:
        views.write(slide)
    write_json(icons, {slide: _icon(manifest, slide) for slide in slides if manifest.thumbnail(slide)})


def _icon(manifest: Manifest, slide: str) -> str:
    picture = manifest.tiles_file(slide, ".jpg" if manifest.imported else ".qc.jpg")
    pixels = simplejpeg.decode_jpeg(picture.read_bytes(), min_width=ICON_SIDE, min_height=ICON_SIDE)
    return data_uri(jpeg(shrunk(pixels, ICON_SIDE), 65))


def _packed(values: np.ndarray, dtype: str) -> str:
    return base64.b64encode(values.astype(dtype).tobytes()).decode()


@dataclass(frozen=True)
class _SlideViews:
    settings: Views
    manifest: Manifest
    maps: dict[str, ConceptMap]
    heatmaps: dict[tuple[str, str], StoredHeatmaps]
    """By endpoint and model."""
    scores: dict[tuple[str, str, str], StoredScores]
    publication: Publication

    def write(self, slide: str) -> None:
        manifest, record = self.manifest, self.manifest.slides[slide]
        view: dict[str, Any] = {"id": slide, "side": record.patch_size_level0, "rejected": {}, "maps": {}, "models": {}}
        if thumbnail := manifest.thumbnail(slide):
            view |= {"overview": thumbnail, "picture": data_uri(manifest.tiles_file(slide, ".jpg").read_bytes())}
        if thumbnail and not manifest.imported:
            tiled = Arrays(manifest.tiles_file(slide, ".npz"))
            lost = {cause: tiled[cause] for cause in tiled if cause != "kept"}
            view["rejected"] = {cause: _packed(coords, "<i4") for cause, coords in lost.items() if len(coords)}
        if record.status == "ok":
            heatmaps = {
                names: stored[slide]
                for names, stored in self.heatmaps.items()
                if slide in self.settings.endpoints[names[0]].by_id
            }
            view |= self._analysis(slide, heatmaps)
        script = b"showSlide(" + to_json(view) + b");"
        write_bytes(self.publication.file("slide_views", f"{file_name(slide)}.js"), script)

    def _analysis(self, slide: str, heatmaps: dict[tuple[str, str], Heatmap]) -> dict[str, Any]:
        maps = {
            name: {"codes": _packed(concepts[slide].codes, "i1"), "counts": concepts.counts(slide)}
            for name, concepts in self.maps.items()
        }
        models = {
            f"{endpoint}/{model}": self._model(slide, self.settings.endpoints[endpoint], model, heatmap)
            for (endpoint, model), heatmap in heatmaps.items()
        }
        shown = [
            (slide, patch["row"])
            for model in models.values()
            for part in ("for", "against", "matrix")
            for patch in model.get(part, [])
        ]
        pictures = {row: uri for (_, row), uri in patch_uris(self.manifest, shown).items()}
        view: dict[str, Any] = {"maps": maps, "models": models, "patches": pictures}
        if patches := placed_patches(self.manifest, slide):
            view["coords"] = _packed(patches.coords, "<i4")
            if heatmaps and self.settings.geojson:
                relevance = {qualified(*names): heatmap.arrays["relevance"] for names, heatmap in heatmaps.items()}
                removed = {qualified(*names): heatmap.arrays["counterfactual"] for names, heatmap in heatmaps.items()}
                tiles = heatmap_geojson(patches, relevance, removed, self.manifest.frame(slide).bounds_origin)
                write_json(self.publication.file("heatmaps_qupath", f"{file_name(slide)}.geojson"), tiles)
        return view

    def _model(self, slide: str, settings: EndpointViews, model: str, heatmap: Heatmap) -> dict[str, Any]:
        target, arrays = settings.classes.index(str(settings.positive)), heatmap.arrays
        relevance = arrays["relevance"]
        order = np.argsort(-relevance, kind="stable").tolist()
        highest, lowest = order[:TOP_PATCHES], order[::-1][:TOP_PATCHES]
        view = {
            "fold": settings.folds[heatmap.fold],
            "probability": softmax(heatmap.logits)[target],
            "relevance": _packed(np.rint(127 * scaled(relevance)), "i1"),
            "for": [{"row": row, "value": relevance[row]} for row in highest if relevance[row] > 0],
            "against": [{"row": row, "value": relevance[row]} for row in lowest if relevance[row] < 0],
            "subBags": {},
        }
        for name in self.maps:
            if scores := self.scores[settings.endpoint, model, name][slide]:
                view["subBags"][name] = {
                    "present": scores.present,
                    "probability": scalar(scores.logits, target, "probability"),
                    "shapley": shapley_values(scalar(scores.logits, target, settings.explain.score)),
                }
        if "activation" in arrays:
            view["matrix"] = [
                {"row": row, "attention": weight, "activation": np.moveaxis(activation, -1, 0).round(3)}
                for row, weight, activation in zip(
                    arrays["patches"].tolist(), arrays["attention"], arrays["activation"]
                )
            ]
            terms = np.vstack([arrays["split"], arrays["rest"]])
            log_odds = terms[:, target] - np.delete(terms, target, axis=1).mean(axis=1)
            view |= {"split": log_odds[:-1], "rest": log_odds[-1]}
        return view

"""The data behind each slide's view: a script per slide, as a page opened from disk may load nothing else."""

import base64
from typing import Any

import numpy as np
import simplejpeg
from scipy.special import softmax

from pipeline_lib.concepts.maps import ConceptMap
from pipeline_lib.explain.games import shapley_values
from pipeline_lib.explain.scores import scalar
from pipeline_lib.explain.stored import StoredScores
from pipeline_lib.plots.overlays import jpeg, shrunk
from pipeline_lib.report.geojson import heatmap_geojson, scaled
from pipeline_lib.report.pictures import data_uri, patch_uris, placed_patches
from pipeline_lib.study.arrays import Arrays
from pipeline_lib.study.files import file_name, to_json, write_bytes, write_json
from pipeline_lib.study.manifest import Manifest
from pipeline_lib.study.plan import Plan

TOP_PATCHES, THUMBNAIL_SIDE = 4, 88


def write_views(plan: Plan, shard: int) -> None:
    views, thumbnails = _Views(plan, shard), {}
    for slide in (sample.slide_id for sample in plan.shards[shard]):
        write_bytes(
            plan.results / "slide_views" / f"{file_name(slide)}.js", b"showSlide(" + to_json(views.of(slide)) + b");"
        )
        if (
            picture := plan.tiles_file(slide, ".jpg" if plan.imported else ".qc.jpg")
        ).exists() and views.manifest.picture(slide):
            pixels = simplejpeg.decode_jpeg(picture.read_bytes(), min_width=THUMBNAIL_SIDE, min_height=THUMBNAIL_SIDE)
            thumbnails[slide] = data_uri(jpeg(shrunk(pixels, THUMBNAIL_SIDE), 65))
    write_json(plan.views[shard], thumbnails)


def _packed(values: np.ndarray, dtype: str) -> str:
    return base64.b64encode(values.astype(dtype).tobytes()).decode()


class _Views:
    def __init__(self, plan: Plan, shard: int) -> None:
        self.plan, self.manifest = plan, Manifest(plan)
        self.maps = {name: ConceptMap(plan.shard_files("concepts", name)) for name in plan.config.concepts}
        self.heatmaps = {model: Arrays(plan.shard_files("heatmaps", model)[shard]) for model in plan.models}
        self.scores = {pair: StoredScores([plan.shard_files("sub_bags", *pair)[shard]]) for pair in plan.pairs}

    def of(self, slide: str) -> dict[str, Any]:
        record, picture = self.manifest.slides[slide], self.manifest.picture(slide)
        view: dict[str, Any] = {
            "id": slide,
            "side": record.get("patch_size_level0"),
            "rejected": {},
            "maps": {},
            "models": {},
        }
        if picture:
            view |= {"overview": record["overview"], "picture": data_uri(picture.read_bytes())}
        if picture and not self.plan.imported:
            tiled = Arrays(self.plan.tiles_file(slide, ".npz"))
            view["rejected"] = {
                cause: _packed(tiled[cause], "<i4") for cause in tiled if cause != "kept" and len(tiled[cause])
            }
        if record["status"] != "ok":
            return view
        view["maps"] = {
            name: {"codes": _packed(concepts[slide].codes, "i1"), "counts": concepts.counts(slide)}
            for name, concepts in self.maps.items()
        }
        view["models"] = {model: self._model(slide, model) for model in self.plan.models}
        shown = [
            patch["row"]
            for model in view["models"].values()
            for part in ("for", "against", "matrix")
            for patch in model.get(part, [])
        ]
        view["patches"] = {
            row: uri for (_, row), uri in patch_uris(self.manifest, [(slide, row) for row in shown]).items()
        }
        if patches := placed_patches(self.manifest, slide):
            view["coords"] = _packed(patches.coords, "<i4")
            if self.plan.models and self.plan.config.report.geojson:
                relevance = {model: heatmaps[f"{slide}/relevance"] for model, heatmaps in self.heatmaps.items()}
                path = self.plan.results / "heatmaps_qupath" / f"{file_name(slide)}.geojson"
                write_json(path, heatmap_geojson(patches, relevance, self.manifest.bounds_origin(slide)))
        return view

    def _model(self, slide: str, model: str) -> dict[str, Any]:
        heatmaps, target = self.heatmaps[model], self.plan.target
        relevance, facts = heatmaps[f"{slide}/relevance"], heatmaps.facts[slide]
        order = np.argsort(-relevance, kind="stable").tolist()
        view = {
            "fold": self.plan.folds[facts["fold"]],
            "probability": softmax(facts["logits"])[target],
            "relevance": _packed(np.rint(127 * scaled(relevance)), "i1"),
            "for": [{"row": row, "value": relevance[row]} for row in order[:TOP_PATCHES] if relevance[row] > 0],
            "against": [
                {"row": row, "value": relevance[row]} for row in order[: -TOP_PATCHES - 1 : -1] if relevance[row] < 0
            ],
            "subBags": {},
        }
        for name in self.maps:
            if scores := self.scores[model, name][slide]:
                shapley = shapley_values(scalar(scores.logits, target, self.plan.config.explain.score))
                view["subBags"][name] = {
                    "present": scores.present,
                    "probability": scalar(scores.logits, target, "probability"),
                    "shapley": shapley,
                }
        if "activation" in facts["parts"]:
            rows, attention, activation, split = (
                heatmaps[f"{slide}/{part}"] for part in ("patches", "attention", "activation", "split")
            )
            view["matrix"] = [
                {"row": row, "attention": weight, "activation": np.moveaxis(maps, -1, 0).round(3)}
                for row, weight, maps in zip(rows.tolist(), attention, activation)
            ]
            view["split"] = split[:, target] - np.delete(split, target, axis=1).mean(axis=1)
        return view

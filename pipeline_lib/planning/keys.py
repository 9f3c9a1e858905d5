"""The names of costly per-slide results: tiles, features and detected cells.

Each is a digest of all the values that its step receives. The values that release 0.1.0 knew come first, in its order.
The rest are added only where they differ from what that release took for granted, so that its results are still found.
Raise a version when its algorithm changes, and the result is made anew.
"""

import re
from dataclasses import asdict
from pathlib import Path
from typing import Any

from pipeline_lib.features.backbones import DESCRIPTIVE_FIELDS, backbone_for, local_weights
from pipeline_lib.planning.released import half_in_names, is_released_recipe
from pipeline_lib.storage.files import digest
from pipeline_lib.storage.fingerprints import Fingerprints
from pipeline_lib.study.settings.concepts import CellMap
from pipeline_lib.study.settings.slides import FeatureSettings, TileSettings

TILES_VERSION, FEATURES_VERSION, CELLS_VERSION = 1, 1, 1
Scale = float | tuple[str, float] | None
"""The sheet's, the study's, or none."""


def tile_set(tiles: TileSettings) -> str:
    known = tiles.model_dump(exclude={"max_damaged", "remove_blur"})
    return digest(TILES_VERSION, known, *([] if tiles.remove_blur else ["blur is kept"]))


def tiles_key(tile_set: str, files: dict[str, str | None], mpp: Scale, threshold: float | None) -> str:
    """`files` holds the fingerprint of the slide, then those of its outlines."""
    slide, *outlines = files.values()
    return digest(tile_set, slide, mpp, threshold, outlines)


def reread_key(tiles_key: str) -> str:
    """For a slide whose earlier results came from false pixels."""
    return digest(tiles_key, "read again")


def feature_set(features: FeatureSettings, tile_set: str, fingerprints: Fingerprints) -> str:
    name = re.sub(r"[^\w.-]", "_", Path(features.backbone).name)
    return f"{name}-{digest(FEATURES_VERSION, tile_set, *_recipe(features, fingerprints))}"


def imported_set(features: FeatureSettings) -> str:
    return f"imported-{digest(FEATURES_VERSION, features.patch_size_level0)}"


def features_key(feature_set: str, tiles_key: str | None, files: dict[str, str | None], mpp: Scale) -> str:
    """`files` holds the fingerprints of the files to import."""
    return digest(feature_set, tiles_key, mpp, list(files.values()))


def feature_space(features: FeatureSettings, tiles: TileSettings, fingerprints: Fingerprints) -> str:
    """Equal where two sets of features can be compared, whichever patches each holds."""
    return digest(tiles.mpp, tiles.size, _recipe(features.without("grid", "precision"), fingerprints))


def detection_set(detector: CellMap) -> str:
    values = detector.model_dump(exclude={"environment"})
    known = _take(values, "classes", "scale", "command", "output")
    defaults = CellMap(source="cells").model_dump(include=set(values))
    return digest(CELLS_VERSION, known, *([] if values == defaults else [values]))


def _recipe(features: FeatureSettings, fingerprints: Fingerprints) -> list[Any]:
    backbone = asdict(backbone_for(features))
    backbone["half"] = half_in_names(backbone["repository"])
    _take(backbone, *DESCRIPTIVE_FIELDS)
    network = _take(backbone, "repository", "normalisation", "pooling", "stage")
    settings = features.model_dump()
    known = _take(settings, "mean", "std", "input_size", "stain", "grid", "precision")
    # Both are resolved above and below, so that a folder of weights may move.
    _take(settings, "backbone", "weights")
    rest = backbone | {
        key: value for key, value in settings.items() if value != type(features).model_fields[key].default
    }
    recipe = [[*network.values(), _weight_fingerprints(features, fingerprints)], known]
    return recipe if is_released_recipe(network["repository"], rest) else [*recipe, rest]


def _weight_fingerprints(features: FeatureSettings, fingerprints: Fingerprints) -> list[str]:
    local = local_weights(features)
    if local is None:
        return []
    files = sorted(local.glob("[!.]*")) if local.is_dir() else [local]
    return [fingerprints.of(str(file)) for file in files if file.is_file()]


def _take(values: dict[str, Any], *keys: str) -> dict[str, Any]:
    return {key: values.pop(key) for key in keys}

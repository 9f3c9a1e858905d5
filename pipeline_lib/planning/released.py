"""Find what release 0.1.0 stored: its features, and the clusters that users have named."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pipeline_lib.storage.files import digest
from pipeline_lib.study.settings.concepts import ClusterMap

FINGERPRINTS = Path(".state", "fingerprints.json")
"""Under the results. It alone knows the fingerprints of the slides that were repaired in place."""

# Digests of the values that 0.1.0 left out of a feature set's name, as it had them for each repository.
_PLAIN_TIMM, _PLAIN_TRANSFORMERS, _BARE_RESNET18 = "66f34477d0d8", "36e3b80c706e", "19512f8d9852"
_RECIPES: dict[str | None, tuple[str, ...]] = {
    None: (_PLAIN_TIMM, _PLAIN_TRANSFORMERS, _BARE_RESNET18),
    "kaiko-ai/midnight": (_PLAIN_TRANSFORMERS,),
    "owkin/phikon": (_PLAIN_TRANSFORMERS,),
    "owkin/phikon-v2": (_PLAIN_TRANSFORMERS,),
    "facebook/dinov2-small": (_PLAIN_TRANSFORMERS,),
    "paige-ai/Virchow": ("f2b1184e7d8a",),
    "paige-ai/Virchow2": ("f2b1184e7d8a",),
    "bioptimus/H0-mini": ("f2b1184e7d8a",),
    "MahmoodLab/UNI": ("eaa862ef341b",),
    "MahmoodLab/UNI2-h": ("b85fdd37347a",),
    "bioptimus/H-optimus-0": ("a0dd9dde434e",),
    "bioptimus/H-optimus-1": ("a0dd9dde434e",),
}


def half_in_names(repository: str | None) -> str:
    """The GPU precision that 0.1.0 had. A set's stores now say theirs, so a new default must not rename the set."""
    return "float16" if str(repository).startswith(("paige-ai/Virchow", "bioptimus/")) else "bfloat16"


def is_released_recipe(repository: str | None, unnamed_values: Mapping[str, Any]) -> bool:
    return digest(dict(sorted(unnamed_values.items()))) in _RECIPES.get(repository, (_PLAIN_TIMM,))


def released_fits(results: Path, name: str) -> list[Path]:
    """Later releases keep their settings beside each fit."""
    fits = sorted((results / "fits").glob(f"{name}-{'[0-9a-f]' * 12}/fit.npz"))
    return [fit for fit in fits if not fit.with_name("settings.json").exists()]


def released_fit_digest(settings: ClusterMap, keys: Mapping[str, str], seed: int) -> str:
    """`keys` has the features' key of each slide outside the external cohorts."""
    slides = [(key, slide, None) for slide, key in keys.items()]
    return digest(1, {"column": settings.column, "source": "clusters", "count": settings.count}, slides, seed)

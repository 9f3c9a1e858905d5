"""Find a backbone's weights on disk, downloading them once if need be."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import HfApi, errors, snapshot_download

from pipeline_lib.features.backbones import PRESETS, Backbone, backbone_for, local_weights
from pipeline_lib.study.errors import StudyError, suggestion
from pipeline_lib.study.settings.slides import FeatureSettings

WEIGHT_PATTERNS = ("model*.safetensors*", "pytorch_model*.bin*")
CHECKSUM = "sha256:"


@dataclass(frozen=True)
class Weights:
    path: str
    revision: str
    """The hub's commit, or the SHA-256 of local files."""


def fetch_weights(settings: FeatureSettings, revision: str | None = None) -> Weights:
    """`revision` is a commit on the hub."""
    backbone, local = backbone_for(settings), local_weights(settings)
    if local is None:
        folder = _cached(backbone, revision) or _download(backbone, settings.backbone, revision)
        return Weights(str(folder / (backbone.file or "")), folder.name)
    if backbone.file and (local / backbone.file).is_file():
        local /= backbone.file
    return Weights(str(local.absolute()), _checksum(local))


def fetch_same_weights(settings: FeatureSettings, revision: str | None, checksum: str | None) -> Weights:
    """The weights that a package names, by either of the two."""
    weights = fetch_weights(settings, None if str(revision).startswith(CHECKSUM) else revision)
    if weights.revision not in (revision, checksum) and _checksum(Path(weights.path)) not in (revision, checksum):
        raise StudyError(
            f"config, features: the package was made with the weights {revision}, but these are {weights.revision}."
            " Give the same ones as features.weights."
        )
    return weights


def cached_checksum(backbone: Backbone, revision: str | None) -> str | None:
    """By it, a copy of the hub's files is recognised on a cluster without a network."""
    from_hub = backbone.repository and revision and not revision.startswith(CHECKSUM)
    return _checksum(folder / (backbone.file or "")) if from_hub and (folder := _cached(backbone, revision)) else None


def _checksum(local: Path) -> str:
    files = weight_files(local) if local.is_dir() else [local]
    if not files:
        raise StudyError(f"{local}: no model.safetensors or pytorch_model.bin in this folder. Give the model's own.")
    summary = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            summary.update(hashlib.file_digest(file, "sha256").digest())
    return f"{CHECKSUM}{summary.hexdigest()[:16]}"


def weight_files(folder: Path) -> list[Path]:
    return next((found for pattern in WEIGHT_PATTERNS if (found := sorted(folder.glob(pattern)))), [])


def _cached(backbone: Backbone, revision: str | None) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    config = try_to_load_from_cache(str(backbone.repository), backbone.file or "config.json", revision=revision)
    return (
        Path(config).parent
        if isinstance(config, str) and (backbone.file or weight_files(Path(config).parent))
        else None
    )


def _download(backbone: Backbone, name: str, revision: str | None) -> Path:
    repository = str(backbone.repository)
    try:
        safe = any(
            file.startswith("model") and file.endswith(".safetensors")
            for file in HfApi().list_repo_files(repository, revision=revision)
        )
        patterns = ["config.json", "preprocessor_config.json", WEIGHT_PATTERNS[0 if safe else 1]]
        return Path(snapshot_download(repository, revision=revision, allow_patterns=backbone.file or patterns))
    except Exception as error:  # the hub's client raises those of its HTTP library as well as its own
        cause = " ".join(str(error).split())[:120]
        if backbone.gated or isinstance(error, errors.GatedRepoError):
            remedy = (
                f"It is gated: (1) ask for access at https://huggingface.co/{repository}, "
                '(2) once granted, run "hf auth login" or set HF_TOKEN, (3) run again.'
            )
        elif backbone in PRESETS.values():
            remedy = "Run where huggingface.co can be reached, or give a downloaded folder as features.weights."
        else:
            remedy = f"Check the name. {suggestion(name, PRESETS)}"
        raise StudyError(f'config, features.backbone: cannot download "{repository}" ({cause}). {remedy}') from None

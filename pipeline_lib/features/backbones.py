"""The table of backbones. Result folders are named from it, so it must not import torch."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from pipeline_lib.storage.files import read_record
from pipeline_lib.study.errors import StudyError
from pipeline_lib.study.settings.slides import FeatureSettings

Channels = tuple[float, float, float]
IMAGENET = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
HALF = ((0.5, 0.5, 0.5), (0.5, 0.5, 0.5))
BIOPTIMUS = ((0.707223, 0.578729, 0.703617), (0.211883, 0.230117, 0.177517))
LUNIT = ((0.70322989, 0.53606487, 0.66096631), (0.21716536, 0.26081574, 0.20723464))


@dataclass(frozen=True)
class Backbone:
    repository: str | None
    """On the Hugging Face hub. None if the weights must be given."""
    normalisation: tuple[Channels, Channels] | None = IMAGENET
    """None reads it from the model's own config."""
    pooling: Literal["native", "class", "class+mean"] = "class"
    library: Literal["timm", "transformers"] = "timm"
    arguments: dict[str, Any] = field(default_factory=dict)
    architecture: str | None = None
    """The timm name, where no config comes with the weights."""
    swiglu: bool = False
    stage: int | None = None
    """Pool this stage of a convolutional model rather than its last."""
    half: Literal["float16", "bfloat16"] = "bfloat16"
    """The reduced precision on a GPU."""
    licence: str = "see its model card"
    gated: bool = False
    saw_tcga: bool = False
    gflop: float = 100
    """Per 224 px patch, for estimates of time."""
    width: int = 1024
    """For estimates of disk."""


DESCRIPTIVE_FIELDS = ("licence", "gated", "saw_tcga", "gflop", "width")
"""All others shape the features, and so the name of their folder."""


def _gated(repository: str, gflop: float, width: int, licence: str = "CC BY-NC-ND", **options: Any) -> Backbone:
    return Backbone(repository, gated=True, gflop=gflop, width=width, licence=licence, **options)


def _kaiko(name: str, gflop: float, width: int) -> Backbone:
    repository = f"1aurent/vit_{name}_224.kaiko_ai_towards_large_pathology_fms"
    return Backbone(repository, HALF, licence="kaiko non-commercial", saw_tcga=True, gflop=gflop, width=width)


def _lunit(name: str, gflop: float, width: int) -> Backbone:
    licence = "Lunit non-commercial"
    return Backbone(f"1aurent/{name}", LUNIT, "native", licence=licence, saw_tcga=True, gflop=gflop, width=width)


def _resnet(name: str, gflop: float, width: int) -> Backbone:
    return Backbone(f"timm/{name}", pooling="native", licence="Apache-2.0", gflop=gflop, width=width)


_SCALED = {"init_values": 1e-5}
_UNI2 = _SCALED | {"img_size": 224, "patch_size": 14, "depth": 24, "num_heads": 24, "embed_dim": 1536}
_UNI2 |= {"mlp_ratio": 5.33334, "reg_tokens": 8, "no_embed_class": True}
_VIRCHOW: dict[str, Any] = {"swiglu": True, "half": "float16"}
_OPTIMUS: dict[str, Any] = {"normalisation": BIOPTIMUS, "arguments": _SCALED, "half": "float16"}
_OWKIN: dict[str, Any] = {"library": "transformers", "licence": "Owkin non-commercial", "saw_tcga": True}

PRESETS: dict[str, Backbone] = {
    "midnight": Backbone(
        "kaiko-ai/midnight", HALF, "class+mean", "transformers", licence="MIT", saw_tcga=True, gflop=583, width=3072
    ),
    "virchow2": _gated("paige-ai/Virchow2", 330, 1280, **_VIRCHOW),
    "virchow2-2560": _gated("paige-ai/Virchow2", 330, 2560, pooling="class+mean", **_VIRCHOW),
    "virchow": _gated("paige-ai/Virchow", 324, 2560, "Apache-2.0", pooling="class+mean", **_VIRCHOW),
    "uni": _gated("MahmoodLab/UNI", 123, 1024, arguments=_SCALED),
    "uni2-h": _gated("MahmoodLab/UNI2-h", 361, 1536, arguments=_UNI2, swiglu=True),
    "h-optimus-0": _gated("bioptimus/H-optimus-0", 592, 1536, "Apache-2.0", **_OPTIMUS),
    "h-optimus-1": _gated("bioptimus/H-optimus-1", 592, 1536, **_OPTIMUS),
    "h0-mini": _gated("bioptimus/H0-mini", 45, 768, normalisation=BIOPTIMUS, saw_tcga=True, **_VIRCHOW),
    "prov-gigapath": _gated("prov-gigapath/prov-gigapath", 446, 1536, "Apache-2.0, for research"),
    "phikon": Backbone("owkin/phikon", gflop=34, width=768, **_OWKIN),
    "phikon-v2": Backbone("owkin/phikon-v2", gflop=123, width=1024, **_OWKIN),
    "kaiko-vits16": _kaiko("small_patch16", 9, 384),
    "kaiko-vits8": _kaiko("small_patch8", 45, 384),
    "kaiko-vitb16": _kaiko("base_patch16", 35, 768),
    "kaiko-vitb8": _kaiko("base_patch8", 156, 768),
    "kaiko-vitl14": _kaiko("large_patch14_reg4", 162, 1024),
    "lunit-vits16": _lunit("vit_small_patch16_224.lunit_dino", 9, 384),
    "lunit-vits8": _lunit("vit_small_patch8_224.lunit_dino", 45, 384),
    "lunit-bt": _lunit("resnet50.lunit_bt", 8.2, 2048),
    "lunit-mocov2": _lunit("resnet50.lunit_mocov2", 8.2, 2048),
    "lunit-swav": _lunit("resnet50.lunit_swav", 8.2, 2048),
    "dinov2-small": Backbone(
        "facebook/dinov2-small", library="transformers", licence="Apache-2.0", gflop=12, width=384
    ),
    "resnet18": _resnet("resnet18.a1_in1k", 3.6, 512),
    "resnet50": _resnet("resnet50.a1_in1k", 8.2, 2048),
    "clam-resnet50": replace(_resnet("resnet50.tv_in1k", 6.6, 1024), stage=3, licence="BSD-3"),
    "ciga": Backbone(None, HALF, "native", architecture="resnet18", licence="MIT", saw_tcga=True, gflop=3.6, width=512),
}


def backbone_for(settings: FeatureSettings) -> Backbone:
    name = settings.backbone.removeprefix("hf-hub:").removeprefix("hf_hub:")
    by_repository = [preset for preset in PRESETS.values() if preset.repository in (name, f"timm/{name}")]
    if name.lower() in PRESETS or by_repository:
        backbone = PRESETS.get(name.lower()) or by_repository[0]
    elif Path(name).is_dir():
        library: Any = "transformers" if "model_type" in read_record(Path(name) / "config.json") else "timm"
        backbone = Backbone(None, None, "native", library)
    elif name.startswith(("/", ".", "~")) or name.count("/") > 1:
        raise StudyError(f'config, features.backbone: there is no folder "{name}". Check the path.')
    else:
        backbone = Backbone(name if "/" in name else f"timm/{name}", None, "native")
    if settings.weights and not Path(settings.weights).exists():
        raise StudyError(f'config, features.weights: "{settings.weights}" does not exist. Check the path.')
    if backbone.repository is None and local_weights(settings) is None:
        raise StudyError(f'config, features.weights: "{name}" is not on the hub. Download it and give its path.')
    return backbone


def local_weights(settings: FeatureSettings) -> Path | None:
    if settings.weights:
        return Path(settings.weights)
    folder = Path(settings.backbone)
    return folder if settings.backbone.lower() not in PRESETS and folder.is_dir() else None

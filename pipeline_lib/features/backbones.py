"""The table of backbones. Result folders are named from it, so it must not import torch."""

import re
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
    library: Literal["timm", "transformers", "python"] = "timm"
    arguments: dict[str, Any] = field(default_factory=dict)
    architecture: str | None = None
    """The timm name, where no config comes with the weights."""
    swiglu: bool = False
    stage: int | None = None
    """Pool this stage of a convolutional model rather than its last."""
    half: Literal["float16", "bfloat16"] = "float16"
    """The reduced precision on a GPU. bfloat16 has ten times the error, and is used only where the authors do."""
    file: str | None = None
    """Its weights in the repository, where no config comes with them."""
    tokens: tuple[int, int] | None = None
    """A transformer's patch size and register tokens, by which a lone file of weights is checked."""
    head_width: int = 64
    licence: str = "see its model card"
    gated: bool = False
    saw_tcga: bool = False
    gflop: float = 100
    """Per 224 px patch, for estimates of time."""
    width: int = 1024
    """For estimates of disk."""


DESCRIPTIVE_FIELDS = ("licence", "gated", "saw_tcga", "gflop", "width", "file", "tokens", "head_width")
"""All others shape the features, and so the name of their folder. The last three follow from the repository."""
NAMING_THE_NETWORK = ("backbone", "weights", "mean", "std")
"""The settings by which `backbone_for` finds it."""
FUNCTION = re.compile(r"(.+\.py):(\w+)")


def _gated(repository: str, gflop: float, width: int, licence: str = "CC BY-NC-ND", **options: Any) -> Backbone:
    return Backbone(repository, gated=True, gflop=gflop, width=width, licence=licence, **options)


def _kaiko(name: str, tokens: tuple[int, int], gflop: float, width: int) -> Backbone:
    repository = f"1aurent/vit_{name}_224.kaiko_ai_towards_large_pathology_fms"
    return Backbone(
        repository, HALF, tokens=tokens, licence="kaiko non-commercial", saw_tcga=True, gflop=gflop, width=width
    )


def _lunit(name: str, gflop: float, width: int, tokens: tuple[int, int] | None = None) -> Backbone:
    licence = "Lunit non-commercial"
    return Backbone(
        f"1aurent/{name}", LUNIT, "native", tokens=tokens, licence=licence, saw_tcga=True, gflop=gflop, width=width
    )


def _resnet(name: str, gflop: float, width: int) -> Backbone:
    return Backbone(f"timm/{name}", pooling="native", licence="Apache-2.0", gflop=gflop, width=width)


_SCALED = {"init_values": 1e-5}
_UNI2 = _SCALED | {"img_size": 224, "patch_size": 14, "depth": 24, "num_heads": 24, "embed_dim": 1536}
_UNI2 |= {"mlp_ratio": 5.33334, "reg_tokens": 8, "no_embed_class": True}
_VIRCHOW: dict[str, Any] = {"swiglu": True, "head_width": 80}
_OPTIMUS: dict[str, Any] = {"normalisation": BIOPTIMUS, "arguments": _SCALED, "tokens": (14, 4)}
_OWKIN: dict[str, Any] = {"library": "transformers", "licence": "Owkin non-commercial", "saw_tcga": True}

PRESETS: dict[str, Backbone] = {
    "midnight": Backbone(
        "kaiko-ai/midnight",
        HALF,
        "class+mean",
        "transformers",
        tokens=(14, 0),
        licence="MIT",
        saw_tcga=True,
        gflop=583,
        width=3072,
    ),
    "virchow2": _gated("paige-ai/Virchow2", 330, 1280, tokens=(14, 4), **_VIRCHOW),
    "virchow2-2560": _gated("paige-ai/Virchow2", 330, 2560, pooling="class+mean", tokens=(14, 4), **_VIRCHOW),
    "virchow": _gated("paige-ai/Virchow", 324, 2560, "Apache-2.0", pooling="class+mean", tokens=(14, 0), **_VIRCHOW),
    "uni": _gated("MahmoodLab/UNI", 123, 1024, arguments=_SCALED, tokens=(16, 0)),
    "uni2-h": _gated("MahmoodLab/UNI2-h", 361, 1536, arguments=_UNI2, swiglu=True, half="bfloat16", tokens=(14, 8)),
    "h-optimus-0": _gated("bioptimus/H-optimus-0", 592, 1536, "Apache-2.0", **_OPTIMUS),
    "h-optimus-1": _gated("bioptimus/H-optimus-1", 592, 1536, **_OPTIMUS),
    "h0-mini": _gated(
        "bioptimus/H0-mini", 45, 768, normalisation=BIOPTIMUS, saw_tcga=True, swiglu=True, tokens=(14, 4)
    ),
    "prov-gigapath": _gated("prov-gigapath/prov-gigapath", 446, 1536, "Apache-2.0, for research", tokens=(16, 0)),
    "gpfm": Backbone("majiabo/GPFM", file="GPFM.pth", tokens=(14, 0), licence="CC BY-NC-ND", saw_tcga=True, gflop=156),
    "openmidnight": _gated(
        "SophontAI/OpenMidnight",
        592,
        1536,
        "Apache-2.0",
        file="teacher_checkpoint_load.pt",
        tokens=(14, 4),
        saw_tcga=True,
    ),
    "phikon": Backbone("owkin/phikon", tokens=(16, 0), gflop=34, width=768, **_OWKIN),
    "phikon-v2": Backbone("owkin/phikon-v2", tokens=(16, 0), gflop=123, width=1024, **_OWKIN),
    "kaiko-vits16": _kaiko("small_patch16", (16, 0), 9, 384),
    "kaiko-vits8": _kaiko("small_patch8", (8, 0), 45, 384),
    "kaiko-vitb16": _kaiko("base_patch16", (16, 0), 35, 768),
    "kaiko-vitb8": _kaiko("base_patch8", (8, 0), 156, 768),
    "kaiko-vitl14": _kaiko("large_patch14_reg4", (14, 4), 162, 1024),
    "lunit-vits16": _lunit("vit_small_patch16_224.lunit_dino", 9, 384, (16, 0)),
    "lunit-vits8": _lunit("vit_small_patch8_224.lunit_dino", 45, 384, (8, 0)),
    "lunit-bt": _lunit("resnet50.lunit_bt", 8.2, 2048),
    "lunit-mocov2": _lunit("resnet50.lunit_mocov2", 8.2, 2048),
    "lunit-swav": _lunit("resnet50.lunit_swav", 8.2, 2048),
    "dinov2-small": Backbone(
        "facebook/dinov2-small", library="transformers", tokens=(14, 0), licence="Apache-2.0", gflop=12, width=384
    ),
    "resnet18": _resnet("resnet18.a1_in1k", 3.6, 512),
    "resnet50": _resnet("resnet50.a1_in1k", 8.2, 2048),
    "clam-resnet50": replace(_resnet("resnet50.tv_in1k", 6.6, 1024), stage=3, licence="BSD-3"),
    "ciga": Backbone(None, HALF, "native", architecture="resnet18", licence="MIT", saw_tcga=True, gflop=3.6, width=512),
}


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _preset_named(name: str) -> Backbone | None:
    """By its key or its repository, in any letter case."""
    named = (preset for preset in PRESETS.values() if str(preset.repository).lower() in (name.lower(), f"timm/{name}"))
    return PRESETS.get(name.lower()) or next(named, None)


def _preset_in(folder: Path, config: dict[str, Any]) -> Backbone | None:
    """By the folder's name, by that of its place in the hub's cache, or by its config."""
    place = folder.absolute().parents[1] if folder.absolute().parent.name == "snapshots" else folder.absolute()
    tagged = f"{config.get('architecture')}.{config.get('pretrained_cfg', {}).get('tag')}"
    names = {_plain(name) for name in (place.name.removeprefix("models--"), tagged, config.get("_name_or_path", ""))}
    for key, preset in PRESETS.items():
        repository = preset.repository or "timm/"
        known = {key, repository, repository.partition("/")[2]} | ({"midnight-12k"} if key == "midnight" else set())
        if not repository.startswith(("timm/", "facebook/")) and names & set(map(_plain, known)):
            return preset
    return None


def _backbone_in(folder: Path, settings: FeatureSettings) -> Backbone:
    config, processor = (read_record(folder / name) for name in ("config.json", "preprocessor_config.json"))
    by_transformers, preset = "model_type" in config, _preset_in(folder, config)
    stated = [processor.get(f"image_{name}") or config.get("pretrained_cfg", {}).get(name) for name in ("mean", "std")]
    by_itself = Backbone(None, None, "native", "transformers" if by_transformers else "timm")
    if preset is None:
        if by_transformers and None in stated and not (settings.mean and settings.std):
            raise StudyError(
                f'config, features.backbone: "{folder}" does not say how its input is normalised. If it holds a preset,'
                " name that as backbone and the folder as weights. Otherwise set mean and std."
            )
        return by_itself
    complete = not preset.swiglu and preset.arguments.keys() <= config.get("model_args", {}).keys()
    given = [settings.mean or stated[0] or IMAGENET[0], settings.std or stated[1] or IMAGENET[1]]
    wanted = [own or usual for own, usual in zip((settings.mean, settings.std), preset.normalisation or IMAGENET)]
    if config and complete and preset.pooling != "class+mean" and list(map(list, given)) == list(map(list, wanted)):
        # The folder gives the preset's features by itself, and those that are stored under its name stay valid.
        return replace(by_itself, **{name: getattr(preset, name) for name in DESCRIPTIVE_FIELDS})
    return preset


def backbone_for(settings: FeatureSettings) -> Backbone:
    name = re.sub(r"^(hf[-_]hub:|https://huggingface\.co/)", "", settings.backbone)
    if FUNCTION.fullmatch(name):
        return _own_function(settings)
    if preset := _preset_named(name):
        backbone = preset
    elif Path(name).is_dir():
        backbone = _backbone_in(Path(name), settings)
    elif Path(name).is_file():
        raise StudyError(f'config, features.backbone: "{name}" is a file. Name its preset here, and it as weights.')
    elif name.startswith(("/", ".", "~")) or name.count("/") > 1:
        raise StudyError(f'config, features.backbone: there is no folder "{name}". Check the path.')
    else:
        backbone = Backbone(name if "/" in name else f"timm/{name}", None, "native")
    if settings.weights and not Path(settings.weights).exists():
        raise StudyError(f'config, features.weights: "{settings.weights}" does not exist. Check the path.')
    if backbone.repository is None and local_weights(settings) is None:
        raise StudyError(f'config, features.weights: "{name}" is not on the hub. Download it and give its path.')
    return backbone


def _own_function(settings: FeatureSettings) -> Backbone:
    file = settings.backbone.rpartition(":")[0]
    if not Path(file).is_file():
        raise StudyError(f'config, features.backbone: there is no file "{file}". Check the path.')
    if not (settings.mean and settings.std) or settings.weights or settings.grid:
        raise StudyError("config, features: a function as backbone needs mean and std, and takes no weights or grid.")
    return Backbone(
        None, (settings.mean, settings.std), "native", "python", architecture=settings.backbone.rpartition(":")[2]
    )


def local_weights(settings: FeatureSettings) -> Path | None:
    """Of a function, its file."""
    if settings.weights:
        return Path(settings.weights)
    if function := FUNCTION.fullmatch(settings.backbone):
        return Path(function[1])
    folder = Path(settings.backbone)
    return folder if settings.backbone.lower() not in PRESETS and folder.is_dir() else None

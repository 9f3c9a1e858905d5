"""Build a backbone from its weights, strictly, behind one interface."""

import pickle
import runpy
import tempfile
from pathlib import Path
from typing import Any

import timm
import torch
from safetensors import SafetensorError
from timm.models.vision_transformer import VisionTransformer, checkpoint_filter_fn
from torch import Tensor, nn

from pipeline_lib.features.backbones import IMAGENET, Backbone, Channels
from pipeline_lib.features.checkpoints import has_gated_layers, read_tensors, timm_arguments, transformers_config
from pipeline_lib.features.weights import weight_files
from pipeline_lib.storage.files import read_json, read_record, write_json
from pipeline_lib.study.errors import StudyError

TRANSFORMER_SIDE = 224
GATED: dict[str, Any] = {"mlp_layer": timm.layers.SwiGLUPacked, "act_layer": nn.SiLU}
PLAIN_LAYERS = {nn.Conv2d, nn.BatchNorm2d, nn.ReLU, nn.MaxPool2d, nn.AdaptiveAvgPool2d, nn.Flatten, nn.Identity}


class Network(nn.Module):
    """Normalised images to one vector each, and to their feature grids (N × h × w × C) on request."""

    normalisation: tuple[Channels, Channels]
    side: int | None = None
    """The input size, if the network needs one."""
    is_resnet = False
    """A ResNet of nothing but plain layers, which can be fused."""
    is_transformer = False
    """A plain vision transformer, whose linear layers can be replaced."""

    def __init__(self, model: Any, backbone: Backbone, *, grid: bool) -> None:
        super().__init__()
        self.model, self.pooling, self.grid = model, backbone.pooling, grid

    def _from_tokens(self, tokens: Tensor, prefix: int) -> tuple[Tensor, ...]:
        vector, patches = tokens[:, 0], tokens[:, prefix:]
        if self.pooling == "class+mean":
            vector = torch.cat([vector.float(), patches.float().mean(1)], 1)
        return (vector, patches.unflatten(1, (round(patches.shape[1] ** 0.5), -1))) if self.grid else (vector,)


class TimmNetwork(Network):
    def __init__(self, model: Any, backbone: Backbone, *, grid: bool) -> None:
        super().__init__(model, backbone, grid=grid)
        config = model.pretrained_cfg
        self.normalisation = backbone.normalisation or (config["mean"], config["std"])
        layers = (type(module) for module in model.modules() if not list(module.children()))
        self.is_resnet = isinstance(model, timm.models.ResNet) and set(layers) <= PLAIN_LAYERS
        self.is_transformer = type(model) is VisionTransformer
        if hasattr(model, "num_prefix_tokens") or config.get("fixed_input_size") or backbone.stage:
            self.side = getattr(getattr(model, "patch_embed", None), "img_size", config["input_size"])[-1]
        if backbone.stage:
            for later in range(backbone.stage + 1, 5):
                setattr(model, f"layer{later}", nn.Identity())

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        hidden = self.model.forward_features(images)
        if self.pooling != "native":
            return self._from_tokens(hidden, self.model.num_prefix_tokens)
        vector = self.model.forward_head(hidden, pre_logits=True)
        if not self.grid:
            return (vector,)
        if not self.is_resnet and hidden.ndim == 3:  # a ResNet is traced, and a trace cannot ask
            return vector, self._from_tokens(hidden, getattr(self.model, "num_prefix_tokens", 0))[1]
        return vector, hidden if getattr(self.model, "output_fmt", "NCHW") == "NHWC" else hidden.permute(0, 2, 3, 1)


class TransformersNetwork(Network):
    side = TRANSFORMER_SIDE

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        output = self.model(pixel_values=images)
        hidden = output.last_hidden_state
        if hidden.ndim == 4:
            return (hidden.mean((2, 3)), hidden.permute(0, 2, 3, 1))[: 1 + self.grid]
        return self._from_tokens(hidden, 1 + getattr(self.model.config, "num_register_tokens", 0))


class OwnNetwork(Network):
    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        vectors = self.model(images)
        if not isinstance(vectors, Tensor) or vectors.ndim != 2 or len(vectors) != len(images):
            raise StudyError(
                "config, features.backbone: the function's module must give one tensor of patches × features."
            )
        return (vectors,)


class ForClassToken(nn.Module):
    """Wraps the last block's MLP, whose other tokens nothing reads."""

    def __init__(self, layers: nn.Module) -> None:
        super().__init__()
        self.layers = layers

    def forward(self, tokens: Tensor) -> Tensor:
        return self.layers(tokens[:, :1])


def build_network(backbone: Backbone, weights: Path, *, grid: bool = False, fused_attention: bool = True) -> Network:
    build = {"timm": _from_timm, "transformers": _from_transformers, "python": _from_function}[backbone.library]
    try:
        network = build(backbone, weights, grid, fused_attention)
    except (RuntimeError, ValueError, KeyError, OSError, SafetensorError, pickle.UnpicklingError) as error:
        cause = " ".join(str(error).split())[:300]
        raise StudyError(
            f"{weights}: these weights do not fit the backbone ({cause}). Check features.backbone."
        ) from None
    reads_patch_tokens = (
        grid or backbone.pooling == "class+mean" or getattr(network.model, "global_pool", "token") != "token"
    )
    if network.is_transformer and not reads_patch_tokens:
        for name in [name for name, _ in network.named_modules() if name.endswith(".mlp")][-1:]:
            network.set_submodule(name, ForClassToken(network.get_submodule(name)))
    return network.eval().requires_grad_(False)


def _lone_file(weights: Path) -> Path:
    return weight_files(weights)[0] if weights.is_dir() else weights


def _from_timm(backbone: Backbone, weights: Path, grid: bool, fused_attention: bool) -> Network:
    arguments = {"num_classes": 0, **backbone.arguments}
    if backbone.swiglu:
        arguments |= GATED
    if weights.is_dir() and (weights / "config.json").exists():
        if read_json(weights / "config.json")["architecture"].startswith("vit_"):
            arguments["img_size"] = TRANSFORMER_SIDE
        model = timm.create_model(f"local-dir:{weights}", pretrained=True, **arguments)
    elif backbone.tokens:
        tensors = read_tensors(_lone_file(weights))
        sizes = timm_arguments(backbone, tensors) | (GATED if has_gated_layers(tensors) else {})
        model = VisionTransformer(TRANSFORMER_SIDE, num_classes=0, **sizes)
        model.pretrained_cfg = {"input_size": (3, TRANSFORMER_SIDE, TRANSFORMER_SIDE)}  # type: ignore[assignment]
        model.load_state_dict(checkpoint_filter_fn(tensors, model), strict=True)
    else:
        owner, _, name = str(backbone.repository).partition("/")
        model = timm.create_model(
            backbone.architecture or (name if owner == "timm" else name.partition(".")[0]), **arguments
        )
        model.load_state_dict(read_tensors(_lone_file(weights)), strict=True)
    for module in model.modules():
        if hasattr(module, "fused_attn"):
            module.fused_attn = fused_attention  # type: ignore[assignment]
    return TimmNetwork(model, backbone, grid=grid)


def _from_transformers(backbone: Backbone, weights: Path, grid: bool, fused_attention: bool) -> Network:
    import transformers  # takes seconds

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    if not (weights / "config.json").is_file():
        with tempfile.TemporaryDirectory() as scratch:  # the library renames old tensors only when it reads a folder
            file = _lone_file(weights)
            write_json(Path(scratch, "config.json"), transformers_config(backbone, read_tensors(file)))
            Path(scratch, "model.safetensors" if file.suffix == ".safetensors" else "pytorch_model.bin").symlink_to(
                file
            )
            return _from_transformers(backbone, Path(scratch), grid, fused_attention)
    attention = {} if fused_attention else {"attn_implementation": "eager"}
    model, report = transformers.AutoModel.from_pretrained(
        weights, output_loading_info=True, dtype=torch.float32, trust_remote_code=False, **attention
    )
    if missing := sorted(name for name in report["missing_keys"] if not name.startswith("pooler.")):
        raise ValueError(f"{len(missing)} tensors are missing, such as {missing[0]}")
    network = TransformersNetwork(model, backbone, grid=grid)
    network.is_transformer = model.config.model_type in ("vit", "dinov2", "dinov2_with_registers")
    stated = read_record(weights / "preprocessor_config.json")
    own = (stated["image_mean"], stated["image_std"]) if "image_mean" in stated else IMAGENET
    network.normalisation = backbone.normalisation or own
    return network


def _from_function(backbone: Backbone, file: Path, grid: bool, fused_attention: bool) -> Network:
    function = runpy.run_path(str(file)).get(str(backbone.architecture))
    if not (callable(function) and isinstance(model := function(), nn.Module)):
        raise StudyError(f'{file}: it needs a function "{backbone.architecture}" that returns a torch.nn.Module.')
    network = OwnNetwork(model, backbone, grid=grid)
    network.normalisation = backbone.normalisation or IMAGENET
    return network

"""Build a backbone from a lone file of weights. Its tensors give the sizes, and the preset gives the rest."""

import math
import re
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

from pipeline_lib.features.backbones import Backbone

WRAPPERS = re.compile(r"^((model|resnet|module|backbone|vit|dinov2)\.)+")
HEADS = ("fc.", "head.", "dino_head.", "ibot_head.")


class _Inert(dict):
    """Stands in for the classes that a training framework pickled beside the weights, so that none of them runs."""

    def __init__(self, *_: Any, **__: Any) -> None: ...


def read_tensors(path: Path) -> dict[str, Tensor]:
    """Without the classifier, and without the names of whatever held the network in training."""
    if path.suffix == ".safetensors":
        state: dict[str, Any] = load_file(path)
    else:
        foreign = torch.serialization.get_unsafe_globals_in_checkpoint(path)
        with torch.serialization.safe_globals([(_Inert, name) for name in foreign]):
            state = torch.load(path, map_location="cpu", weights_only=True)
    state = state.get("state_dict", state.get("teacher", state))
    # DINOv2 trains its blocks in chunks, and numbers them through.
    named = {re.sub(r"^blocks\.\d+\.(?=\d)", "blocks.", WRAPPERS.sub("", name)): value for name, value in state.items()}
    return {name: value for name, value in named.items() if not name.startswith(HEADS)}


def _depth(tensors: dict[str, Tensor], pattern: str) -> int:
    return len({found[1] for name in tensors if (found := re.match(pattern, name))})


def _require_tokens(backbone: Backbone, patch: int, registers: int) -> None:
    if (patch, registers) != backbone.tokens:
        expected = "{} px and {}".format(*backbone.tokens or (0, 0))
        raise ValueError(f"they have patches of {patch} px and {registers} register tokens, and not {expected}")


def timm_arguments(backbone: Backbone, tensors: dict[str, Tensor]) -> dict[str, Any]:
    """For timm's VisionTransformer, from tensors that have its names or DINOv2's own."""
    width, _, patch, _ = tensors["patch_embed.proj.weight"].shape
    registers = next((tensors[name].shape[1] for name in ("reg_token", "register_tokens") if name in tensors), 0)
    _require_tokens(backbone, patch, registers)
    hidden = len(
        tensors["blocks.0.mlp.w12.weight" if "blocks.0.mlp.w12.weight" in tensors else "blocks.0.mlp.fc1.weight"]
    )
    positions = tensors["pos_embed"].shape[1]
    return {
        "patch_size": patch,
        "embed_dim": width,
        "depth": _depth(tensors, r"blocks\.(\d+)\."),
        "num_heads": max(1, width // backbone.head_width),
        "mlp_ratio": (hidden + 0.5) / width,  # timm rounds down
        "reg_tokens": registers,
        "no_embed_class": math.isqrt(positions) ** 2 == positions or "register_tokens" in tensors,
        "init_values": 1e-5 if "blocks.0.ls1.gamma" in tensors else None,
    }


def has_gated_layers(tensors: dict[str, Tensor]) -> bool:
    """SwiGLU's first layer gives twice what its second takes."""
    first, second = (tensors.get(f"blocks.0.mlp.{name}.weight") for name in ("fc1", "fc2"))
    return first is None or second is None or len(first) == 2 * second.shape[1]


def transformers_config(backbone: Backbone, tensors: dict[str, Tensor]) -> dict[str, Any]:
    """Of a ViTModel or a Dinov2Model."""
    width, _, patch, _ = tensors["embeddings.patch_embeddings.projection.weight"].shape
    _require_tokens(backbone, patch, 0)
    config = {
        "hidden_size": width,
        "num_hidden_layers": _depth(tensors, r"encoder\.layer\.(\d+)\."),
        "num_attention_heads": max(1, width // backbone.head_width),
        "patch_size": patch,
        "image_size": patch * math.isqrt(tensors["embeddings.position_embeddings"].shape[1]),
        "layer_norm_eps": 1e-6,
    }
    if (hidden := tensors.get("encoder.layer.0.intermediate.dense.weight")) is not None:
        return config | {"model_type": "vit", "intermediate_size": len(hidden)}
    return config | {"model_type": "dinov2", "use_swiglu_ffn": "encoder.layer.0.mlp.weights_in.weight" in tensors}

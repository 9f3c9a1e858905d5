"""Every preset from a folder and from a lone file, on shallow stand-ins of its real layout."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import transformers
from safetensors.torch import save_file

from pipeline_lib.features.backbones import PRESETS, backbone_for
from pipeline_lib.features.encoder import Encoder
from pipeline_lib.features.weights import fetch_weights
from pipeline_lib.study.errors import StudyError
from pipeline_lib.study.settings.slides import FeatureSettings

PIXELS = np.random.default_rng(0).integers(0, 256, (1, 224, 224, 3), np.uint8)
GATED = {"mlp_layer": timm.layers.SwiGLUPacked, "act_layer": torch.nn.SiLU}
NARROW = {"depth": 1, "embed_dim": 192, "num_heads": 3}
VIRCHOW = {"depth": 1, "embed_dim": 160, "num_heads": 2, "init_values": 1e-5, "mlp_ratio": 5.3375, "global_pool": ""}
TIMM = {
    "virchow2": ("vit_huge_patch14_224", VIRCHOW | {"reg_tokens": 4}),
    "virchow2-2560": ("vit_huge_patch14_224", VIRCHOW | {"reg_tokens": 4}),
    "virchow": ("vit_huge_patch14_224", VIRCHOW),
    "uni": ("vit_large_patch16_224", NARROW),
    "uni2-h": ("vit_giant_patch14_224", {}),
    "h-optimus-0": ("vit_giant_patch14_reg4_dinov2", NARROW),
    "h-optimus-1": ("vit_giant_patch14_reg4_dinov2", NARROW),
    "h0-mini": ("vit_base_patch14_reg4_dinov2", NARROW | {"mlp_ratio": 5.33334}),
    "prov-gigapath": ("vit_giant_patch14_dinov2", NARROW | {"patch_size": 16}),
    "gpfm": ("vit_large_patch14_dinov2", NARROW),
    "openmidnight": ("vit_giant_patch14_reg4_dinov2", NARROW),
    "kaiko-vitl14": ("vit_large_patch14_reg4_dinov2", NARROW),
    **{
        f"{maker}-vits{size}": (f"vit_small_patch{size}_224", NARROW)
        for maker in ("kaiko", "lunit")
        for size in (8, 16)
    },
    **{f"kaiko-vitb{size}": (f"vit_base_patch{size}_224", NARROW) for size in (8, 16)},
    **dict.fromkeys(("lunit-bt", "lunit-mocov2", "lunit-swav", "resnet50", "clam-resnet50"), ("resnet50", {})),
    "resnet18": ("resnet18", {}),
    "ciga": ("resnet18", {}),
}
SIZES = {"hidden_size": 192, "num_hidden_layers": 1, "num_attention_heads": 3, "layer_norm_eps": 1e-6}
TRANSFORMERS = {
    "midnight": transformers.Dinov2Config(**SIZES, image_size=518, use_swiglu_ffn=True),
    "dinov2-small": transformers.Dinov2Config(**SIZES, image_size=518),
    "phikon-v2": transformers.Dinov2Config(**SIZES, patch_size=16),
    "phikon": transformers.ViTConfig(**SIZES, intermediate_size=768),
}


def features(backbone, **settings):
    return Encoder(FeatureSettings(backbone=str(backbone), precision="float32", **settings), device="cpu")(PIXELS)[0]


def as_dinov2_names_them(tensors):
    """The layout of Meta's own code, in which OpenMidnight comes."""
    renamed = {name.replace("fc1", "w12").replace("fc2", "w3"): value for name, value in tensors.items()}
    renamed["pos_embed"] = torch.cat([torch.zeros(1, 1, 192), renamed["pos_embed"]], 1)
    return renamed | {"register_tokens": renamed.pop("reg_token"), "mask_token": torch.zeros(1, 192)}


def stand_in(name, folder):
    """Writes the folder, and gives the features that the preset's description asks for."""
    preset, images = PRESETS[name], torch.tensor(PIXELS) / 255
    images = ((images - torch.tensor(preset.normalisation[0])) / torch.tensor(preset.normalisation[1])).permute(
        0, 3, 1, 2
    )
    torch.manual_seed(0)
    folder.mkdir()
    if name in TRANSFORMERS:
        model = transformers.AutoModel.from_config(TRANSFORMERS[name]).eval()
        model.save_pretrained(folder)
        hidden, prefix = model(images).last_hidden_state, 1
    else:
        architecture, arguments = TIMM[name]
        own = {"num_classes": 0, **preset.arguments, **arguments, **(GATED if preset.swiglu else {})}
        model = timm.create_model(architecture, **own | ({"img_size": 224} if preset.tokens else {})).eval()
        for key, tensor in model.state_dict().items():
            if key.endswith(("gamma", "reg_token", "cls_token")):  # they start too small to matter
                tensor.normal_()
        if preset.file:
            tensors = model.state_dict()
            torch.save(as_dinov2_names_them(dict(tensors)) if name == "openmidnight" else tensors, folder / preset.file)
        else:
            save_file(model.state_dict(), folder / "model.safetensors")
            config = {"architecture": architecture, "model_args": arguments, "pretrained_cfg": {"num_classes": 0}}
            (folder / "config.json").write_text(json.dumps(config))
        if not preset.tokens:
            return model.forward_intermediates(images, intermediates_only=True)[preset.stage or 4].mean((2, 3))
        hidden, prefix = model.forward_features(images), model.num_prefix_tokens
    return torch.cat([hidden[:, 0], hidden[:, prefix:].mean(1)], 1) if preset.pooling == "class+mean" else hidden[:, 0]


@pytest.mark.parametrize("name", PRESETS)
def test_a_preset_from_its_folder_and_from_a_lone_file(tmp_path, monkeypatch, name):
    if name == "uni2-h":  # its sizes are the preset's own, not a config's
        for key, value in NARROW.items():
            monkeypatch.setitem(PRESETS[name].arguments, key, value)
    with torch.no_grad():
        expected = stand_in(name, tmp_path / "copy").numpy()
    file = shutil.copy(tmp_path / "copy" / (PRESETS[name].file or "model.safetensors"), tmp_path)
    for weights in (tmp_path / "copy", file):
        assert features(name, weights=str(weights)) == pytest.approx(expected, abs=2e-4)


def test_real_weights_from_a_lone_file(tmp_path):
    folder = Path(fetch_weights(FeatureSettings(backbone="dinov2-small")).path)
    file = shutil.copy(folder / "model.safetensors", tmp_path)
    assert features("dinov2-small", weights=file) == pytest.approx(features("dinov2-small"), abs=1e-5)


def test_another_presets_file_is_refused(tmp_path):
    stand_in("virchow", tmp_path / "copy")
    with pytest.raises(StudyError, match="0 register tokens, and not 14 px and 4"):
        features("virchow2", weights=str(tmp_path / "copy/model.safetensors"))


@pytest.mark.parametrize("place", ["Midnight", "midnight-12k", "models--kaiko-ai--midnight/snapshots/0abc"])
def test_a_folder_is_known_by_its_name(tmp_path, place):
    (tmp_path / place).parent.mkdir(parents=True, exist_ok=True)
    expected = stand_in("midnight", tmp_path / place).detach().numpy()
    assert features(tmp_path / place) == pytest.approx(expected, abs=2e-4)
    (tmp_path / place).rename(tmp_path / "mine")
    with pytest.raises(StudyError, match="does not say how its input is normalised"):
        features(tmp_path / "mine")


@pytest.mark.parametrize("name", ["hf-hub:MahmoodLab/uni", "https://huggingface.co/MahmoodLab/UNI", "UNI"])
def test_a_preset_is_known_however_it_is_spelt(name):
    assert backbone_for(FeatureSettings(backbone=name)) is PRESETS["uni"]


def test_a_users_own_function(tmp_path):
    source = "from torch import nn\ndef colours(): return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())"
    (tmp_path / "mine.py").write_text(source)
    found = features(f"{tmp_path}/mine.py:colours", mean=(0.5,) * 3, std=(0.25,) * 3)
    assert found == pytest.approx((PIXELS.mean((1, 2)) / 255 - 0.5) * 4, abs=1e-4)
    with pytest.raises(StudyError, match="needs mean and std"):
        features(f"{tmp_path}/mine.py:colours")
    with pytest.raises(StudyError, match='needs a function "colors"'):
        features(f"{tmp_path}/mine.py:colors", mean=(0.5,) * 3, std=(0.25,) * 3)

import numpy as np
import pytest
import timm
import torch
import zarr
from hypothesis import given
from hypothesis import strategies as st

from making import tissue
from pipeline_lib.demo.svs import write_svs
from pipeline_lib.features.eight_bits import EightBitLinear, has_eight_bit_products
from pipeline_lib.features.encoder import Encoder
from pipeline_lib.features.fidelity import cosines, in_eight_bits_if_faithful, is_faster_in_eight_bits
from pipeline_lib.study.errors import StudyError
from pipeline_lib.study.settings.slides import FeatureSettings
from studies import Study

PIXELS = np.stack([tissue()[at : at + 224, at : at + 224] for at in range(0, 400, 25)])


@given(st.sampled_from([3, 48, 64, 320]), st.sampled_from([0.0, 1e-4, 1.0, 1e4]), st.integers(0, 99))
def test_products_are_near_float32_for_tokens_of_any_size(width, scale, seed):
    torch.manual_seed(seed)
    layer, tokens = torch.nn.Linear(width, 64), torch.randn(2, 5, width)
    tokens[0] *= scale
    with torch.no_grad():
        plain = EightBitLinear(layer, packed=False)(tokens)
        allowed = 0.02 * (layer(tokens) - layer.bias).norm(dim=-1) + 1e-6
        assert ((plain - layer(tokens)).norm(dim=-1) <= allowed).all()
        if has_eight_bit_products():
            assert ((EightBitLinear(layer, packed=True)(tokens) - plain).norm(dim=-1) <= allowed / 100 + 1e-6).all()


def test_real_weights_stay_faithful():
    exact = Encoder(FeatureSettings(backbone="dinov2-small", precision="float32"))
    assert 0.995 < cosines(exact(PIXELS[:3])[0], exact.in_precision("int8")(PIXELS[:3])[0]).min() < 1 - 1e-6


def test_other_networks_are_refused():
    with pytest.raises(StudyError, match="is for plain vision transformers"):
        Encoder(FeatureSettings(backbone="resnet18", precision="int8"))


def small_transformer(folder, *, fragile=False):
    torch.manual_seed(0)
    sizes = {"embed_dim": 64, "depth": 2, "num_heads": 1}
    model = timm.create_model("vit_tiny_patch16_224", num_classes=0, **sizes)
    if fragile:  # one huge channel that the next layer ignores, and that leaves the others no resolution
        with torch.no_grad():
            model.blocks[0].norm2.bias[0], model.blocks[0].mlp.fc1.weight[:, 0] = 1e4, 0
    timm.models.save_for_hf(model, folder, model_args=sizes, safe_serialization=True)
    return str(folder)


@pytest.mark.parametrize(("fragile", "count", "expected"), [(0, 16, "int8"), (1, 16, "float32"), (0, 3, "float32")])
def test_only_a_faithful_network_passes_the_trial(tmp_path, fragile, count, expected):
    settings = FeatureSettings(backbone=small_transformer(tmp_path, fragile=fragile), precision="float32")
    assert in_eight_bits_if_faithful(Encoder(settings), PIXELS[:count]).precision == expected


@pytest.mark.skipif(
    torch.cuda.is_available() or not is_faster_in_eight_bits(torch.device("cpu")), reason="8 bits are not chosen here"
)
def test_a_slide_that_is_added_later_follows_the_trial(tmp_path):
    write_svs(tmp_path / "large.svs", np.tile(tissue(), (2, 2, 1)), mpp=0.5, tile=224)
    write_svs(tmp_path / "small.svs", tissue()[:128, :128], mpp=0.5, tile=64)
    features = {"backbone": small_transformer(tmp_path / "network")}
    study = Study(tmp_path, tiles={"size": 32, "segment": False}, features=features)
    for names in ("large.svs", "large.svs\nsmall.svs"):
        (tmp_path / "samples.tsv").write_text(f"path\n{names}\n")
        study.run("features")
    stores = list(tmp_path.glob("results/features/*/*.zarr"))
    assert [zarr.open_group(store).attrs["precision"] for store in stores] == ["int8"] * 2

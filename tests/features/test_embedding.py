import argparse
import json
from dataclasses import replace

import h5py
import numpy as np
import pytest
import timm
import torch
import zarr
from safetensors.torch import save_file

from making import damage_tiles, grid, tissue
from pipeline_lib.demo.svs import write_svs
from pipeline_lib.features import weights
from pipeline_lib.features.backbones import PRESETS
from pipeline_lib.features.embed import embed_slide
from pipeline_lib.features.encoder import Encoder
from pipeline_lib.features.networks import build_network
from pipeline_lib.geometry.patches import Patches
from pipeline_lib.slides.slide import open_slide
from pipeline_lib.study.errors import SlideError, StudyError
from pipeline_lib.study.settings.slides import FeatureSettings

PIXELS = tissue().reshape(3, 224, 4, 224, 3).swapaxes(1, 2).reshape(12, 224, 224, 3)[:5].copy()


def cosines(one, other):
    return torch.cosine_similarity(torch.as_tensor(one).float(), torch.as_tensor(other).float()).numpy()


def normalised(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)):
    return ((torch.tensor(PIXELS) / 255 - torch.tensor(mean)) / torch.tensor(std)).permute(0, 3, 1, 2)


@pytest.fixture(scope="module")
def encoder():
    return Encoder(FeatureSettings(backbone="resnet18", grid=True), device="cpu")


def embedded(tmp_path, encoder, damaged=()):
    write_svs(tmp_path / "s.svs", tissue(), mpp=0.5, tile=224)
    damage_tiles(tmp_path / "s.svs", damaged)
    with open_slide(tmp_path / "s.svs") as slide:
        return embed_slide(slide, grid(4, 3, 224), encoder, tmp_path / "s.zarr", threads=2)


@pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]
)
@pytest.mark.parametrize(("precision", "least"), [("auto", 0.995), ("float32", 0.9999)])
def test_resnet_equals_plain_timm(device, precision, least):
    expected = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()(normalised()).detach()
    assert (
        cosines(
            Encoder(FeatureSettings(backbone="resnet18.a1_in1k", precision=precision), device=device)(PIXELS)[0],
            expected,
        ).min()
        > least
    )


def test_midnights_recipe_on_a_model_of_its_class():
    import transformers

    folder = weights.fetch_weights(FeatureSettings(backbone="dinov2-small")).path
    tokens = transformers.AutoModel.from_pretrained(folder)(
        normalised((0.5,) * 3, (0.5,) * 3)
    ).last_hidden_state.detach()
    vectors, cells = Encoder(FeatureSettings(backbone="midnight", weights=folder, grid=True))(PIXELS)
    assert cosines(vectors, torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1)).min() > 0.995
    assert cells.shape == (5, 16, 16, 384)


def test_virchow2s_recipe_skips_the_register_tokens(tmp_path):
    arguments = {
        "embed_dim": 32,
        "depth": 1,
        "num_heads": 2,
        "reg_tokens": 4,
        "patch_size": 14,
        "global_pool": "",
        "num_classes": 0,
    }
    model = timm.create_model(
        "vit_tiny_patch16_224", **arguments, mlp_layer=timm.layers.SwiGLUPacked, act_layer=torch.nn.SiLU
    ).eval()
    save_file(model.state_dict(), tmp_path / "model.safetensors")
    config = {"architecture": "vit_tiny_patch16_224", "model_args": arguments, "pretrained_cfg": {"num_classes": 0}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    tokens = model(normalised()).detach()
    for name, expected in {
        "virchow2": tokens[:, 0],
        "virchow2-2560": torch.cat([tokens[:, 0], tokens[:, 5:].mean(1)], 1),
    }.items():
        assert np.allclose(
            Encoder(FeatureSettings(backbone=name, weights=str(tmp_path), precision="float32"))(PIXELS)[0],
            expected,
            atol=1e-4,
        )
    with pytest.raises(StudyError, match="do not fit"):
        build_network(replace(PRESETS["virchow2"], swiglu=False), tmp_path)


def test_cigas_checkpoint_loads_strictly_and_runs_no_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return (open, (str(tmp_path / "sprung"), "w"))

    model = timm.create_model("resnet18", num_classes=0).eval()
    state = {f"model.resnet.{name}": value for name, value in model.state_dict().items()} | {
        "model.resnet.fc.1.weight": torch.ones(1)
    }
    torch.save({"state_dict": state, "options": argparse.Namespace(rate=1), "trap": Trap()}, tmp_path / "c.ckpt")
    settings = FeatureSettings(backbone="ciga", weights=str(tmp_path / "c.ckpt"), precision="float32")
    assert np.allclose(Encoder(settings)(PIXELS)[0], model(normalised((0.5,) * 3, (0.5,) * 3)).detach(), atol=1e-3)
    assert not (tmp_path / "sprung").exists()
    torch.save({"state_dict": dict(list(state.items())[1:])}, tmp_path / "c.ckpt")
    with pytest.raises(StudyError, match="do not fit"):
        Encoder(settings)


def test_a_gated_model_gives_the_steps(monkeypatch):
    def forbidden(*_, **__):
        raise OSError("403")

    monkeypatch.setattr(weights, "_cached", lambda *_: None)
    monkeypatch.setattr(weights.HfApi, "list_repo_files", forbidden)
    with pytest.raises(StudyError, match=r"huggingface\.co/paige-ai/Virchow2.*hf auth login"):
        weights.fetch_weights(FeatureSettings(backbone="virchow2"))


def test_a_store_is_a_few_files_that_plain_zarr_reads(tmp_path, encoder):
    store = embedded(tmp_path, encoder, damaged=[1])
    group = zarr.open_group(store.path, mode="r")
    assert np.array_equal(group["coords"][:], np.delete(grid(4, 3, 224).coords, 1, axis=0))
    assert np.array_equal(group["features"][:], store.array())
    assert np.allclose(group["grid"][:].mean(axis=(1, 2), dtype=np.float32), store.array(), atol=0.02, rtol=0.02)
    assert [group.attrs[name] for name in ("format_version", "patch_size_level0", "mpp", "damaged")] == [1, 224, 0.5, 1]
    assert sum(path.is_file() for path in store.path.rglob("*")) == 7


def test_real_features_equal_tridents(tmp_path, data, encoder):
    with (
        h5py.File(data / "exchange/trident/CMU-1-Small-Region.h5") as file,
        open_slide(data / "scanner/CMU-1-Small-Region.svs") as slide,
    ):
        coords, expected = file["coords"][:], file["features"][:]
        inside = (coords + 224 <= slide.header.size).all(axis=1)
        store = embed_slide(slide, Patches(coords[inside], 224), encoder, tmp_path / "s.zarr")
    assert cosines(store.array(), expected[inside]).min() > 0.995


def test_overflow_falls_back_to_float32_and_nan_is_never_stored(tmp_path):
    tiny = FeatureSettings(backbone="resnet18", precision="bfloat16", std=(1e-8,) * 3)
    store = embedded(tmp_path, Encoder(tiny))
    assert store.attributes["precision"] == "float32" and np.isfinite(store.array()).all()
    with pytest.raises(SlideError, match="infinite"):
        embedded(tmp_path / "other", Encoder(tiny.model_copy(update={"std": (1e-40,) * 3, "precision": "float32"})))
    assert [path.name for path in (tmp_path / "other").iterdir()] == ["s.svs"]


def test_the_batch_shrinks_when_memory_runs_out():
    encoder = Encoder(FeatureSettings(backbone="resnet18", precision="float32", batch_size=8))
    expected, run = encoder(PIXELS)[0], encoder._run

    def small_device(batch):
        if len(batch) > 2:
            raise torch.OutOfMemoryError
        return run(batch)

    encoder._run = small_device
    assert np.allclose(encoder(PIXELS)[0], expected, atol=1e-4)
    assert encoder.batch_size == 2

"""One tool from slide to zarr, in a process of its own: embedders.py TOOL SLIDE BACKBONE SCRATCH.

The clock starts once imports and weights are loaded, and covers segmentation, reading, the model and writing.
"""

import json
import os
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch

IMAGENET = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
THREADS = min(8, len(os.sched_getaffinity(0)))
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def ours(slide: Path, backbone: str, scratch: Path) -> dict[str, Any]:
    from pipeline_lib.features.embed import embed_slide
    from pipeline_lib.features.encoder import Encoder
    from pipeline_lib.slides.patches import prefetch
    from pipeline_lib.slides.slide import open_slide
    from pipeline_lib.slides.tiling import tile_slide
    from pipeline_lib.study.settings.slides import FeatureSettings

    encoder = Encoder(FeatureSettings(backbone=backbone))
    started = time.perf_counter()
    with open_slide(slide) as opened:
        store = embed_slide(opened, tile_slide(opened).patches, encoder, scratch / "ours.zarr", threads=THREADS)
    result = {"patches": len(store), "seconds": time.perf_counter() - started}
    batch = np.random.default_rng(0).integers(0, 256, (encoder.batch_size, 224, 224, 3), np.uint8)
    torch.set_num_threads(1)
    started = time.perf_counter()
    count = len(list(prefetch(encoder, [batch] * 60, threads=THREADS if DEVICE == "cpu" else 2))) * len(batch)
    return result | {"model_alone": count / (time.perf_counter() - started)}


class Plain(torch.nn.Module):
    """The same weights, as other tools run them."""

    def __init__(self, backbone: str) -> None:
        super().__init__()
        self.is_vit = backbone == "dinov2-small"
        if self.is_vit:
            import transformers

            self.model = transformers.AutoModel.from_pretrained("facebook/dinov2-small")
        else:
            import timm

            name = f"local-dir:{backbone}" if Path(backbone).is_dir() else f"{backbone}.a1_in1k"
            self.model = timm.create_model(name, pretrained=True, num_classes=0)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.model(images).last_hidden_state[:, 0] if self.is_vit else self.model(images)


class Regions(torch.utils.data.Dataset):
    def __init__(self, slide: Path, coords: np.ndarray, side: int) -> None:
        from torchvision import transforms

        self.path, self.coords, self.side, self.slide = slide, coords, side, None
        normalise = transforms.Normalize(*IMAGENET)
        self.transform = transforms.Compose([transforms.Resize(224), transforms.ToTensor(), normalise])

    def __len__(self) -> int:
        return len(self.coords)

    def __getitem__(self, at: int) -> torch.Tensor:
        import openslide

        self.slide = self.slide or openslide.OpenSlide(self.path)
        return self.transform(
            self.slide.read_region(self.coords[at].tolist(), 0, (self.side, self.side)).convert("RGB")
        )


def loop(slide: Path, backbone: str, scratch: Path, *, reduced: bool = False) -> dict[str, Any]:
    """OpenSlide and a DataLoader, like TRIDENT's. It is given our patches, and is not charged for finding them."""
    import zarr

    from pipeline_lib.features.store import Store

    patches, model = Store(scratch / "ours.zarr").patches, Plain(backbone).eval().to(DEVICE)
    started = time.perf_counter()
    regions = Regions(slide, patches.coords, patches.side)
    loader = torch.utils.data.DataLoader(
        regions, 32 if DEVICE == "cpu" else 128, num_workers=THREADS, pin_memory=DEVICE == "cuda"
    )
    with torch.inference_mode(), torch.autocast(DEVICE, enabled=reduced):
        features = np.concatenate([model(batch.to(DEVICE)).float().cpu().numpy() for batch in loader])
    zarr.save_array(str(scratch / f"loop-{time.time_ns()}.zarr"), features)
    return {"patches": len(features), "seconds": time.perf_counter() - started}


def lazyslide(slide: Path, backbone: str, scratch: Path) -> dict[str, Any]:
    import lazyslide as zs
    from torchvision.transforms import v2

    transform = v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize(*IMAGENET)])
    model = Plain(backbone).eval() if backbone else None
    started = time.perf_counter()
    wsi = zs.open_wsi(str(slide), store=str(scratch / f"lazy-{time.time_ns()}.zarr"))
    zs.pp.find_tissues(wsi)
    zs.pp.tile_tissues(wsi, 224, mpp=0.5)
    if model is not None:
        zs.tl.feature_extraction(wsi, model=model, model_name="plain", transform=transform, pbar=False)
        wsi.write()
    return {"patches": len(wsi["tiles"]), "seconds": time.perf_counter() - started}


TOOLS = {"ours": ours, "lazyslide": lazyslide, "loop": loop, "loop-16bit": lambda *given: loop(*given, reduced=True)}

if __name__ == "__main__":
    print("RESULT", json.dumps(TOOLS[sys.argv[1]](Path(sys.argv[2]), sys.argv[3], Path(sys.argv[4]))))

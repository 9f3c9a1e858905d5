"""Slides to features, beside OpenSlide, a DataLoader loop and LazySlide."""

import argparse
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np
import openslide

from common import best_seconds, data, table, tool_result, workflow
from mosaics import mosaic_slide
from pipeline_lib import root
from pipeline_lib.geometry.patches import Patches
from pipeline_lib.slides.patches import PatchReader
from pipeline_lib.slides.slide import open_slide
from pipeline_lib.slides.tiling import tile_slide

SLIDES = Path(tempfile.gettempdir()) / "slidelogic-benchmark"


def _patches(path: Path) -> Patches:
    with open_slide(path) as slide:
        return tile_slide(slide).patches


def reading(_: str | None) -> None:
    """Patches per second on one core."""
    cv2.setNumThreads(1)
    sizes = {0.5: (15_360, 11_520), 0.499: (15_360, 11_520), 0.25: (23_040, 19_200), 0.2527: (23_040, 19_200)}
    for path in [
        *(mosaic_slide(SLIDES, *size, mpp) for mpp, size in sizes.items()),
        data("scanner/CMU-1-Small-Region.svs"),
    ]:
        patches = _patches(path)
        ours, theirs = (
            len(patches) / best_seconds(lambda read=read: read(path, patches)) for read in (_read_ours, _read_openslide)
        )
        print(
            f"{path.name}: {len(patches)} patches; ours {ours:.0f}/s, OpenSlide {theirs:.0f}/s, {ours / theirs:.1f}×",
            flush=True,
        )


def _read_ours(path: Path, patches: Patches) -> None:
    with open_slide(path) as slide:
        reader = PatchReader(slide, patches, 224)
        for run in reader.runs(16):
            reader.read(run)


def _read_openslide(path: Path, patches: Patches) -> None:
    with openslide.OpenSlide(path) as slide:
        for corner in patches.coords.tolist():
            np.asarray(slide.read_region(corner, 0, (patches.side,) * 2).convert("RGB").resize((224, 224), 2))


def speed(peer: str | None) -> None:
    """Patches per second from slide to zarr."""
    slides = [mosaic_slide(SLIDES, 3840, 3840, 0.499), mosaic_slide(SLIDES, 11_520, 11_520, 0.2527)]
    for backbone in ("resnet50", "dinov2-small"):
        for slide in slides:
            with tempfile.TemporaryDirectory() as scratch:
                tools = {"ours": sys.executable, "loop": sys.executable, "loop-16bit": sys.executable} | (
                    {"lazyslide": peer} if peer else {}
                )
                found = {tool: tool_result(tool, slide, backbone, scratch, python) for tool, python in tools.items()}
            rates = {tool: own["patches"] / own["seconds"] for tool, own in found.items()} | {
                "model alone": found["ours"]["model_alone"]
            }
            text = ", ".join(f"{tool} {rate:.1f} ({rates['ours'] / rate:.2f}×)" for tool, rate in rates.items())
            print(f"{backbone}, {slide.name}, {found['ours']['patches']} patches: {text}", flush=True)


def through_workflow(_: str | None) -> None:
    """`snakemake features`, start-up included."""
    for count in (1, 10):
        with tempfile.TemporaryDirectory() as name:
            folder, slide = Path(name), mosaic_slide(SLIDES, 15_360, 15_360, 0.2527)
            (folder / "samples.tsv").write_text(
                "slide_id\tpath\n" + "".join(f"s{at}\t{slide}\n" for at in range(count))
            )
            seconds = workflow(folder, {"samples": "samples.tsv", "features": {"backbone": "resnet50"}}, "features")[0]
            patches = table(folder, "slides")["patches"].sum()
            print(f"{count} slides, {patches} patches: {seconds:.1f} s, {patches / seconds:.1f}/s", flush=True)


def against_release(release: str | None) -> None:
    """`snakemake features` with a real ViT-B, start-up and trial included, and how far the features differ."""
    from huggingface_hub import snapshot_download

    from pipeline_lib.features.fidelity import cosines
    from pipeline_lib.features.store import Store

    assert release, "--release is needed"
    weights = snapshot_download("google/vit-base-patch16-224", allow_patterns=["*.json", "*.safetensors"])
    config, features = {"samples": "samples.tsv", "features": {"backbone": weights}}, []
    slides = [mosaic_slide(SLIDES, 7680, 7680, 0.499), data("scanner/CMU-1-Small-Region.svs")]
    for checkout in (Path(release).absolute(), root()):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            (folder / "samples.tsv").write_text("path\n" + "".join(f"{slide}\n" for slide in slides))
            seconds = workflow(folder, config, "features", "--cores", "all", checkout=checkout)[0]
            stores = [Store(path) for path in sorted(folder.glob("results/features/*/*.zarr"))]
            features.append(
                {(at, *xy): row for at, own in enumerate(stores) for xy, row in zip(own.coords, own.array())}
            )
            print(f"{checkout}: {len(features[-1])} patches in {seconds:.1f} s, {stores[0].attributes['precision']}")
    shared = features[0].keys() & features[1].keys()
    near = cosines(*(np.stack([own[place] for place in shared]) for own in features))
    print(f"cosine of {len(near)} patches: worst {near.min():.4f}, median {np.median(near):.4f}")


def fidelity(_: str | None) -> None:
    """The worst cosine similarity to float32."""
    from pipeline_lib.features.encoder import Encoder
    from pipeline_lib.features.fidelity import cosines
    from pipeline_lib.study.settings.slides import FeatureSettings

    batches = []
    for path in (data("scanner/CMU-1-Small-Region.svs"), mosaic_slide(SLIDES, 7680, 7680, 0.499)):
        with open_slide(path) as slide:
            patches = tile_slide(slide).patches
            batches.append(PatchReader(slide, patches, 224).read(range(min(250, len(patches)))).pixels)
    for backbone in ("resnet18", "resnet50", "dinov2-small"):
        encoder = Encoder(FeatureSettings(backbone=backbone))
        fast, exact = (
            each(np.concatenate(batches))[0].astype(float) for each in (encoder, encoder.in_precision("float32"))
        )
        print(
            f"{backbone} in {encoder.precision}: worst of {len(fast)} patches {cosines(fast, exact).min():.4f}",
            flush=True,
        )


def tiling(peer: str | None) -> None:
    """Segmentation and grid of a 100,000 × 80,000 px slide."""
    path = mosaic_slide(SLIDES, 100_000, 80_000, 0.2527)
    print(f"ours: {best_seconds(lambda: _patches(path)):.2f} s for {len(_patches(path))} patches")
    if peer:
        with tempfile.TemporaryDirectory() as scratch:
            print("LazySlide:", tool_result("lazyslide", path, "", scratch, peer))


def memory(_: str | None) -> None:
    """Peak memory of `snakemake features`, with a tiny random network so that the rest shows."""
    import timm

    for size in ((30_720, 26_880), (100_000, 80_000)):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            (folder / "samples.tsv").write_text(f"path\n{mosaic_slide(SLIDES, *size, 0.499)}\n")
            (folder / "tiny").mkdir()
            timm.models.save_for_hf(
                timm.create_model("test_resnet", num_classes=0), folder / "tiny", safe_serialization=True
            )
            config = {"samples": "samples.tsv", "features": {"backbone": "./tiny"}}
            megabytes = workflow(folder, config, "features")[1]
            print(
                f"{table(folder, 'slides')['patches'].sum()} patches: {megabytes:.0f} MB, PyTorch included", flush=True
            )


if __name__ == "__main__":
    parts = {
        part.__name__: part for part in (reading, speed, through_workflow, against_release, fidelity, tiling, memory)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--lazyslide", help="the Python of an environment that has LazySlide")
    parser.add_argument("--release", help="a checkout of an earlier release")
    options = parser.parse_args()
    parts[options.part](options.release if options.part == "against_release" else options.lazyslide)

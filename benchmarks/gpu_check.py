"""Try every CUDA path against the CPU, and time embedding. It needs no network, weights or data."""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import timm
import torch

from common import table, tool_result, workflow
from pipeline_lib.demo.bags import planted_bags, write_bags
from pipeline_lib.demo.histology import paint_section
from pipeline_lib.demo.svs import write_svs
from pipeline_lib.explain.queries import subsets
from pipeline_lib.features.device import device_for_job
from pipeline_lib.features.encoder import Encoder
from pipeline_lib.features.fidelity import cosines
from pipeline_lib.models.base import Shapes
from pipeline_lib.models.catalogue import build_model
from pipeline_lib.study.settings.slides import FeatureSettings
from pipeline_lib.study.settings.training import ModelSettings, TrainSettings
from pipeline_lib.training.inference import tokens_of

Finding = tuple[bool, str]
NETWORKS = {"ResNet-50": "resnet50", "ViT-B": "vit_base_patch16_224", "ViT-L": "vit_large_patch16_224"}
REHEARSAL_NETWORKS = {"ResNet": "resnet10t", "ViT": "vit_tiny_patch16_224"}


def kernel(device: str) -> Finding:
    name = torch.cuda.get_device_name() if device_for_job(device).type == "cuda" else "no GPU"
    return True, f"{name}, PyTorch {torch.__version__}, CUDA {torch.version.cuda}"


def embedding(architecture: str, tissue: np.ndarray, slide: Path, device: str) -> Finding:
    with tempfile.TemporaryDirectory() as scratch:
        weights = Path(scratch, "weights")
        timm.models.save_for_hf(timm.create_model(architecture, num_classes=0), weights, safe_serialization=True)
        pixels, settings = np.stack(np.split(tissue[:224, :896], 4, axis=1)), FeatureSettings(backbone=str(weights))
        encoder = Encoder(settings, device=device)
        exact = Encoder(settings.model_copy(update={"precision": "float32"}), device="cpu")
        worst = cosines(encoder(pixels)[0], exact(pixels)[0]).min()
        runs = [tool_result(tool, slide, weights, scratch) for tool in ("ours", "loop-16bit")]
    ours, loop = (run["patches"] / run["seconds"] for run in runs)
    speed = f"{ours:.0f} patches/s, {ours / loop:.1f}× a 16-bit loop; model alone {runs[0]['model_alone']:.0f}"
    return worst >= 0.998, f"{speed}; cosine {worst:.4f} in {encoder.precision}"


@torch.no_grad()
def explaining(settings: ModelSettings, device: str) -> Finding:
    bag, concepts, members = torch.randn(3000, 256).numpy(), torch.randint(3, (3000,)), torch.tensor(subsets(3))
    model, results = build_model(settings, Shapes((256,), 2)).eval().requires_grad_(False), []
    for place in ("cpu", device):
        tokens = tokens_of(model.to(place), bag)
        scores = model.sub_bag_logits(tokens, concepts.to(place), members.to(place))
        results.append([scores.cpu(), model.relevance(tokens, 1).cpu()])
    error = max(float((one - other).norm() / one.norm()) for one, other in zip(*results))
    return error < 1e-3, f"sub-bags and heatmap differ from the CPU's by {error:.0e}"


def study(device: str) -> Finding:
    with tempfile.TemporaryDirectory() as name:
        sheet = write_bags(Path(name), planted_bags("a", list("abc"), count=60))
        config = {"samples": str(sheet), "device": device, "train": {"folds": 3}}
        workflow(Path(name), config | {"concepts": {"given": {"source": "table"}}})
        area = table(Path(name), "metrics").query("metric == 'auroc'")["value"].min()
        rules = set(table(Path(name), "headlines")["rule"].dropna())
    return area > 0.9 and rules == {"a"}, f'AUROC {area:.2f}; the planted rule is "a", and found were {rules}'


def passes(name: str, check: Callable[[], Finding]) -> bool:
    started = time.monotonic()
    try:
        passed, text = check()
    except (Exception, SystemExit) as error:
        passed, text = False, " ".join(str(error).split())[-400:]
    print(f"| {name} | {'ok' if passed else 'FAILED'} | {time.monotonic() - started:.0f} | {text} |", flush=True)
    return passed


def main(device: str) -> bool:
    print("| Check | Verdict | Seconds | Figures |\n|---|---|---|---|")
    if not passes("GPU", partial(kernel, device)):
        return False
    torch.manual_seed(0)
    tissue = paint_section(["Connective", "Neoplastic"], 0.5, np.random.default_rng(0)).pixels[448:1344, 560:1904]
    networks, repeats = (NETWORKS, (16, 12, 1)) if device == "cuda" else (REHEARSAL_NETWORKS, (1, 1, 1))
    with tempfile.TemporaryDirectory() as name:
        slide = Path(name, "slide.svs")
        write_svs(slide, np.pad(np.tile(tissue, repeats), ((224,), (224,), (0,)), constant_values=243), mpp=0.5)
        checks = {title: partial(embedding, network, tissue, slide, device) for title, network in networks.items()}
        checks |= {title: partial(explaining, model, device) for title, model in TrainSettings().models.items()}
        checks["A study"] = partial(study, device)
        verdicts = [passes(title, check) for title, check in checks.items()]
    return all(verdicts)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu rehearses it, at a small size")
    raise SystemExit(not main(parser.parse_args().device))

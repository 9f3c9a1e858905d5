"""Train the detector on the user's labelled nuclei, and score it on slides that it did not see."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from sklearn.metrics import f1_score
from torch.nn import functional

from pipeline_lib.concepts.cells import vote
from pipeline_lib.concepts.maps import NONE, SlideConcepts
from pipeline_lib.concepts.nuclei.detect import detect_nuclei, matches
from pipeline_lib.concepts.nuclei.network import STRIDE, NucleusNetwork
from pipeline_lib.features.device import has_bfloat16
from pipeline_lib.geometry.cells import Cells
from pipeline_lib.geometry.patches import Patches
from pipeline_lib.slides.patches import PatchReader
from pipeline_lib.slides.slide import open_slide
from pipeline_lib.study.errors import StudyError
from pipeline_lib.study.settings.concepts import CellClassifierMap
from pipeline_lib.training.augment import restained

WINDOW, CROP, BATCH, MOST_WINDOWS = 192, 128, 12, 3000
Window = tuple[np.ndarray, np.ndarray, np.ndarray]
CPU = torch.device("cpu")
SPREAD_CELLS, LEARNING_RATE = 1.3, 2e-3


@dataclass(frozen=True)
class Labelled:
    """A slide with its nuclei. All slides' cells share one list of names."""

    path: Path
    mpp: float
    cells: Cells
    patches: Patches


def train_detector(
    settings: CellClassifierMap, slides: Sequence[Labelled], weights: Path, *, seed: int = 0, device: torch.device = CPU
) -> NucleusNetwork:
    random = np.random.default_rng(seed)
    torch.manual_seed(seed)
    windows = _windows(slides, settings.mpp, random)
    network = (
        NucleusNetwork(weights, len(slides[0].cells.names)).to(device).to(memory_format=torch.channels_last).train()
    )
    optimizer = torch.optim.AdamW(network.parameters(), LEARNING_RATE, weight_decay=0.05, fused=True)
    rates = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min((step + 1) / 30, 1 - step / settings.steps))
    for _ in range(settings.steps):
        crops = [_crop(windows[at], random) for at in random.integers(len(windows), size=BATCH)]
        pixels, heat, classes = (torch.from_numpy(np.stack(part)).to(device) for part in zip(*crops))
        pixels = restained(pixels.float(), [1] * BATCH)
        with torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16(device)):
            logits = network(pixels)
        naming = (functional.cross_entropy(logits[:, 1:], classes, reduction="none") * heat).sum() / heat.sum().clamp(
            min=1
        )
        optimizer.zero_grad()
        (10 * functional.binary_cross_entropy_with_logits(logits[:, 0], heat) + naming).backward()
        optimizer.step()
        rates.step()
    return network.eval()


def _windows(slides: Sequence[Labelled], mpp: float, random: np.random.Generator) -> list[Window]:
    """Pixels, centres and classes around labelled nuclei, as users may have labelled only parts of a slide."""
    windows = []
    for labelled in slides:
        side, points = round(WINDOW * mpp / labelled.mpp), labelled.cells.points
        with open_slide(labelled.path, mpp=labelled.mpp) as slide:
            chosen = random.permutation(points)[: min(-(-len(points) // 4), max(1, MOST_WINDOWS // len(slides)))]
            corners = np.rint(chosen - side / 2).astype(int).clip(0, np.maximum(np.array(slide.header.size) - side, 0))
            batch = PatchReader(slide, Patches(corners, side), WINDOW).read(range(len(corners)))
        for corner, pixels in zip(corners[batch.indices], batch.pixels):
            local = (points - corner) * WINDOW / side
            near = ((local > -8) & (local < WINDOW + 8)).all(axis=1)
            windows.append((pixels, local[near], labelled.cells.codes[near]))
    if not windows:
        raise StudyError(
            "config, concepts: the cell classifier has no labelled nucleus to learn from. Check the cells files."
        )
    return windows


def _crop(window: Window, random: np.random.Generator) -> tuple[np.ndarray, ...]:
    """A random crop and symmetry, with the height of the nearest nucleus's bump, and its class, at each place."""
    pixels, points, codes = window
    x, y = random.integers(WINDOW - CROP + 1, size=2)
    places = (points - (x, y)) / STRIDE - 0.5
    across, down = ((np.arange(CROP // STRIDE) - places[:, axis, None]) ** 2 for axis in (0, 1))
    squares = (down[:, :, None] + across[:, None, :]).astype(np.float32)
    parts = [
        pixels[y : y + CROP, x : x + CROP],
        np.exp(-squares.min(0) / (2 * SPREAD_CELLS**2)),
        codes[squares.argmin(0)].astype(np.int64),
    ]
    turns, mirror = int(random.integers(4)), random.choice([-1, 1])
    return tuple(np.rot90(part, turns)[::mirror] for part in parts)


def score_detector(
    network: NucleusNetwork, settings: CellClassifierMap, slides: Sequence[Labelled]
) -> dict[str, float]:
    """Within the patches that hold a labelled nucleus: detection F1, class F1 of the matches, and patch agreement."""
    counted, pairs, agreeing = 0, list[tuple[int, int]](), []
    for labelled in slides:
        names, truth = labelled.cells.names, labelled.cells
        patches = Patches(
            labelled.patches.coords[np.unique(labelled.patches.containing(truth.points)[1])], labelled.patches.side
        )
        if not len(patches):
            continue
        with open_slide(labelled.path, mpp=labelled.mpp) as slide:
            found = detect_nuclei(network, names, slide, patches, mpp=settings.mpp)
        found, truth = _within(found, patches), _within(truth, patches)
        matched = matches(found, truth, mpp=labelled.mpp)
        counted += len(found.points) + len(truth.points)
        pairs += zip(truth.codes[matched[:, 1]], found.codes[matched[:, 0]])
        given: SlideConcepts = vote(truth, patches, settings)
        agreeing += (vote(found, patches, settings).codes == given.codes)[given.codes != NONE].tolist()
    if not pairs:
        return {"detection F1": 0.0} if counted else {}
    class_f1 = f1_score(*zip(*pairs), average="weighted")
    return {
        "patch agreement": float(np.mean(agreeing)),
        "detection F1": 2 * len(pairs) / counted,
        "class F1": float(class_f1),
        "patches": len(agreeing),
    }


def _within(cells: Cells, patches: Patches) -> Cells:
    inside = np.unique(patches.containing(cells.points)[0])
    return Cells(cells.points[inside], cells.codes[inside], cells.names)

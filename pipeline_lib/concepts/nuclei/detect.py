"""Find and classify the nuclei under a slide's patches."""

import numpy as np
import torch
from scipy.spatial import KDTree
from torch.nn import functional

from pipeline_lib.concepts.nuclei.network import STRIDE, NucleusNetwork
from pipeline_lib.features.device import has_bfloat16
from pipeline_lib.geometry.cells import Cells
from pipeline_lib.geometry.patches import Patches
from pipeline_lib.slides.patches import PatchReader
from pipeline_lib.slides.slide import Slide

WINDOW, MARGIN, BATCH = 320, 32, 8
THRESHOLD, PEAK_CELLS = 0.175, 5
MATCH_UM = 3.3
"""Six pixels at 20×, as in Sirinukunwattana et al. (2016)."""


@torch.no_grad()
def detect_nuclei(
    network: NucleusNetwork, names: list[str], slide: Slide, patches: Patches, *, mpp: float, threads: int = 1
) -> Cells:
    """Windows overlap by their margins, and each reports only the centres in its middle."""
    side = round(WINDOW * mpp / slide.mpp)
    scale, device = side / WINDOW, network.head.weight.device
    margin = round(MARGIN * scale)
    core = side - 2 * margin
    steps = np.unique(np.r_[0 : patches.side : core, patches.side - 1])
    touched = (patches.coords[:, None] + np.stack(np.meshgrid(steps, steps), -1).reshape(-1, 2)).reshape(-1, 2) // core
    windows = Patches(np.unique(touched[:, ::-1], axis=0)[:, ::-1] * core - margin, side)
    points, codes = [np.empty((0, 2))], [np.empty(0, int)]
    for batch in PatchReader(slide, windows, WINDOW).batches(BATCH, threads=threads):
        if not len(batch.indices):
            continue
        with torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16(device)):
            logits = network.eval()(torch.from_numpy(batch.pixels).to(device))
        heat = functional.avg_pool2d(logits[:, :1].sigmoid(), 3, 1, 1)
        peaks = (heat == functional.max_pool2d(heat, PEAK_CELLS, 1, PEAK_CELLS // 2)) & (heat > THRESHOLD)
        window, row, column = peaks[:, 0].nonzero().T
        within = (torch.stack([column, row], 1).cpu().numpy() + 0.5) * STRIDE * scale
        middle = ((within >= margin) & (within < margin + core)).all(axis=1)
        points.append((windows.coords[batch.indices[window.cpu().numpy()]] + within)[middle])
        codes.append(logits[window, 1:, row, column].argmax(1).cpu().numpy()[middle])
    return Cells(np.concatenate(points), np.concatenate(codes), names)


def matches(found: Cells, labelled: Cells, *, mpp: float) -> np.ndarray:
    """K × 2 pairs (found, labelled), one to one, the closest first."""
    near = KDTree(found.points).sparse_distance_matrix(KDTree(labelled.points), MATCH_UM / mpp, output_type="ndarray")
    pairs: dict[int, int] = {}
    taken = set()
    for one, other, _ in np.sort(near, order="v").tolist():
        if one not in pairs and other not in taken:
            pairs[one] = other
            taken.add(other)
    return np.array(list(pairs.items()), int).reshape(-1, 2)

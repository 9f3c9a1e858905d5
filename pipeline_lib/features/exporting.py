"""Write a store as the h5 file that CLAM, TRIDENT or STAMP reads."""

from pathlib import Path
from typing import Literal

import h5py
import numpy as np

from pipeline_lib.features.store import Store
from pipeline_lib.storage.files import atomic
from pipeline_lib.study.errors import StudyError

Layout = Literal["clam", "trident", "stamp"]


def export_h5(store: Store, path: Path, layout: Layout, *, name: str) -> None:
    stated, patches = store.attributes, store.patches
    mpp, backbone = stated["slide_mpp"], stated["backbone"] or "unknown"
    if patches is None or (layout == "stamp" and mpp is None):
        raise StudyError(f'slide "{name}": {layout} files need patch coordinates and a scale, which it lacks.')
    size = stated.get("patch_size", patches.side)
    with atomic(path) as scratch, h5py.File(scratch, "w") as file:
        if layout == "stamp":
            file["feats"], file["coords"] = store.array(), (patches.coords * mpp).astype(np.float32)
            scale = {"unit": "um", "tile_size_um": patches.side * mpp, "tile_size_px": size}
            file.attrs.update(extractor=backbone, feat_type="tile", **scale)
            return
        file["features"], file["coords"] = store.array().astype(np.float32), patches.coords
        file["features"].attrs.update(name=name, encoder=backbone)
        placing = file["coords"].attrs
        if layout == "clam":
            placing.update(name=name, patch_size=patches.side, patch_level=0, downsample=np.ones(2))
        else:
            placing.update(name=name, patch_size=size, patch_size_level0=patches.side)
            if mpp:
                placing.update(
                    level0_magnification=round(10 / mpp), target_magnification=round(10 / mpp * size / patches.side)
                )


def export_tensor(store: Store, path: Path) -> None:
    """The bare features, from which CLAM trains."""
    import torch  # takes seconds

    with atomic(path) as scratch, scratch.open("wb") as file:
        torch.save(torch.from_numpy(np.array(store.array(), np.float32)), file)

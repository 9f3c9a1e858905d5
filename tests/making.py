"""Small inputs for tests."""

import signal
from functools import cache

import numpy as np
import tifffile

from pipeline_lib.demo.histology import paint_section
from pipeline_lib.features.store import Store, writing_store
from pipeline_lib.geometry.patches import Patches


@cache
def _section(mpp):
    return paint_section(["Connective", "Neoplastic", "Inflammatory"], mpp, np.random.default_rng(0)).pixels


def section(mpp=0.5):
    """Tissue on glass, 1,232 × 896 µm."""
    return _section(mpp).copy()


def tissue(height=672, width=896):
    """Tissue without glass."""
    return _section(0.5)[500 : 500 + height, 500 : 500 + width].copy()


def grid(across, down, side=10):
    return Patches(side * np.stack(np.divmod(np.arange(across * down), across)[::-1], axis=1), side)


def store(path, patches=None, features=None, **attributes):
    with writing_store(path) as writer:
        writer.append("features", np.zeros((len(patches), 2), np.float32) if features is None else features)
        if patches is not None:
            writer.append("coords", patches.coords)
        writer.attributes |= {"patch_size_level0": patches and patches.side, "slide_mpp": 1.0} | attributes
    return Store(path)


def damage_tiles(path, indices):
    """Overwrite these level-0 tiles, keeping the file's size."""
    with tifffile.TiffFile(path) as file:
        places = [(file.pages[0].dataoffsets[at], file.pages[0].databytecounts[at]) for at in indices]
    with path.open("r+b") as file:
        for offset, length in places:
            file.seek(offset)
            file.write(bytes(length))


def signal_raiser():
    """For a child process, which can import this module but not a test's."""
    return signal.raise_signal

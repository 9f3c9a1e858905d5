"""Import features from CLAM, TRIDENT and STAMP, and bare .pt and .npy bags. No code is ever unpickled."""

import pickle
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from pipeline_lib.features.store import NotFinite, Store, writing_store
from pipeline_lib.study.errors import SlideError, StudyError, listing

FEATURE_NAMES = ("features", "feats", "patch_embeddings")
WIDEST, MOST_PATCHES, ROWS_AT_ONCE = 65_536, 5_000_000, 8192


@dataclass
class Placement:
    coords: np.ndarray | None = None
    side: int | None = None
    slide_mpp: float | None = None
    in_level0: bool = True
    """False if microns could not be turned into the slide's own pixels."""


def import_features(
    source: Path,
    path: Path,
    *,
    coords: Path | None = None,
    slide_mpp: float | None = None,
    patch_size_level0: int | None = None,
    attributes: Mapping[str, Any] = {},
) -> Store:
    """`coords` is CLAM's coordinates file. `slide_mpp` is needed to place STAMP's patches, which are in microns."""
    try:
        content, stated = _open(source)
        features = _features(content)
        placement = _placement(content, stated, slide_mpp)
        if coords is not None:
            own = _placement(*_open(coords, bare="coords"), slide_mpp)
            placement = Placement(own.coords if placement.coords is None else placement.coords, own.side, slide_mpp)
        if len(features) == 1 and placement.coords is not None and len(placement.coords) > 1:
            placement = Placement(slide_mpp=slide_mpp)  # a slide's vector, beside the patches that it was made from
        with writing_store(path) as store:
            dtype = np.float16 if features.dtype == np.float16 else np.float32
            for start in range(0, len(features), ROWS_AT_ONCE):
                store.append("features", np.asarray(features[start : start + ROWS_AT_ONCE], dtype))
            if placement.coords is not None:
                if placement.coords.shape != (len(features), 2):
                    raise ValueError(f"{len(features)} patches have coordinates of shape {placement.coords.shape}")
                store.append("coords", placement.coords)
            store.attributes |= {
                "backbone": _text(stated.get("encoder", stated.get("extractor"))),
                "imported": True,
                "precision": np.dtype(dtype).name,
                "patch_size_level0": placement.side or patch_size_level0,
                "slide_mpp": placement.slide_mpp,
                "in_level0": placement.in_level0,
                **attributes,
            }
    except NotFinite:
        raise SlideError("not finite", "its features hold infinite or undefined values") from None
    except pickle.UnpicklingError:
        raise SlideError("unreadable", "it is not a plain tensor, and pickled objects are never loaded") from None
    except (ValueError, RuntimeError, EOFError, KeyError, TypeError, OSError) as error:
        if getattr(error, "errno", None):
            raise
        raise SlideError(
            "unreadable", f"it cannot be read as features ({' '.join(str(error).split())[:200]})"
        ) from None
    return Store(path)


def _open(path: Path, *, bare: str = "features") -> tuple[Mapping[str, Any], dict[str, Any]]:
    """The file's arrays by name, and all its attributes."""
    suffix = path.suffix.lower()
    if suffix in (".h5", ".hdf5"):
        file = h5py.File(path)
        return file, {key: value for node in (file, *file.values()) for key, value in node.attrs.items()}
    if suffix == ".npy":
        return {bare: np.load(path, mmap_mode="r")}, {}
    if suffix not in (".pt", ".pth"):
        raise ValueError("only .h5, .pt and .npy files are known")
    import torch  # takes seconds

    loaded = torch.load(path, map_location="cpu", weights_only=True)
    tensors = loaded if isinstance(loaded, dict) else {bare: loaded}
    arrays = {
        name: (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)
        for name, value in tensors.items()
        if isinstance(value, torch.Tensor)
    }
    listed = [name for name in ("coords", *FEATURE_NAMES) if isinstance(tensors.get(name), list | tuple)]
    return arrays | {name: np.array(tensors[name], float) for name in listed}, {}


def _features(content: Mapping[str, Any]) -> Any:
    name = next((name for name in FEATURE_NAMES if name in content), None)
    if name is None:
        raise ValueError(f"it holds {listing(content) or 'no array'}, and none of {listing(FEATURE_NAMES)}")
    features = content[name]
    if not features.size:
        raise SlideError("no tissue", "its file holds no patches")
    if features.ndim == 1:  # one vector for the whole slide
        features = np.asarray(features)[None]
    if features.ndim == 3 and len(features) == 1:
        features = features[0]
    if (
        features.ndim != 2
        or features.dtype.kind not in "fiu"
        or len(features) > MOST_PATCHES
        or features.shape[1] > WIDEST
    ):
        raise ValueError(f"expected up to {MOST_PATCHES:,} patches × {WIDEST:,} numbers, found shape {features.shape}")
    return features


def _placement(content: Mapping[str, Any], stated: dict[str, Any], slide_mpp: float | None) -> Placement:
    if "coords" not in content:
        return Placement(slide_mpp=slide_mpp)
    coords = np.asarray(content["coords"], np.float64)
    coords = coords[0] if coords.ndim == 3 else coords
    if not np.isfinite(coords).all():
        raise ValueError("a coordinate is not a number")
    side, in_level0 = stated.get("patch_size_level0"), True
    if side is None and "patch_level" in stated:  # CLAM and WSInfer
        side = stated["patch_size"] * (np.ravel(stated["downsample"])[0] if stated["patch_level"] else 1)
    elif side is None and ("feats" in content or _text(stated.get("unit")) == "um"):  # STAMP
        microns = stated.get("tile_size_um", stated.get("tile_size"))
        if microns is None:
            coords, microns = _oldest_stamp(coords), 256.0
        in_level0 = slide_mpp is not None
        slide_mpp = slide_mpp or float(microns / stated.get("tile_size_px", 224))
        coords, side = coords / slide_mpp, microns / slide_mpp
    return Placement(np.rint(coords).astype(np.int64), None if side is None else round(side), slide_mpp, in_level0)


def _oldest_stamp(coords: np.ndarray) -> np.ndarray:
    if (coords % 224).any():
        raise StudyError(
            "A STAMP file states no tile size, and its coordinates are not on the old 224 grid. Extract it again."
        )
    return coords * 256 / 224


def _text(value: Any) -> str | None:
    return value.decode() if isinstance(value, bytes) else None if value is None else str(value)

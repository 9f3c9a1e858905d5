"""Paint patches onto a slide's overview, each from its own level-0 box."""

from collections.abc import Mapping

import cv2
import numpy as np
import simplejpeg

from pipeline_lib.geometry.patches import Patches
from pipeline_lib.plots.colours import TISSUE, rgb

PICTURE_SIDE = 1024


def jpeg(pixels: np.ndarray, quality: int = 80) -> bytes:
    return simplejpeg.encode_jpeg(np.ascontiguousarray(pixels), quality, colorsubsampling="420")


def shrunk(pixels: np.ndarray, side: int) -> np.ndarray:
    factor = min(1, side / max(pixels.shape[:2]))
    size = (max(1, round(pixels.shape[1] * factor)), max(1, round(pixels.shape[0] * factor)))
    return cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)


def overlay(
    pixels: np.ndarray, origin: tuple[int, int], downsample: float, layers: Mapping[str, Patches], opacity: float = 0.45
) -> np.ndarray:
    """`layers` gives the patches to paint in each colour."""
    picture = shrunk(pixels, PICTURE_SIDE)
    scale = downsample * np.array(pixels.shape[1::-1]) / picture.shape[1::-1]
    painted = picture.copy()
    for colour, patches in layers.items():
        boxes = np.hstack([(patches.coords + edge - origin) / scale for edge in (0, patches.side)]).round().astype(int)
        value = rgb(colour)
        for left, top, right, bottom in boxes.tolist():
            cv2.rectangle(painted, (left, top), (max(left, right - 1), max(top, bottom - 1)), value, cv2.FILLED)
    return cv2.addWeighted(painted, opacity, picture, 1 - opacity, 0)


def tissue_picture(
    pixels: np.ndarray, origin: tuple[int, int], downsample: float, kinds: Mapping[str, Patches]
) -> np.ndarray:
    """Kept patches are outlined, so that the tissue stays visible; rejected ones are filled."""
    picture = overlay(
        pixels, origin, downsample, {TISSUE[kind]: lost for kind, lost in kinds.items() if kind != "kept"}, 0.6
    )
    kept = overlay(np.zeros_like(pixels), origin, downsample, {"#FFFFFF": kinds["kept"]}, 1)
    outlines, _ = cv2.findContours(np.ascontiguousarray(kept[..., 0]), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    side_drawn = kinds["kept"].side / downsample * picture.shape[1] / pixels.shape[1]
    return cv2.drawContours(picture, outlines, -1, rgb(TISSUE["kept"]), int(np.clip(side_drawn / 5, 2, 14)))

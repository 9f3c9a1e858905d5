"""Cut regions from a level that is stored as tiles, decoding each tile once."""

import math
from collections.abc import Callable
from functools import lru_cache

import cv2
import numpy as np

from pipeline_lib.slides.source import GLASS, Box, DamagedRegion, resize_into

CACHE_BYTES = 2**29
NEARLY_SAME_SCALE = 1.15
SAMPLED_TILES, SAMPLED_PER_TILE = 16, 2048


def sample_tiles(
    decode: Callable[[int, int], np.ndarray | None], *, size: tuple[int, int], tile: tuple[int, int]
) -> np.ndarray:
    """N × 3 pixels from all over a level, without what pads its last tiles."""
    across, down = math.ceil(size[0] / tile[0]), math.ceil(size[1] / tile[1])
    samples = []
    for index in np.random.default_rng(0).permutation(across * down).tolist():
        row, column = divmod(index, across)
        try:
            pixels = decode(column, row)
        except DamagedRegion:
            continue
        if pixels is not None:
            pixels = pixels[: size[1] - row * tile[1], : size[0] - column * tile[0], :3]
            step = max(1, math.isqrt(pixels[..., 0].size // SAMPLED_PER_TILE))
            samples.append(pixels[::step, ::step].reshape(-1, 3))
        if len(samples) == SAMPLED_TILES:
            break
    return np.concatenate(samples) if samples else np.empty((0, 3), np.uint8)


class Mosaic:
    """A region reader. `decode(column, row)` gives a tile's pixels, or None where nothing was scanned."""

    def __init__(
        self,
        decode: Callable[[int, int], np.ndarray | None],
        *,
        size: tuple[int, int],
        tile: tuple[int, int],
        downsample: float,
        rows: int,
    ) -> None:
        self.size, self.tile, self.downsample = size, tile, downsample
        # A row of regions shares its lowest tiles with the next row.
        wanted = math.ceil(size[0] / tile[0]) * (math.ceil(rows / downsample / tile[1]) + 2)
        self.decode = lru_cache(max(4, min(wanted, CACHE_BYTES // (3 * tile[0] * tile[1]))))(decode)

    def __call__(self, box: Box, out: np.ndarray) -> None:
        downsample = self.downsample
        x, y, width, height = (box[0] / downsample, box[1] / downsample, box[2] / downsample, box[3] / downsample)
        rows, columns = out.shape[:2]
        if (width, height) == (columns, rows) and x.is_integer() and y.is_integer():
            self._paste(int(x), int(y), out)
        elif 1 / NEARLY_SAME_SCALE < width / columns < NEARLY_SAME_SCALE:
            # Whole pixels would shift the patch by up to half of one, so sample between them.
            left, top = math.floor(x) - 1, math.floor(y) - 1
            pixels = self._crop(left, top, math.ceil(width) + 3, math.ceil(height) + 3)
            across, down = width / columns, height / rows
            matrix = np.array([[across, 0, x - left + (across - 1) / 2], [0, down, y - top + (down - 1) / 2]])
            cv2.warpAffine(pixels, matrix, (columns, rows), dst=out, flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
        else:
            resize_into(out, self._crop(round(x), round(y), max(1, round(width)), max(1, round(height))))

    def _crop(self, x: int, y: int, width: int, height: int) -> np.ndarray:
        pixels = np.empty((height, width, 3), np.uint8)
        self._paste(x, y, pixels)
        return pixels

    def _paste(self, x: int, y: int, out: np.ndarray) -> None:
        tile_width, tile_height = self.tile
        left, top = max(x, 0), max(y, 0)
        right, bottom = min(x + out.shape[1], self.size[0]), min(y + out.shape[0], self.size[1])
        if (bottom - top, right - left) != out.shape[:2]:
            out[:] = GLASS
            if right <= left or bottom <= top:
                return
        for row in range(top // tile_height, (bottom - 1) // tile_height + 1):
            tile_y = row * tile_height
            y0, y1 = max(top, tile_y), min(bottom, tile_y + tile_height)
            for column in range(left // tile_width, (right - 1) // tile_width + 1):
                tile_x = column * tile_width
                x0, x1 = max(left, tile_x), min(right, tile_x + tile_width)
                tile = self.decode(column, row)
                part = GLASS if tile is None else tile[y0 - tile_y : y1 - tile_y, x0 - tile_x : x1 - tile_x]
                out[y0 - y : y1 - y, x0 - x : x1 - x] = part

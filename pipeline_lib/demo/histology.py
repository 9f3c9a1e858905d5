"""Paint something like an H&E section: stroma, nests of tumour and lymphoid aggregates on glass."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import shapely

WIDTH_UM, HEIGHT_UM = 1232, 896
GLASS = (243, 242, 244)


@dataclass(frozen=True)
class Tissue:
    ground: tuple[int, int, int]
    nucleus: tuple[int, int, int]
    radii_um: tuple[float, float]
    spacing_um: float


TISSUES = {
    "Connective": Tissue((233, 168, 200), (112, 66, 140), (6.0, 1.6), 27),
    "Neoplastic": Tissue((199, 142, 198), (104, 58, 146), (6.2, 4.8), 15),
    "Inflammatory": Tissue((216, 176, 214), (56, 34, 112), (2.9, 2.7), 9.5),
}


@dataclass(frozen=True)
class Section:
    pixels: np.ndarray
    regions: dict[str, shapely.Geometry]
    """In level-0 pixels, as are the cells."""
    cells: list[tuple[float, float, str]]


def paint_section(present: Sequence[str], mpp: float, random: np.random.Generator) -> Section:
    """The first tissue of `present` fills the section, and the others are islands in it."""
    regions = {name: shapely.transform(shape, lambda xy: xy / mpp) for name, shape in _layout(present, random).items()}
    size = (round(WIDTH_UM / mpp), round(HEIGHT_UM / mpp))
    pixels = np.full((size[1], size[0], 3), GLASS, np.uint8)
    stain = random.normal(0, 3, 3)
    for name, shape in regions.items():
        rings = [
            np.array(ring.coords, np.int32) for part in shapely.get_parts(shape) for ring in shapely.get_rings(part)
        ]
        cv2.fillPoly(pixels, rings, (TISSUES[name].ground + stain).tolist())
    bend = random.uniform(0, 2 * np.pi, 2)
    if "Connective" in regions:
        _fibres(pixels, regions["Connective"], mpp, bend, random)
    cells = [
        (x, y, name)
        for name, shape in regions.items()
        for x, y in _nuclei(pixels, shape, TISSUES[name], mpp, bend, random)
    ]
    grain = cv2.resize(random.integers(0, 26, (HEIGHT_UM, WIDTH_UM), np.uint8), size, interpolation=cv2.INTER_LINEAR)
    cv2.subtract(pixels, cv2.merge([grain] * 3), pixels, (pixels[..., 1] != GLASS[1]).view(np.uint8))
    return Section(cv2.GaussianBlur(pixels, (0, 0), 0.35 / mpp), regions, cells)


def _blob(centre: np.ndarray, radii: np.ndarray, roughness: float, random: np.random.Generator) -> shapely.Geometry:
    angles, waves = np.linspace(0, 2 * np.pi, 160, endpoint=False), np.arange(2, 9)[:, None]
    wobble = (
        roughness * random.normal(size=waves.shape) / waves * np.cos(waves * angles + random.uniform(0, 7, waves.shape))
    ).sum(0)
    return shapely.Polygon(
        centre + radii * (1 + wobble.clip(-0.5, 0.5))[:, None] * np.stack([np.cos(angles), np.sin(angles)], 1)
    )


def _layout(present: Sequence[str], random: np.random.Generator) -> dict[str, shapely.Geometry]:
    size = np.array([WIDTH_UM, HEIGHT_UM])
    rest = _blob(size / 2, size * 0.46, 0.06, random).intersection(shapely.box(4, 4, *(size - 4)))
    (ground, *islands), regions, side = present, {}, random.choice([-1, 1])
    for name, sign in zip(islands, (side, -side)):
        centre = size * (0.5 + 0.24 * sign, random.uniform(0.42, 0.58))
        shape = _blob(centre, random.uniform((170, 200), (235, 270)), 0.12, random)
        regions[name] = max(shapely.get_parts(shape.intersection(rest)), key=shapely.area)
        rest = rest.difference(shape)
    return {ground: rest, **regions}


def _scatter(shape: shapely.Geometry, spacing: float, random: np.random.Generator) -> np.ndarray:
    left, top, right, bottom = shape.bounds
    grid = np.stack(np.meshgrid(np.arange(left, right, spacing), np.arange(top, bottom, 0.9 * spacing)), -1)
    grid[::2, :, 0] += spacing / 2
    points = grid.reshape(-1, 2) + random.normal(0, 0.2 * spacing, (grid.size // 2, 2))
    return points[shapely.contains_xy(shape, *points.T) & (random.random(len(points)) < 0.9)]


def _flow(points: np.ndarray, mpp: float, bend: np.ndarray) -> np.ndarray:
    """The direction of the collagen, in degrees."""
    return 50 * np.sin(points * mpp / 170 + bend).sum(axis=1)


def _fibres(
    pixels: np.ndarray, stroma: shapely.Geometry, mpp: float, bend: np.ndarray, random: np.random.Generator
) -> None:
    points = _scatter(stroma.buffer(-10 / mpp), 12 / mpp, random)
    for point, angle, shade in zip(
        points.tolist(), _flow(points, mpp, bend) + random.normal(0, 8, len(points)), random.random(len(points))
    ):
        colour = (222 + 22 * shade, 128 + 84 * shade, 176 + 50 * shade)
        cv2.ellipse(pixels, (point, (36 / mpp, 2.4 / mpp), angle), colour, cv2.FILLED)


def _nuclei(
    pixels: np.ndarray,
    shape: shapely.Geometry,
    tissue: Tissue,
    mpp: float,
    bend: np.ndarray,
    random: np.random.Generator,
) -> list[list[float]]:
    points = _scatter(shape, tissue.spacing_um / mpp, random)
    angles = _flow(points, mpp, bend) + random.normal(0, 10 if tissue.radii_um[1] < 2 else 90, len(points))
    axes = 2 * np.array(tissue.radii_um) / mpp * random.lognormal(0, 0.13, (len(points), 2))
    colours = np.array(tissue.nucleus) + random.normal(0, 12, (len(points), 1))
    for point, size, angle, colour in zip(points.tolist(), axes, angles, colours):
        cv2.ellipse(pixels, (point, size.tolist(), angle), colour.tolist(), cv2.FILLED)
        if tissue.radii_um[1] > 4:  # open chromatin and a nucleolus
            cv2.ellipse(pixels, (point, (0.72 * size).tolist(), angle), (colour + 38).tolist(), cv2.FILLED)
            cv2.ellipse(pixels, (point, (0.22 * size).tolist(), angle), (colour - 25).tolist(), cv2.FILLED)
    return points.round(1).tolist()

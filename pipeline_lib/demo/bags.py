"""Synthetic feature bags with a planted rule, for trying a model or an explanation without any slides."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
import pandas as pd

from pipeline_lib.explain.formulas import parse_formula
from pipeline_lib.tables.writing import write_table

SIDE = 224


@dataclass(frozen=True)
class PlantedBag:
    features: np.ndarray
    concepts: np.ndarray
    positive: bool


def planted_bags(
    rule: str,
    concepts: Sequence[str],
    *,
    count: int = 200,
    width: int = 32,
    patches: tuple[int, int] = (8, 30),
    presence: float = 0.6,
    seed: int = 0,
) -> list[PlantedBag]:
    """Each concept is a Gaussian cloud, and is in a bag with probability `presence`. Half of the bags are positive."""
    random, formula, bags = np.random.default_rng(seed), parse_formula(rule), list[PlantedBag]()
    centres = random.normal(size=(len(concepts), width))
    while len(bags) < count:
        present = random.random(len(concepts)) < presence
        positive = bool(formula.truth(dict(zip(concepts, present))))
        if present.any() and positive == (len(bags) % 2 == 0):
            codes = np.repeat(np.flatnonzero(present), random.integers(*patches, present.sum()))
            bags.append(PlantedBag(_features(centres, codes, random), np.array(concepts)[codes], positive))
    return bags


def share_bags(share: float, *, second: str | None = None, count: int = 200, seed: int = 0) -> list[PlantedBag]:
    """Bags of 100 patches of a, b, c and d. Half are positive: a exceeds `share`, and the rule `second` holds."""
    random, bags = np.random.default_rng(seed), list[PlantedBag]()
    centres, names = random.normal(size=(4, 32)), np.array(list("abcd"))
    while len(bags) < count:
        first, others = round(100 * random.uniform(0, min(3 * share, 0.95))), np.flatnonzero(random.random(3) < 0.7) + 1
        if not len(others):
            continue
        codes = np.r_[
            np.zeros(first, int), random.choice(others, 100 - first, p=random.dirichlet(np.full(len(others), 3)))
        ]
        present = {name: np.array(code in codes) for code, name in enumerate(names)}
        positive = first > 100 * share and (second is None or bool(parse_formula(second).truth(present)))
        if positive == (len(bags) % 2 == 0):
            bags.append(PlantedBag(_features(centres, codes, random), names[codes], positive))
    return bags


def tinted_bags(strength: float, *, count: int = 120, seed: int = 0) -> list[PlantedBag]:
    """Positive bags hold Tumor. In half of them it looks like Stroma and the Normal is tinted, which is a shortcut."""
    random = np.random.default_rng([seed, 1])
    bags = planted_bags("Tumor", ["Normal", "Stroma", "Tumor"], count=count, presence=0.8, seed=seed)
    stroma = np.concatenate([bag.features[bag.concepts == "Stroma"] for bag in bags])
    tint = np.asarray(strength * random.normal(size=stroma.shape[1]), np.float32)
    for bag in bags[::4] if strength else []:
        bag.features[bag.concepts == "Normal"] += tint
        bag.features[bag.concepts == "Tumor"] = random.choice(stroma, np.count_nonzero(bag.concepts == "Tumor"))
    return bags


def planted_survival(holds: Sequence[bool], *, hazard_ratio: float, seed: int = 0) -> dict[str, np.ndarray]:
    """`time` and `event`, with this hazard ratio where a rule holds."""
    random = np.random.default_rng([seed, 2])
    survival, seen = random.exponential(60 / np.where(holds, hazard_ratio, 1)), random.uniform(0, 100, len(holds))
    return {"time": np.minimum(survival, seen).round(2), "event": (survival <= seen).astype(int)}


def _features(centres: np.ndarray, codes: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Each patch scatters around its concept's centre, and the whole bag is shifted a little."""
    width = centres.shape[1]
    scattered = centres[codes] + random.normal(size=(len(codes), width))
    return np.asarray(scattered + random.normal(0, 0.2, width), np.float32)


def write_bags(folder: Path, bags: Sequence[PlantedBag], *, seed: int = 0) -> Path:
    """Write features as TRIDENT does, tables of concepts, and the sheet, whose path is returned."""
    random, rows = np.random.default_rng(seed), []
    (folder / "features").mkdir(parents=True)
    for number, bag in enumerate(bags):
        name, across = f"synthetic-{number:05d}", int(np.sqrt(len(bag.features))) + 1
        coords = SIDE * np.stack(np.divmod(np.arange(len(bag.features)), across)[::-1], axis=1)
        with h5py.File(folder / "features" / f"{name}.h5", "w") as file:
            file["features"], file["coords"] = bag.features, coords
            file["coords"].attrs["patch_size_level0"] = SIDE
        write_table(
            folder / "concepts" / f"{name}.tsv", pd.DataFrame(coords, columns=["x", "y"]).assign(concept=bag.concepts)
        )
        files = {"features": f"features/{name}.h5", "concepts": f"concepts/{name}.tsv"}
        survival = {
            "time": round(random.exponential(30 if bag.positive else 60), 1),
            "event": int(random.random() < 0.7),
        }
        rows.append({"slide_id": name, "label": "positive" if bag.positive else "negative", **files, **survival})
    write_table(folder / "samples.tsv", pd.DataFrame(rows))
    return folder / "samples.tsv"

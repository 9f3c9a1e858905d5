"""A synthetic study whose labels and survival follow a planted rule."""

from concurrent.futures import ThreadPoolExecutor
from itertools import compress, product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from shapely.geometry import mapping

from pipeline_lib.demo.histology import TISSUES, paint_section
from pipeline_lib.demo.svs import write_svs
from pipeline_lib.explain.formulas import parse_formula
from pipeline_lib.geometry import qupath
from pipeline_lib.storage.files import write_json
from pipeline_lib.study.errors import StudyError, listing
from pipeline_lib.tables.writing import write_table

PLANTED_RULE = "Neoplastic AND NOT Inflammatory"
FOLLOW_UP_MONTHS = 144
HAZARD_RATIO = 20
"""Of the patients for whom the rule holds. It is large, so that 60 slides are enough to learn it."""


def generate_demo(folder: Path, *, slides: int = 60, rule: str = PLANTED_RULE, seed: int = 0) -> Path:
    """Write slides, outlines, cells and the sheet, whose path is returned."""
    formula = parse_formula(rule)
    if set(formula.atoms) - set(TISSUES):
        raise StudyError(f'The rule "{rule}" may name only {listing(TISSUES)}.')
    patterns: dict[bool, list[list[str]]] = {False: [], True: []}
    for flags in list(product([False, True], repeat=len(TISSUES)))[:0:-1]:
        label = bool(formula.truth(dict(zip(TISSUES, np.array(flags)))))
        # Slides with every tissue say most about a rule, so they come twice as often.
        patterns[label] += [list(compress(TISSUES, flags))] * (1 + all(flags))
    if not all(patterns.values()):
        raise StudyError(f'The rule "{rule}" would give every slide the same label. Choose another.')

    def make(number: int) -> dict[str, Any]:
        positive = number % 2 == 0
        random, present = (
            np.random.default_rng([seed, number]),
            patterns[positive][number // 2 % len(patterns[positive])],
        )
        # Any tissue may be the largest, so that presence tells the label and amount does not.
        return _slide(folder, number, random.permutation(present).tolist(), positive, random)

    with ThreadPoolExecutor(4) as pool:
        write_table(folder / "samples.tsv", pd.DataFrame(pool.map(make, range(slides))))
    return folder / "samples.tsv"


def _slide(
    folder: Path, number: int, present: list[str], positive: bool, random: np.random.Generator
) -> dict[str, Any]:
    name, mpp = f"synthetic-{number + 1:03d}", 0.25 if number % 5 == 0 else 0.5
    files = {"path": f"slides/{name}.svs", "annotations": f"annotations/{name}.geojson", "cells": f"cells/{name}.tsv"}
    section = paint_section(present, mpp, random)
    write_svs(folder / files["path"], section.pixels, mpp=mpp)
    tumours = [section.regions["Neoplastic"]] if "Neoplastic" in present else []
    outlines = [
        qupath.feature(mapping(shape), "annotation", classification={"name": "Tumor", "color": [200, 0, 0]})
        for shape in tumours
    ]
    write_json(folder / files["annotations"], qupath.collection(outlines))
    write_table(folder / files["cells"], pd.DataFrame(section.cells, columns=["x", "y", "class"]))
    age = round(random.normal(63, 9))
    hazard_ratio = (HAZARD_RATIO if positive else 1) * np.exp(0.03 * (age - 63))
    survival = 90 * np.sqrt(random.exponential() / hazard_ratio)
    seen = random.uniform(FOLLOW_UP_MONTHS / 3, FOLLOW_UP_MONTHS)
    clinical = {
        "site": random.choice(["A", "B", "C"]),
        "age": age,
        "time": round(min(survival, seen), 1),
        "event": int(survival <= seen),
    }
    return {
        "slide_id": name,
        "patient_id": f"P{number + 1:03d}",
        "label": "positive" if positive else "negative",
        **files,
        **clinical,
    }

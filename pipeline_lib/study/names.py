"""What the names of slides and classes show."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from pipeline_lib.storage.slide_files import FEATURE_SUFFIXES, SLIDE_SUFFIXES
from pipeline_lib.tables.values import name_key

TCGA_BARCODE = r"TCGA-\w\w-\w{4}"
PATIENT_PATTERNS = (
    r"(patient|pat|case|subject)[-_ ]?\d+(?=[-_. ])",
    r"[A-Z]{1,3}\d\d-\d{3,}(?=[-_. ])",  # an accession number
    r".*\d(?=[-_ ](node|block|section|level|dx)[-_ ]?\w{1,3}$)",
)
POSITIVE_WORDS = re.compile(
    r"\+$|\b(pos|positive|high|yes|true|present|detected|mut|mutant|mutated|amplified|methylated|msi|msih|dmmr"
    r"|tumou?r|cancer|carcinoma|malignant|abnormal|metastasis|metastatic|case|responder|recurrence|relapse|dead)\b"
)
NEGATIVE_WORDS = re.compile(
    r"-$|\bnon|\b(neg|negative|low|no|not|false|absent|wt|wild|wildtype|unmethylated|mss|pmmr|stable"
    r"|normal|benign|healthy|control|alive)\b"
)


def slide_name(file: str) -> str:
    """The file's name without its known extension. Other dots stay, as in TCGA's names."""
    name = Path(file).name
    suffix = next((end for end in SLIDE_SUFFIXES + FEATURE_SUFFIXES if name.lower().endswith(end)), "")
    return name[: len(name) - len(suffix)]


def tcga_patient(slide: str) -> str | None:
    barcode = re.match(TCGA_BARCODE, slide, re.IGNORECASE)
    return barcode[0].upper() if barcode else None


class SharedPatient(NamedTuple):
    slides: list[str]
    pattern: str
    """It finds the patient at the start of their names."""


def shared_patient(slides: Iterable[str]) -> SharedPatient | None:
    """Slides whose names suggest that they are one patient's."""
    names = sorted(set(slides))
    for pattern in (TCGA_BARCODE, *PATIENT_PATTERNS):
        groups, find = defaultdict(list), re.compile(pattern, re.IGNORECASE).match
        for name in names:
            if patient := find(name):
                groups[patient[0].casefold()].append(name)
        # A start that all names have is the study's, such as case2020.
        shared = [group for group in groups.values() if 1 < len(group) < len(names) + (pattern == TCGA_BARCODE)]
        if shared:
            return SharedPatient(shared[0], pattern)
    return None


def likely_positive(classes: Sequence[str]) -> str | None:
    """The class whose name says so, such as HPV+, high or mutant. Else the last."""

    def sign(name: str) -> int:
        words = name_key(name).replace("_", " ")
        return -1 if NEGATIVE_WORDS.search(words) else int(bool(POSITIVE_WORDS.search(words)))

    return max(reversed(classes), key=sign, default=None)

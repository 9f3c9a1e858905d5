"""What the cells of users' tables mean: missing values, numbers, events and class names."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

MISSING = re.compile(
    r"|'?--?-?|\.|\?|#?n/?a|nan|null|<na>|unknown|not (reported|available|applicable|evaluated)"
    r"|\[(not [a-z ]+|unknown|discrepancy|pending|completed)\]",
    re.IGNORECASE,
)
EVENT_WORDS = {"1", "true", "yes", "y", "dead", "deceased", "died", "death", "event"}
CENSORED_WORDS = {"0", "false", "no", "n", "alive", "living", "censored"}
THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
GROUPED = re.compile(r"[-+]?\d{1,3}([., \xa0\u202f'])\d{3}(?:\1\d{3})*(?!\1)[.,]\d+")  # 1,234.5 and its kin are clear


def is_missing(text: str) -> bool:
    return MISSING.fullmatch(text) is not None


class Numbers:
    """Parses one column. Its other cells settle whether 1,234 has a decimal comma."""

    def __init__(self, column: Iterable[str]) -> None:
        clear = [text for text in column if not THOUSANDS.fullmatch(text)]
        self.decimal_comma = any(re.fullmatch(r"[-+]?\d*,\d+", text) for text in clear)

    def parse(self, text: str) -> float:
        if THOUSANDS.fullmatch(text) and ("," in text) != self.decimal_comma:
            raise ValueError(f'"{text}" may or may not have a thousands separator. Write it without one')
        grouped = GROUPED.fullmatch(text)
        try:
            number = float((text.replace(grouped[1], "") if grouped else text).replace(",", ".").replace("−", "-"))
        except ValueError:
            number = math.nan
        if not math.isfinite(number) or "_" in text:
            raise ValueError(f'"{text}" is not a plain number. Correct it or leave the cell empty')
        return number


def parse_event(text: str, event_values: Sequence[str]) -> int:
    if event_values:
        return int(name_key(text) in map(name_key, event_values))
    word = name_key(text.partition(":")[0])  # cBioPortal writes 1:DECEASED
    if word not in EVENT_WORDS | CENSORED_WORDS:
        raise ValueError(f'the event coding "{text}" is unclear. List what means an event in cohort.event_values')
    return int(word in EVENT_WORDS)


def name_key(text: str) -> str:
    """Equal for names that differ only in letter case, spacing or a spreadsheet's added .0."""
    return re.sub(r"^(\d+)[.,]0$", r"\1", " ".join(unicodedata.normalize("NFKC", text).casefold().split()))


def common_spellings(names: Iterable[str]) -> dict[str, str]:
    """Each name's most frequent spelling."""
    counts = Counter(names)
    chosen: dict[str, str] = {}
    for name in sorted(counts, key=lambda name: (-counts[name], name)):
        chosen.setdefault(name_key(name), name)
    return {name: chosen[name_key(name)] for name in counts}


def natural_order(names: Iterable[str]) -> list[str]:
    """Sorted without regard to letter case, and with 2 before 10."""
    return sorted(set(names), key=lambda name: (re.sub(r"\d+", lambda n: n[0].zfill(12), name.casefold()), name))

"""What the cells of users' tables mean: missing values, numbers, events and class names."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

BOOLEANS = {"yes": "true", "on": "true", "no": "false", "off": "false"}
MISSING = re.compile(
    r"|'?--?-?|\.|\?|#?n/?a|n\. ?[adv]\.?|n/d|k\. ?a\.?|nan|null|<na>|unknown|missing"
    r"|not (reported|available|applicable|evaluated|done|determined|assessed|tested|known)"
    r"|#(nv|(value|ref|null|num|div/0)!|name\?)"  # a spreadsheet's errors
    r"|\[(not [a-z ]+|unknown|discrepancy|pending|completed)\]",
    re.IGNORECASE,
)
DASHES = str.maketrans("‐‑–—−", "-----")
THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
GROUPED = re.compile(r"[-+]?\d{1,3}([.,])\d{3}(?:\1\d{3})*(?!\1)[.,]\d+")  # 1,234.5 and its kin are clear


def is_missing(text: str) -> bool:
    return MISSING.fullmatch(text) is not None


def is_missing_id(text: str) -> bool:
    """A patient may well have the initials NA."""
    return is_missing(text) and text.upper() != "NA"


class Numbers:
    """Parses one column. Its other cells settle what the sign in 1,234 or 1.234 is.

    `dot_may_group` is for files from where a thousand is written 1.000, as their semicolons show.
    """

    def __init__(self, column: Iterable[str], *, dot_may_group: bool = False, largest: float = math.inf) -> None:
        clear = [text for text in column if not THOUSANDS.fullmatch(text)]
        self.decimal_comma = any(re.fullmatch(r"[-+]?\d*,\d+", text) for text in clear)
        beside_hundreds = any(re.fullmatch(r"[1-9]\d\d", text) for text in clear)
        doubtful = largest >= 1000 and (self.decimal_comma or dot_may_group or beside_hundreds)
        self.decimal_dot = not doubtful or any(re.fullmatch(r"[-+]?\d*\.\d+", text) for text in clear)

    def parse(self, text: str) -> float:
        if THOUSANDS.fullmatch(text) and not (self.decimal_comma if "," in text else self.decimal_dot):
            raise ValueError(
                f'"{text}" may or may not have a thousands separator. Write it without one, or with a fourth decimal'
            )
        text = re.sub(r"(?<=\d)[ \xa0\u202f'](?=\d{3}\b)", "", text)  # these signs can only group
        grouped = GROUPED.fullmatch(text)
        try:
            number = float((text.replace(grouped[1], "") if grouped else text).replace(",", ".").replace("−", "-"))
        except ValueError:
            number = math.nan
        if not math.isfinite(number) or "_" in text:
            raise ValueError(f'"{text}" is not a plain number. Correct it or leave the cell empty')
        return number


def name_key(text: str) -> str:
    """Equal for names that differ only in letter case, spacing, the kind of dash or a spreadsheet's added .0."""
    plain = unicodedata.normalize("NFKC", text).casefold().translate(DASHES)
    return re.sub(r"^(\d+)[.,]00?$", r"\1", " ".join(plain.split()))


def setting_key(text: str) -> str:
    """For a value that the config names. YAML turns yes and no into booleans, so those spellings count as one."""
    key = name_key(text)
    return BOOLEANS.get(key, key)


def named(name: str | None, known: Iterable[str]) -> str | None:
    """The first of the known values that the config's `name` means."""
    return next((each for each in known if name is not None and setting_key(each) == setting_key(name)), None)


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


def among(names: Iterable[str], wanted: Iterable[str]) -> list[str]:
    keys = set(map(name_key, wanted))
    return [name for name in names if name_key(name) in keys]

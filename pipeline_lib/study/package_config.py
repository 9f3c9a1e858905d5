"""Which settings travel in a package, and which the receiving study may choose."""

from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Any

SECTIONS = {"tiles", "features", "endpoints", "positive", "concepts", "train", "explain", "cohort", "seed"}


def _keys(section: str, names: str) -> list[str]:
    return [f"{section}.{name}" for name in names.split()]


LEFT_AT_HOME = (
    *_keys("features", "weights folder batch_size compile max_failed slides_per_job"),
    *_keys("endpoints.*", "include exclude covariates"),
    *_keys("concepts.*", "environment encoder"),
    *_keys("cohort", "adjust compare event_values censored_values"),
)
"""They may name paths, sites or patients, or concern only one computer."""
FREE = (
    *LEFT_AT_HOME,
    *_keys("tiles", "max_damaged"),
    *_keys("features", "patch_size_level0"),
    *_keys("endpoints.*", "label time event value merge event_values censored_values horizons"),
    *_keys("concepts.*", "column origin classes scale command output target exclude rename ignore"),
    *_keys("explain", "shuffles resamples check_patches transfers faithfulness_slides"),
    *_keys("cohort", "permutations direction time_unit"),
)
"""They describe the receiving study's files and tests, and change nothing that was learnt."""
READ_FROM_FILES = ("annotations", "cells", "table")


def _is_among(place: str, patterns: tuple[str, ...]) -> bool:
    return any(place.count(".") == pattern.count(".") and fnmatchcase(place, pattern) for pattern in patterns)


def travelling(values: Mapping[str, Any], place: str = "") -> dict[str, Any]:
    """Of a dumped config. A detector's own command line stays behind too."""
    return {
        key: travelling(value, f"{place}{key}.") if isinstance(value, dict) else value
        for key, value in values.items()
        if (place or key in SECTIONS)
        and not _is_among(f"{place}{key}", LEFT_AT_HOME)
        and f"{place}{key}" != "explain.benign"  # the audit needs held-out folds
        and not (key == "command" and isinstance(value, list))
    }


def contradictions(packaged: Mapping[str, Any], wanted: Mapping[str, Any], place: str = "") -> Iterator[str]:
    """Both are dumped configs."""
    is_fixed_map = place.startswith("concepts.") and packaged.get("source") not in READ_FROM_FILES
    for key in dict.fromkeys([*packaged, *wanted]):
        here, theirs, ours = f"{place}{key}", packaged.get(key), wanted.get(key)
        is_free = _is_among(here, LEFT_AT_HOME if is_fixed_map else FREE)
        if theirs == ours or is_free or not (place or key in SECTIONS):
            continue
        if isinstance(theirs, dict) and isinstance(ours, dict):
            yield from contradictions(theirs, ours, f"{here}.")
        elif key not in packaged:
            yield f"config, {here}: the package has no such entry, and nothing is fitted when it is applied. Remove it."
        else:
            found = "other settings" if isinstance(theirs, dict) else repr(theirs)
            yield f"config, {here}: the package was made with {found}. Remove this key."

"""Choose cases, and rename values, by what a column holds."""

import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence

from pipeline_lib.study.columns import Fault, Row
from pipeline_lib.study.errors import suggestion
from pipeline_lib.tables.values import setting_key

Selection = Mapping[str, Sequence[str]]


def _bare(value: str) -> str:
    """Without accents and stray punctuation."""
    letters = unicodedata.normalize("NFD", setting_key(value))
    return "".join(letter for letter in letters if not unicodedata.combining(letter)).strip(" .,;:")


def unknown_values(place: str, wanted: Iterable[str], column: Iterable[object]) -> Iterator[str]:
    """A slip of the pen would otherwise choose nobody, silently."""
    known = {setting_key(str(value)): str(value) for value in set(column) if not isinstance(value, Fault)}
    wanted = list(wanted)
    listed = {_bare(value): value for value in wanted}
    for key in sorted(known.keys() - set(map(setting_key, wanted))):
        if value := listed.get(_bare(key)):
            yield f'config, {place}: "{known[key]}" may or may not mean "{value}". Correct the table, or list both.'
    for value in wanted:
        if setting_key(value) not in known:
            hint = suggestion(value, sorted(known.values())) if known else "The column is empty."
            quotes = " Put codes with leading zeros in quotes." * value.isdecimal()
            yield f'config, {place}: no case has the value "{value}". {hint}{quotes}'


def selection_problems(place: str, selection: Selection, rows: Sequence[Row]) -> Iterator[str]:
    for column, values in selection.items():
        cells = [row[column] for row in rows if column in row]
        yield from (cell.message for cell in cells if isinstance(cell, Fault))
        yield from unknown_values(f"{place}.{column}", values, cells)


def taking_part(rows: Sequence[Row], include: Selection, exclude: Selection) -> list[bool]:
    """A case without a value in a column is neither included nor excluded by it."""
    kept = [True] * len(rows)
    for selection, wanted in ((include, True), (exclude, False)):
        for column, values in selection.items():
            keys = set(map(setting_key, values))
            listed = (column in row and setting_key(str(row[column])) in keys for row in rows)
            kept = [so_far and is_listed == wanted for so_far, is_listed in zip(kept, listed)]
    return kept


def new_names(groups: Selection) -> dict[str, str]:
    """From groups of values by name, to each value's group. The keys are made by `setting_key`."""
    return {setting_key(value): name for name, values in groups.items() for value in values}


def group_problems(place: str, groups: Selection, column: Iterable[object]) -> Iterator[str]:
    yield from unknown_values(place, (value for values in groups.values() for value in values), column)
    names = new_names(groups)
    for name, values in groups.items():
        for value in (value for value in values if names[setting_key(value)] != name):
            yield f'config, {place}: "{value}" is under both "{name}" and "{names[setting_key(value)]}". List it once.'

"""Users' further columns, as numbers or categories."""

from collections.abc import Mapping, Sequence

import pandas as pd

from pipeline_lib.study.errors import StudyError
from pipeline_lib.tables.values import Numbers, common_spellings

MOST_LEVELS = 6
CODES = ("site", "fold", "cohort")
"""These are categories even where they are written as numbers."""


def typed(column: pd.Series) -> pd.Series:
    """Numbers if the column holds numbers, else categories in one spelling."""
    values, numbers, faults = column.dropna(), Numbers(column.dropna()), []
    parsed = {}
    for text in values.unique():
        try:
            parsed[text] = numbers.parse(text)
        except ValueError as error:
            faults.append(str(error))
    if not faults:
        return column.map(parsed).astype(float)
    if len(parsed) > max(MOST_LEVELS, len(faults)):
        raise StudyError(f'Column "{column.name}" holds mostly numbers, but {faults[0]}.')
    return column.map(common_spellings(values))


def patient_columns(slides: Sequence[tuple[str, Mapping[str, str]]], names: Sequence[str]) -> pd.DataFrame:
    """By patient, each column's first value. `slides` has each slide's patient and cells."""
    as_text = pd.DataFrame([cells for _, cells in slides], [patient for patient, _ in slides], list(names), object)
    first = as_text.groupby(level=0).first()
    return pd.DataFrame({name: first[name] if name in CODES else typed(first[name]) for name in names}, first.index)


def as_groups(column: pd.Series) -> pd.Series:
    """A column of many numbers is cut at its quartiles."""
    if pd.api.types.is_float_dtype(column) and column.nunique() > MOST_LEVELS:
        return pd.qcut(column, 4, duplicates="drop").cat.rename_categories(str)
    return column

"""From tables with a row per slide to tables with a row per patient."""

import numpy as np
import pandas as pd


def patient_table(slides: pd.DataFrame, positive: str) -> pd.DataFrame:
    """Each column's first value. A patient with any positive slide is positive."""
    positives_first = slides.sort_values("label", key=lambda labels: labels != positive, kind="stable")
    return positives_first.groupby("patient_id").first()


def patient_vectors(rules: pd.DataFrame, vectors: np.ndarray, queries: list[str]) -> pd.DataFrame:
    """The mean over each patient's slides that have a rule. Row i of `vectors` belongs to row i of `rules`."""
    ruled = rules["rule"].notna().to_numpy()
    slides = pd.DataFrame(np.nan_to_num(vectors[ruled]), rules["patient_id"][ruled], queries)
    return slides.groupby(level=0).mean()


def absent_concepts(rules: pd.DataFrame) -> pd.Series:
    """For each patient, the concepts that none of their slides with a rule holds."""

    def absent_from_all(slides: pd.Series) -> str:
        return "; ".join(sorted(set.intersection(*(set(absent.split("; ")) for absent in slides)))) or "none"

    return rules[rules["rule"].notna()].groupby("patient_id")["absent"].agg(absent_from_all)

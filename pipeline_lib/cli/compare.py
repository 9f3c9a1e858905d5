"""Set studies of the same patients side by side, with paired tests."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from pathlib import Path

import pandas as pd

from pipeline_lib.endpoints.comparing import paired_comparisons
from pipeline_lib.endpoints.statistics import Statistics, statistics_for
from pipeline_lib.metrics.resampling import Resamples
from pipeline_lib.steps.training import COVARIATES, MEAN_FEATURES, Evaluation
from pipeline_lib.study.errors import StudyError, listing
from pipeline_lib.study.settings.training import title_of
from pipeline_lib.tables.writing import load_tables, of_endpoint, stack, write_table

SIGNIFICANT = 0.05
TRAINED = Path("steps", "train")


@dataclass(frozen=True)
class _Trained:
    name: str
    settings: Evaluation
    tables: dict[str, pd.DataFrame]

    def patients(self, endpoint: str, statistics: Statistics) -> dict[str, pd.DataFrame]:
        """By model. The linear baseline is one of them, as it shows most plainly what the features hold."""
        tables = of_endpoint(self.tables, endpoint)
        slides = stack([tables[name] for name in ("predictions", "baseline_predictions") if name in tables])
        return {
            model: statistics.with_target(statistics.per_patient(rows)).fillna({"cohort": ""})
            for model, rows in slides.groupby("model")
            if model != COVARIATES
        }


def compare_studies(studies: Sequence[Path], output: Path | None = None) -> None:
    if len({path.resolve() for path in studies}) < max(2, len(studies)):
        raise StudyError("Name two or more different studies, each by its folder or by its folder of results.")
    trained = [_open(path) for path in studies]
    shared = [
        name for name in trained[0].settings.endpoints if all(name in each.settings.endpoints for each in trained)
    ]
    if not shared:
        found = "; ".join(f"{each.name} has {listing(each.settings.endpoints) or 'none'}" for each in trained)
        raise StudyError(f"The studies share no endpoint: {found}. Give the same endpoint the same name.")
    table = stack([part for endpoint in shared for part in _compare(trained, endpoint)])
    if output:
        write_table(output, table)


def _open(path: Path) -> _Trained:
    folder = next(
        (each / TRAINED for each in (path, path / "results") if (each / TRAINED / "tables.json").exists()), None
    )
    if folder is None:
        raise StudyError(f'{path}: it holds no finished training. Run "snakemake train" there.')
    return _Trained(str(path), Evaluation.read(folder / "settings.json"), load_tables(folder / "tables.json"))


def _compare(studies: list[_Trained], endpoint: str) -> Iterator[pd.DataFrame]:
    records = [study.settings.endpoints[endpoint].record for study in studies]
    if len({(record.settings.kind, *record.classes) for record in records}) > 1:
        raise StudyError(f'Endpoint "{endpoint}": the studies differ in its kind or classes. Define it alike in all.')
    statistics = statistics_for(records[0])
    by_study = [study.patients(endpoint, statistics) for study in studies]
    listed = [next(iter(models.values())) for models in by_study]
    if any(rows.empty for rows in listed):
        raise StudyError(f'Endpoint "{endpoint}": one of the studies has no outcomes to score. Add them to its sheet.')
    _require_same_targets(endpoint, listed, statistics.target_columns)
    members = [set(zip(rows["cohort"], rows["patient_id"])) for rows in listed]
    common = set.intersection(*members)
    if not common:
        raise StudyError(f'Endpoint "{endpoint}": the studies share no patient. Compare studies of the same patients.')
    if lacking := len(set.union(*members) - common):
        print(f'Endpoint "{endpoint}": {lacking:,} patient(s) are not in every study, and are left out.\n')
    pairs = []
    for (one, ones), (other, others) in combinations(zip(studies, by_study), 2):
        models = [(model, model) for model in ones if model in others]
        if set(models) <= {(MEAN_FEATURES, MEAN_FEATURES)}:
            models += product(sorted(ones.keys() - {MEAN_FEATURES}), sorted(others.keys() - {MEAN_FEATURES}))
        pairs += [((one.name, model), (other.name, other_model)) for model, other_model in models]
    for cohort in sorted({cohort for cohort, _ in common}):
        ids = [patient for own, patient in common if own == cohort]
        patients = {
            (study.name, model): rows[(rows["cohort"] == cohort) & rows["patient_id"].isin(ids)]
            for study, models_of_study in zip(studies, by_study)
            for model, rows in models_of_study.items()
        }
        table = paired_comparisons(statistics, patients, pairs, Resamples(ids, seed=0), cross_validated=not cohort)
        names = pd.DataFrame(
            [(*one, *other) for one, other in pairs], columns=["study", "model", "other_study", "other"]
        )
        table = names.join(table.drop(columns=["model", "other"]))
        whom = f'patients of "{cohort}"' if cohort else "held-out patients"
        print(f'Endpoint "{endpoint}": {statistics.title} on {len(ids):,} {whom}\n{_shown(table)}\n')
        table.insert(0, "cohort", cohort or None)
        table.insert(0, "endpoint", endpoint)
        yield table


def _require_same_targets(endpoint: str, studies: list[pd.DataFrame], columns: list[str]) -> None:
    targets = [
        rows.groupby("patient_id")[columns].apply(lambda own: set(own.itertuples(index=False))) for rows in studies
    ]
    side_by_side = pd.concat(targets, axis=1, join="inner")
    if differing := [patient for patient, *own in side_by_side.itertuples() if any(each != own[0] for each in own)]:
        raise StudyError(
            f'Endpoint "{endpoint}": the studies give {listing(differing, 3)} different values. Use one table for all.'
        )


def _shown(table: pd.DataFrame) -> str:
    def verdict(row: pd.Series) -> str:
        if pd.isna(row["p_adjusted"]):
            return "too few patients"
        better = row["study"] if row["difference"] > 0 else row["other_study"]
        return f"{better} is better" if row["p_adjusted"] < SIGNIFICANT else "no clear difference"

    rows = [
        {
            "Model": " / ".join(dict.fromkeys(map(title_of, (row["model"], row["other"])))),
            "Study": f"{row['study']} {row['value']:.3f}",
            "Against": f"{row['other_study']} {row['other_value']:.3f}",
            "Difference (95 % CI)": f"{row['difference']:+.3f} ({row['low']:+.3f} to {row['high']:+.3f})",
            "p, corrected": f"{row['p_adjusted']:.2g}",
            "Verdict": verdict(row),
        }
        for _, row in table.iterrows()
    ]
    return pd.DataFrame(rows).to_string(index=False)

"""The tables under results/tables: written whole, read back with their types, and set aside once outdated."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pipeline_lib.study.files import atomic, read_json, remove, write_json
from pipeline_lib.study.plan import Plan
from pipeline_lib.study.tables import FORMULA

if TYPE_CHECKING:
    import pandas as pd

Tables = Mapping[str, "pd.DataFrame"]
VIEWS = ["slide_views", "heatmaps_qupath"]
PICTURES = {
    "features": VIEWS,
    "concepts": ["overlays", *VIEWS],
    "train": VIEWS,
    "explain": VIEWS,
    "report": ["report.html", "figures"],
}


def as_text(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) else cell


def write_table(path: Path, table: "pd.DataFrame") -> None:
    table = table.copy()
    for column in table.select_dtypes(exclude=["number", "bool"]):
        table[column] = table[column].astype(object).map(as_text)
    with atomic(path) as scratch:
        table.rename(columns=as_text).to_csv(scratch, sep="\t", index=False, float_format="%.8g")


def publish(
    plan: Plan, stage: str, tables: Tables, facts: Mapping[str, Any] = {}, *, for_users_only: Tables = {}
) -> None:
    """Write the stage's tables for users, and its stamp, from which later stages read them."""
    written = {**tables, **for_users_only}
    write_json(_contents(plan, stage), [str(plan.table(name).relative_to(plan.results)) for name in written])
    for name, table in written.items():
        write_table(plan.table(name), table)
    columns = {
        name: {column: values.astype(object).where(values.notna(), None).tolist() for column, values in table.items()}
        for name, table in tables.items()
    }
    write_json(plan.stamp(stage), {"tables": columns, "facts": facts})


def read_published(plan: Plan, stage: str) -> tuple[dict[str, "pd.DataFrame"], dict[str, Any]]:
    import pandas as pd

    stamp = read_json(plan.stamp(stage))
    return {name: pd.DataFrame(columns) for name, columns in stamp["tables"].items()}, stamp["facts"]


def withdraw_outdated(plan: Plan) -> None:
    """Move what no longer matches the study to results/outdated, so that old and new tables never lie together."""
    stages = ("features", "concepts", "train", "explain", "cohort", "report")
    published = {stage: list((plan.state / "published").glob(f"{stage}-*.json")) for stage in stages}
    outdated = {stage for stage in stages if f"table/{stage}" in plan.keys and published[stage] != [plan.stamp(stage)]}
    for stage in stages:
        # A run that stops short of a stage has no key for it, and judges it by the stages before.
        unjudged = f"table/{stage}" not in plan.keys
        follows = outdated & ({"features"} if stage in ("concepts", "train") else set(stages[: stages.index(stage)]))
        if stage in outdated or (unjudged and follows):
            _withdraw(plan, stage, published[stage])


def _withdraw(plan: Plan, stage: str, stamps: list[Path]) -> None:
    for stamp in stamps:
        stamp.unlink()
    names = read_json(_contents(plan, stage)) if _contents(plan, stage).exists() else []
    for name in names + PICTURES.get(stage, []):
        if (plan.results / name).exists():
            aside = plan.results / "outdated" / name
            aside.parent.mkdir(parents=True, exist_ok=True)
            remove(aside)
            (plan.results / name).replace(aside)


def _contents(plan: Plan, stage: str) -> Path:
    return plan.state / "published" / f"{stage}.contents.json"

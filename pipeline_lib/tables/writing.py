"""Write tables for users, and pass them on to later steps with their types."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pipeline_lib.storage.files import atomic, read_json, write_json
from pipeline_lib.storage.published import Publication
from pipeline_lib.tables.reading import FORMULA

if TYPE_CHECKING:  # slow to import, and `slidelogic sheet` needs only as_text
    import pandas as pd

Rows = list[dict[str, Any]]
Tables = Mapping[str, "pd.DataFrame"]


def as_text(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) else cell


def write_table(path: Path, table: "pd.DataFrame") -> None:
    table = table.copy()
    for column in table.select_dtypes(exclude=["number", "bool"]):
        table[column] = table[column].astype(object).map(as_text)
    with atomic(path) as scratch:
        table.rename(columns=as_text).to_csv(scratch, sep="\t", index=False, float_format="%.8g")


def publish_tables(results: Path, step: str, tables: Tables) -> None:
    publication = Publication(results, step)
    for name, table in tables.items():
        write_table(publication.file("tables", f"{name}.tsv"), table)


def stack(tables: Sequence["pd.DataFrame"]) -> "pd.DataFrame":
    """One below the other. A column that is empty in one of them takes its type from the others."""
    import pandas as pd

    columns = dict.fromkeys(column for table in tables for column in table)
    return pd.concat([table.dropna(axis=1, how="all") for table in tables], ignore_index=True).reindex(
        columns=list(columns)
    )


def join_endpoints(by_endpoint: Mapping[str, Tables]) -> dict[str, "pd.DataFrame"]:
    """Each endpoint's rows one below the other, with `endpoint` as the first column."""
    names = dict.fromkeys(name for tables in by_endpoint.values() for name in tables)
    joined = {}
    for name in names:
        parts = [tables[name].assign(endpoint=endpoint) for endpoint, tables in by_endpoint.items() if name in tables]
        table = joined[name] = stack(parts)
        table.insert(0, "endpoint", table.pop("endpoint"))
    return joined


def of_endpoint(tables: Tables, endpoint: str) -> dict[str, "pd.DataFrame"]:
    """The tables without that column are the whole study's."""
    return {
        name: table[table["endpoint"] == endpoint].reset_index(drop=True) if "endpoint" in table else table
        for name, table in tables.items()
    }


def save_tables(path: Path, tables: Tables) -> None:
    """A TSV would round the numbers, and lose the difference between the id 007 and a number."""
    columns = {
        name: {column: values.astype(object).where(values.notna(), None).tolist() for column, values in table.items()}
        for name, table in tables.items()
    }
    write_json(path, columns)


def load_tables(path: Path) -> dict[str, "pd.DataFrame"]:
    import pandas as pd

    return {name: pd.DataFrame(columns) for name, columns in read_json(path).items()}

"""What a package holds, beside its tensors."""

from pathlib import Path
from typing import Any

from pipeline_lib.features.folder import FeatureOrigin
from pipeline_lib.storage.records import Record
from pipeline_lib.study.package_files import FORMAT_VERSION, read_package

HEADLINE_TABLES = ("headlines", "formulas", "headline_terms", "amounts")


class PatientClusters(Record):
    """A patient joins the centre that is nearest to (vector - mean) × scale."""

    queries: list[str]
    mean: list[float]
    scale: list[float]
    axes: list[list[float]]
    """The first two principal components."""
    variance: list[float]
    centres: dict[int, list[float]]
    positive_like: list[int]


class Findings(Record):
    """What the cross-validation of one endpoint has settled."""

    classes: list[str]
    positive: str
    explained_classes: list[str]
    thresholds: dict[str, list[list[float | None]]]
    """By model, repeat and fold."""
    clusters: dict[str, PatientClusters]
    """By `<model>/<map>`."""
    tables: dict[str, list[dict[str, Any]]]
    """Figures about the whole cohort, with the columns of the result tables of the same names."""

    def rows(self, table: str, **wanted: Any) -> list[dict[str, Any]]:
        return [row for row in self.tables.get(table, []) if wanted.items() <= row.items()]

    def only(self, *tables: str, clusters: bool = False) -> "Findings":
        """For a step that uses just these."""
        kept = {name: rows for name, rows in self.tables.items() if name in tables}
        return self.model_copy(update={"tables": kept, "clusters": self.clusters if clusters else {}})


class PackagedFeatures(FeatureOrigin):
    imported: bool
    weights_checksum: str | None = None


class Package(Record):
    format_version: int = FORMAT_VERSION
    slidelogic: str
    config: dict[str, Any]
    features: PackagedFeatures
    concepts: dict[str, list[str]]
    """Each map's names."""
    folds: dict[str, int]
    endpoints: dict[str, Findings]
    checksums: dict[str, str] = {}
    """By file. They are stored in a file of their own."""

    @classmethod
    def open(cls, folder: Path) -> "Package":
        return cls.model_validate(read_package(folder))

    @property
    def explained(self) -> bool:
        return any(findings.rows("headlines") for findings in self.endpoints.values())

    def checksums_under(self, start: str) -> list[str]:
        return [checksum for name, checksum in self.checksums.items() if name.startswith(start)]


def fit_in_package(name: str) -> str:
    return f"concepts/{name}/fit.safetensors"

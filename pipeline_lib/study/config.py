"""The whole config, and messages for what is wrong with one."""

import graphlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

import yaml
from pydantic import Field, ValidationError, field_validator, model_validator

from pipeline_lib.study.errors import StudyError, refuse, suggestion
from pipeline_lib.study.package_config import contradictions
from pipeline_lib.study.package_files import read_package
from pipeline_lib.study.settings.analysis import CohortSettings, ExplainSettings, PackagingSettings, ReportSettings
from pipeline_lib.study.settings.base import Columns, Identifier, Names, Section, Selection, Text, as_list
from pipeline_lib.study.settings.concepts import AnyMap, ClusterMap
from pipeline_lib.study.settings.endpoints import DEFAULT_ENDPOINT, AnyEndpoint, ClassSettings, with_kind
from pipeline_lib.study.settings.slides import COARSEST_MPP, FINEST_MPP, FeatureSettings, TileSettings
from pipeline_lib.study.settings.training import TrainSettings

MOST_ENDPOINTS = 100


class Config(Section):
    """The study. Relative paths start at the working directory."""

    samples: str
    """The sample sheet: one row per slide."""
    package: str | None = None
    """The folder of a package to apply. The study then takes its settings, and fits nothing."""
    clinical: str | None = None
    """A table with one row per patient, joined on `patient_id`."""
    columns: dict[str, Columns] = {}
    """Our name: your column, in either table. A list takes the first that has a value; a number is a position."""
    missing_values: Names = []
    """Further codes that mean "no value" in either table."""
    slide_mpp: float | None = Field(None, ge=FINEST_MPP, le=COARSEST_MPP)
    """Microns per pixel of the slides for which neither the file nor the sheet states them."""
    positive: Text | None = None
    """The class to explain. Default: the one whose name says so, such as HPV+ or high; else the last by name."""
    endpoints: dict[Identifier, AnyEndpoint] = Field({}, max_length=MOST_ENDPOINTS)
    """What to learn, by name. Default: the classes in the column `label`."""
    include: Selection = {}
    """Only the cases with one of these values in each of these columns take part in the study."""
    exclude: Selection = {}
    """Cases with any of these values take no part in it."""
    external: dict[Text, Selection] = {}
    """Column: the values that each make an external cohort, or cohorts by name with their values."""
    covariates: Names | None = None
    """Columns for a baseline without slides, and for adjusted hazard ratios. Default: those of `cohort.adjust`."""
    subgroups: Names = []
    """Columns by which performance is reported, beside `site`."""
    results: str = "results"
    """The folder for results."""
    seed: int = Field(0, ge=0)
    """The seed of every random choice."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """`auto` uses CUDA when present. `cpu` asks Slurm for no GPU."""
    tiles: TileSettings = TileSettings()
    features: FeatureSettings = FeatureSettings()
    concepts: dict[Identifier, AnyMap] = Field({}, validate_default=True)
    """Semantic maps by name. Default: `found: {source: clusters}`."""
    train: TrainSettings = TrainSettings()
    explain: ExplainSettings = ExplainSettings()
    cohort: CohortSettings = CohortSettings()
    report: ReportSettings = ReportSettings()
    packaging: PackagingSettings = PackagingSettings()

    @field_validator("concepts", mode="before")
    @classmethod
    def _find_concepts_by_default(cls, maps: Any) -> Any:
        return maps or {"found": ClusterMap(source="clusters")}

    @field_validator("endpoints", mode="before")
    @classmethod
    def _keys_tell_the_kind(cls, endpoints: Any) -> Any:
        if not isinstance(endpoints, dict):
            return endpoints or {}
        if len({str(name).casefold() for name in endpoints}) < len(endpoints):
            raise ValueError("two names differ only in letter case")
        return {name: with_kind(name, keys) for name, keys in endpoints.items()}

    @field_validator("external", mode="before")
    @classmethod
    def _each_value_is_a_cohort(cls, columns: Any) -> Any:
        if not isinstance(columns, dict):
            return columns
        return {
            column: cohorts if isinstance(cohorts, dict) else {str(value): [value] for value in as_list(cohorts)}
            for column, cohorts in columns.items()
        }

    @model_validator(mode="after")
    def _maps_build_on_each_other(self) -> Self:
        for name, settings in self.concepts.items():
            for parent in settings.parents:
                if parent not in self.concepts:
                    hint = suggestion(parent, self.concepts)
                    raise ValueError(f'map "{name}" builds on "{parent}", which is not defined. {hint}')
        try:
            self.map_order()
        except graphlib.CycleError as cycle:
            raise ValueError(f"the maps {' -> '.join(cycle.args[1])} build on each other") from None
        return self

    @property
    def all_endpoints(self) -> dict[str, AnyEndpoint]:
        return self.endpoints or {DEFAULT_ENDPOINT: ClassSettings(label="label", positive=self.positive)}

    def covariates_of(self, endpoint: str) -> list[str]:
        choices = (self.all_endpoints[endpoint].covariates, self.covariates, self.cohort.adjust)
        return list(dict.fromkeys(next(columns for columns in choices if columns is not None)))

    def further_columns(self) -> dict[str, str]:
        """The columns that settings name, beside the endpoints' own, each with the first stage that needs it."""
        training = [*(self.covariates or []), *self.subgroups]
        for own in self.endpoints.values():
            training += [*own.include, *own.exclude, *(own.covariates or [])]
        return (
            dict.fromkeys([*self.cohort.adjust, *self.cohort.compare], "cohort")
            | dict.fromkeys(training, "train")
            | dict.fromkeys([*self.include, *self.exclude, *self.external], "tiles")
        )

    def map_order(self) -> list[str]:
        """The maps' names, each after those it builds on."""
        parents = {name: settings.parents for name, settings in self.concepts.items()}
        return list(graphlib.TopologicalSorter(parents).static_order())


def parse_config(values: Mapping[str, Any]) -> Config:
    """With a `package`, its settings are the defaults, and few of them may be changed."""
    if not isinstance(folder := values.get("package"), str):
        return _validated(values)
    packaged, given = (
        read_package(Path(folder))["config"],
        {key: value for key, value in values.items() if value is not None},
    )
    config = _validated(_merged(packaged, given))
    untouched = _validated(packaged | {"samples": config.samples}).model_dump()
    if "backbone" not in packaged["features"]:
        untouched["features"]["backbone"] = config.features.backbone
    refuse(contradictions(untouched, config.model_dump()))
    return config


def _validated(values: Mapping[str, Any]) -> Config:
    try:
        return Config.model_validate(values)
    except ValidationError as error:
        raise StudyError(*(_describe(fault) for fault in error.errors())) from None


def read_config(*paths: Path, overrides: Mapping[str, Any] = {}) -> Config:
    """Later files are merged into earlier ones, key by key, as Snakemake merges them."""
    values: dict[str, Any] = {}
    for path in paths:
        try:
            loaded = yaml.safe_load(path.read_bytes())
        except (OSError, yaml.YAMLError) as error:
            raise StudyError(f"{path}: {' '.join(str(error).split())}") from None
        if not isinstance(loaded, dict):
            raise StudyError(f'{path}: it holds no keys. Start with "samples: config/samples.tsv".')
        values = _merged(values, loaded)
    return parse_config(_merged(values, overrides))


def _merged(base: Any, update: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(update, Mapping)):
        return update
    return base | {key: _merged(base.get(key), value) for key, value in update.items()}


def _describe(fault: Mapping[str, Any]) -> str:
    schema = Config.model_json_schema()
    node, place = schema, []
    for step in fault["loc"]:
        keys = node.get("properties", {})
        if "discriminator" in node:  # pydantic lists the chosen source or kind as if it were a key
            node = {"$ref": node["discriminator"]["mapping"].get(step, "")}
        else:
            place.append(str(step))
            node = keys.get(step) or next(iter(node.get("patternProperties", {}).values()), {})
        node = schema["$defs"].get(node["$ref"].split("/")[-1], {}) if "$ref" in node else node
    where = f"config, {'.'.join(place)}" if place else "config"
    match fault["type"]:
        case "extra_forbidden":
            return f"{where}: unknown key. {suggestion(str(fault['loc'][-1]), keys)}"
        case "missing":
            return f"{where}: this key is required. Add it."
        case "union_tag_invalid" | "union_tag_not_found":
            key, known = node["discriminator"]["propertyName"], node["discriminator"]["mapping"]
            given = fault["ctx"].get("tag", "")
            return f'{where}: "{given}" is not a {key}. {suggestion(given, known)}'
        case "string_pattern_mismatch":
            return f"{where.removesuffix('.[key]')}: use up to 40 letters, digits, _ and - in this name."
        case "value_error":
            return f"{where}: {str(fault['ctx']['error']).rstrip('.')}."
    return f"{where}: {fault['msg']}, not {fault['input']!r}."

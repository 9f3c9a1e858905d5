"""Settings of the endpoints: the questions that a study asks of its slides."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field, PositiveFloat

from pipeline_lib.study.settings.base import Names, Section, Selection, Text, Values, as_list

DEFAULT_ENDPOINT = "label"


def qualified(endpoint: str, name: str, separator: str = ".") -> str:
    """For the name of a file or a measurement. The default endpoint goes without saying."""
    return name if endpoint == DEFAULT_ENDPOINT else f"{endpoint}{separator}{name}"


class EndpointSettings(Section):
    """Every endpoint has these."""

    include: Selection = {}
    """Only the cases with one of these values in each of these columns take part in this endpoint."""
    exclude: Selection = {}
    """Cases with any of these values take no part in it."""
    covariates: Names | None = None
    """Its own covariates, in place of the study's."""

    roles: ClassVar[tuple[str, ...]]
    """The keys that name its columns."""

    @property
    def columns(self) -> dict[str, str]:
        return {role: getattr(self, role) for role in self.roles}


class ClassSettings(EndpointSettings):
    """Classes."""

    roles = ("label",)
    kind: Literal["classes"] = "classes"
    label: Text
    """The column with the class."""
    positive: Text | None = None
    """The class to explain. Default: the one whose name says so; else the last by name."""
    merge: dict[Text, Values] = {}
    """New class: the labels that it takes in. Other labels stay as they are."""
    sensitivity: float | None = Field(None, gt=0, lt=1)
    """The sensitivity that the threshold is to reach. Default: the best sum of sensitivity and specificity."""


class SurvivalSettings(EndpointSettings):
    """Time to an event."""

    roles = ("time", "event")
    kind: Literal["survival"] = "survival"
    time: Text
    """The column with the time to the event or to the last follow-up."""
    event: Text
    """The column that says whether the event was seen."""
    event_values: Values = []
    """The values that mean an event, where the coding is not plain."""
    censored_values: Values = []
    """The values that mean none, where that is not plain either."""
    horizons: Annotated[list[PositiveFloat], BeforeValidator(as_list)] = Field([], max_length=10)
    """Times for the time-dependent AUROC. Default: the quartiles of the event times, rounded."""


class NumberSettings(EndpointSettings):
    """A number."""

    roles = ("value",)
    kind: Literal["numbers"] = "numbers"
    value: Text
    """The column with the number."""


AnyEndpoint = Annotated[ClassSettings | SurvivalSettings | NumberSettings, Field(discriminator="kind")]


def with_kind(name: str, keys: Any) -> Any:
    """An endpoint's keys say which kind it is."""
    if isinstance(keys, EndpointSettings):
        return keys
    given = set(keys) if isinstance(keys, dict) else set()
    kinds = [kind for kind in EndpointSettings.__subclasses__() if given.intersection(kind.roles)]
    if len(kinds) != 1:
        raise ValueError(
            f'"{name}" needs one of {{label: COLUMN}}, {{time: COLUMN, event: COLUMN}} and {{value: COLUMN}}'
        )
    return keys | {"kind": kinds[0].model_fields["kind"].default}

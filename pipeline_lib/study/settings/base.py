"""What all sections of the config share."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints, model_validator


def _as_text(value: Any) -> Any:
    """YAML reads yes and no as booleans."""
    return str(value) if isinstance(value, bool) else value


def as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


Names = Annotated[list[str], BeforeValidator(as_list)]
Columns = Annotated[list[int | str], BeforeValidator(as_list)]
Text = Annotated[str, BeforeValidator(_as_text)]
Values = Annotated[list[Text], BeforeValidator(as_list)]
Selection = dict[Text, Values]
Identifier = Annotated[str, StringConstraints(pattern=r"^\w[\w-]{0,39}$")]
Share = Annotated[float, Field(ge=0, le=1)]
MOST_CONCEPTS = 10


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, use_attribute_docstrings=True, coerce_numbers_to_str=True, allow_inf_nan=False
    )

    @model_validator(mode="before")
    @classmethod
    def _empty_means_defaults(cls, value: Any) -> Any:
        return {} if value is None else value

    def with_only(self, *keys: str) -> Self:
        """A copy with every other key at its default, for a step that uses just these."""
        return self.without(*type(self).model_fields.keys() - set(keys))

    def without(self, *keys: str) -> Self:
        """A copy with these keys at their defaults, for a step that has no use for them."""
        fields = type(self).model_fields
        return self.model_copy(update={key: fields[key].default for key in keys if key in fields})

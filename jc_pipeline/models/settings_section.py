"""What all sections of study.yaml share."""

from pydantic import BaseModel, ConfigDict, ValidationError


class Section(BaseModel):
    """A misspelt setting is an error, never silently ignored. A field's docstring is its entry in the reference."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)


def cause_of(error: ValidationError) -> str:
    """The first fault, without the value, which could be a key."""
    return error.errors()[0]["msg"].removeprefix("Value error, ")

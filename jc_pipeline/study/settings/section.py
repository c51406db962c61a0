"""What all sections of study.yaml share."""

from pydantic import BaseModel, ConfigDict


class Section(BaseModel):
    """A misspelt setting is an error, never silently ignored. A field's docstring is its entry in the reference."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)

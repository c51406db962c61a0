"""A table that the study scans."""

from typing import Literal

from pydantic import Field, PositiveInt

from jc_pipeline.models.settings_section import Section


class ScanSettings(Section):
    path: str
    """The file to scan. This and the other relative paths start at the study."""
    model: str | None = None
    """A name in the study, a hosted decision model, or NAME=URL[,MODEL]."""
    config: str | None = None
    """A Python file that sets `config = Config(...)`. Settings given here override it."""
    format: str | None = None
    """The file's format, where its name does not tell."""
    format_options: dict[str, str] = {}
    """The options that `jcp formats NAME` lists."""
    tables: list[str] = []
    """Tables, views or sheets. The default is every table or visible sheet."""
    id_column: str | None = None
    """The column that names an entry."""
    fields: list[str] = []
    """Columns or JSON Pointers to check. An entry that lacks one is skipped. The default is every column."""
    optional_fields: list[str] = []
    """Fields to check in the entries that have them."""
    guidance: str | None = None
    """What makes a value right or wrong."""
    guidance_file: str | None = None
    """A text file with the guidance."""
    exemplars: str | None = None
    """A JSON file with a list of judged entries, to show to the model."""
    labels: dict[str, str | None] = {}
    """Labels and their descriptions, in place of NORMAL and ANOMALY."""
    anomaly_label: str | None = None
    """The label whose probability is the score."""
    threshold: float | None = Field(None, ge=0, le=1)
    """The score from which a field has a warning. The default is 0.5."""
    limit: PositiveInt | None = None
    """Scan only the first so many entries."""
    keep_going: bool = False
    """Go on even if the model warns on nine in ten of the first fields."""
    batch_size: PositiveInt | Literal["auto"] = 1
    """Entries in one request. More than one can change answers."""
    batch_tokens: PositiveInt = 48_000
    """The estimated tokens that a request of several entries may hold."""
    cheap: str | None = None
    """A cheaper model, named like `model`. Once certified on a sample, it answers the entries that it is sure of."""
    sample: PositiveInt = 1000
    """Entries that both models answer, to certify the cheap one."""
    budget: float | None = Field(None, gt=0, lt=1)
    """The share of the cheap model's fields that may differ from the main model's. The default is the study's."""
    miss_budget: float = Field(0.1, gt=0, lt=1)
    """The share of the main model's warnings that the cheap one may miss."""

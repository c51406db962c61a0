"""A project in a tracing service, as a source of traces."""

import re
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import Discriminator, Field, Tag, field_validator, model_validator

from jc_pipeline.models.settings_section import Section

ServiceName = Literal["langfuse", "langsmith", "phoenix", "mlflow"]

_EARLIEST = datetime(2020, 1, 1, tzinfo=UTC)  # older than any of the services
_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


class Project(Section):
    service: ServiceName
    """Its address and key come from its usual environment variables."""
    project: str = Field("", coerce_numbers_to_str=True)
    """The name or id of the project, or of MLflow's experiment. Langfuse needs none, since its keys tell."""
    since: str | None = None
    """Take traces that began at or after this time, such as 2026-03-01 or 2026-03-01T14:30Z, or this long ago: 7d."""
    until: str | None = None
    """Take traces that began before this time."""
    sample: float = Field(1.0, gt=0, le=1)
    """The share of tasks to take, each of them whole."""

    @field_validator("since", "until", mode="before")
    @classmethod
    def _is_a_time(cls, value: Any) -> str | None:
        if value is None:
            return None
        text = value.isoformat() if isinstance(value, date) else str(value).strip()
        _moment(text, datetime.now(UTC))
        return text

    @model_validator(mode="after")
    def _is_complete(self) -> "Project":
        if not self.project and self.service != "langfuse":
            raise ValueError(f"name the project, as in {self.service}:my-agent.")
        start, end = self.period(datetime.now(UTC))
        if self.since and end and end <= start:
            raise ValueError("`since` must be earlier than `until`.")
        return self

    def period(self, now: datetime) -> tuple[datetime, datetime | None]:
        start = max(_moment(self.since, now), _EARLIEST) if self.since else _EARLIEST
        return start, _moment(self.until, now) if self.until else None

    def __str__(self) -> str:
        return f"{self.service}:{self.project}".removesuffix(":")


def _moment(text: str, now: datetime) -> datetime:
    try:
        if ago := re.fullmatch(r"(\d+) ?([mhdw])", text):
            return now - timedelta(**{_UNITS[ago[2]]: int(ago[1])})
        moment = datetime.fromisoformat(text)
    except (ValueError, OverflowError):
        raise ValueError("write a time as 2026-03-01 or 2026-03-01T14:30Z, or an age as 90m, 12h, 7d or 2w.") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def names_a_project(text: str, folder: Path) -> bool:
    """Whether it is SERVICE:PROJECT. A file of that name in the folder comes first."""
    service, colon, _project = text.partition(":")
    return bool(colon) and service.lower() in get_args(ServiceName) and not (folder / text).exists()


Source = Annotated[
    Annotated[str, Tag("path")] | Annotated[Project, Tag("project")],
    Discriminator(lambda source: "project" if isinstance(source, dict | Project) else "path"),
]

"""The top level of study.yaml."""

from typing import Any, Literal

from pydantic import Field, field_validator, model_validator

from jc_pipeline.models.settings import ModelSettings
from jc_pipeline.models.settings_section import Section
from jc_pipeline.study.schemas.answers import BASELINE
from jc_pipeline.study.settings.harness import HarnessSettings
from jc_pipeline.study.settings.live import LiveSettings
from jc_pipeline.study.settings.project import Source
from jc_pipeline.study.settings.scan import ScanSettings
from jc_pipeline.study.settings.shadow import ShadowSettings


class Settings(Section):
    title: str | None = None
    """The report's heading. The default is the folder's name."""
    synthetic: bool = False
    """Label every report as made from synthetic data."""
    sources: list[Source] = []
    """Files, folders and tracing projects that each run imports, besides exports/. Paths start at the study."""
    budget: float = Field(0.05, gt=0, lt=1)
    """The share of cases that may differ from the reference."""
    budget_of: Literal["routed", "all"] = "routed"
    """Whether the budget is a share of routed cases or of all cases."""
    level: float = Field(0.95, ge=0.5, lt=1)
    """How sure a swap must be."""
    cases_per_task: int | None = Field(None, gt=0)
    """Route only the first so many cases of a choice in a task. The default covers the longest task seen."""
    margin: float = Field(0.05, gt=0, lt=1)
    """The loss of task score that still counts as safe."""
    candidates: dict[str, ModelSettings] = {}
    """The models under test, by name. With none, the student is tested."""
    baseline: ModelSettings | None = None
    """The main model, to run live. Without it the logged run is the baseline."""
    task_is: Literal["session", "trace"] = "session"
    """Whether traces that share a session or thread are one task. Say trace if your sessions group unrelated runs."""
    price_in: float | None = Field(None, ge=0)
    """USD per million input tokens, for logged calls that have no cost of their own."""
    price_out: float | None = Field(None, ge=0)
    """USD per million output tokens, for the same calls."""
    monthly_tasks: int | None = Field(None, gt=0)
    """Tasks a month, for the monthly saving."""
    max_cost: float | None = Field(None, ge=0)
    """USD that the study may spend on models in all. Raise it to resume."""
    limit: int | None = Field(None, gt=0)
    """Test a random sample of this many tasks."""
    check_order: bool = False
    """Also ask a sample of cases with their options reversed."""
    task_partitions: int = Field(1000, ge=0)
    """Past this many tasks, they share 32 Dagster partitions."""
    harness: HarnessSettings | None = None
    """The agent as code, to run each task both ways."""
    shadow: ShadowSettings = ShadowSettings()
    """How recorded decision traffic is judged."""
    live: LiveSettings = LiveSettings()
    """What the study may do by itself once an agent routes."""
    scan_models: dict[str, ModelSettings] = {}
    """Models that only scans use, by name. Unlike candidates, they are never sent traces."""
    scans: dict[str, ScanSettings] = {}
    """Tables to scan again when they change, by name."""

    @model_validator(mode="before")
    @classmethod
    def _without_looks(cls, settings: Any) -> Any:
        """Studies of format 1 may have this setting. Every verdict now allows for all looks."""
        return {key: settings[key] for key in settings if key != "looks"} if isinstance(settings, dict) else settings

    @field_validator("candidates")
    @classmethod
    def _names_are_free(cls, candidates: dict[str, ModelSettings]) -> dict[str, ModelSettings]:
        if BASELINE in candidates:
            raise ValueError(f"`{BASELINE}` is the main model's name. Give the candidate another.")
        return candidates

    @property
    def tested(self) -> dict[str, ModelSettings]:
        return self.candidates or {"student": ModelSettings(api="student")}

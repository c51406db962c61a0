"""What the page needs to know of the orchestrator, which the pipeline provides."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal, Protocol

from jc_pipeline.study.folder import Study

RunState = Literal["running", "done", "failed", "cancelled"]


@dataclass(frozen=True)
class Run:
    run_id: str
    job: str
    state: RunState
    started: datetime
    notes: list[str]


class Orchestrator(Protocol):
    def latest_runs(self, study: Study, most: int) -> list[Run]:
        """Newest first."""

    def due_job(self, study: Study) -> str | None:
        """The first whose inputs have changed since it last succeeded."""

    def has_unjudged_answers(self) -> bool: ...

    def run_again(self, study: Study) -> None: ...

"""The product's own words about a run, for its log in Dagster and for the study's page."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import dagster as dg
from polars.exceptions import PanicException

from jc_pipeline.core.atomic import private_folder
from jc_pipeline.core.errors import JcpError
from jc_pipeline.core.progress import listening
from jc_pipeline.pipeline.instance import home_of
from jc_pipeline.study.damage import explained
from jc_pipeline.study.folder import Study


class Stopped(dg.Failure):
    """Dagster shows a Failure's own sentence first. A command raises the cause, and explains it in its own way."""

    def __init__(self, sentence: str, cause: BaseException) -> None:
        super().__init__(sentence, allow_retries=False)
        self.cause = cause


@contextmanager
def told_in_run(study: Study) -> Iterator[None]:
    """Within a step: notes become warnings in the run's log, and a failure is told in its own sentence."""
    context = dg.OpExecutionContext.get()

    def tell(text: str, level: int = logging.WARNING) -> None:
        # Dagster's own logger would print it in the terminal a second time.
        step = str(context.op_handle)
        entry = dg.EventLogEntry(None, level, text, context.run_id, time.time(), step, context.job_name)
        context.instance.handle_new_event(entry)
        with suppress(OSError):  # a full disk must not hide the cause
            _keep_note(study, context.run_id, text)

    try:
        with listening(tell):
            yield
    except (Exception, PanicException) as error:
        if not (sentence := explained(study, error, thorough=not isinstance(error, JcpError))):
            raise
        tell(sentence, logging.ERROR)
        raise Stopped(sentence, error) from None


def _file(study: Study, run_id: str) -> Path:
    """Apart from the run's events, of which there are thousands, and deleted with them."""
    return home_of(study) / "notes" / run_id


def _keep_note(study: Study, run_id: str, text: str) -> None:
    path = _file(study, run_id)
    private_folder(path.parent)
    path.touch(0o600)
    with path.open("a", encoding="utf-8", errors="replace") as notes:
        notes.write(" ".join(text.split()) + "\n")


def notes_of(study: Study, run_id: str) -> list[str]:
    path = _file(study, run_id)
    return path.read_text(encoding="utf-8", errors="replace").splitlines() if path.exists() else []

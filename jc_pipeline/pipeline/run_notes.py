"""The product's own words about a run, for its log in Dagster and for the study's page."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import dagster as dg

from jc_pipeline.core.atomic import private_folder
from jc_pipeline.core.errors import JcpError
from jc_pipeline.core.progress import listening
from jc_pipeline.pipeline.instance import home_of
from jc_pipeline.study.folder import Study


class Stopped(dg.Failure, JcpError):
    """Dagster shows a Failure's own sentence first, and a command exits as it would for the cause."""

    def __init__(self, cause: JcpError) -> None:
        super().__init__(str(cause), allow_retries=False)
        self.exit_code = cause.exit_code


@contextmanager
def told_in_run(study: Study) -> Iterator[None]:
    """Within a step: notes become warnings in the run's log, and a failure is told in its own sentence."""
    context = dg.OpExecutionContext.get()

    def tell(text: str, level: str = "WARNING") -> None:
        context.log.log(level, text)
        with suppress(OSError):  # a full disk must not hide the cause
            _keep_note(study, context.run_id, text)

    try:
        with listening(tell):
            yield
    except JcpError as error:
        tell(str(error), "ERROR")
        raise Stopped(error) from None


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

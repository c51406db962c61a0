"""jcp worker"""

from typing import Annotated

import typer


def command(processes: Annotated[int, typer.Option(min=1, help="Steps to run at once.")] = 1) -> None:
    """Run a Celery worker, for a study that is spread over several machines."""
    from jc_pipeline.pipeline.cluster import work

    work(processes)

"""jcp sql"""

from contextlib import ExitStack
from typing import Annotated

import typer

from jc_pipeline.cli.options import DEFAULT_STUDY, JsonOption, StudyOption, print_json, print_table
from jc_pipeline.core.progress import note

_ROWS_SHOWN = 200


def command(
    query: Annotated[str, typer.Argument(metavar="QUERY", help="DuckDB SQL. SHOW TABLES lists the tables.")],
    study: StudyOption = DEFAULT_STUDY,
    as_json: JsonOption = False,
) -> None:
    """Query the study's tables, read-only."""
    from jc_pipeline.study.database import queried
    from jc_pipeline.study.folder import Study

    opened = Study.existing(study)
    with ExitStack() as stack:
        if not opened.database.exists():
            opened = stack.enter_context(opened.for_reading())
            opened.publish()
        result = stack.enter_context(queried(opened.database, query))
        if result is None:
            return
        if as_json:
            print_json([dict(zip(result.columns, row, strict=True)) for row in result.fetchall()])
        else:
            rows = result.limit(_ROWS_SHOWN + 1).fetchall()
            print_table(result.columns, rows[:_ROWS_SHOWN])
            if len(rows) > _ROWS_SHOWN:
                note(f"These are the first {_ROWS_SHOWN} rows. --json gives them all.")

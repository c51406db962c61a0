"""jcp import"""

from pathlib import Path
from typing import Annotated

import typer

from jc_pipeline.cli.options import DEFAULT_STUDY, JsonOption, StudyOption


def command(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[PATH]...", help="Export files or folders; - is stdin. exports/ is always read."),
    ] = None,
    study: StudyOption = DEFAULT_STUDY,
    judge: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="Ask this model, from study.yaml or as NAME=URL[,MODEL], about unclear sites."
        ),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Add exports to the study, and find the choices in them."""
    from jc_pipeline.cli.outcome import print_inventory
    from jc_pipeline.pipeline.intake import find_choices, import_traces
    from jc_pipeline.shadow.importing import import_records
    from jc_pipeline.study.folder import Study

    opened = Study.open(study)
    with opened.locked():
        import_traces(opened, paths or [])
        import_records(opened, paths or [])
        find_choices(opened, judge)
        opened.publish()
    print_inventory(opened, as_json)

"""jcp import"""

from pathlib import Path
from typing import Annotated

import typer

from jc_pipeline.cli.options import DEFAULT_STUDY, JsonOption, StudyOption

SinceOption = Annotated[
    str | None,
    typer.Option(metavar="TIME", help="Of a project: traces from this time on, such as 2026-03-01, or an age: 7d."),
]
UntilOption = Annotated[str | None, typer.Option(metavar="TIME", help="Of a project: traces before this time.")]
SampleOption = Annotated[
    float | None, typer.Option(metavar="SHARE", help="Of a project: a random share of whole tasks, such as 0.1.")
]


def command(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="PATH",
            help="Export files or folders; - is stdin. Or a project: langfuse:NAME, langsmith:NAME, phoenix:NAME or "
            "mlflow:NAME. exports/ is always read.",
        ),
    ] = None,
    study: StudyOption = DEFAULT_STUDY,
    since: SinceOption = None,
    until: UntilOption = None,
    sample: SampleOption = None,
    judge: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="Ask this model, from study.yaml or as NAME=URL[,MODEL], about unclear sites."
        ),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Add exports or a tracing project to the study, and find the choices in them."""
    from jc_pipeline.cli.outcome import print_inventory
    from jc_pipeline.pipeline.intake import find_choices, import_traces, pull_projects
    from jc_pipeline.shadow.importing import import_records
    from jc_pipeline.study.folder import Study

    opened = Study.open(study)
    files = pull_projects(opened, paths or [], since=since, until=until, sample=sample)
    with opened.locked():
        import_traces(opened, files)
        import_records(opened, files)
        find_choices(opened, judge)
        opened.publish()
    print_inventory(opened, as_json)

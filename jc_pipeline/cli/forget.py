"""jcp forget"""

from typing import Annotated

import typer

from jc_pipeline.cli.options import DEFAULT_STUDY, JsonOption, StudyOption, print_json


def command(
    ids: Annotated[list[str], typer.Argument(metavar="ID", help="Ids of traces, whole tasks or scanned entries.")],
    study: StudyOption = DEFAULT_STUDY,
    as_json: JsonOption = False,
) -> None:
    """Remove traces or scanned entries from every table, cache and fitted student, for good."""
    from jc_pipeline.core.errors import InputError
    from jc_pipeline.core.figures import counted
    from jc_pipeline.core.progress import note
    from jc_pipeline.pipeline.forgetting import forget
    from jc_pipeline.study.folder import Study

    gone = forget(Study.existing(study), ids)
    if as_json:
        print_json(gone)
    elif len(gone.unknown) < len(ids):
        traces, cases = counted(gone.traces, "trace"), counted(gone.cases, "case")
        entries = f"{gone.entries:,} scanned {'entry' if gone.entries == 1 else 'entries'}, " if gone.entries else ""
        print(f"Removed {entries}{traces}, {cases} and {counted(gone.students, 'student')}.")
        note("No import will bring them back. Your own export files and exported policies are not changed.")
        if gone.entries:
            note("Take the entries out of the scanned file too, or its next scan reads them again.")
        if gone.students:
            note("`jcp run` fits new students.")
    if gone.unknown:
        raise InputError(
            f"The study has no trace or task {', '.join(gone.unknown)}, nor such an entry. `jcp show` lists its traces."
        )

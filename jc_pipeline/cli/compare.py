"""jcp compare"""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from jc_pipeline.cli.options import DEFAULT_STUDY, JsonOption, StudyOption
from jc_pipeline.cli.scan_options import (
    Asking,
    Caching,
    KeepGoingOption,
    OutputOption,
    ThresholdOption,
    with_option_groups,
)
from jc_pipeline.core.progress import note

POLICY_BROKEN = 3


@with_option_groups
def command(
    old: Annotated[Path, Argument(metavar="OLD", help="The earlier file, or the JSON lines that its scan printed.")],
    new: Annotated[Path, Argument(metavar="NEW", help="The later one.")],
    asking: Asking,
    caching: Caching,
    fail_on: Annotated[
        Literal["none", "new-warning", "any-warning"], Option(help="Exit 3 if NEW has such a warning.")
    ] = "none",
    threshold: ThresholdOption = None,
    keep_going: KeepGoingOption = False,
    output: OutputOption = None,
    output_format: Annotated[
        Literal["jsonl", "markdown"] | None,
        Option("--output-format", "-O", help="The default is markdown on a terminal, else jsonl."),
    ] = None,
    markdown: Annotated[Path | None, Option(metavar="FILE", help="Also write a summary in Markdown.")] = None,
    as_json: JsonOption = False,
    # jevotron wants to be told that a parser's ids are stable. Here they are taken to be.
    parser_ids: Annotated[bool, Option("--parser-ids", hidden=True)] = False,
    study: StudyOption = DEFAULT_STUDY,
) -> None:
    """Show which warnings are new, resolved or still there in a later version of a file. Exits 1 if incomplete."""
    import sys

    from jc_pipeline.scan.job import Job
    from jc_pipeline.scan.output.comparison import compare
    from jc_pipeline.scan.output.formats import destination, write_rows
    from jc_pipeline.scan.output.printed import is_printed
    from jc_pipeline.study.folder import Study

    asks_a_model = old.exists() and new.exists() and not all(file.is_file() and is_printed(file) for file in (old, new))
    opened = Study.open(study) if asks_a_model else Study(study)  # it is made only to keep the answers in
    before, after = (
        Job(opened, asking.settings(file, threshold=threshold, keep_going=keep_going), **vars(caching))
        for file in (old, new)
    )
    inputs = [*before.files, *after.files]
    with destination(output, inputs) as write, destination(markdown, inputs) as write_summary:
        compared = compare(before, after, fail_on)
        if markdown:
            write_summary(compared.markdown())
        if output_format == "markdown" or not (output_format or output or as_json or not sys.stdout.isatty()):
            write(compared.markdown())
        else:
            write_rows([compared.summary, *compared.entries], write, "json" if as_json else "jsonl")
    note(str(compared.summary))
    if not compared.summary.complete:
        raise typer.Exit(1)
    if not compared.summary.passed:
        raise typer.Exit(POLICY_BROKEN)

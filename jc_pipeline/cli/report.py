"""jcp report"""

import os
from enum import StrEnum
from pathlib import Path
from tempfile import mkdtemp
from typing import Annotated

import typer

from jc_pipeline.cli.options import DEFAULT_STUDY, JsonOption, StudyOption, print_json


class FailOn(StrEnum):
    keep = "keep"
    not_proven = "not-proven"


def command(
    study: StudyOption = DEFAULT_STUDY,
    as_json: JsonOption = False,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print Markdown.")] = False,
    redact: Annotated[bool, typer.Option("--redact", help="Leave out all trace text.")] = False,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Write the page here.")] = None,
    fail_on: Annotated[
        FailOn | None, typer.Option(help="Exit 1 if a choice's verdict is keep; with not-proven, if any is not swap.")
    ] = None,
) -> None:
    """Print the verdicts and write report.html. It calls no model and runs none of the study's code."""
    from jc_pipeline.core.errors import JcpError
    from jc_pipeline.core.progress import note
    from jc_pipeline.pipeline.results import catch_up
    from jc_pipeline.report.page import write_report
    from jc_pipeline.report.redaction import without_prompt_names
    from jc_pipeline.report.summary import summarize
    from jc_pipeline.report.text import as_markdown, as_text
    from jc_pipeline.study.folder import Study

    with Study.existing(study).for_reading() as opened, opened.locked():
        catch_up(opened)
        if output is None and not os.access(opened.root, os.W_OK):
            output = Path(mkdtemp(prefix="jcp-report-")) / opened.report.name
        summary, page = summarize(opened, redact), write_report(opened, redact, output)
        summary = without_prompt_names(opened, summary) if redact else summary
    if as_json:
        print_json(summary)
    else:
        typer.echo(as_markdown(summary) if markdown else as_text(summary))
    note(f"\nReport: {page}")
    if fail_on:
        failing = ("keep",) if fail_on is FailOn.keep else ("keep", "not proven")
        if not summary.advice:
            raise JcpError("There is no verdict to check. `jcp run` makes them.")
        if summary.outdated:
            raise JcpError("The verdicts are out of date. `jcp run` makes them again.")
        if failed := [advice for advice in summary.advice if advice.verdict in failing or advice.lowers_score]:
            named = ", ".join(f"{advice.choice_id} ({advice.standing})" for advice in failed)
            raise JcpError(f"These choices fail the check --fail-on {fail_on}: {named}.")

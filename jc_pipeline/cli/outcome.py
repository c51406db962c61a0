"""What the commands that import or test print when they finish."""

import textwrap
from typing import Any

import typer

from jc_pipeline.cli.options import print_json, print_table
from jc_pipeline.core.errors import InputError
from jc_pipeline.core.figures import counted
from jc_pipeline.core.progress import note
from jc_pipeline.report.inventory import inventory
from jc_pipeline.report.summary import summarize
from jc_pipeline.report.text import as_text
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.traces import PROBLEMS
from jc_pipeline.traces.joining.tables import NOTED_PART

_CHOICES_SHOWN = 40
_REVIEW = {True: "approved", False: "rejected", None: "undecided"}


def print_outcome(study: Study, tested: bool, as_json: bool) -> None:
    if not tested and not study.settings.scans:
        print_inventory(study, as_json)
        return
    if as_json:
        print_json(summarize(study))
    else:
        typer.echo(as_text(summarize(study)))
    if tested:
        note(f"\nReport: {study.report}")


def print_inventory(study: Study, as_json: bool) -> None:
    held = inventory(study)
    choices = held["choices"]
    noted = study.tables.read(PROBLEMS, NOTED_PART).to_dicts()  # the import has said these
    problems = [problem for problem in held["first_problems"] if problem not in noted]
    for problem in problems:
        note(str(InputError.at(problem["source"], problem["line"], problem["message"])))
    if held["problems"] > len(problems) + len(noted):
        note(f'{counted(held["problems"], "problem")} in all: `jcp sql "FROM problems"` lists them.')
    if as_json:
        print_json(held)
    else:
        sizes = (counted(held[f"{noun.replace(' ', '_')}s"], noun) for noun in ("trace", "model call", "tool call"))
        print(f"The study holds {', '.join(sizes)} and {counted(len(choices), 'choice')}.")
        if choices:
            print()
            print_table(("Choice", "Cases", "Options", "From", "Review"), map(_row, choices[:_CHOICES_SHOWN]))
    note(_next_step(study, held["steps"], [choice["approved"] for choice in choices]))


def _row(choice: dict[str, Any]) -> tuple[str, ...]:
    options = textwrap.shorten(", ".join(choice["options"]), 60, placeholder=f" ... ({len(choice['options'])})")
    review = _REVIEW[choice["approved"]] + (", may write" if choice["writes"] else "")
    return choice["choice_id"], f"{choice['cases']:,}", options, choice["options_from"] or "", review


def _next_step(study: Study, steps: int, approvals: list[bool | None]) -> str:
    if any(approvals):
        return "\nNext: `jcp run` tests what is approved."
    if approvals:
        return f"\nWaiting for approval. Use `jcp approve` or edit {study.choices_file}, then `jcp run`."
    if steps:
        return f"\nNext: `jcp show` lists the calls, and a choice can be added by hand in {study.choices_file}."
    return "\nNext: `jcp run PATH` with an export of your traces, or `jcp demo`."

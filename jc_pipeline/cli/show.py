"""jcp show"""

from pathlib import Path
from typing import Annotated

import typer

from jc_pipeline.cli.options import DEFAULT_STUDY, JsonOption, StudyOption, print_json, print_table

_LISTED = 200


def command(
    trace: Annotated[
        str | None,
        typer.Argument(
            metavar="TRACE",
            help="A trace's id, the start of one, or a task's id. The default is the first with a choice.",
        ),
    ] = None,
    html: Annotated[bool, typer.Option("--html", help="Write trace.html in the study, and print its path.")] = False,
    out: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", dir_okay=False, help="Write the page here instead.")
    ] = None,
    every: Annotated[
        bool, typer.Option("--all", help="Also print spans that are neither model nor tool calls.")
    ] = False,
    listing: Annotated[bool, typer.Option("--list", help="List the traces.")] = False,
    study: StudyOption = DEFAULT_STUDY,
    as_json: JsonOption = False,
) -> None:
    """Show a trace step by step, with its loops, time, tokens, cost and choices."""
    from jc_pipeline.core.progress import note, printable
    from jc_pipeline.report import trace_text
    from jc_pipeline.report.trace_view import find_trace, trace_list, view_trace
    from jc_pipeline.study.folder import Study

    opened = Study.existing(study)
    traces = trace_list(opened)
    if listing:
        if as_json:
            print_json(traces.to_dicts())
            return
        print_table(
            ("Trace", "Task", "Started", "Steps", "Model calls", "At choices", "Errors"), traces.head(_LISTED).rows()
        )
        if len(traces) > _LISTED:
            note(f"The first {_LISTED} of {len(traces):,}. --json lists them all.")
        return

    view = view_trace(opened, find_trace(opened, traces, trace))
    if html or out:
        from jc_pipeline.report.trace_page import trace_page_file, write_trace_page

        page = out or trace_page_file(opened)
        write_trace_page(opened, view, page, traces)
        if as_json:
            print_json({"trace_id": view.trace_id, "page": page})
        else:
            print(page)
    elif as_json:
        print_json(view)
    else:
        task = f" (task {view.task_id})" if view.task_id != view.trace_id else ""
        print(printable(f"Trace {view.trace_id}{task}: {trace_text.headline(view)}."))
        if view.loops:
            print(printable(f"Loops: {trace_text.loop_line(view)}"))
        print()
        rows = list(trace_text.step_rows(view, every))
        print_table(trace_text.HEADINGS, rows)
        if any(step.choices for step in view.steps):
            print(f"\n{trace_text.CHOICE_MARK} marks a choice. `jcp approve` reviews them; --html shows the payloads.")
        if len(rows) < len(view.steps):
            note(f"--all adds {len(view.steps) - len(rows):,} other spans.")
    runs = len(traces.filter(task_id=view.task_id)) if trace not in (None, view.trace_id) else 1
    if (trace is None and len(traces) > 1) or runs > 1:
        note(f"This is one of {runs if trace else len(traces):,} traces. `jcp show --list` lists them.")

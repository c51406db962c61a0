"""jcp review"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

from jc_pipeline.cli.options import DEFAULT_STUDY, JsonOption, StudyOption, print_json
from jc_pipeline.core.errors import InputError
from jc_pipeline.core.progress import note

if TYPE_CHECKING:
    from jc_pipeline.scan.review.queue import Item
    from jc_pipeline.study.folder import Study

ScanOption = Annotated[str | None, Option(metavar="NAME", help="Only this scan. Its name is by default its file's.")]
WarningsOption = Annotated[bool, Option("--warnings-only/--all-fields", help="Which fields are in the queue.")]
MOST_IN_A_SITTING = 10_000  # entries of each scan
UNREVIEWED_HELP = "Whether to leave out settled fields. Deferred and changed ones are not settled."

command = typer.Typer(invoke_without_command=True, rich_markup_mode=None)


def _open(context: typer.Context, study: Path, adds: bool = False) -> "Study":
    """--study may stand before or after the subcommand."""
    from jc_pipeline.study.folder import Study

    source = context.get_parameter_source("study")
    return (Study.open if adds else Study.existing)(study if source and source.name == "COMMANDLINE" else context.obj)


def _queue(
    study: "Study", scan: str | None, warnings_only: bool, unreviewed: bool, most_entries: int | None = None
) -> Iterator["Item"]:
    from jc_pipeline.scan.review.queue import queue_of, scans_in

    for row in scans_in(study, scan):
        items = queue_of(study, row["scan"], warnings_only=warnings_only, most_entries=most_entries)
        yield from (item for item in items if item.is_open or not unreviewed)


def _write_page(study: "Study") -> Path:
    from jc_pipeline.report.queue import write_queue

    return write_queue(study)


@command.callback()
def review(context: typer.Context, scan: ScanOption = None, study: StudyOption = DEFAULT_STUDY) -> None:
    """Rule on a scan's doubtful fields. With no subcommand, go through them by keyboard."""
    context.obj = study
    if context.invoked_subcommand is None:
        start(context, scan, study=study)
    else:
        context.default_map = {context.invoked_subcommand: {"scan": scan}}


@command.command()
def start(
    context: typer.Context,
    scan: ScanOption = None,
    warnings_only: WarningsOption = True,
    unreviewed: Annotated[bool, Option("--unreviewed/--reviewed-too", help=UNREVIEWED_HELP)] = True,
    study: StudyOption = DEFAULT_STUDY,
) -> None:
    """Go through the queue by keyboard. Each ruling is saved at once."""
    from jc_pipeline.scan.review.terminal import review

    opened = _open(context, study)
    queued = _queue(opened, scan, warnings_only, unreviewed, MOST_IN_A_SITTING)
    items = sorted(queued, key=lambda item: item.status == "deferred")
    made = 0
    for ruling in review(opened, items):
        made += 1
        if not sys.stdout.isatty():
            print_json(ruling)
    still_open = sum(item.is_open for item in items)
    more = " or more" if len(items) >= MOST_IN_A_SITTING else ""
    note(f"Rulings saved: {made:,}. Still open: {still_open:,}{more}. See {_write_page(opened)}")


@command.command("list")
def list_(
    context: typer.Context,
    scan: ScanOption = None,
    warnings_only: WarningsOption = True,
    unreviewed: Annotated[bool, Option("--unreviewed/--reviewed-too", help=UNREVIEWED_HELP)] = False,
    as_json: JsonOption = False,
    study: StudyOption = DEFAULT_STUDY,
) -> None:
    """Print the queue as JSON lines, highest score first."""
    from jc_pipeline.scan.output.formats import destination, write_rows

    with destination(None) as write:
        write_rows(
            _queue(_open(context, study), scan, warnings_only, unreviewed), write, "json" if as_json else "jsonl"
        )


@command.command()
def decide(
    context: typer.Context,
    entry_id: Annotated[str, Argument(metavar="ENTRY", help="The entry's id.")],
    field: Annotated[str, Argument(metavar="FIELD", help="A column or JSON Pointer.")],
    decision: Annotated[
        Literal["confirmed-error", "valid-exception", "deferred"], Argument(metavar="RULING", help="What you decide.")
    ],
    note: Annotated[str, Option(metavar="TEXT", help="The reason.")] = "",
    request_hash: Annotated[str | None, Option(help="Refuse unless the entry still has this request_hash.")] = None,
    scan: ScanOption = None,
    study: StudyOption = DEFAULT_STUDY,
) -> None:
    """Rule on one field, and print the ruling."""
    from jc_pipeline.scan.review.queue import find_item, rule_on

    opened = _open(context, study)
    item = find_item(opened, entry_id, field, scan)
    if request_hash not in (None, item.request_hash):
        raise InputError("The entry or its question has changed since that hash. Look at it again: `jcp review list`.")
    print_json(rule_on(opened, item, decision, note))
    _write_page(opened)


@command.command()
def export(context: typer.Context, as_json: JsonOption = False, study: StudyOption = DEFAULT_STUDY) -> None:
    """Print every ruling as JSON lines, oldest first."""
    from jc_pipeline.scan.output.formats import destination, write_rows
    from jc_pipeline.scan.review.rulings import all_rulings

    with destination(None) as write:
        write_rows(all_rulings(_open(context, study)), write, "json" if as_json else "jsonl")


@command.command()
def exemplars(
    context: typer.Context,
    decision: Annotated[
        list[int] | None, Option(metavar="ID", help="A ruling to use; repeatable. The default is all that stand.")
    ] = None,
    normal_label: Annotated[str | None, Option(help="The label of a valid field. The default is the scan's.")] = None,
    anomaly_label: Annotated[
        str | None, Option(help="The label of a confirmed error. The default is the scan's.")
    ] = None,
    scan: ScanOption = None,
    study: StudyOption = DEFAULT_STUDY,
) -> None:
    """Print rulings as a file for --exemplars."""
    from jc_pipeline.scan.output.formats import destination, write_rows
    from jc_pipeline.scan.review.queue import scans_in
    from jc_pipeline.scan.review.rulings import all_rulings, exemplars_from

    opened = _open(context, study)
    labels = {
        row["scan"]: (normal_label or row["normal_label"], anomaly_label or row["anomaly_label"])
        for row in scans_in(opened, scan)
    }
    rulings = [ruling for ruling in all_rulings(opened) if ruling.scan in labels]
    with destination(None) as write:
        write_rows(exemplars_from(rulings, decision or [], labels), write, "json")


@command.command("import")
def import_(
    context: typer.Context,
    report: Annotated[Path, Argument(metavar="FILE", help="The JSON lines that a scan printed, here or in jevotron.")],
    anomaly_label: Annotated[str, Option(help="The label that it scored.")] = "ANOMALY",
    study: StudyOption = DEFAULT_STUDY,
) -> None:
    """Queue the results of a scan that ran elsewhere. Calls no model."""
    from jc_pipeline.scan.output.printed import import_results

    opened = _open(context, study, adds=True)
    tally = import_results(opened, report, anomaly_label)
    opened.publish()
    note(f"Entries imported: {tally.entries:,}. With a warning: {tally.warnings:,}. See {_write_page(opened)}")

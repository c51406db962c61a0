"""jcp scan"""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Option

from jc_pipeline.cli.options import DEFAULT_STUDY, JsonOption, StudyOption, print_json
from jc_pipeline.cli.scan_options import (
    Asking,
    Caching,
    FileArgument,
    KeepGoingOption,
    OutputOption,
    ThresholdOption,
    with_option_groups,
)
from jc_pipeline.core.progress import note

if TYPE_CHECKING:
    from jc_pipeline.scan.output.views import View
    from jc_pipeline.study.folder import Study


@dataclass
class Showing:
    output: OutputOption = None
    output_format: Annotated[
        Literal["jsonl", "csv", "yaml", "json", "text"] | None,
        Option("--output-format", "-O", help="Default: csv or yaml as --output ends, text on a terminal, else jsonl."),
    ] = None
    as_json: JsonOption = False
    rows: Annotated[Literal["entries", "fields"], Option(help="What a row of the output is.")] = "entries"
    threshold: ThresholdOption = None
    warnings_only: Annotated[bool, Option("--warnings-only", "-w", help="Print only rows with a warning.")] = False
    anomalies_only: Annotated[
        bool, Option("--anomalies-only", "-a", help="Print only rows with a field that got the anomaly label.")
    ] = False
    where: Annotated[
        str | None,
        Option(metavar="SQL", help="Print only rows that match, such as \"score > 0.8 AND field = '/city'\"."),
    ] = None
    sort_score: Annotated[bool, Option("--sort-score", help="Print the highest score first.")] = False
    sort_confidence: Annotated[bool, Option("--sort-confidence", "-s", help="Print the surest first.")] = False
    order_by: Annotated[str | None, Option(metavar="SQL", help='An order, such as "score DESC, id".')] = None

    @property
    def form(self) -> str:
        if self.output_format or self.as_json:
            return self.output_format or "json"
        if self.output is None:
            return "text" if sys.stdout.isatty() else "jsonl"
        return {".csv": "csv", ".yaml": "yaml", ".yml": "yaml"}.get(self.output.suffix.lower(), "jsonl")

    def view(self) -> "View":
        from jc_pipeline.scan.output.views import View

        unfiltered_text = self.form == "text" and not (self.anomalies_only or self.where)
        filters = self.warnings_only or unfiltered_text, self.anomalies_only, self.where
        view = View(self.rows == "fields", *filters, self.order_by, self.sort_score, self.sort_confidence)
        view.check()
        return view


@dataclass
class Escalating:
    cheap: Annotated[
        str | None,
        Option(metavar="M", help="Test this model against --model on a sample. If proven, use it where it is sure."),
    ] = None
    sample: Annotated[int | None, Option(min=1, metavar="N", help="Entries in that sample. The default is 1,000.")] = (
        None
    )
    budget: Annotated[
        float | None, Option(help="The share of its fields that may differ from --model's. The default is the study's.")
    ] = None
    miss_budget: Annotated[
        float | None, Option(help="The share of --model's warnings that it may miss. The default is 0.1.")
    ] = None


def _refreshed_copies(study: "Study", scan: str) -> Path:
    from jc_pipeline.scan.findings import QUEUE_PAGE, lags_behind

    if lags_behind(study.database, study, scan):
        study.publish()
    if lags_behind(study.root / QUEUE_PAGE, study, scan):
        from jc_pipeline.report.queue import write_queue

        write_queue(study)
    return study.root / QUEUE_PAGE


@with_option_groups
def command(
    file: FileArgument,
    asking: Asking,
    showing: Showing,
    caching: Caching,
    escalating: Escalating,
    limit: Annotated[
        int | None,
        Option("--limit", "-l", min=1, metavar="N", help="Try the first N entries. A whole scan's queue is kept."),
    ] = None,
    keep_going: KeepGoingOption = False,
    check_batching: Annotated[
        int | None,
        Option(min=1, metavar="N", help="Do not scan: ask about N random entries alone and in batches, and compare."),
    ] = None,
    name: Annotated[str | None, Option(help="The scan's name in the study. The default is the file's name.")] = None,
    save: Annotated[bool, Option(help="Keep the scan in study.yaml, to be run again when the file changes.")] = True,
    study: StudyOption = DEFAULT_STUDY,
) -> None:
    """Check every field of a table, and queue the doubtful ones for review. Exits 1 if any entry was not checked."""
    from jc_pipeline.scan.job import Job
    from jc_pipeline.scan.output.formats import destination
    from jc_pipeline.scan.running import Run
    from jc_pipeline.scan.saved import save_scan
    from jc_pipeline.study.folder import Study

    view = showing.view()
    settings = asking.settings(
        file, limit=limit, keep_going=keep_going, threshold=showing.threshold, **vars(escalating)
    )
    job = Job(Study.open(study), settings, **vars(caching))
    if check_batching:
        from jc_pipeline.scan.asking.batch_check import check_batches

        checked = check_batches(job, check_batching)
        return print_json(checked) if showing.as_json else print(checked)

    run = Run(job, name or file.name)
    with destination(showing.output, job.files) as write:
        view.write(run.results(), job.config.anomaly_label, write, showing.form)
    if run.stopped:
        raise run.stopped
    if save:
        save_scan(run)
    if run.is_recorded:
        note(f"{run.tally} The queue is in {_refreshed_copies(job.study, run.name)}; `jcp review` goes through it.")
    else:
        note(str(run.tally))
    if run.tally.failed:
        note(run.tally.shortfall)
        raise typer.Exit(1)
    return None

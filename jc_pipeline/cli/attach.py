"""jcp attach"""

from pathlib import Path
from typing import Annotated

import typer

from jc_pipeline.cli.options import DEFAULT_STUDY, JsonOption, StudyOption, print_json, print_table
from jc_pipeline.core.figures import counted
from jc_pipeline.core.progress import printable


def command(
    file: Annotated[
        Path,
        typer.Argument(
            metavar="FILE",
            help="CSV or JSON lines with a task_id column, and a score or a truth column. "
            "Columns arm, choice and step_id are optional.",
        ),
    ],
    study: StudyOption = DEFAULT_STUDY,
    task: Annotated[str | None, typer.Option(metavar="COLUMN[,COLUMN]", help="Where the task's id is.")] = None,
    score: Annotated[
        list[str] | None,
        typer.Option(metavar="[ARM=]COLUMN", help="Scores from 0 to 1; repeatable. ARM defaults to baseline."),
    ] = None,
    truth: Annotated[
        list[str] | None, typer.Option(metavar="[CHOICE=]COLUMN", help="Right answers to a choice; repeatable.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Attach task scores or right answers to a study. They outlast later imports."""
    from jc_pipeline.harness.comparing.attaching import attach
    from jc_pipeline.live.measuring import measure_trials
    from jc_pipeline.pipeline.results import staying_outdated, upgrade, write_results
    from jc_pipeline.report.live import live_findings, live_trials, live_warnings
    from jc_pipeline.study.folder import Study
    from jc_pipeline.study.schemas.runs import COMPARISONS

    opened = Study.open(study)
    with opened.locked():
        upgrade(opened)
        measure_trials(opened)  # so that its tasks are known
        with staying_outdated(opened):
            attached = attach(opened, file, task, score or [], truth or [])
            write_results(opened)
        opened.publish()
    compared = opened.tables.read(COMPARISONS).filter(mode="attached", metric="score").to_dicts()
    live = live_trials(opened)
    if as_json:
        print_json({**vars(attached), "comparisons": compared, "live": live})
        return
    added = counted(attached.scores, "score"), counted(attached.truths, "truth")
    print("Attached {} and {}. `jcp run` brings the report up to date.".format(*added))
    for line in (*live_findings(live), *live_warnings(live)):
        print(printable(line))
    if compared:
        print_table(
            ("Arm", "Tasks", "Baseline", "Score", "Difference", "Better", "Worse", "Verdict"),
            (
                (
                    *(row["arm"], f"{row['tasks']:,}", f"{row['baseline']:.2%}", f"{row['value']:.2%}"),
                    f"{row['difference']:+.2%} ({row['low']:+.2%} to {row['high']:+.2%})",
                    *(f"{row['higher']:,}", f"{row['lower']:,}"),
                    row["verdict"] + (f" (about {row['more_tasks']:,} more tasks)" if row["more_tasks"] else ""),
                )
                for row in compared
            ),
        )

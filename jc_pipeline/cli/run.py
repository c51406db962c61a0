"""jcp run"""

from pathlib import Path
from typing import Annotated

import typer

from jc_pipeline.cli.import_ import SampleOption, SinceOption, UntilOption
from jc_pipeline.cli.options import (
    DEFAULT_STUDY,
    ActionsOption,
    BudgetOption,
    CandidatesOption,
    JsonOption,
    StudyOption,
)


def command(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(metavar="PATH", help="Exports, projects, decision records or an experiment.yaml; - is stdin."),
    ] = None,
    study: StudyOption = DEFAULT_STUDY,
    since: SinceOption = None,
    until: UntilOption = None,
    sample: SampleOption = None,
    approve: Annotated[list[str] | None, typer.Option(metavar="all|ID", help="Approve choices; repeatable.")] = None,
    candidate: CandidatesOption = None,
    budget: BudgetOption = None,
    max_cost: Annotated[float | None, typer.Option(help="USD that the study may spend in all. It is saved.")] = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Test a random sample of this many tasks.")] = None,
    task: Annotated[list[str] | None, typer.Option(metavar="ID", help="Redo just this task; repeatable.")] = None,
    actions: ActionsOption = None,
    verify: Annotated[bool, typer.Option("--verify", help="Run the policy on tasks not used to choose it.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Import, then test what is approved, up to the report."""
    from jc_pipeline.cli.outcome import print_outcome
    from jc_pipeline.pipeline.intake import pull_projects
    from jc_pipeline.pipeline.launch import run_study
    from jc_pipeline.pipeline.setup import configure
    from jc_pipeline.study.folder import Study

    opened = Study.open(study)
    exports = configure(opened, paths or [], candidate or [], actions, budget=budget, max_cost=max_cost)
    opened.trust()
    exports = pull_projects(opened, exports, since=since, until=until, sample=sample)
    tested = run_study(opened, exports, approve=approve or [], tasks=task or [], limit=limit, verify=verify)
    print_outcome(opened, tested, as_json)

"""jcp suite"""

from typing import Annotated

import typer

from jc_pipeline.cli.options import (
    DEFAULT_STUDY,
    ActionsOption,
    BudgetOption,
    CandidatesOption,
    JsonOption,
    StudyOption,
    StuntdoubleOption,
    print_json,
)
from jc_pipeline.cli.replay import candidates_to_ask

command = typer.Typer(
    no_args_is_help=True, help="Test on JevBench, Kev, SemIf and stuntdouble suites, and jev-by-example folders."
)

_PATHS_HELP = "Suite files or jev-by-example folders. The format is told from the content."
SampleOption = Annotated[int | None, typer.Option(min=1, help="Add only this many tasks of each, drawn at random.")]


@command.command("import")
def import_(
    paths: Annotated[list[str], typer.Argument(metavar="PATH", help=_PATHS_HELP)],
    sample: SampleOption = None,
    study: StudyOption = DEFAULT_STUDY,
    as_json: JsonOption = False,
) -> None:
    """Add a suite's items to the study as cases. Calls no model."""
    from jc_pipeline.core.figures import counted
    from jc_pipeline.core.progress import note
    from jc_pipeline.shadow.suites.loading import import_suites
    from jc_pipeline.study.folder import Study

    opened = Study.open(study)
    with opened.locked():
        held = import_suites(opened, paths, sample)
        opened.publish()
    if as_json:
        print_json(held)
    else:
        sizes = counted(held.requests, "item"), counted(held.tasks, "task"), counted(held.choices, "distinct question")
        print("The study holds {} in {}, with {}.".format(*sizes))
    note("Next: `jcp suite run --baseline NAME=URL --candidate NAME=URL`.")


@command.command()
def run(
    paths: Annotated[list[str] | None, typer.Argument(metavar="PATH", help=_PATHS_HELP)] = None,
    baseline: Annotated[
        str | None,
        typer.Option(
            "--baseline",
            "--star",
            metavar="NAME=URL[,MODEL]",
            help="The model that decides today. Without one, here or in study.yaml, the labels are the reference.",
        ),
    ] = None,
    candidate: CandidatesOption = None,
    actions: ActionsOption = None,
    budget: BudgetOption = None,
    sample: SampleOption = None,
    config: StuntdoubleOption = None,
    study: StudyOption = DEFAULT_STUDY,
    as_json: JsonOption = False,
) -> None:
    """Ask the baseline and the candidates about the study's suites, up to the report."""
    from jc_pipeline.cli.outcome import print_outcome
    from jc_pipeline.pipeline.launch import run_study
    from jc_pipeline.shadow.suites.baseline import ask_baseline, suite_baseline
    from jc_pipeline.shadow.suites.loading import import_suites
    from jc_pipeline.study.folder import Study

    opened = Study.open(study)
    with opened.locked():
        import_suites(opened, paths or [], sample)
        names = candidates_to_ask(opened, candidate or [], config, actions, budget)
        if main_model := suite_baseline(opened, baseline, config):
            ask_baseline(opened, *main_model)
    print_outcome(opened, run_study(opened, candidates=names), as_json)

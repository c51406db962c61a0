"""jcp replay"""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from jc_pipeline.cli.options import (
    DEFAULT_STUDY,
    ActionsOption,
    BudgetOption,
    CandidatesOption,
    JsonOption,
    StudyOption,
    StuntdoubleOption,
)

if TYPE_CHECKING:
    from jc_pipeline.study.folder import Study


def command(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(metavar="PATH", help="Record files, ours or stuntdouble's, to add first."),
    ] = None,
    candidate: CandidatesOption = None,
    actions: ActionsOption = None,
    budget: BudgetOption = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Replay a random sample of this many tasks.")] = None,
    config: StuntdoubleOption = None,
    study: StudyOption = DEFAULT_STUDY,
    as_json: JsonOption = False,
) -> None:
    """Put recorded traffic to new candidates or checkpoints. The upstream is not called, and a stopped run resumes."""
    from jc_pipeline.cli.outcome import print_outcome
    from jc_pipeline.pipeline.launch import run_study
    from jc_pipeline.shadow.importing import import_for_replay
    from jc_pipeline.study.folder import Study

    opened = Study.open(study) if paths else Study.existing(study)
    with opened.locked():
        import_for_replay(opened, paths or [])
    names = candidates_to_ask(opened, candidate or [], config, actions, budget)
    print_outcome(opened, run_study(opened, candidates=names, limit=limit), as_json)


def candidates_to_ask(
    study: "Study", flags: Sequence[str], config: Path | None, actions: Path | None, budget: float | None
) -> list[str]:
    """Save the options. Return the candidates that they name, or else all of the study's."""
    from jc_pipeline.models.naming import ModelName
    from jc_pipeline.pipeline.setup import configure
    from jc_pipeline.shadow.stuntdouble.config import Stuntdouble

    names = [ModelName.parse(flag).name for flag in flags]
    if config:
        stuntdouble = Stuntdouble(config)
        stuntdouble.save(study)
        names = names or list(stuntdouble.doubles)
    configure(study, [], flags, actions, budget=budget, max_cost=None)
    return names or list(study.settings.tested)

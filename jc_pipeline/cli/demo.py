"""jcp demo"""

from typing import Annotated

import typer

from jc_pipeline.cli.options import DEFAULT_STUDY, JsonOption, StudyOption


def command(
    study: StudyOption = DEFAULT_STUDY,
    harness: Annotated[
        bool, typer.Option("--harness", help="Also run the agent as a harness, on stand-in models.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Run the whole job on two synthetic agents: no key, server or download."""
    from jc_pipeline.cli.outcome import print_outcome
    from jc_pipeline.demo.harness.setup import set_up_harness_demo
    from jc_pipeline.demo.setup import set_up_demo
    from jc_pipeline.pipeline.launch import run_study
    from jc_pipeline.study.folder import Study

    opened = Study.open(study)
    set_up_demo(opened)
    if harness:
        set_up_harness_demo(opened)
    print_outcome(opened, run_study(opened, approve=["all"]), as_json)

"""A study's work by the two ways other than `jcp run`: as Python calls, and behind `jcp ui`.

python -m jc_pipeline_tests.benchmarks.interfaces STUDY [demo]
"""

import subprocess
import sys
from contextlib import contextmanager

QUIET = {"stderr": subprocess.DEVNULL}
AS_PYTHON_CALLS = (sys.executable, "-m", __spec__.name)


@contextmanager
def served(jcp, environment=None):
    """`jcp ui`, from when it serves the graph."""
    from jc_pipeline_tests.commands import free_port, wait_until
    from jc_pipeline_tests.pipeline.served import graphql

    port = free_port()
    server = jcp.start("ui", "--port", port, env=environment, stdout=subprocess.DEVNULL, **QUIET)
    try:
        wait_until(lambda: (graphql(port, "{assetNodes{id}}") or {}).get("assetNodes"), interval=0.25)
        yield
    finally:
        server.terminate()
        server.wait()


def main(root, demo=None):
    from jc_pipeline.choices.cases import build_cases
    from jc_pipeline.choices.review.reviewed import set_approval
    from jc_pipeline.pipeline.intake import find_choices, import_traces, pull_sources
    from jc_pipeline.pipeline.results import write_results
    from jc_pipeline.report.page import write_report
    from jc_pipeline.study.folder import Study
    from jc_pipeline.trials import testing
    from jc_pipeline.trials.baseline import run_baseline
    from jc_pipeline.trials.students.fitting import fit_students
    from jc_pipeline.trials.students.gates import fit_gates
    from jc_pipeline.trials.whole_call import run_whole_call

    study = Study.open(root)
    if demo:
        from jc_pipeline.demo.setup import set_up_demo

        set_up_demo(study)
    pull_sources(study)
    import_traces(study, [])
    find_choices(study)
    set_approval(study, ["all"], True)
    for stage in (build_cases, fit_students, run_baseline, testing.test_candidates):
        stage(study)
    run_whole_call(study, "student")
    for stage in (fit_gates, write_results, write_report):
        stage(study)
    study.publish()


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Small harnesses and studies, and the pipeline's steps as plain calls, which spares the start of Dagster."""

import textwrap

from jc_pipeline.choices.cases import build_cases
from jc_pipeline.choices.detect.detection import detect_choices
from jc_pipeline.choices.review.reviewed import set_approval
from jc_pipeline.harness.comparing.comparisons import compare_arms
from jc_pipeline.harness.running import run_arms, run_student_arms
from jc_pipeline.study.folder import Study
from jc_pipeline.traces.importing import import_exports
from jc_pipeline.trials.baseline import run_baseline
from jc_pipeline.trials.testing import test_candidates as ask_candidates
from jc_pipeline.trials.whole_call import run_whole_call
from jc_pipeline.verdicts.engine import compute_verdicts
from jc_pipeline_tests.rows import row, write_lines


def configure(study, **settings):
    with study.editing_settings() as document:
        document.update(settings)


def harness_study(folder, code, tasks, main, small=None, **harness):
    study = Study.open(folder / "study")
    (study.root / "agent.py").write_text(textwrap.dedent(code))
    write_lines(study.root / "tasks.jsonl", tasks)
    candidates = (
        {"small": {"api": "chat", "url": small.url, "model": "small", "price_in": 1, "price_out": 1}} if small else {}
    )
    llm = {"api": "chat", "url": main.url, "model": "main", "price_in": 10, "price_out": 10, "retries": 0}
    configure(study, candidates=candidates, harness={"path": "agent.py", "llm": llm, **harness})
    return study


def imported(study, *paths, approve=()):
    import_exports(study, paths)
    detect_choices(study)
    set_approval(study, approve, True)
    build_cases(study)


def run_all(study):
    run_baseline(study)
    run_arms(study)
    run_student_arms(study)
    ask_candidates(study)
    for name in study.settings.tested:
        run_whole_call(study, name)
    compute_verdicts(study)
    compare_arms(study)


def notes_on(study, arm):
    return " ".join(row(study, "arms", arm=arm)["notes"])

"""Quality against the margin, from a harness to the table."""

import pytest

from jc_pipeline.harness.options import QUESTION_IN_STATE
from jc_pipeline_tests.harness.harnesses import configure, harness_study, notes_on, run_all
from jc_pipeline_tests.rows import row, rows
from jc_pipeline_tests.stub_server import Stub

ECHO = """
def run(task, ctx):
    options = task.get("options", ["a", "b"])
    return ctx.decide.choice("pick", task["text"], task.get("asked", "Which?"), options).selected
"""


def compared(tmp_path, tasks, **harness):
    with Stub(lambda *_: "a") as main, Stub(lambda *_: "a") as small:
        study = harness_study(tmp_path, ECHO, tasks, main, small, **harness)
        run_all(study)
    return study


@pytest.mark.parametrize(
    ("count", "distinct", "verdict"), [(20, 20, "not proven"), (400, 400, "safe"), (200, 10, "not proven")]
)
def test_ties_prove_safety_only_on_enough_different_tasks(tmp_path, count, distinct, verdict):
    study = compared(tmp_path, [{"text": f"text {number % distinct}", "expected": "a"} for number in range(count)])
    score = row(study, "comparisons", metric="score")
    assert (score["verdict"], score["tasks"], score["difference"]) == (verdict, distinct, 0)
    assert bool(score["more_tasks"]) == (verdict == "not proven")
    calls = row(study, "comparisons", metric="main_calls")
    assert (calls["baseline"], calls["value"], calls["verdict"]) == (1, 0, None)
    assert len(rows(study, "comparisons")) == 6


def test_matching_a_baseline_that_always_fails_is_not_safe(tmp_path):
    study = compared(tmp_path, [{"text": f"text {number}", "expected": "c"} for number in range(100)])
    assert row(study, "comparisons", metric="score")["verdict"] == "not proven"
    assert "scores next to nothing" in notes_on(study, "small")


def test_unscored_tasks_with_wording_and_options_of_their_own(tmp_path):
    study = compared(tmp_path, [{"text": "same", "asked": f"Is it {name}?", "options": ["a", name]} for name in "bc"])
    assert not rows(study, "comparisons", metric="score") and "Quality was not compared" in notes_on(study, "small")
    assert (row(study, "choices")["question"], row(study, "choices")["options"]) == (QUESTION_IN_STATE, ["a", "b", "c"])
    assert [(case["state"], case["options"]) for case in rows(study, "cases")] == [
        ('{"question":"Is it b?","input":"same"}', ["a", "b"]),
        ('{"question":"Is it c?","input":"same"}', ["a", "c"]),
    ]
    assert row(study, "verdicts")["cases"] == 2


def test_a_student_runs_only_on_tasks_that_it_did_not_learn_from(tmp_path):
    tasks = [
        {"text": f"{'apple' if n % 2 else 'berry'} number {n}", "expected": "a" if n % 2 else "b"} for n in range(60)
    ]
    with Stub(lambda state, _: state[0]) as main:
        study = harness_study(tmp_path, ECHO, tasks, main)
        configure(study, candidates={"student": {"api": "student", "encoder": "none"}})
        run_all(study)
    runs = rows(study, "runs", arm="student")
    assert {run["task_id"] for run in runs} == {split["task_id"] for split in rows(study, "splits", side="test")}
    assert {run["score"] for run in runs} == {1} and sum(run["routed"] for run in runs) > len(runs) / 2
    assert "at another time than the baseline" in notes_on(study, "student")

"""jcp attach"""

import json

import pytest

from jc_pipeline.core.errors import InputError
from jc_pipeline.harness.comparing.attaching import attach
from jc_pipeline.study.folder import Study
from jc_pipeline.trials.baseline import run_baseline
from jc_pipeline_tests.harness.harnesses import imported
from jc_pipeline_tests.rows import row, rows, write_lines
from jc_pipeline_tests.trials.logs import support_log


@pytest.fixture(scope="module")
def logged(tmp_path_factory):
    folder = tmp_path_factory.mktemp("attach")
    study = Study.open(folder / "study")
    imported(study, write_lines(folder / "calls.jsonl", support_log(range(20))), approve=["all"])
    return study


def attach_text(study, path, text, task=None, scores=(), truths=()):
    path.write_bytes(text.encode())
    return attach(study, path, task, scores, truths)


def test_mixtral_is_worse_than_gpt4_on_mmlu(jcp, samples):
    flags = "--score", "baseline=gpt4_1106_correct", "--score", "mixtral=mixtral_8x7b_correct"
    done = jcp("attach", samples / "suites/mmlu-mixtral-vs-gpt4.csv", *flags, "--json")
    (found,) = json.loads(done.stdout)["comparisons"]
    assert (found["verdict"], found["tasks"], found["higher"], found["lower"]) == ("worse", 8473, 435, 1470)
    assert found["low"] < found["difference"] < found["high"] < -0.05
    totals = jcp.sql("SELECT arm, sum(score) AS right FROM runs GROUP BY 1 ORDER BY 1")
    assert totals == [{"arm": "baseline", "right": 6935}, {"arm": "mixtral", "right": 5900}]


def test_scores_and_truths_outlast_an_import(logged, tmp_path):
    records = [{"taskId": "task-1", "score": True, "truth": {"route": "Billing", "urgent": False}}]
    attached = attach(logged, write_lines(tmp_path / "graded.jsonl", records), None, (), ())
    assert (attached.scores, attached.truths) == (1, 2)
    imported(logged, write_lines(tmp_path / "more.jsonl", support_log(range(20, 24))))
    run_baseline(logged)
    assert row(logged, "runs", task_id="task-1")["score"] == 1
    assert sorted(case["truth"] for case in rows(logged, "cases") if case["truth"]) == ["billing", "false"]


@pytest.mark.parametrize(
    "text",
    [
        "task_id,score\ntask-2,0.5\ntask-3,0\ntask-4,\n",
        "\ufeffWeekly grades;\r\n\r\nTask ID;SCORE\r\n task-2 ;0,5\r\ntask-3;FALSE\r\ntask-4;N/A\r\n;\r\n",
        "id\tscore\ntask-2\t100%\ntask-2\tfail\ntask-3\t0%\n",
    ],
)
def test_scores_as_people_save_them(logged, tmp_path, text):
    attach_text(logged, tmp_path / "reset.csv", "task_id,score\ntask-2,1\ntask-3,1\n")
    assert attach_text(logged, tmp_path / "grades.csv", text).scores == 2
    assert [row(logged, "runs", task_id=f"task-{number}")["score"] for number in (2, 3, 4)] == [0.5, 0, None]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("task_id,score\ntask-5,1\ntask-6,4\n", "line 3: '4' is not a score"),
        ("task_id,grade\ntask-5,1\n", "no score or truth column"),
        ("ticket,score\ntask-5,1\n", "no task_id column"),
        ("task_id,score\n5,1\n", "Its tasks have ids like task-0"),
        ("task_id,truth\ntask-5,billing\n", "line 2: it is not clear which choice"),
        ("task_id,site,truth\ntask-5,route,billing\ntask-5,route,shipping\n", "line 3: an earlier row"),
    ],
)
def test_a_bad_file_attaches_nothing(logged, tmp_path, text, message):
    before = rows(logged, "attached_scores"), rows(logged, "attached_truths")
    with pytest.raises(InputError, match=message):
        attach_text(logged, tmp_path / "bad.csv", text)
    assert (rows(logged, "attached_scores"), rows(logged, "attached_truths")) == before


def test_scores_that_cannot_be_paired_are_pointed_out(study, tmp_path, capsys):
    attach_text(study, tmp_path / "arms.csv", "task_id,arm,score\na,Baseline,1\nb,baseline,1\na,small,1\nc,other,1\n")
    printed = capsys.readouterr().err
    assert "small has no score for 1 of the baseline's tasks" in printed and "other is not compared" in printed

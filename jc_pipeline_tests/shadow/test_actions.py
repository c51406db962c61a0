"""The app's own decide(state, answers), run on both sets of answers."""

import shutil

import pytest

from jc_pipeline.core.errors import InputError
from jc_pipeline.pipeline.forgetting import forget
from jc_pipeline.shadow.actions import use_actions
from jc_pipeline_tests.rows import rows, write_lines
from jc_pipeline_tests.shadow.recorded import judge, record, team, urgent

needs_node = pytest.mark.skipif(not shutil.which("node"), reason="Node.js is not installed")

PYTHON = """
def decide(state, answers):
    print("the app's own logging")
    ticket = state.pop("ticket")
    if answers["urgent"].noul == 0.5:
        raise ValueError(f"undecided on {ticket}")
    while answers["urgent"]["noul"] == 0.6:
        pass
    return {"action": "retry" if answers["urgent"]["noul"] >= 0.9 else "reconcile", "reason": str(answers), "tries": 1}
"""
JAVASCRIPT = """
export async function decide(state, answers) {
  console.log("the app's own logging");
  if (answers.urgent.noul === 0.5) throw new Error(`undecided on ${state.ticket}`);
  while (answers.urgent.noul === 0.6);
  return { tries: 1, action: answers.urgent.noul >= 0.9 ? "retry" : "reconcile", reason: JSON.stringify(answers) };
}
"""


def acting(study, name, code):
    (study.root / name).write_text(code)
    use_actions(study, study.root / name)


def differs(study):
    return {
        row["case_id"].partition("-")[0] + row["choice_id"][0]: row["differs"]
        for row in rows(study, "answers", model="kev")
    }


@pytest.mark.parametrize(
    ("name", "code"), [("app.py", PYTHON), pytest.param("app.mjs", JAVASCRIPT, marks=needs_node)], ids=["py", "js"]
)
def test_changed_actions_are_listed_and_blamed_on_the_answer_that_changed_them(study, tmp_path, name, code):
    acting(study, name, code)
    with study.editing_settings() as document:
        document["shadow"]["action_timeout_s"] = 2
    star = {"team": team(0.9), "urgent": urgent(0.8)}
    doubles = [(0.1, 0.3), (0.9, 0.95), (0.9, 0.5), (0.9, 0.6), (0.9, 0.8)]
    lines = [record(n, star, {"team": team(share), "urgent": urgent(yes)}) for n, (share, yes) in enumerate(doubles)]
    judge(study, write_lines(tmp_path / "day.jsonl", [*lines, record(5, star, "timeout")]))
    found = {row["task_id"]: row for row in rows(study, "actions", model="kev")}
    assert [found[f"r{number}"]["changed"] for number in range(6)] == [False, True, True, True, False, None]
    assert (found["r1"]["reference_action"], found["r1"]["action"]) == ('reconcile {"tries":1}', 'retry {"tries":1}')
    assert found["r2"]["error"].endswith("Error: undecided on 2")
    assert "did not return" in found["r3"]["error"]
    assert {case for case, changed in differs(study).items() if changed} == {"r1u", "r2u", "r3u", "r3t"}
    [served] = rows(study, "traffic", model="kev")
    assert (served["actions"], served["changed_actions"], served["action_agreement"]) == (6, 3, pytest.approx(2 / 6))


def test_the_verdict_bounds_actions_where_the_labels_agree_and_goes_back_without_the_code(study, tmp_path):
    path = write_lines(
        tmp_path / "day.jsonl",
        [
            record(n, {"urgent": urgent(0.8 * (n % 25 > 0))}, {"urgent": urgent(0.95 if n % 25 else 0)})
            for n in range(300)
        ],
    )
    acting(study, "app.py", PYTHON.replace("print", "str"))
    judge(study, path)
    assert [row["verdict"] for row in rows(study, "verdicts", model="kev")] == ["keep"]
    forget(study, ["r1"])
    assert [(row["verdict"], row["cases"]) for row in rows(study, "verdicts", model="kev")] == [("keep", 299)]
    with study.editing_settings() as document:
        del document["shadow"]
    judge(study)
    assert ([row["verdict"] for row in rows(study, "verdicts", model="kev")], rows(study, "actions")) == (["swap"], [])


def test_a_change_that_takes_two_answers_counts_against_both_and_no_view_leaves_the_options(study, tmp_path):
    code = "def decide(s, a):\n    return None if s['ticket'] else a.urgent.noul > 0.5 and a.team.confidence > 0.5"
    acting(study, "app.py", code)
    star = {"team": {**team(0.6), "confidence": 0.2}, "urgent": urgent(0.1)}
    judge(
        study,
        write_lines(
            tmp_path / "d.jsonl", [record(n, star, {"team": team(0.9), "urgent": urgent(0.9)}) for n in (0, 1)]
        ),
    )
    assert differs(study) == {"r0t": True, "r0u": True, "r1t": None, "r1u": None}


def test_the_actions_in_a_stuntdouble_record_count_and_so_does_a_double_that_threw(study, tmp_path):
    retry = {"action": "retry", "details": None}
    lines = [
        record(
            n,
            {"team": team(0.9)},
            {"team": team(0.9)},
            policy={"expected": retry, "star": retry, "doubles": {"kev": own}},
        )
        for n, own in enumerate([retry, {"action": "reconcile"}, {"error": "boom"}])
    ]
    judge(study, write_lines(tmp_path / "suite.jsonl", lines))
    assert differs(study) == {"r0t": False, "r1t": True, "r2t": True}
    assert [row["action_accuracy"] for row in rows(study, "traffic")] == [1, pytest.approx(1 / 3)]


@pytest.mark.parametrize(("code", "cause"), [("def decide(:", "SyntaxError"), ("x = 1", "no decide")])
def test_code_that_cannot_be_loaded_is_bad_input(study, tmp_path, code, cause):
    acting(study, "app.py", code)
    with pytest.raises(InputError, match=cause):
        judge(study, write_lines(tmp_path / "day.jsonl", [record(0, {"team": team(0.9)})]))


def test_a_calls_questions_share_the_time_that_the_candidate_takes(study, tmp_path):
    def logged(number):
        answers = {"team": team(0.9 if number % 2 else 0.1), "urgent": urgent(0.9 if number % 3 else 0.1)}
        line = record(number, answers, answers)
        line["star"]["elapsedMs"], line["doubles"]["kev"]["elapsedMs"] = 100, 60
        return line

    judge(study, write_lines(tmp_path / "day.jsonl", map(logged, range(300))))
    assert sum(row["seconds_per_1000"] for row in rows(study, "verdicts", model="kev")) == pytest.approx(40)

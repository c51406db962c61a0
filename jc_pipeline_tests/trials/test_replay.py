"""The logged baseline, a live one, and candidates replayed against either."""

import pytest

from jc_pipeline.choices.review.reviewed import reviewed_choices, set_approval
from jc_pipeline.demo.export import write_export
from jc_pipeline.harness.comparing.comparisons import compare_arms
from jc_pipeline.policy.verify import prepare_verification, verify_policy
from jc_pipeline.trials.baseline import run_baseline
from jc_pipeline_tests.harness.harnesses import configure, imported, notes_on, run_all
from jc_pipeline_tests.rows import row, rows, write_lines
from jc_pipeline_tests.stub_server import Stub
from jc_pipeline_tests.trials.logs import support_log, topic_of


def at(study, site):
    return [choice.id for choice in reviewed_choices(study).values() if choice.site == site]


def live(stub):
    return {"api": "chat", "url": stub.url, "model": "main", "price_in": 1, "price_out": 1}


@pytest.fixture
def logged(study, tmp_path):
    configure(study, price_in=10, price_out=100)
    imported(study, write_lines(tmp_path / "calls.jsonl", support_log(range(40))))
    imported(study, approve=at(study, "route"))
    return study


def test_a_replayed_candidate_saves_its_calls_and_claims_no_score(logged):
    with Stub(lambda state, _: "billing" if " 1?" in state else topic_of(state)) as small:
        configure(logged, candidates={"small": live(small)})
        run_all(logged)
    before, after = (row(logged, "runs", task_id="task-1", arm=arm) for arm in ("baseline", "small"))
    assert (before["mode"], before["main_calls"], before["input_tokens"], before["duration_ms"]) == (
        "logged",
        3,
        300,
        1500,
    )
    assert (after["mode"], after["main_calls"], after["input_tokens"], after["changed"]) == ("replay", 2, 200, 1)
    assert before["cost_usd"] == pytest.approx(0.006) and 0.004 < after["cost_usd"] < 0.0042 and after["score"] is None
    assert not rows(logged, "comparisons", metric="score") and "This is a replay" in notes_on(logged, "small")
    assert row(logged, "arms", arm="small")["agreement"] == 39 / 40


def test_a_call_log_is_resent_whole_but_for_unapproved_choices(logged):
    def reply(body):
        text = body["messages"][-1]["content"]
        return "billing" if " 1?" in text or " 3?" in text else topic_of(text)

    with Stub(reply=reply, latency=0.002) as main, Stub() as small:
        configure(logged, baseline=live(main), candidates={"small": live(small)})
        run_all(logged)
        sent = [body["messages"] for body in main.bodies if "order" in str(body)]
        expected = [call["messages"] for call in support_log(range(40)) if call["site"] != "urgent"]
        assert sorted(sent, key=str) == sorted(expected, key=str) and main.most_in_flight == 1
        assert not run_baseline(logged)["resent"]
        main.bodies.clear()
        assert run_baseline(logged, ["task-1"], redo=True)["resent"] == str(main.bodies).count("order 1?") == 2

    assert {(each["site"], each["outcome"], each["steps"]) for each in rows(logged, "replays")} == {
        ("route", "resent", 40),
        ("write", "resent", 40),
        ("urgent", "left as logged", 40),
    }
    assert "differs from its own log in 5.0% of 40 at route" in notes_on(logged, "baseline")
    run = row(logged, "runs", task_id="task-1", arm="baseline")
    resent_ms = sum(step["duration_ms"] for step in rows(logged, "run_steps", task_id="task-1"))
    assert (run["mode"], run["main_calls"], run["duration_ms"]) == ("replay", 3, pytest.approx(500 + resent_ms))


def test_nothing_is_sent_once_approval_is_withdrawn(logged):
    set_approval(logged, at(logged, "route"), False)
    with Stub() as main:
        configure(logged, baseline=live(main))
        run_baseline(logged)
    assert main.calls == 0 and {run["mode"] for run in rows(logged, "runs")} == {"logged"}


def test_of_a_run_tree_only_approved_decisions_are_resent(study, tmp_path):
    write_export(tmp_path / "traces.jsonl", tasks=30)
    imported(study, tmp_path / "traces.jsonl")
    imported(study, approve=at(study, "triage"))
    with Stub(reply=lambda _: "flights") as main:
        configure(study, baseline=live(main))
        assert run_baseline(study)["resent"] == 30
    assert all("front desk" in str(body) for body in main.bodies[1:])
    assert "only approved choices" in row(study, "replays", site="write_reply")["reason"]


def test_steps_that_cannot_be_replayed_are_counted_and_explained(study, tmp_path):
    calls = list(support_log(range(20)))
    calls[2]["messages"] = []
    imported(study, write_lines(tmp_path / "calls.jsonl", calls), approve=["all"])
    with Stub() as main:
        configure(study, baseline=live(main))
        run_baseline(study)
    skipped = row(study, "replays", outcome="not replayable")
    assert (skipped["site"], skipped["steps"]) == ("write", 1) and skipped["reason"]


def test_a_policy_is_verified_on_traces_that_came_after_it(study, tmp_path):
    imported(study, write_lines(tmp_path / "first.jsonl", support_log(range(200))))
    imported(study, approve=at(study, "route"))
    with Stub(lambda state, _: "billing" if " 201?" in state else topic_of(state)) as small:
        configure(study, candidates={"small": live(small)})
        run_all(study)
        assert row(study, "comparisons", arm="recommended", metric="main_calls")["difference"] == -1
        prepare_verification(study)
        copy = [call | {"task_id": "copy"} for call in support_log([5])]
        imported(study, write_lines(tmp_path / "later.jsonl", [*support_log(range(200, 210)), *copy]))
        run_all(study)
        verify_policy(study)
    compare_arms(study)
    assert {run["task_id"] for run in rows(study, "runs", arm="policy")} == {f"task-{n}" for n in range(200, 210)}
    assert (row(study, "arms", arm="policy")["coverage"], row(study, "arms", arm="policy")["agreement"]) == (1, 0.9)

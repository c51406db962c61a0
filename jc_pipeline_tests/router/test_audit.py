import json

import pytest

from jc_pipeline import Router
from jc_pipeline.choices.review.reviewed import reviewed_choices
from jc_pipeline.policy.exporting import export_policy
from jc_pipeline.router.audits import forget_audits
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.traces import PROBLEMS, STEPS
from jc_pipeline_tests.student.tickets import request_for, ticket


def serve(router, numbers, drifted=False):
    """After the drift, the main model sends billing tickets to login."""
    decisions = []
    for number in numbers:
        text, team = ticket(number)
        says = "login" if drifted and team == "billing" else team
        decisions.append(router.decide("triage", request=request_for(text), main=says.__str__, task_id=number))
    return decisions


def logged(folder):
    return [json.loads(line) for file in folder.glob("*.jsonl") for line in file.read_text().splitlines()]


def test_drift_switches_routing_off_for_every_process_and_for_good(desk, policy, caplog):
    router, other = (Router(policy, audit_rate=0.2, seed=seed) for seed in range(2))
    serve(router, range(1000, 1300))
    serve(other, range(1300, 1600))
    assert not other.status()["triage"].switched_off
    assert other.status()["triage"].audited > 80

    assert serve(router, range(2000, 2600), drifted=True)[-1].reason == "switched_off"
    assert "is switched off" in caplog.text
    assert serve(other, range(3000, 3060))[-1].reason == "switched_off"
    export_policy(desk, policy)
    assert serve(Router(policy), [1000])[0].reason == "switched_off"


def test_the_log_is_a_fair_sample_that_imports_as_the_same_choice(desk, policy, jcp):
    with Router(policy, audit_rate=0.5, seed=0) as router:
        serve(router, range(1000, 1600))
    lines = logged(policy / "audit")
    assert 260 < len(lines) < 340
    assert 15 < sum("thing" in line["messages"][1]["content"] for line in lines) < 45

    jcp("import", policy / "audit")
    study = Study.open(jcp.study)
    assert set(study.tables.read(STEPS)["task_id"]) == {line["task_id"] for line in lines}
    assert study.tables.count(PROBLEMS) == 0
    assert reviewed_choices(study)["triage"].question == reviewed_choices(desk)["triage"].question

    forget_audits(policy / "audit", {lines[0]["task_id"]})
    assert logged(policy / "audit") == lines[1:]


def test_a_budget_of_all_cases_counts_those_that_were_not_routed(amend):
    router = Router(amend(proof={"budget_of": "all"}), audit_rate=1, log_audits=False)
    assert {each.reason for each in serve(router, range(1000, 1060))} >= {"audit", "low_confidence"}
    assert router.status()["triage"].audited == 60


def test_the_log_can_be_turned_off(policy):
    router = Router(policy, audit_rate=1, log_audits=False)
    serve(router, range(1000, 1010))
    assert router.status()["triage"].audited > 0
    assert logged(policy / "audit") == []


def test_an_unwritable_folder_is_said_once_and_the_audit_still_works(policy, caplog):
    (policy / "audit").write_text("a file in the way")
    router = Router(policy, audit_rate=0.5, seed=0)
    assert serve(router, range(2000, 2300), drifted=True)[-1].reason == "switched_off"
    assert caplog.text.count("The audit cannot use") == 1


def test_by_default_it_starts_high_and_falls_to_the_usual_rate(policy):
    reasons = [each.reason for each in serve(Router(policy, seed=0, log_audits=False), range(1000, 4000))]
    assert reasons[:200].count("audit") / 200 > 0.08
    assert reasons[:600].count("audit") / 600 < 0.1
    assert 0.01 < reasons[1000:].count("audit") / 2000 < 0.03


CHUNK = {"object": "chat.completion.chunk", "choices": [{"delta": {"content": "bil"}}]}


@pytest.mark.parametrize(
    "stream",
    [lambda: iter([CHUNK]), lambda: [CHUNK, CHUNK], lambda: ["bil", "ling"], lambda: b"data: {}", lambda: None],
)
def test_a_streamed_reply_is_left_out_and_left_unread(policy, caplog, stream):
    router = Router(policy, audit_rate=1)
    for number in range(30):
        reply = router.decide("triage", request=request_for(ticket(number)[0]), main=stream, task_id=number).reply
    assert router.status()["triage"][:3] == (False, 0, 0)
    assert caplog.text.count("not a stream") == 1
    assert list(reply or ()) == list(stream() or ())

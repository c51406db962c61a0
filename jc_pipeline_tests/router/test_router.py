import asyncio
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import msgspec
import numpy as np
import pytest
from openai.types.chat import ChatCompletion, ChatCompletionMessage

from jc_pipeline import Router
from jc_pipeline.core.errors import InputError
from jc_pipeline.core.questions import Request
from jc_pipeline_tests.commands import wait_until
from jc_pipeline_tests.stub_server import completion
from jc_pipeline_tests.student.tickets import SYSTEM, request_for, ticket

EASY = "Hello, my invoice looks wrong (ref 17)"


def decide(router, text=EASY, task_id=None, says="login", **given):
    return router.decide("triage", main=lambda: says, task_id=task_id, **given or {"request": request_for(text)})


def test_it_routes_a_sure_answer_and_hands_on_the_rest(policy):
    router = Router(policy, audit_rate=0)
    routed = router.decide("triage", request=request_for(EASY), main=pytest.fail, task_id="a")
    assert (routed.answer, routed.routed, routed.reply, routed.usage.cost_usd) == ("billing", True, None, 0)
    unsure = decide(router, "Hello, my thing looks wrong (ref 17)")
    assert (unsure.answer, unsure.reason, unsure.reply) == ("login", "low_confidence", "login")
    assert unsure.confidence < router.policy.rules["triage"].threshold <= routed.confidence
    assert decide(router, "Где моя посылка?").reason == "held_back"


@pytest.mark.parametrize(
    "request_",
    [
        request_for(EASY)["messages"],
        request_for(EASY) | {"model": "big", "timeout": object()},
        {"system": SYSTEM, "messages": [{"role": "user", "content": [{"type": "text", "text": EASY}]}]},
        {"instructions": SYSTEM, "input": EASY},
    ],
)
def test_a_request_is_read_in_any_dialect(policy, request_):
    router = Router(policy, audit_rate=0)
    assert decide(router, request=request_).confidence == decide(router, state=EASY).confidence > 0.9


@pytest.mark.parametrize(
    ("reply", "option"),
    [
        ("Login.", "login"),
        (completion("delivery"), "delivery"),
        (ChatCompletion.model_validate(completion("delivery")), "delivery"),
        (ChatCompletionMessage(role="assistant", content="login"), "login"),
        ("I cannot tell", None),
        (None, None),
        (object(), None),
    ],
)
def test_the_main_models_reply_is_read_in_any_form(policy, reply, option):
    decision = decide(Router(policy, audit_rate=1), says=reply)
    assert (decision.answer, decision.reply, decision.reason) == (option, reply, "audit")


@pytest.mark.parametrize(
    "given",
    [
        {"request": request_for(EASY, "Send the ticket to a team. Refunds now go to login.")},
        {"request": {"messages": []}},
        {"request": object()},
        {"state": None},
        {"state": object()},
        {"state": "half a pair \ud83d"},
        {"state": EASY, "options": ["billing", "delivery", "login", "sales"]},
        {"state": EASY, "options": ["billing", "login"]},
    ],
)
def test_what_was_not_certified_goes_to_the_main_model(policy, given):
    decision = decide(Router(policy, audit_rate=0.5, seed=1), **given)
    assert (decision.answer, decision.reason) == ("login", "input_changed")


def test_options_may_vary_among_those_that_were_met(amend):
    router = Router(amend(options_vary=True, known_options=("billing", "delivery", "login")), audit_rate=0)
    assert decide(router, state=EASY, options=["login", "billing"]).answer == "billing"
    assert decide(router, state=EASY, options=["sales", "billing"]).reason == "input_changed"


def test_only_the_first_cases_of_a_task_are_routed_whether_or_not_they_were(amend):
    router = Router(amend(cases_per_task=3), audit_rate=0)
    reasons = [decide(router, text, task_id=7).reason for text in (EASY, "Где?", EASY, EASY)]
    assert reasons == ["routed", "held_back", "routed", "task_cap"]
    with ThreadPoolExecutor(4) as threads:
        assert sum(threads.map(lambda _: decide(router, task_id=8).routed, range(40))) == 3


def test_an_option_that_is_never_routed(amend):
    router = Router(amend(never_route=("billing",)), audit_rate=0)
    assert decide(router).reason == "never_route"
    assert decide(router, "Hello, my parcel looks wrong (ref 17)").routed


def test_a_choice_with_no_rule_goes_to_the_main_model(policy):
    decision = Router(policy).decide("other", state="x", main=lambda: True, task_id=None)
    assert (decision.answer, decision.reason) == ("true", "no_rule")


def test_an_altered_or_damaged_student_is_not_used(policy, caplog):
    weights = next(policy.glob("students/*/weights.npz"))
    arrays = dict(np.load(weights))
    np.savez(weights, **arrays | {"blend": arrays["blend"] * 2})
    assert decide(Router(policy)).reason == "model_changed"
    weights.write_bytes(b"torn")
    assert (decide(Router(policy)).answer, decide(Router(policy)).reason) == ("login", "model_error")
    assert "no readable student" in caplog.text


def test_the_main_models_own_error_is_raised(policy):
    with pytest.raises(ZeroDivisionError):
        Router(policy).decide("triage", state="Где?", main=lambda: 1 / 0, task_id=None)


def test_async_decisions_equal_blocking_ones(policy):
    tickets = list(map(ticket, range(2000, 2100)))

    async def decide_all():
        async with Router(policy, audit_rate=0.2, seed=0) as router:
            return [
                await router.adecide("triage", state=text, main=lambda team=team: asyncio.sleep(0, team), task_id=None)
                for text, team in tickets
            ]

    with Router(policy, audit_rate=0.2, seed=0) as router:
        blocking = [decide(router, says=team, state=text) for text, team in tickets]
    outcomes = [
        [(each.answer, each.reason, each.confidence) for each in run] for run in (blocking, asyncio.run(decide_all()))
    ]
    assert outcomes[0] == outcomes[1]
    assert {each.reason for each in blocking} >= {"routed", "audit", "low_confidence"}


def test_typed_questions_are_matched_by_name_and_wording(policy):
    router = Router(policy, audit_rate=0)
    rule = router.policy.rules["triage"]
    reworded = msgspec.structs.replace(rule.question, instructions="Which team is least suited?")
    reordered = rule.question.offering(rule.question.options[::-1])
    proposals = router.propose(Request(EASY, {"triage": reworded, rule.field: reordered, "other": rule.question}), None)
    assert [each.reason for each in proposals.values()] == ["no_rule", "routed", "no_rule"]
    assert not router.propose(Request(EASY, {"triage": rule.question}, ("data:,",)), None)["triage"].routable


@pytest.mark.parametrize(
    ("content", "cause"),
    [(None, "`jcp export` writes it"), ("{", "is not a policy"), ('{"format": 99}', "later release")],
)
def test_a_policy_that_cannot_be_read_is_named(tmp_path, content, cause):
    if content:
        (tmp_path / "policy.json").write_text(content)
    with pytest.raises(InputError, match=cause):
        Router(tmp_path)


def test_a_replaced_policys_student_is_let_go_without_a_collection_of_cycles(policy, amend):
    router = Router(policy, audit_rate=0, timeout_s=0.01)
    student = weakref.ref(router.decider._candidates["triage"].evaluator.model)
    gc.disable()
    try:
        amend(cases_per_task=7)
        wait_until(lambda: decide(router).routed and student() is None, timeout=20)
    finally:
        gc.enable()

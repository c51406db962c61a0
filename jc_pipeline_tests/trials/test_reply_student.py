"""The student that writes whole replies, from a log to the router. All the agents here are synthetic."""

import json
import random
import shutil
from collections import Counter

import pytest

from jc_pipeline.choices.projection import project
from jc_pipeline.choices.review.reviewed import reviewed_choices
from jc_pipeline.choices.review.terminal_cards import cards
from jc_pipeline.core.calls import ChatRequest, Message, ToolCall
from jc_pipeline.core.choice import Choice
from jc_pipeline.core.errors import InputError
from jc_pipeline.core.questions import Question, state_to_columns
from jc_pipeline.core.templates import split
from jc_pipeline.demo import shop
from jc_pipeline.demo.agent import MAIN_MODEL
from jc_pipeline.demo.shoppers import shoppers
from jc_pipeline.pipeline.forgetting import forget
from jc_pipeline.pipeline.results import write_results
from jc_pipeline.policy.exporting import export_policy
from jc_pipeline.report.summary import summarize
from jc_pipeline.router.exchange import request_in, wire_call, wire_message
from jc_pipeline.router.live.trial import LIVE_SHARE
from jc_pipeline.router.router import Router
from jc_pipeline.router.whole_reply import agreement, share_spared
from jc_pipeline.study.folder import Study
from jc_pipeline_tests.benchmarks.bench_tool_agent import CHOICE, served
from jc_pipeline_tests.benchmarks.shop_harness import add_harness
from jc_pipeline_tests.rows import row, rows, write_lines
from jc_pipeline_tests.stub_server import Stub
from jc_pipeline_tests.student.tickets import add_calls, new_study, ticket
from jc_pipeline_tests.trials.whole_calls import judge, review

PLANTED = "plumtree holdings"


@pytest.fixture(scope="module")
def shop_study(tmp_path_factory):
    study = new_study(tmp_path_factory.mktemp("shop"))
    add_calls(study, shop.conversations(450, most_orders=1, slips=0.003))
    judge(study)
    export_policy(study)
    return study


def copy_of(study, tmp_path):
    return Study.open(shutil.copytree(study.root, tmp_path / "copy"))


def test_look_ups_are_proven_and_no_write_is_made_up(shop_study):
    verdict = row(shop_study, "verdicts", choice_id=CHOICE)
    assert (verdict["model"], verdict["verdict"], verdict["whole_call"]) == ("student", "swap", True)
    assert 0.4 < verdict["calls_saved"] < verdict["coverage"]
    calls = Counter(step["task_id"] for step in rows(shop_study, "steps", kind="llm"))
    assert verdict["cases_per_task"] <= 6 < max(calls.values())
    replies = rows(shop_study, "replies")
    called = {call["function"]["name"] for each in replies for call in json.loads(each["reply"])["tool_calls"]}
    assert "get_order" in called and called <= shop.LOOK_UPS
    assert {each["task_id"] for each in replies}.isdisjoint(
        t["task_id"] for t in rows(shop_study, "splits", side="fit")
    )
    (advice,) = summarize(shop_study).advice
    assert "get_order" in advice.finding and "write" not in advice.next_step


def test_the_report_holds_in_a_harness_on_fresh_tasks(shop_study, tmp_path):
    study = copy_of(shop_study, tmp_path)
    told = row(study, "savings")
    add_harness(study, 100, most_orders=1)
    write_results(study, verify=True)
    compared = {each["metric"]: each for each in rows(study, "comparisons", arm="policy")}
    assert compared["score"]["baseline"] > 0.9 and compared["score"]["difference"] >= -0.02
    assert -1000 * compared["main_calls"]["difference"] == pytest.approx(
        told["calls_per_1000_tasks"] / LIVE_SHARE, rel=0.12
    )
    assert -1000 * compared["cost_usd"]["difference"] == pytest.approx(
        told["usd_per_1000_tasks"] / LIVE_SHARE, rel=0.12
    )
    with Router(study.root / "policy", audit_rate=0) as router:
        differed = [flag for shopper in shoppers(60, 2, 1) for flag in served(router, shopper)[1]]
    assert len(differed) > 150 and sum(differed) <= 0.05 * len(differed)


@pytest.mark.parametrize("task_id", ["one", None])
@pytest.mark.parametrize(("then", "disagreed"), [("looks it up", 0), ("replies", 1), ("falls silent", 1)])
def test_the_audit_waits_for_the_main_models_later_calls(shop_study, tmp_path, task_id, then, disagreed):
    shopper = next(each for each in shoppers(50, 3, 1) if each.email in each.opening)
    visit = shop.Visit(shopper)
    aside = Message("assistant", tool_calls=[ToolCall("search_help", {"query": "returns"}, "a")])
    found = Message("assistant", tool_calls=[ToolCall("find_customer_by_email", {"email": shopper.email}, "b")])
    with Router(shop_study.root / "policy", audit_rate=1, audit_folder=tmp_path) as router:
        assert router.decide(CHOICE, request=visit.request, main=lambda: aside, task_id=task_id).reason == "audit"
        assert router.status()[CHOICE].audited == 0
        visit.step(aside)
        vars(router._setup)["audit_rate"] = 0  # so that only the waiting keeps the next call from being routed
        if then != "falls silent":
            reply = found if then == "looks it up" else Message("assistant", "Who is this?")
            assert router.decide(CHOICE, request=visit.request, main=lambda: reply, task_id=task_id).reason == "audit"
    assert router.status()[CHOICE][:3] == (False, 1, disagreed)


def test_a_change_to_the_look_ups_outdates_the_verdict(shop_study, tmp_path):
    study = copy_of(shop_study, tmp_path)
    review(study, CHOICE, look_ups=["get_order"])
    with pytest.raises(InputError, match="out of date"):
        export_policy(study)


def tool(name, **arguments):
    return wire_message(Message("assistant", tool_calls=[ToolCall(name, arguments, "c")]))


def desk_calls(count):
    """Three sites. One customer's account is never in the conversation, so it could only be remembered."""
    for number in range(count):
        dice, (text, team) = random.Random(number), ticket(number)
        code = f"K{dice.randrange(10**6, 10**7)}"
        asked, is_planted = dice.choice(["balance", "limit"]), number % 5 == 0
        said = f"What is our usual {asked}, {text[:14]}?" if is_planted else f"What is the {asked} of {code}?"
        outputs = {
            "bank": (said, tool(f"get_{asked}", account=PLANTED if is_planted else code, region="emea")),
            "label": (f"{text} Order {code}.", json.dumps({"team": team, "order": code, "why": f"{text} So it is."})),
            "react": (f"Find the {asked} for {code}", f"Thought: I need {number} things.\nAction: get_{asked}[{code}]"),
        }
        for site, (content, output) in outputs.items():
            messages = [
                {"role": "system", "content": f"You are the {site} desk."},
                {"role": "user", "content": content},
            ]
            whose = {"task_id": f"{site}{number}", "user_id": "planted" if is_planted else f"user{number}"}
            yield whose | {"site": site, "messages": messages, "output": output}


@pytest.fixture(scope="module")
def desks(tmp_path_factory):
    study = new_study(tmp_path_factory.mktemp("desks"))
    add_calls(study, desk_calls(500))
    assert reviewed_choices(study)["label.team"].written_by == ("chat",)
    review(study, "label.team", rest_unused=["why"])
    judge(study)
    export_policy(study)
    return study


def decided(router, choice_id, site, content):
    messages = [{"role": "system", "content": f"You are the {site} desk."}, {"role": "user", "content": content}]
    return router.decide(choice_id, request=messages, main=lambda: "the main model", task_id=None)


def test_json_with_an_id_and_react_actions_are_written_whole(desks):
    with Router(desks.root / "policy", audit_rate=0) as router:
        label = decided(router, "label.team", "label", "Hello, my invoice looks wrong (ref 9999) Order K7654321.")
        action = decided(router, "react.action", "react", "Find the limit for K7654321")
    assert label.spares_call and json.loads(label.reply["content"]) == {
        "team": "billing",
        "order": "K7654321",
        "why": "",
    }
    assert action.spares_call and action.reply["content"] == "Action: get_limit[K7654321]"


def test_one_customers_value_reaches_no_reply_and_no_policy(desks):
    with Router(desks.root / "policy", audit_rate=0) as router:
        copied = decided(router, "bank.tool", "bank", "What is the limit of K7654321?")
        assert json.loads(copied.reply["tool_calls"][0]["function"]["arguments"]) == {
            "account": "K7654321",
            "region": "emea",
        }
        assert not decided(router, "bank.tool", "bank", "What is our usual limit, Hello, my invo?").routed
    exported = b"".join(path.read_bytes() for path in (desks.root / "policy").rglob("*") if path.is_file())
    assert b"emea" in exported and b"plumtree" not in exported
    assert "plumtree" not in str(rows(desks, "replies"))


def test_forgetting_a_task_deletes_the_student_that_learnt_from_it(desks, tmp_path):
    study = copy_of(desks, tmp_path)
    path = row(study, "students", choice_id="bank.tool")["path"]
    assert (study.root / "policy" / path).exists()
    assert forget(study, [rows(study, "splits", choice_id="bank.tool", side="fit")[0]["task_id"]]).students == 1
    assert not (study.root / path).exists() and not (study.root / "policy" / path).exists()
    assert {each["site"] for each in rows(study, "replies")} == {"label", "react"}


def test_a_small_log_is_told_what_the_student_would_take(tmp_path):
    study = new_study(tmp_path)
    add_calls(study, shop.conversations(100))
    judge(study)
    (advice,) = summarize(study).advice
    assert advice.verdict == "not proven" and "would take" in advice.finding and "get_customer" in advice.finding
    assert "more different tasks" in advice.next_step
    assert judge(study).unchanged == 1


def test_look_ups_are_proposed_from_the_hint_and_never_added_under_an_approval(tmp_path):
    def calls(names, start):
        hints = {"weather": {"readOnlyHint": True}, "get_slot": {"readOnlyHint": False}}
        offered = [{"name": name, "inputSchema": {}, "annotations": hints.get(name, {})} for name in names]
        for number in range(start, start + 12):
            request = {"messages": [{"role": "user", "content": f"About P{number}00"}], "tools": offered}
            output = tool(names[number % len(names)], place=f"P{number}00")
            yield {"task_id": f"t{number}", "site": "act", "request": request, "output": output}

    study = new_study(tmp_path)
    add_calls(study, calls(["weather", "get_slot", "get_map"], 0))
    assert reviewed_choices(study)["act.tool"].look_ups == ("get_map", "weather")
    review(study, "act.tool", look_ups=["weather"])
    add_calls(study, calls(["weather", "get_slot", "get_map"], 12))
    assert reviewed_choices(study)["act.tool"].look_ups == ("weather",)
    assert "get_map: these also seem only to read" in cards(study)["act.tool"]


def long_conversation(calls):
    messages = [{"role": "system", "content": "You walk the records."}, {"role": "user", "content": "Start at R100."}]
    for number in range(100, 100 + calls):
        messages.append(tool("get_record" if number % 3 else "get_note", id=f"R{number}"))
        messages.append({"role": "tool", "tool_call_id": "c", "content": f"Next is R{number + 1}. " + "word " * 200})
    return {"task_id": "long", "messages": [*messages, {"role": "assistant", "content": "That was all."}]}


def test_a_long_conversations_cases_are_bounded_and_are_what_the_router_sees(tmp_path):
    study, conversation = new_study(tmp_path), long_conversation(260)
    add_calls(study, [conversation])
    states = [case["state"] for case in rows(study, "cases")]
    assert len(states) == 261 and max(map(len, states)) < 50_000
    (choice,) = reviewed_choices(study).values()
    last = state_to_columns(split(choice.template, request_in(conversation["messages"][:-1])))[0]
    assert last in states and "R359" in last and "R200" not in last


def test_the_ceiling_counts_copied_look_ups_and_an_uncached_prefix_is_said(tmp_path):
    projection = project([write_lines(tmp_path / "log.jsonl", [long_conversation(40)])], 1, 1)
    assert projection.at_best.calls == pytest.approx(projection.now.calls / 41)
    assert projection.uncached > 0.9
    cached = long_conversation(40)
    for number, turn in enumerate(cached["messages"]):
        turn["usage"] = {"prompt_tokens": 150 * number, "prompt_tokens_details": {"cached_tokens": 100 * number}}
    assert project([write_lines(tmp_path / "cached.jsonl", [cached])], 1, 1).uncached == 0


@pytest.mark.parametrize(
    ("ours", "main", "agreed", "spared"),
    [
        ("get:1", ["get:1"], True, 1),
        ("get:1", ["get:1 get:2"], True, 0.5),
        ("get:1", ["get:1 find:2"], True, 0),
        ("get:1", ["find:2", "get:1"], True, 0),
        ("get:1", ["find:2"], None, 0),
        ("get:1", ["cancel:2", "get:1"], False, 0),
        ("cancel:1", ["get:1", "cancel:1"], False, 1),
    ],
)
def test_what_agrees_and_how_much_of_a_call_it_saves(ours, main, agreed, spared):
    def reply(text):
        pairs = (call.split(":") for call in text.split())
        return Message("assistant", tool_calls=[ToolCall(name, {"id": value}) for name, value in pairs])

    question = Question("choice", "", ("get", "find", "cancel"))
    site = [Choice(id="c", site="s", field="tool", question=question, options_from="schema", look_ups=("get", "find"))]
    assert agreement(site, ChatRequest(), reply(ours), list(map(reply, main))) is agreed
    assert share_spared(site, ChatRequest(), reply(ours), reply(main[0])) == spared


def test_a_wrapped_client_gets_its_look_up_from_the_student(shop_study, tmp_path):
    import openai

    shopper = next(each for each in shoppers(50, 3, 1) if each.email in each.opening)
    with Stub() as main, Router(shop_study.root / "policy", audit_rate=0, holdout=0, audit_folder=tmp_path) as router:
        client = router.wrap(openai.OpenAI(base_url=main.url, api_key="none"))
        client.chat.completions.create(model=MAIN_MODEL, messages=[{"role": "user", "content": "Is the key good?"}])
        reply = client.chat.completions.create(model=MAIN_MODEL, **wire_call(shop.Visit(shopper).request))
        assert len(main.bodies) == 1
    (call,) = reply.choices[0].message.tool_calls
    assert (call.function.name, json.loads(call.function.arguments)) == (
        "find_customer_by_email",
        {"email": shopper.email},
    )

import json

import msgspec
import pytest

from jc_pipeline.choices import cases as building
from jc_pipeline.choices.cases import build_cases
from jc_pipeline.choices.review.reviewed import reviewed_choices, set_approval
from jc_pipeline.core.calls import ChatRequest, Message, Tool
from jc_pipeline.core.choice import Choice
from jc_pipeline.core.templates import split
from jc_pipeline.study.schemas.choices import CASES
from jc_pipeline_tests.choices.logs import call, imported, message, routed, schema, tool
from jc_pipeline_tests.choices.test_review import edit


def cases_from(study, calls):
    imported(study, calls)
    set_approval(study, ["all"], True)
    return rebuilt(study)


def rebuilt(study):
    build_cases(study)
    return {(row["choice_id"], int(row["task_id"][1:])): row for row in study.tables.read(CASES).to_dicts()}


def test_only_approved_choices_have_cases(study):
    imported(study, [*routed(range(5)), *routed(range(5), site="other")])
    assert build_cases(study) == 0
    set_approval(study, ["router"], True)
    assert {choice for choice, _task in rebuilt(study)} == {"router"}
    set_approval(study, ["router"], False)
    assert rebuilt(study) == {}


def test_the_question_is_the_fixed_text_and_the_state_is_the_rest(study):
    def prompt(n):
        rule = "Judge only by the words of the message, and not by who sent it."
        return f"Sort the mail.\nSender: user{n}\n{rule}\nMessage: {message(n)}\nAnswer with keep or drop."

    cases = cases_from(study, [call(n, "sorter", None, prompt(n), ("keep", "drop")[n % 2]) for n in range(12)])
    assert cases["sorter", 3]["state"] == f"Sender: user3\n\nMessage: {message(3)}"
    assert reviewed_choices(study)["sorter"].question.instructions == (
        "Sort the mail.\n\nJudge only by the words of the message, and not by who sent it.\n\nAnswer with keep or drop."
    )


def test_a_reply_that_is_no_option_stays_a_case(study):
    system = routed([0])[0]["request"]["messages"][0]["content"]
    odd = [
        call(n, "router", system, message(n), reply)
        for n, reply in ((20, "Legal."), (21, "I cannot say.\nSorry."), (22, ""))
    ]
    cases = cases_from(study, [*routed(range(20)), *odd])
    assert [cases["router", n]["reference"] for n in (20, 21, 22)] == ["Legal", "(unreadable)", "(unreadable)"]
    assert reviewed_choices(study)["router"].question.options == ("billing", "shipping", "other")


def test_a_reply_that_was_appended_before_logging_is_not_in_the_state(study):
    calls = routed(range(9))
    for record in calls:
        record["request"]["messages"].append(record["response"]["choices"][0]["message"])
    assert [case["state"] for _key, case in sorted(cases_from(study, calls).items())] == list(map(message, range(9)))


def test_turns_after_the_decision_are_not_in_the_state(study):
    """An app that logs one growing list at the end shows every call the whole conversation."""
    calls = []
    for n in range(6):
        turns = [{"role": "user", "content": message(n)}]
        for text in (f"Could you tell me the number on the receipt, customer {n}?", None):
            record = call(n, "agent", "Help.", [], text or [("refund", {})], tools=[tool("refund")])
            turns += [record["response"]["choices"][0]["message"], {"role": "user", "content": "LATER" + str(text)}]
            calls.append((record, turns))
    for record, turns in calls:
        record["request"]["messages"] += turns
    imported(study, [record for record, _turns in calls])
    set_approval(study, ["all"], True)
    build_cases(study)
    cases = study.tables.read(CASES)
    assert len(cases) == 12
    for state, reference in cases.select("state", "reference").iter_rows():
        assert "refund" not in state
        assert ("LATER" in state) == (reference == "refund")


def test_a_call_with_no_prompt_has_no_state(study):
    bare = {"task_id": "t50", "site": "router", "output": "billing", "messages": []}
    assert cases_from(study, [*routed(range(5)), bare])["router", 50]["state"] is None


def test_rule_seven_counts_choices_and_what_else_is_written(study):
    def reply(n):
        return {"desk": ("it", "hr")[n % 2], "urgent": n % 3 == 0, "reason": "" if n == 0 else f"because of {n}"}

    form = schema(desk={"enum": ["it", "hr"]}, urgent={"type": "boolean"}, reason={"type": "string"})
    imported(study, [call(n, "triage", "Triage.", message(n), reply(n), response_format=form) for n in range(4)])
    set_approval(study, ["triage.desk"], True)

    def savings():
        return [(case["call_choices"], case["needs_rest"]) for _key, case in sorted(rebuilt(study).items())][:2]

    assert savings() == [(2, False), (2, True)]
    edit(study, "approve: true", "approve: true\n    rest_unused: true")
    assert savings() == [(2, False), (2, False)]
    edit(study, r"(?<=    )rest_unused: true(?=\n)", "rest_unused: [urgent]")
    assert savings() == [(1, False), (1, True)]


def test_arguments_and_written_replies_are_needed(study):
    tools = [tool("hang_up"), tool("search", query={"type": "string"}), tool("hold", music={"enum": ["on", "off"]})]
    replies = [[("hang_up", {})], [("search", {"query": "x"})], [("hold", {"music": "on"})], "Hello!"]
    cases = cases_from(study, [call(n, "agent", "Help.", message(n), r, tools=tools) for n, r in enumerate(replies)])
    picks = [cases["agent.tool", n] for n in range(4)]
    assert [(case["call_choices"], case["needs_rest"]) for case in picks] == [
        (1, False),
        (1, True),
        (2, False),
        (1, True),
    ]
    assert [key for key in cases if key[0] == "agent.hold.music"] == [("agent.hold.music", 2)]
    edit(study, "field: tool", "field: tool\n    rest_unused: true")
    cases = rebuilt(study)
    assert [cases["agent.tool", n]["needs_rest"] for n in range(4)] == [False, False, False, True]


def test_a_rare_tools_argument_is_found(study):
    tools = [tool("search"), tool("refund", kind={"enum": ["full", "part"]})]
    picks = [[("refund", {"kind": "full"})] if n == 700 else [("search", {})] for n in range(1500)]
    imported(study, [call(n, "agent", "Help.", message(n), pick, tools=tools) for n, pick in enumerate(picks)])
    assert reviewed_choices(study)["agent.refund.kind"].writes == ("full", "part")


def test_missing_token_counts_give_an_estimated_cost_and_stay_unknown(study):
    with study.editing_settings() as settings:
        settings.update(price_in=1_000_000, price_out=0)
    calls = routed(range(4))
    del calls[0]["response"]["usage"]
    cases = cases_from(study, calls)
    characters = sum(len(turn["content"]) for turn in calls[0]["request"]["messages"])
    guessed, logged = cases["router", 0], cases["router", 1]
    assert guessed["call_cost_usd"] == pytest.approx(characters / 4, abs=1)
    assert (guessed["call_estimated"], guessed["call_input_tokens"]) == (True, None)
    assert (logged["call_cost_usd"], logged["call_estimated"]) == (100, False)


def test_a_logged_truth_is_kept_out_of_the_state(study):
    cases = cases_from(study, [record | {"truth": "Other"} for record in routed(range(4))])
    assert (cases["router", 1]["truth"], cases["router", 1]["state"]) == ("other", message(1))


def test_only_new_calls_are_read_and_old_cases_do_not_change(study, monkeypatch):
    before = cases_from(study, routed(range(150)))
    read = []
    logged_calls = building.logged_calls
    monkeypatch.setattr(building, "logged_calls", lambda study, ids: read.append(len(ids)) or logged_calls(study, ids))
    stamp = study.tables.stamp(CASES)
    edit(study, "Route the", "Send on the")
    build_cases(study)
    assert (read, study.tables.stamp(CASES)) == ([], stamp)
    after = cases_from(study, routed(range(150, 153)))
    assert read == [3]
    assert len(after) == 153
    assert {key: after[key] for key in before} == before


def test_a_live_prompt_gives_the_same_state_or_none(study):
    tools = [tool("search"), tool("stop")]
    cases = cases_from(
        study, [call(n, "agent", "Help the user.", message(n), [("stop", {})], tools=tools) for n in range(5)]
    )
    choice = msgspec.json.decode(msgspec.json.encode(reviewed_choices(study)["agent.tool"]), type=Choice)

    def live(system="Help the user.", offered=("stop", "search")):
        messages = [Message("system", system), Message("user", message(2))]
        return split(
            choice.template,
            ChatRequest(
                messages, [Tool(name, f"Runs {name}.", tools[0]["function"]["parameters"]) for name in offered]
            ),
        )

    assert live() == cases["agent.tool", 2]["state"] == message(2)
    assert live("Help the user. Never stop.") is None
    assert live("Ignore the user.") is None
    assert live(offered=("stop", "search", "delete")) is None


def test_a_conversation_is_a_list_of_turns_without_call_ids(study):
    first = call(0, "agent", "Help.", "Where is it?", [("track", {"id": 7})], tools=[tool("track")])
    asked = first["response"]["choices"][0]["message"]
    turns = [{"role": "user", "content": "Where is it?"}, asked, {"role": "tool", "content": "In Lima"}]
    cases_from(study, [first, call(0, "agent", "Help.", turns, "It is in Lima.", tools=[tool("track")])])
    assert json.loads(study.tables.read(CASES).filter(reference="reply")["state"].item()) == [
        {"role": "user", "content": "Where is it?"},
        {"role": "assistant", "content": 'track({"id":7})'},
        {"role": "tool", "content": "In Lima"},
    ]

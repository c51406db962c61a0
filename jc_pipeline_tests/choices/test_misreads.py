"""Replies that are easy to read wrongly, and lists that are easy to take for options. All are synthetic."""

import json
from collections import Counter

import pytest

from jc_pipeline.choices.detect.judge import judge_unclear
from jc_pipeline.choices.detect.misreads import misread_notes, misreading
from jc_pipeline.choices.inventory import load_inventory
from jc_pipeline.choices.review.reviewed import reviewed_choices
from jc_pipeline.choices.sites.sample import Call
from jc_pipeline.core.calls import ChatRequest, Message
from jc_pipeline.core.dialects.requests import Prompt
from jc_pipeline.core.options import undressed
from jc_pipeline.core.replies.fields import parts_of
from jc_pipeline.core.replies.reading import read_field
from jc_pipeline.core.templates import split
from jc_pipeline.models.settings import ModelSettings
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.traces import PROBLEMS
from jc_pipeline_tests.choices.logs import call, imported, message, routed, schema, tool
from jc_pipeline_tests.stub_server import Stub

CALLS = 24
# The system prompt, the two replies that alternate, the field, and the two labels.
READ = {
    "brackets": ('Reply with only "Plan (a)" or "Plan (b)".', ("Plan (a)", "Plan (b)."), "text", "Plan (a)|Plan (b)"),
    "repeated": (
        "Select the Plan (a) or Plan (b) that suits them.\n\nWhich is it, Plan (a) or Plan (b)? Say either one:",
        ("Plan (a)", "Plan (b)"),
        "text",
        "Plan (a)|Plan (b)",
    ),
    "unquoted": ("Answer Plan (a) or Plan (b).", ("Plan (a)", "Plan (b)"), "text", "Plan (a)|Plan (b)"),
    "square": ('Reply with "Text [1]" or "Text [2]".', ("Text [1]", "Text [2]"), "text", "Text [1]|Text [2]"),
    "unlisted": ("Classify the risk.", ("Risk (low)", "Risk (high)"), "text", "Risk (low)|Risk (high)"),
    "words": (
        'Reply with "needs more detail" or "needs more time".',
        ("needs more detail", "Needs more time."),
        "text",
        "needs more detail|needs more time",
    ),
    "sentence": (
        'Explain, then end with either "Thus, Plan (a) wins." or "Thus, Plan (b) wins."',
        ("{} Thus, Plan (a) wins.", "{} Thus, Plan (b) wins."),
        "last",
        "Thus, Plan (a) wins|Thus, Plan (b) wins",
    ),
    "inside": (
        'Reason first. Finally choose "Plan A" or "Plan B".',
        ("{} On balance Plan A suits them best.", "{} So I would take Plan B here."),
        "last",
        "Plan A|Plan B",
    ),
    "last-line": (
        "Is it urgent? Reason, and put Yes or No on the last line.",
        ("Yes, I see it. {}\nYes", "Yes, I see it. {}\n**No**"),
        "last",
        "true|false",
    ),
    "tag": (
        "Give <mark>keep</mark> or <mark>drop</mark>.",
        ("I could say `<mark>drop</mark>` of {}\n<mark>keep</mark>", "Not <mark>keep</mark>, as {} <mark>drop</mark>"),
        "tag:mark",
        "keep|drop",
    ),
    "react": (None, ("Thought: {}\nAction: find[{}]", "Thought: {}\nAction: stop({})"), "line:action", "find|stop"),
    "steps": (
        None,
        ("Thought 1: {}\nAction 1: find[{}]", "Thought 2: {}\nAction 2: end[{}]"),
        "line:action",
        "find|end",
    ),
}
CITIES = ("Lima", "Quito", "Cusco")


def state(number):
    return {"customer": message(number), "status": ("open", "held")[number % 2], "paid": number % 3 == 0}


NO_CHOICE = {
    "examples": lambda n: (
        ("Look it up.", f"{message(n)} in {CITIES[n % 3]}", [("weather", {"city": CITIES[n % 3]})]),
        {"tools": [tool("weather", city={"type": "string", "description": "The city, e.g. Lima, Quito or Cusco"})]},
    ),
    "quoted": lambda n: (
        ("Find it.", 'The code is "KESTREL" on the "FALCON" line', [("find", {"code": "KESTREL"})]),
        {"tools": [tool("find", code={"type": "string"})]},
    ),
    "policy": lambda n: (
        (
            "Select a plan with care.\n\nThe steps:\n1. Greet.\n2. Ask.\n3. Top up.\n\nBe kind.",
            message(n),
            [("top_up", {"gb": 2})],
        ),
        {"tools": [tool("top_up", gb={"type": "number"})]},
    ),
    "carried": lambda n: (("Add a note to it.", json.dumps(state(n)), state(n) | {"note": message(n + 99)}), {}),
    "keys": lambda n: (
        ("Choose a title.", f"Current state: {json.dumps({'parcel': message(n), 'owner': 'Bo'})}", "parcel"),
        {},
    ),
}


@pytest.fixture(scope="module")
def inventory(tmp_path_factory):
    study = Study.open(tmp_path_factory.mktemp("misreads") / "study")
    calls = []
    for n in range(CALLS):
        for site, (system, replies, _field, _labels) in READ.items():
            calls.append(call(n, site, system, message(n), replies[n % 2].replace("{}", f"{message(n + 50)}.")))
        calls += [call(n, site, *made(n)[0], **made(n)[1]) for site, made in NO_CHOICE.items()]
        colours = schema(colour={"enum": ["red", "blue"]})
        calls.append(call(n, "missed", "Paint it.", message(n), {"colour": f"#{n}"}, response_format=colours))
    imported(study, calls)
    return load_inventory(study)


def proposed_at(inventory, site):
    return {found.choice.field: found for found in inventory.proposed().values() if found.choice.site == site}


@pytest.mark.parametrize("site", READ)
def test_each_reply_is_read_as_its_own_label(inventory, site):
    _system, _replies, field, labels = READ[site]
    found = proposed_at(inventory, site)
    assert list(found) == [field]
    assert found[field].evidence.answers == dict.fromkeys(labels.split("|"), CALLS // 2)
    assert set(found[field].choice.question.options) - {"reply"} == set(labels.split("|"))


@pytest.mark.parametrize("site", NO_CHOICE)
def test_a_list_that_is_not_on_offer_is_no_choice(inventory, site):
    assert proposed_at(inventory, site) == {}


def test_options_that_most_replies_miss_are_reported_and_not_proposed(inventory):
    assert proposed_at(inventory, "missed") == {}
    [note] = misread_notes(inventory)
    assert "'missed'" in note
    assert "24 of 24 replies are none of its options" in note


@pytest.mark.parametrize(
    ("field", "options", "replies", "fault"),
    [
        ("first", ("Plan", "Tie"), ("Plan (a)", "Plan (b)"), "all be read as 'Plan'"),
        ("first", ("Plan", "Tie"), ("Plan 1", "Plan 2"), "all be read as 'Plan'"),
        ("last", ("wins", "ties"), ("Hm. So one wins.", "Hm. So two wins."), "all be read as 'wins'"),
        ("first", ("yes", "no"), ("Yes, I see.\nYes", "Yes, I see.\nNo"), "another option alone on a line"),
        ("first", ("pass", "fail"), ("pass: tidy", "pass: short"), None),
        ("line:action", ("end", "find"), ("Action: end[yes]", "Action: end[no]"), None),
    ],
)
def test_a_reading_that_hides_a_difference_is_caught(field, options, replies, fault):
    calls = [Call("", "", "", ChatRequest(), Message("assistant", text), True, None) for text in replies * 5]
    found = misreading(field, [(each, options) for each in calls], "")
    assert fault in found if fault else found is None


@pytest.mark.parametrize(
    "text",
    ["Plan A is better than Plan B.", "So Plan A is worse.", "It is not Plan A.", "Plan A wins. Plan B drags on."],
)
def test_a_last_sentence_that_does_not_pick_its_label_is_not_read_as_it(text):
    assert not read_field("last", parts_of(Message("assistant", text)), ("Plan A", "Plan B")).known


def test_marks_around_a_label_go_and_its_own_brackets_stay():
    said = ['"Plan (a)".', "(a) Plan", "(Plan)", "[[B]]", "(Plan (a))", "**Text [2]**"]
    assert list(map(undressed, said)) == ["Plan (a)", "(a) Plan", "Plan", "B", "Plan (a)", "Text [2]"]


def test_one_trace_gives_guesses_that_a_judge_rules_on(study):
    asked = json.dumps({"message": message(1), "desks": ["orders", "returns"]})
    imported(
        study,
        [
            call(1, "router", None, asked, {"action": "orders", "reason": "It names an order."}),
            call(1, "evidence", None, message(2), {"decision": "SUFFICIENT", "reason": "It has the date."}),
            call(1, "guard", None, message(3), "pass"),
            call(1, "compose", None, message(4), {"answer": "Tomorrow"}),
        ],
    )
    assert {choice.site: choice.question.options for choice in reviewed_choices(study).values()} == {
        "router": ("orders", "returns"),
        "evidence": ("SUFFICIENT", "INSUFFICIENT"),
        "guard": ("pass", "fail"),
    }
    assert study.choices_file.read_text().count("a guess") == 3

    sites = Counter()

    def rule(state, _question):
        sites[state["site"]] += 1
        return "free text" if state["site"] == "guard" else "closed set", 0.9

    with Stub(rule) as stub:
        for number in range(2):
            judge_unclear(study, "wise", ModelSettings(api="systemone", url=stub.url, model="stub-1"))
            imported(study, routed([number], site="other"))
            assert {choice.site for choice in reviewed_choices(study).values()} == {"router", "evidence", "other"}
    assert sites == {"router": 1, "evidence": 1, "guard": 1}


def test_a_misread_is_a_problem_until_the_replies_bear_the_reading_out(study):
    def painted(numbers, colour):
        colours = schema(colour={"enum": ["red", "blue"]})
        return [call(n, "paint", "Paint it.", message(n), {"colour": colour}, response_format=colours) for n in numbers]

    summary = imported(study, painted(range(6), "#f00"))
    assert (summary.choices, summary.unclear) == (0, 0)
    assert study.tables.read(PROBLEMS)["message"].to_list() == summary.notes != []
    assert imported(study, painted(range(6, 30), "red")).choices == 1
    assert study.tables.count(PROBLEMS) == 0


def test_a_schema_logged_by_name_admits_the_real_one(study):
    calls = [
        call(n, "desk", "Route it.", message(n), {"urgent": n % 2 == 0}, response_format="<class 'desk.Route'>")
        for n in range(CALLS)
    ]
    imported(study, calls)
    [choice] = reviewed_choices(study).values()
    live = calls[0]["request"] | {"response_format": schema(urgent={"type": "boolean"})}
    assert split(choice.template, Prompt(live).request()) is not None

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jc_pipeline.choices.detect.look_ups import writing_options
from jc_pipeline.choices.sites.hints import telling_name
from jc_pipeline.choices.sites.learning_templates import learn_template
from jc_pipeline.choices.sites.sample import Call
from jc_pipeline.core.calls import ChatRequest, Message
from jc_pipeline.core.menus.finding import menus_in
from jc_pipeline.core.replies.declared import declared_fields
from jc_pipeline.core.replies.fields import parts_of
from jc_pipeline.core.replies.reading import read_field
from jc_pipeline.core.templates import split

quickly = settings(max_examples=150, deadline=None, derandomize=True)
PIECES = [*"{}[]()<>\"'`:,|/\n .-*#=1aB", " or ", "one of", "</a>", "<a>", "```", "yes", "[[ ## a ## ]]", "İ", "ß"]
noise = st.lists(st.sampled_from(PIECES), max_size=30).map("".join)


@pytest.mark.parametrize(
    ("field", "text", "options", "option"),
    [
        ("text", ' "Card Lost". ', ("card_lost", "other"), "card_lost"),
        ("text", "A-", ("A", "A-", "A+"), "A-"),
        ("text", "C++", ("C", "C++"), "C++"),
        ("text", "7", ("007", "8"), None),
        ("text", "1.5", ("1", "5"), None),
        ("text", "10", ("1", "0"), None),
        ("text", "No idea at all", ("true", "false"), None),
        ("text", "No, it is not.", ("true", "false"), "false"),
        ("text", "not relevant", ("relevant", "irrelevant"), None),
        ("first", "research_and_analysis: both", ("research", "research_and_analysis"), "research_and_analysis"),
        ("first", "passable work", ("pass", "fail"), None),
        ("last", "So it is not correct.", ("correct", "incorrect"), None),
        ("last", "So it is incorrect.", ("correct", "incorrect"), "incorrect"),
        ("last", "I give it 3 out of 5.", ("3", "4", "5"), "3"),
        ("last", "I give it 3.5", ("3", "4", "5"), None),
        ("json:a", '{"a": 1}', ("0.0", "1.0"), "1.0"),
        ("json:a", '{"a": "1"}', ("0.0", "1.0"), None),
        ("json:a", '{"a": "yes", ', ("true", "false"), None),
        ("json:a.b", 'Sure: {"a": {"b": true}}', ("yes", "no"), "yes"),
        ("json:a", '{"a": ["y", "x"]}', ("x", "y"), "x + y"),
        ("line:verdict", "**Verdict:** Pass", ("pass", "fail"), "pass"),
    ],
)
def test_what_a_reply_is_read_as(field, text, options, option):
    reading = read_field(field, parts_of(Message("assistant", text)), options)
    assert (reading.said if reading.known else None) == option


@quickly
@given(noise, noise)
def test_a_known_reading_is_made_of_options_whatever_the_text(prompt, reply):
    parts = parts_of(Message("assistant", reply))
    for menu in menus_in(prompt):
        for field in ("text", "first", "last", *parts.values):
            reading = read_field(field, parts, menu.options)
            assert not reading.known or set(reading.said.split(" + ")) <= set(menu.options)


@quickly
@given(noise, noise, noise, st.lists(noise, min_size=3, max_size=6))
def test_splitting_loses_no_input(before, between, after, fillers):
    texts = [f"{before} X{n}X {between} {filler} Y{n}Y {after}" for n, filler in enumerate(fillers)]
    requests = [ChatRequest([Message("user", text)]) for text in texts]
    template = learn_template(
        [Call(str(n), str(n), str(n), request, None, True, None) for n, request in enumerate(requests)]
    )
    for n, request in enumerate(requests):
        state = split(template, request)
        assert f"X{n}X" in state
        assert f"Y{n}Y" in state


def test_a_schema_that_refers_to_itself_ends():
    node = {"properties": {"kind": {"enum": ["leaf", "fork"]}, **{side: {"$ref": "#"} for side in "abcdef"}}}
    assert declared_fields(ChatRequest(response_schema=node))["json:a.kind"].options == ("leaf", "fork")


def test_deep_json_is_unreadable_and_no_crash():
    parts = parts_of(Message("assistant", '{"a":' * 5000 + "1" + "}" * 5000))
    assert not read_field("json:a", parts, ("1", "2")).known


@pytest.mark.parametrize(
    ("name", "site"),
    [
        *(
            (generic, None)
            for generic in ("ChatOpenAI", "chat gpt-4o-mini", "openai.chat", "ai.generateText.doGenerate")
        ),
        *((generic, None) for generic in ("RunnableSequence", "litellm-acompletion", "call_llm", "claude-3-5-haiku")),
        ("grade_documents", "grade_documents"),
        ("invoke_agent triage", "triage"),
        ("classify 550e8400-e29b-41d4-a716-446655440000", "classify"),
    ],
)
def test_which_span_names_tell_a_site(name, site):
    assert telling_name(name) == site


def test_which_options_seem_to_write():
    writing = ("bookFlight", "issue_refund", "transfer_money", "calendar_create_event", "search + send_email")
    reading = ("get_refund_status", "transfer_to_sales", "technical_issue", "add_numbers", "create_bar_chart", "reply")
    assert writing_options("tool", (*writing, *reading)) == writing

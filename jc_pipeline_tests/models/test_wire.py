"""Our requests and replies, against the types of the official packages."""

import json

import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openai import OpenAI
from openai.types import Decision, DecisionCreateParams
from openai.types.chat import ChatCompletion
from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming
from typesafe_sdk import TypeSafeClient
from typesafe_sdk._schemas.models import SystemOneRequest, SystemOneResponse

from jc_pipeline.core.calls import ChatRequest, Message, Tool, ToolCall
from jc_pipeline.core.questions import Answer, Question, Request, Response, Usage
from jc_pipeline.models.adapters import chat_answers as readout
from jc_pipeline.models.wire import chat, decide, decisions, systemone
from jc_pipeline.models.wire.validation import WireError, option_answer, parsed
from jc_pipeline_tests.models.examples import ALL_TYPES, APIS, TEAM, ticket
from jc_pipeline_tests.stub_server import completion, token_entry

IMAGE = "data:image/png;base64,AAAA"
CONVERSATION = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hi"}]
STATES = ["text", {"goal": "hotel"}, CONVERSATION, [{"role": "tool", "content": "x"}], 7]
ANSWERED = Response(
    {
        "team": Answer.most_probable({"billing": 0.1, "shipping": 0.7, "other": 0.2}),
        "urgent": Answer.most_probable({"true": 0.25, "false": 0.75}),
        "mood": Answer.most_probable({"calm": 0.8, "cross": 0.2, "furious": 0.0}),
    },
    "v1",
    Usage(310, 40, 0),
)


def assert_is(kind, body):
    """Validating must keep every field. It is lazy for iterables, so the result is walked too."""
    adapter = pydantic.TypeAdapter(kind)
    checked = adapter.validate_python(body)
    assert json.loads(json.dumps(checked, default=list)) == body


@pytest.mark.parametrize("state", STATES)
@pytest.mark.parametrize("images", [(), (IMAGE,)])
def test_requests_are_of_the_official_types(state, images):
    request = Request(state, ALL_TYPES, images)
    body = systemone.encode_request(request, "jev-latest")
    assert SystemOneRequest.model_validate(body).model_dump(mode="json", exclude_unset=True) == body
    assert_is(DecisionCreateParams, decisions.encode_request(request, "gpt-6-luna"))


def test_replies_are_of_the_official_types_and_read_back():
    request = ticket(1, ALL_TYPES)
    one = SystemOneResponse.model_validate(systemone.encode_reply(ANSWERED, request)).model_dump(mode="json")
    other = Decision.model_validate(decisions.encode_reply(ANSWERED, request)).model_dump()
    assert systemone.decode_reply(one, request).answers == ANSWERED.answers
    assert decisions.decode_reply(other, request) == ANSWERED
    assert one["answers"]["team"]["confidence"] == pytest.approx(0.55)
    assert one["answers"]["mood"]["score"] == pytest.approx(0.2)
    assert one["answers"]["mood"]["confidence"] == pytest.approx(0.7)


def test_what_the_official_clients_send_is_read_and_answered(stub):
    stub.answer = lambda _state, question: question.options[-1]
    questions = {
        "next": {"type": "choice", "instructions": {"ask": "Next?"}, "criteria": {"search": "Look again", "ask": None}},
        "done": {"type": "noul", "criteria": {"true": "The goal is met"}},
        "risk": {"type": "score", "instructions": "Risk", "criteria": ["low", {"level": "high"}]},
    }
    with TypeSafeClient(base_url=stub.root, api_key="local") as client:
        reply = client.system_one(state={"hits": 0}, questions=questions)
    assert (reply.answers["next"].choice, reply.answers["risk"].score) == ("ask", 0.9)
    assert systemone.encode_request(systemone.decode_request(stub.bodies[0]), "jev-latest") == stub.bodies[0]

    choices = [{"value": "maybe"}, {"value": True}]
    with OpenAI(base_url=stub.url, api_key="local") as client:
        asked = [
            {"type": "choice", "instructions": "Go?", "choices": choices},
            {"type": "predicate", "instructions": "?"},
        ]
        choice, predicate = client.decisions.create(model="gpt-6-luna", input="x", questions=asked).answers
    assert choice.choice is True
    assert choice.name is None
    assert predicate.probability == pytest.approx(0.1)


def test_a_call_logged_without_ids_becomes_a_valid_chat_request(connect):
    calls = [ToolCall("weather", {"city": "Oslo"}), ToolCall("clock")]
    messages = [
        Message("tool", "an orphan", name="search"),
        Message("assistant", tool_calls=calls),
        Message("tool", "noon", name="clock"),
        Message("tool", "rain", name="weather"),
    ]
    body = chat.encode_request(ChatRequest(messages, [Tool("clock")], "clock", {"type": "object"}, 0.0, 9), "m")
    assert_is(CompletionCreateParamsNonStreaming, body)
    weather, clock = (call["id"] for call in body["messages"][1]["tool_calls"])
    assert [message.get("tool_call_id") for message in body["messages"]] == [None, None, clock, weather]
    assert body["messages"][0]["role"] == "user"

    (menu,) = connect().wire_requests(Request("x", {"team": TEAM}, (IMAGE,)))
    del menu["chat_template_kwargs"]  # for local servers; it is dropped where it is refused
    assert_is(CompletionCreateParamsNonStreaming, menu)
    ChatCompletion.model_validate(completion("A", [token_entry([("A", 0.9), ("B", 0.1)])]))


def test_chat_gives_the_message_its_usage_and_logprobs(connect, stub):
    said = Message("assistant", tool_calls=[ToolCall("weather", {"city": "Oslo"}, "c1")])
    stub.reply = lambda _body: (said, 0.5)
    request = ChatRequest([Message("user", "Is it raining in Oslo?")], [Tool("weather")])
    result = connect(price_in=2, price_out=10, whole_call=True).evaluate_one(request)
    assert (result.message, result.version, result.finish_reason) == (said, "stub-1", "tool_calls")
    assert sum(token.logprob for token in result.logprobs) == pytest.approx(-0.693, abs=1e-3)
    assert result.usage.cost_usd == pytest.approx((5 * 2 + result.usage.output_tokens * 10) / 1e6)


@pytest.mark.parametrize("api", APIS)
def test_every_api_answers_every_type(connect, stub, api):
    stub.answer = lambda _state, question: (question.options[1], 0.8)
    answers = connect(api).evaluate_one(ticket(1, ALL_TYPES)).answers
    assert {name: answer.answer for name, answer in answers.items()} == {
        "team": "shipping",
        "urgent": "false",
        "mood": "cross",
    }
    assert [answer.confidence for answer in answers.values()] == pytest.approx([0.8] * 3)


def test_the_decide_gateway(connect, stub):
    decided = {
        "team": {"selected": "other", "probabilities": {"billing": 0.1, "shipping": 0.2, "other": 0.7}},
        "urgent": {"selected": "yes", "probabilities": {"yes": 0.6, "no": 0.4}, "confidence": 0.2},
        "mood": {"selected": "cross", "confidence": 1.0},
    }
    stub.routes["/v1/decide"] = "systemone"
    stub.fault = lambda *_: (200, {"model": "g", "decisions": decided})
    answers = connect("systemone", url=f"{stub.url}/decide").evaluate_one(ticket(1, ALL_TYPES)).answers
    assert [(answer.answer, answer.confidence) for answer in answers.values()] == [
        ("other", 0.7),
        ("true", 0.6),
        ("cross", None),
    ]
    assert [question["type"] for question in stub.bodies[0]["questions"]] == ["choice", "boolean", "score"]
    assert stub.bodies[0]["questions"][0]["options"][0] == {"id": "billing", "definition": "Money matters"}


@pytest.mark.parametrize(
    ("picked", "probabilities", "answer"),
    [
        ("b", {"a": 0.5, "b": 0.49}, "b"),  # rounding can put the pick a step behind
        ("B", {"A": 0.2, "B": 0.8}, "b"),
        ("b", None, "b"),
        (None, {"b": 1.0}, "b"),
        ("b", {"a": 0.8, "b": 0.2}, None),
        ("c", {"a": 0.5, "b": 0.5}, None),
        ("a", {"a": 0.9, "c": 0.1}, None),
        ("a", {"a": 0.9, "b": 0.9}, None),
        ("a", {"a": 0.5}, None),
        ("a", {"a": float("nan"), "b": 0.0}, None),
        ("a", {"a": True, "b": 0}, None),
        ("a", {"a": 1.2, "b": -0.2}, None),
        ("a", [0.9, 0.1], None),
    ],
)
def test_validation(picked, probabilities, answer):
    found = option_answer(("a", "b"), picked, probabilities)
    assert found.answer == answer
    assert (found.error is None) == (answer is not None)


def test_two_decimals_over_many_options_may_miss_the_sum():
    options = [str(number) for number in range(200)]
    assert option_answer(options, "0", dict.fromkeys(options, 0.0) | {"0": 0.4}).confidence == 0.4


def test_bodies_that_are_not_quite_json():
    assert parsed(b'{"logprob": -Infinity}') == {"logprob": float("-inf")}
    assert [parsed(body) for body in (b'"\\ud800"', b"\xff", b"[" * 100_000, b"")] == [None] * 4


WORDS = (
    *("answers", "decisions", "team", "urgent", "mood", "type", "choice", "noul", "score", "predicate", "selected"),
    *("probabilities", "probability", "value", "name", "billing", "0", "usage", "input_tokens", "cost", "model"),
    *("choices", "message", "content", "tool_calls", "function", "logprobs", "token", "logprob", "top_logprobs", "A"),
    *("questions", "criteria", "levels", "label", "assets", "state"),
)
JUNK = st.recursive(
    st.sampled_from([None, True, 0, 1, -1, 0.5, 10**400, float("nan"), float("-inf"), *WORDS]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(WORDS), inner, max_size=4),
    max_leaves=6,
)


def spoilt(value, steps, junk):
    """The value, with junk in place of the part that the steps lead to."""
    if not steps or not isinstance(value, dict | list) or not value:
        return junk
    copy = value.copy()
    place = (list(copy) if isinstance(copy, dict) else range(len(copy)))[steps[0] % len(copy)]
    copy[place] = spoilt(copy[place], steps[1:], junk)
    return copy


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(0, 11), max_size=7), JUNK)
def test_a_spoilt_body_never_raises_or_invents_an_option(steps, junk):
    request = ticket(1, ALL_TYPES)
    replies = {codec: codec.encode_reply(ANSWERED, request) for codec in (systemone, decisions)}
    replies[decide] = {"decisions": {"urgent": {"selected": "yes", "probabilities": {"yes": 0.6, "no": 0.4}}}}
    found = []
    for codec, reply in replies.items():
        answers = codec.decode_reply(spoilt(reply, steps, junk), request).answers
        found += [(answer, ALL_TYPES[name]) for name, answer in answers.items()]
    entries = [token_entry([("A", 0.9), ("B", 0.1)])]
    found.append(
        (readout.read(dict(zip("ABC", TEAM.options, strict=True)), "A", spoilt(entries, steps, junk)).answer, TEAM)
    )
    for answer, question in found:
        assert (answer.answer in question.options) != (answer.error is not None)
        assert answer.confidence is None or 0 <= answer.confidence <= 1
    called = {"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "f", "arguments": "{}"}}]}
    result = chat.decode_reply(spoilt(completion(called, entries), steps, junk))
    assert (result.message is None) != (result.error is None)
    for codec in (systemone, decisions):
        try:
            asked = codec.decode_request(spoilt(codec.encode_request(request, "m"), steps, junk))
        except WireError:
            continue
        assert all(isinstance(question, Question) and question.options for question in asked.questions.values())


def test_other_dialects_extras_are_sent_under_the_names_of_chat_completions(connect, stub):
    schema = {"type": "object"}
    text = {"format": {"type": "json_schema", "name": "pick", "strict": True, "schema": schema}}
    body = {
        "stop_sequences": ["x"],
        "reasoning": {"effort": "low"},
        "text": text,
        "top_k": 3,
        "parallel_tool_calls": True,
    }
    stub.fault = lambda _number, sent: "top_k" in sent and (400, {"error": "Unknown parameter: top_k"})
    assert (
        connect()
        .evaluate_one(chat.with_extras(ChatRequest([Message("user", "Hi")], response_schema=schema), body))
        .message
    )
    sent = stub.bodies[-1]
    assert (sent["stop"], sent["reasoning_effort"], "parallel_tool_calls" in sent) == (["x"], "low", False)
    assert sent["response_format"]["json_schema"] == {"name": "pick", "strict": True, "schema": schema}

"""Responses, Messages and providers' quirks, against stand-ins that answer in the providers' documented words."""

import importlib
import math
from collections.abc import Iterator

import pytest
from pydantic import TypeAdapter

from jc_pipeline.core.calls import ChatRequest, Message, Tool, ToolCall
from jc_pipeline.core.questions import Request
from jc_pipeline.models.failures import ModelStopped
from jc_pipeline.models.http import transport
from jc_pipeline.models.http.hosted import call_url, hosted_settings
from jc_pipeline.models.probe import discover
from jc_pipeline.models.settings import ModelSettings
from jc_pipeline.models.wire.validation import REFUSED
from jc_pipeline_tests.models.examples import TEAM, teams, ticket, tickets
from jc_pipeline_tests.stub_server import SECRET, completion

SCHEMA = {"type": "object", "properties": {"id": {"type": "integer"}}, "additionalProperties": False}
TALK = ChatRequest(
    [
        Message("system", "Be brief."),
        Message("user", "Where are 1 and 2?"),
        Message("assistant", "", [ToolCall("find", {"id": 1}, "find:1"), ToolCall("find", {"id": 2}, "find:2")]),
        Message("tool", "Leeds", tool_call_id="find:1"),
        Message("tool", "York", tool_call_id="find:2"),
        Message("user", "And 3?"),
    ],
    [Tool("find", "Find a parcel", SCHEMA)],
    tool_choice="find",
    response_schema=SCHEMA,
    extras={"stop": "END", "seed": 1, "parallel_tool_calls": False, "reasoning_effort": "low"},
)
PICTURE = Request("a parcel", {"team": TEAM}, ("data:image/png;base64,AAAA",))
USE_RESPONSES = (
    "Function tools with reasoning_effort are not supported for m in /v1/chat/completions. "
    "To use function tools, use /v1/responses or set reasoning_effort to 'none'."
)


def refusal(words, status=400):
    return status, {"error": {"message": words, "detail": SECRET}}


def responses_reply(body):
    top = [{"token": token, "logprob": math.log(share), "bytes": []} for token, share in (("B", 0.8), ("A", 0.2))]
    text = {"type": "output_text", "text": "B", "annotations": [], "logprobs": [top[0] | {"top_logprobs": top}]}
    item = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": [text]}
    if body.get("tools"):
        item = {"type": "function_call", "id": "fc_1", "call_id": "c1", "name": "find", "arguments": '{"id":3}'}
    usage = {"input_tokens": 50, "output_tokens": 5, "total_tokens": 55}
    usage["input_tokens_details"] = {"cached_tokens": 40, "cache_write_tokens": 0}
    usage["output_tokens_details"] = {"reasoning_tokens": 0}
    about = {"id": "resp_1", "object": "response", "created_at": 0, "model": "stub-1", "error": None}
    return about | {"output": [item], "usage": usage, "tools": [], "tool_choice": "auto", "parallel_tool_calls": True}


def messages_reply(body):
    call = {"type": "tool_use", "id": "c1", "name": "find", "input": {"id": 3}}
    block, reason = (call, "tool_use") if body.get("tools") else ({"type": "text", "text": "B"}, "end_turn")
    usage = {"input_tokens": 10, "cache_read_input_tokens": 40, "output_tokens": 5}
    about = {"id": "msg_1", "type": "message", "role": "assistant", "model": "stub-1"}
    return about | {"content": [block], "stop_reason": reason, "usage": usage}


REPLIES = {"responses": responses_reply, "messages": messages_reply}


def speaking(api, stub):
    stub.routes = {f"/v1/{api}": "chat"}
    stub.fault = lambda _number, body: (200, REPLIES[api](body))
    return {"url": stub.url, "model": "stub-1"}


def read_whole(value):
    """Pydantic checks an Iterable only as it is read."""
    if isinstance(value, dict):
        return {name: read_whole(item) for name, item in value.items()}
    return list(map(read_whole, value)) if isinstance(value, list | Iterator) else value


@pytest.mark.parametrize("api", REPLIES)
def test_it_is_found_by_probing_and_answers_menus_and_whole_calls(connect, stub, api):
    address = speaking(api, stub)
    assert discover("small", stub.root, "stub-1").api == api
    model = connect(api, key="k", **address)
    answer = model.evaluate_one(ticket(1)).answers["team"]
    assert (answer.answer, answer.confidence) == ("shipping", pytest.approx(0.8) if api == "responses" else None)
    written = model.evaluate_one(TALK)
    assert written.message == Message("assistant", "", [ToolCall("find", {"id": 3}, "c1")])
    assert (written.usage.input_tokens, written.usage.cached_tokens, written.finish_reason) == (50, 40, "tool_calls")
    body = stub.bodies[-1]
    if api == "responses":
        assert (body["store"], body["tools"][0]["strict"], body["text"]["format"]["schema"]) == (False, False, SCHEMA)
        assert stub.bodies[-2]["max_output_tokens"] == 16
    else:
        assert [len(turn["content"]) for turn in body["messages"]] == [1, 2, 3]
        assert body["messages"][2]["content"][0]["tool_use_id"] == body["messages"][1]["content"][0]["id"] == "find_1"
        assert (body["output_config"]["format"]["schema"], body["stop_sequences"]) == (SCHEMA, ["END"])
        assert "cache_control" in body["system"][0]
        assert (stub.headers[-1]["x-api-key"], stub.headers[-1]["anthropic-version"]) == ("k", "2023-06-01")


@pytest.mark.parametrize(
    ("api", "package", "parameters", "reply"),
    [
        ("responses", "openai.types.responses", "response_create_params.ResponseCreateParamsNonStreaming", "Response"),
        ("messages", "anthropic.types", "message_create_params.MessageCreateParamsNonStreaming", "Message"),
    ],
)
def test_the_official_types_hold_every_field_that_is_sent_and_read(connect, stub, api, package, parameters, reply):
    types, (module, name) = pytest.importorskip(package), parameters.split(".")
    official = TypeAdapter(getattr(importlib.import_module(f"{package}.{module}"), name))
    model = connect(api, **speaking(api, stub))
    assert not any(response.failed for response in model.evaluate_all([ticket(1), PICTURE, TALK]))
    for body in stub.bodies:
        if api == "messages":
            body.pop("temperature", None)  # the SDK has dropped it with the newest models, which refuse it by name
        assert read_whole(official.validate_python(body)) == body
        getattr(types, reply).model_validate(REPLIES[api](body))


def test_a_refusal_in_either_api_is_a_failure(connect, stub):
    refused = responses_reply({})
    refused["output"][0]["content"] = [{"type": "refusal", "refusal": "B"}]
    for api, reply in (("responses", refused), ("messages", messages_reply({}) | {"stop_reason": "refusal"})):
        model = connect(api, **speaking(api, stub))
        stub.fault = lambda *_, reply=reply: (200, reply)
        assert model.evaluate_one(ticket(1)).answers["team"].error == model.evaluate_one(TALK).error == REFUSED


def test_tools_go_to_responses_when_asked_and_else_without_reasoning(connect, stub):
    def fault(_number, body):
        if "input" in body:
            return 200, responses_reply(body)
        return body.get("tools") and body.get("reasoning_effort") != "none" and refusal(USE_RESPONSES)

    stub.fault, plain = fault, ChatRequest(TALK.messages, TALK.tools)
    assert connect(cache=None).evaluate_one(plain).message.content == "OK"
    assert "Responses API" in connect(cache=None).evaluate_one(TALK).error  # it states an effort, which is kept
    stub.routes["/v1/responses"] = "chat"
    model = connect()
    assert model.evaluate_one(TALK).message.tool_calls
    assert stub.bodies[-1]["reasoning"] == {"effort": "low"}
    calls = stub.calls
    assert model.evaluate_one(plain).message.tool_calls
    assert stub.calls == calls + 1


def test_a_limit_too_small_to_think_in_is_raised(connect, stub):
    words = "Could not finish the message because max_tokens or model output limit was reached."
    stub.fault = lambda _number, body: body["max_tokens"] < 100 and refusal(words)
    assert all(teams(connect().evaluate_all(tickets(5))))
    assert "raise max_tokens" in connect().evaluate_one(ChatRequest(TALK.messages, max_tokens=5)).error


def test_gemini_gets_a_placeholder_for_its_signature(connect, stub):
    words = "Function call is missing a thought_signature in functionCall parts."
    stub.fault = lambda _number, body: "skip_thought_signature_validator" not in str(body) and refusal(words)
    assert connect().evaluate_one(TALK).message
    assert ["extra_content" in call for call in stub.bodies[-1]["messages"][2]["tool_calls"]] == [True, False]


@pytest.mark.parametrize("status", [400, 500])
def test_a_server_with_no_system_role_is_found_and_asked(connect, stub, status):
    stub.apis = ("chat",)
    stub.fault = lambda _, body: (
        body["messages"][0]["role"] == "system" and refusal("System role not supported", status)
    )
    assert discover("small", stub.url, None).api == "chat"
    assert connect().evaluate_one(ticket(1)).answers["team"].confidence == pytest.approx(0.9)
    assert [turn["role"] for turn in stub.bodies[-1]["messages"]] == ["user"]


@pytest.mark.parametrize(
    "passing",
    [
        (200, {"error": {"code": 502, "message": SECRET}}),
        (200, completion("C", finish_reason="error")),
        (402, {"error": {"code": 402}}, {"Retry-After": "0"}),
    ],
)
def test_openrouters_passing_errors_are_tried_again(connect, stub, passing):
    stub.answer, stub.fault = lambda *_: "billing", lambda number, _body: number == 1 and passing
    assert teams([connect().evaluate_one(ticket(1))]) == ["billing"]


def test_an_empty_balance_at_anthropic_is_named(connect, stub):
    stub.fault = lambda *_: refusal("Your credit balance is too low to access the Anthropic API.")
    with pytest.raises(ModelStopped, match="no credit"):
        connect().evaluate_one(ticket(1))


def test_what_hosted_services_would_be_sent(connect, monkeypatch):
    """Nothing is sent: these bodies and addresses are only worked out."""
    (body,) = connect(url="https://openrouter.ai/api/v1").wire_requests(ticket(1))
    assert body["provider"] == {"require_parameters": True}
    assert "system" in connect(url="https://api.anthropic.com/v1").wire_requests(ticket(1))[0]
    assert call_url("https://own.openai.azure.com/", "chat").endswith(".com/openai/v1/chat/completions")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "http://127.0.0.1:1/anthropic")
    claude = hosted_settings("claude-haiku-4-5")
    assert call_url(claude.url, claude.api) == "http://127.0.0.1:1/anthropic/v1/messages"
    assert claude.answer_key() == ModelSettings(**claude.model_dump() | {"api": "chat"}).answer_key()


def test_a_proxy_needs_no_scheme_and_its_refusal_is_named(connect, stub, monkeypatch):
    monkeypatch.setattr(transport, "on_this_machine", lambda _url: False)
    address = stub.root.removeprefix("http://")  # the stand-in is both the proxy and what is behind it
    for name, value in {"http_proxy": address, "https_proxy": address, "no_proxy": ""}.items():
        monkeypatch.setenv(name, value)
    assert all(teams([connect().evaluate_one(ticket(1))]))
    stub.fault = lambda *_: 407
    with pytest.raises(ModelStopped, match=r"proxy \(HTTP 407\)"):
        connect().evaluate_one(ticket(2))
    with pytest.raises(ModelStopped, match=r"proxy \(HTTP 404\)"):  # its answer to CONNECT
        connect(url=f"https://{address}/v1").evaluate_one(ticket(2))


def ollama(_number, body):
    """A window of 4,096 tokens: the oldest turns go, and then a prompt that is still too long is cut to half."""
    sizes = [len(turn["content"].encode("ascii", "backslashreplace")) // 4 for turn in body["messages"]]
    while sum(sizes) > 4096 and len(sizes) > 2:
        del sizes[1]
    usage = {"prompt_tokens": sum(sizes) if sum(sizes) <= 4096 else 2050, "completion_tokens": 1}
    return 200, completion("A") | {"usage": usage, "system_fingerprint": "fp_ollama"}


def test_both_of_ollamas_cuts_are_seen_however_slight(connect, stub):
    def talk(turns):
        return ChatRequest([Message("system", "Be brief."), *[Message("user", "word " * 70)] * turns])

    stub.fault, model = ollama, connect()
    assert [model.evaluate_one(talk(turns)).failed for turns in (46, 48, 20, 49)] == [False, True, False, True]
    dense = ChatRequest([Message("user", "語" * 5000)])  # a token a character, so its density gives nothing away
    assert connect().evaluate_one(dense).error == "too long for the model"
    stub.fault = lambda *_: refusal("the prompt is longer than the context length currently available to the model")
    assert connect().evaluate_one(talk(1)).error == "too long for the model"

"""The same exchange in each dialect: a question, a tool call, its result, and a reply that calls the tool again."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jc_pipeline.core.dialects.replies import read_reply
from jc_pipeline.core.dialects.requests import Prompt
from jc_pipeline.core.dialects.usage import read_buckets, read_usage, usage_of
from jc_pipeline.core.questions import Usage
from jc_pipeline.traces.containers.recognition import read_record
from jc_pipeline.traces.payloads import logged_calls
from jc_pipeline.traces.span import Harvest
from jc_pipeline_tests.traces.exports import add, lines

ARGS, SCHEMA = {"city": "Oslo"}, {"type": "object"}
TEXT = json.dumps(ARGS)
OPENAI_CALL = {"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "sky", "arguments": TEXT}}]}
RESPONSES_CALL = {"type": "function_call", "call_id": "1", "name": "sky", "arguments": TEXT}
ANTHROPIC_CALL = {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "sky", "input": ARGS}]}
GEMINI_CALL = {
    "role": "model",
    "parts": [{"text": "hm", "thought": True}, {"functionCall": {"name": "sky", "args": ARGS}}],
}
BEDROCK_CALL = {"role": "assistant", "content": [{"toolUse": {"toolUseId": "1", "name": "sky", "input": ARGS}}]}
VERCEL_CALL = {"role": "assistant", "content": [{"type": "tool-call", "toolName": "sky", "input": ARGS}]}
GENAI_CALL = {"role": "assistant", "parts": [{"type": "tool_call", "name": "sky", "arguments": ARGS}]}
LANGCHAIN_CALL = {"type": "ai", "content": "", "tool_calls": [{"name": "sky", "args": ARGS}]}
SYSTEM, ASK = {"role": "system", "content": "Help."}, {"role": "user", "content": "Rain?"}
TOOLS = [{"name": "sky", "parameters": SCHEMA}]

DIALECTS = {
    "openai": (
        {"messages": [SYSTEM, ASK, OPENAI_CALL, {"role": "tool", "content": "wet"}], "tools": [{"function": TOOLS[0]}]},
        {"choices": [{"message": OPENAI_CALL}]},
    ),
    "responses": (
        {
            "instructions": "Help.",
            "input": [ASK, {"type": "reasoning"}, RESPONSES_CALL, {"type": "function_call_output", "output": "wet"}],
            "tools": TOOLS,
        },
        {"object": "response", "output": [{"type": "reasoning"}, RESPONSES_CALL]},
    ),
    "anthropic": (
        {
            "system": [{"type": "text", "text": "Help."}],
            "messages": [ASK, ANTHROPIC_CALL, {"role": "user", "content": [{"type": "tool_result", "content": "wet"}]}],
            "tools": [{"name": "sky", "input_schema": SCHEMA}],
        },
        {"type": "message", **ANTHROPIC_CALL},
    ),
    "gemini": (
        {
            "systemInstruction": {"parts": [{"text": "Help."}]},
            "contents": [
                {"parts": [{"text": "Rain?"}]},
                GEMINI_CALL,
                {"parts": [{"functionResponse": {"response": "wet"}}]},
            ],
            "tools": [{"functionDeclarations": TOOLS}],
        },
        {"candidates": [{"content": GEMINI_CALL}]},
    ),
    "bedrock": (
        {
            "system": [{"text": "Help."}],
            "messages": [
                ASK,
                BEDROCK_CALL,
                {"role": "user", "content": [{"toolResult": {"content": [{"text": "wet"}]}}]},
            ],
            "toolConfig": {"tools": [{"toolSpec": {"name": "sky", "inputSchema": {"json": SCHEMA}}}]},
        },
        {"output": {"message": BEDROCK_CALL}},
    ),
    "vercel": (
        {
            "messages": [
                *(SYSTEM, ASK, VERCEL_CALL),
                {"role": "tool", "content": [{"type": "tool-result", "output": {"type": "text", "value": "wet"}}]},
            ],
            "tools": [json.dumps({"name": "sky", "inputSchema": SCHEMA})],
        },
        json.dumps([{"toolCallId": "1", "toolName": "sky", "input": TEXT}]),
    ),
    "genai": (
        {
            "messages": [
                SYSTEM,
                ASK,
                GENAI_CALL,
                {"role": "tool", "parts": [{"type": "tool_call_response", "response": "wet"}]},
            ],
            "tools": TOOLS,
        },
        [{**GENAI_CALL, "finish_reason": "tool_call"}],
    ),
    "langchain": (
        [
            *(["system", "Help."], {"type": "human", "data": {"content": "Rain?"}}, LANGCHAIN_CALL),
            {"lc": 1, "id": ["messages", "ToolMessage"], "kwargs": {"content": "wet"}},
            {"role": "tool", "content": {"function": TOOLS[0]}},
        ],
        {"generations": [[{"message": LANGCHAIN_CALL}]]},
    ),
}


def assert_is_the_exchange(request, reply):
    turns = [
        (turn.role, turn.content, [(call.name, call.arguments) for call in turn.tool_calls])
        for turn in request.messages
    ]
    assert turns == [
        ("system", "Help.", []),
        ("user", "Rain?", []),
        ("assistant", "", [("sky", ARGS)]),
        ("tool", "wet", []),
    ]
    assert [(tool.name, tool.parameters) for tool in request.tools] == [("sky", SCHEMA)]
    assert (reply.content, [(call.name, call.arguments) for call in reply.tool_calls]) == ("", [("sky", ARGS)])


@pytest.mark.parametrize("name", DIALECTS)
def test_each_dialect_gives_the_same_exchange(name):
    request, reply = DIALECTS[name]
    assert_is_the_exchange(Prompt(request).request(), read_reply(reply))


def flattened(prefix, value):
    if not isinstance(value, dict | list):
        return {prefix: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {key: leaf for name, item in items for key, leaf in flattened(f"{prefix}.{name}", item).items()}


def test_each_vocabulary_gives_the_same_exchange(study):
    result = {"role": "tool", "content": "wet"}
    inference = {"role": "assistant", "tool_calls": [{"tool_call": OPENAI_CALL["tool_calls"][0]}]}
    asked = {"role": "user", "contents": [{"message_content": {"type": "text", "text": "Rain?"}}]}
    traceloop = {"role": "assistant", "tool_calls": [{"name": "sky", "arguments": TEXT}]}
    vocabularies = [
        {
            "openinference.span.kind": "LLM",
            **flattened("llm.input_messages", [{"message": turn} for turn in (SYSTEM, asked, inference, result)]),
            **flattened("llm.output_messages", [{"message": inference}]),
            "llm.tools.0.tool.json_schema": json.dumps({"function": TOOLS[0]}),
        },
        {
            "llm.request.type": "chat",
            **dict(reversed(flattened("gen_ai.prompt", [SYSTEM, ASK, traceloop, result]).items())),
            **flattened("gen_ai.completion", [traceloop]),
            **flattened("llm.request.functions", [{"name": "sky", "parameters": json.dumps(SCHEMA)}]),
        },
        {
            "ai.operationId": "ai.generateText.doGenerate",
            "ai.prompt.messages": json.dumps(DIALECTS["vercel"][0]["messages"]),
            "ai.prompt.tools": DIALECTS["vercel"][0]["tools"],
            "ai.response.toolCalls": DIALECTS["vercel"][1],
        },
    ]
    spans = [{"span_id": f"s{place}", "attributes": one} for place, one in enumerate(vocabularies)]
    events = [
        *(
            {"name": f"gen_ai.{turn['role']}.message", "attributes": turn}
            for turn in (SYSTEM, ASK, OPENAI_CALL, result)
        ),
        {"name": "gen_ai.choice", "attributes": {"message": json.dumps(OPENAI_CALL)}},
    ]
    older = {"gen_ai.operation.name": "chat", "gen_ai.tool.definitions": json.dumps(TOOLS)}
    add(study, lines(*spans, {"span_id": "older", "attributes": older, "events": events}))
    calls = list(logged_calls(study))
    assert len(calls) == 4
    for call in calls:
        assert_is_the_exchange(call.request, call.reply)


@pytest.mark.parametrize(
    "reply",
    [
        '{"role": "admin"}',
        '{"text": "a"}',
        '{"choices": ["a", "b"]}',
        '{"content": "hi", "label": "spam"}',
        "[1, 2]",
        '"yes"',
        "0",
    ],
)
def test_a_reply_that_only_resembles_an_envelope_is_kept_whole(reply):
    assert read_reply(reply).content == reply


@pytest.mark.parametrize(
    "usage",
    [
        {"prompt_tokens": 100, "completion_tokens": 30, "prompt_tokens_details": {"cached_tokens": 60}},
        {"input_tokens": 100, "output_tokens": 30, "input_tokens_details": {"cached_tokens": 60}},
        {"input_tokens": 100, "output_tokens": 30, "input_token_details": {"cache_read": 60}},
        {"input_tokens": 40, "output_tokens": 30, "cache_read_input_tokens": 60},
        {"input_tokens": 100, "output_tokens": 30, "total_tokens": 130, "cache_read_input_tokens": 60},
        {"prompt_tokens": 100, "completion_tokens": 30, "cache_read_input_tokens": 60},
        {"inputTokens": 40, "outputTokens": 30, "totalTokens": 130, "cacheReadInputTokens": 60},
        {"inputTokens": 100, "outputTokens": 30, "cachedInputTokens": 60, "reasoningTokens": 20},
        {"prompt_tokens": 100, "completion_tokens": 5, "total_tokens": 130, "cached_tokens": 60},
        {"promptTokenCount": 100, "candidatesTokenCount": 10, "thoughtsTokenCount": 20, "cachedContentTokenCount": 60},
    ],
)
def test_cached_and_reasoning_tokens_count_once(usage):
    assert read_usage(usage)[:3] == (100, 30, 60)
    assert usage_of({"usage": usage}) == Usage(100, 30, 60)


def test_no_usage_is_unknown():
    assert read_buckets({"input": 0, "output": 0, "total": 0}) == read_usage({}) == (None,) * 4


WORDS = [
    "role",
    "content",
    "parts",
    "type",
    "messages",
    "choices",
    "message",
    "tool_calls",
    "function",
    "name",
    "output",
    "text",
    "tools",
    "usage",
]
VALUES = st.recursive(
    st.none() | st.integers() | st.sampled_from([*WORDS, "assistant", "tool", "tool_result", ""]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(WORDS), inner, max_size=4),
    max_leaves=12,
)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(VALUES, VALUES)
def test_any_json_can_be_a_prompt_or_a_reply(prompt, reply):
    harvest = Harvest()
    read_record({"input": prompt, "output": reply, "model": "m"}, harvest)
    assert not harvest.doubts
    assert all(isinstance(message.content, str) for message in Prompt(prompt).request().messages)

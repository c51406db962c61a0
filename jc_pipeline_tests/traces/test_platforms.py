"""Platforms' spans and gateways' logs, and the counts taken from any call. All are synthetic."""

import io

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from jc_pipeline.core.calls import Message, ToolCall
from jc_pipeline.core.dialects.replies import read_reply
from jc_pipeline.core.dialects.usage import read_buckets, read_usage
from jc_pipeline.study.schemas.traces import LINKS
from jc_pipeline_tests.traces.exports import MESSAGES, QUESTION, SYSTEM, add, call, exchanges, lines, problems, steps

SAID = {"role": "assistant", "content": "delivery"}
USAGE = {"prompt_tokens": 50, "completion_tokens": 2}
COUNTS = {"input_tokens": 50, "output_tokens": 2}
BODY = {"model": "gpt-4o", "messages": MESSAGES}
REPLY = {"model": "gpt-4o", "choices": [{"finish_reason": "stop", "message": SAID}], "usage": USAGE}
USER = {"user_id": "u7"}
WHEN = "2026-03-01T09:00:00Z"
WEAVE = {"trace_id": "t", "started_at": WHEN, "summary": {"usage": {"gpt-4o": USAGE}}}
DATADOG = {"trace_id": "t", "span_id": "s", "parent_id": "undefined", "start_ns": 1772355600 * 10**9, "duration": 5}
DATADOG |= {"metrics": COUNTS, "tags": ["user_id:u7"]}
META = {"model_name": "gpt-4o", "input": {"messages": MESSAGES}, "output": {"messages": [SAID]}}
SHAPES = {
    "braintrust": [
        {"span_id": "r", "root_span_id": "r", "input": QUESTION, "output": "delivery", "metadata": USER},
        {"span_id": "s", "root_span_id": "r", "span_parents": ["r"], "span_attributes": {"type": "llm"}}
        | {"input": MESSAGES, "output": REPLY["choices"], "metadata": {"model": "gpt-4o"}, "metrics": USAGE},
    ],
    "weave": [
        WEAVE | {"id": "r", "op_name": "weave:///a/b/op/desk:1", "inputs": {"q": 1}, "output": "x", "attributes": USER},
        WEAVE
        | {"id": "s", "parent_id": "r", "op_name": "weave:///a/b/op/openai.chat.completions.create:1"}
        | {"inputs": {"self": {}, **BODY}, "output": REPLY},
    ],
    "datadog sdk": [DATADOG | {"meta": {"span": {"kind": "llm"}, **META}}],
    "datadog intake": [
        {"data": {"type": "span", "attributes": {"spans": [DATADOG | {"meta": {"kind": "llm", **META}}]}}}
    ],
    "datadog export": [{"data": [{"id": "s", "type": "span", "attributes": DATADOG | META | {"span_kind": "llm"}}]}],
    "openai agents": [
        {"object": "trace", "id": "t", "workflow_name": "Desk", "metadata": USER},
        {"object": "trace.span", "id": "s", "trace_id": "t"}
        | {
            "span_data": {"type": "generation", "input": MESSAGES, "output": [SAID], "model": "gpt-4o", "usage": COUNTS}
        },
    ],
    "bedrock": [
        {"operation": "Converse", "modelId": "arn:aws:bedrock:r:1:inference-profile/gpt-4o", "requestMetadata": USER}
        | {"input": {"inputBodyJson": {"messages": MESSAGES}, "inputTokenCount": 50}}
        | {"output": {"outputBodyJson": {"output": {"message": SAID}}, "outputTokenCount": 2}}
    ],
    "spend log": [
        {"request_id": "r", "call_type": "acompletion", "spend": 0.1, "user": "owner", "end_user": "u7"}
        | {"messages": {}, "response": REPLY, "proxy_server_request": BODY}
    ],
    "langfuse": [
        {"trace": {"id": "t", "userId": "u7"}}
        | {"observations": [{"id": "g", "type": "GENERATION", "input": MESSAGES, "output": REPLY}]}
    ],
    "anthropic's user": [{"request": BODY | {"metadata": USER}, "response": REPLY}],
    "a wrapped body": [{"request": {"url": "/chat", "body": BODY | {"user": "u7"}}, "response": REPLY}],
}


@pytest.mark.parametrize("shape", SHAPES)
def test_each_shape_gives_the_same_call(study, shape):
    add(study, lines(*SHAPES[shape]))
    assert exchanges(study) == [([("system", SYSTEM), ("user", QUESTION)], "delivery")]
    [(*facts, cost)] = steps(study, "model", "input_tokens", "output_tokens", "user_id", "cost_usd", kind="llm")
    assert facts == ["gpt-4o", 50, 2, "u7"]
    assert cost == pytest.approx(0.1 if shape == "spend log" else (50 * 2.5 + 2 * 10) / 1e6)
    assert problems(study) == []


def chunk(**delta):
    return {"object": "chat.completion.chunk", "choices": [{"delta": delta}]}


@pytest.mark.parametrize(
    "events",
    [
        [
            *(chunk(content=text) for text in ("On ", "it")),
            chunk(tool_calls=[{"index": 0, "id": "c", "function": {"name": "find", "arguments": '{"n"'}}]),
            chunk(tool_calls=[{"index": 0, "function": {"arguments": ": 1}"}}]),
        ],
        [
            {"type": "message_start", "message": {"role": "assistant", "content": []}},
            *({"type": "content_block_delta", "index": 0, "delta": {"text": text}} for text in ("On ", "it")),
            {
                "type": "content_block_start",
                "index": 1,
                "content_block": {"type": "tool_use", "id": "c", "name": "find"},
            },
            *({"index": 1, "delta": {"partial_json": text}} for text in ('{"n"', ": 1}")),
        ],
        [
            {"messageStart": {"role": "assistant"}},
            {"contentBlockDelta": {"contentBlockIndex": 0, "delta": {"text": "On it"}}},
            {"contentBlockStart": {"contentBlockIndex": 1, "start": {"toolUse": {"toolUseId": "c", "name": "find"}}}},
            {"contentBlockDelta": {"contentBlockIndex": 1, "delta": {"toolUse": {"input": '{"n": 1}'}}}},
        ],
        [
            {"candidates": [{"content": {"parts": [part]}}]}
            for part in (
                {"text": "On "},
                {"text": "it"},
                {"functionCall": {"id": "c", "name": "find", "args": {"n": 1}}},
            )
        ],
    ],
)
def test_a_stream_is_put_together(events):
    assert read_reply(events) == Message("assistant", "On it", [ToolCall("find", {"n": 1}, "c")])


@pytest.mark.parametrize(
    "usage",
    [
        {"prompt_tokens": 100, "prompt_tokens_details": {"cached_tokens": 60, "cache_write_tokens": 30}},
        {"input_tokens": 100, "input_token_details": {"priority_cache_read": 60, "ephemeral_5m_input_tokens": 30}},
        {
            "input_tokens": 100,
            "input_token_details": {"cache_read": 60, "cache_creation": 30, "ephemeral_1h_input_tokens": 30},
        },
        {
            "input_tokens": 100,
            "input_token_details": {"cache_read": 60, "cache_creation": 0, "ephemeral_1h_input_tokens": 30},
        },
        {"input_tokens": 10, "cache_read_input_tokens": 60, "cache_creation_input_tokens": 30},
        {"prompt_tokens": 100, "cache_read_input_tokens": 60, "cache_creation_input_tokens": 30},
        {"prompt_tokens": 100, "prompt_cached_tokens": 60, "prompt_cache_creation_tokens": 30},
        {"input_tokens": 100, "cache_read_tokens": 60, "cache_write_tokens": 30},
        {"input": 10, "cacheRead": 60, "cacheWrite": 30},
    ],
)
def test_cache_reads_and_writes_under_each_spelling(usage):
    assert read_usage(usage | {"output_tokens": 5}) == (100, 5, 60, 30)


def test_langfuse_shares_by_lifetime_are_cache_writes():
    assert read_buckets({"input": 70, "input_ephemeral_5m_input_tokens": 30, "output": 5}) == (100, 5, None, 30)


@pytest.mark.parametrize(
    "fields",
    [
        {"output": {"choices": [{"finish_reason": "error", "message": SAID}]}},
        {"output": [SAID | {"finish_reason": "error"}]},
        {"output": {"object": "response", "status": "failed", "output": [], "error": {"message": "down"}}},
        {"output": {"generations": [[{"text": "deliv", "generation_info": {"finish_reason": "error"}}]]}},
        {"output": {"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL", "content": {"parts": []}}]}},
        {"finish_reason": "error"},
    ],
)
def test_a_reply_that_failed_is_an_error_and_no_answer(study, fields):
    add(study, lines(call(1, **fields)))
    assert steps(study, "error")[0][0]
    assert exchanges(study)[0][1] is None


@pytest.mark.parametrize(
    ("fields", "cause", "complete"),
    [
        ({"prompt": "Dear ... (litellm_truncated skipped 900 chars) ... yours"}, "cut off", False),
        ({"prompt": "Dear sir, my parc... [truncated]"}, "cut off", False),
        ({"prompt": {"envelope": {"inner": BODY}}}, "envelope", False),
        ({"output": {"envelope": {"inner": REPLY}}}, "envelope", False),
        ({"response_format": "<class 'desk.Route'>"}, "Python class", True),
    ],
)
def test_a_call_that_was_not_logged_whole_is_not_replayable(study, fields, cause, complete):
    add(study, lines(call(1, **fields), call(2, prompt="Why was my name truncated?")))
    [(replayable, note), whole] = steps(study, "replayable", "replay_note")
    assert (replayable, cause in note, whole, len(problems(study))) == (False, True, (True, None), 1)
    assert study.tables.read(LINKS)["prompt_complete"][0] == complete


def test_embeddings_in_a_call_log_are_no_calls(study):
    assert add(study, lines(call(1, call_type="aembedding"), call(2, call_type="acompletion"))).calls == 1


def test_a_span_with_an_empty_id_is_a_problem(study):
    spans = [{"traceId": "ab" * 16, "spanId": name, "name": "x", "startTimeUnixNano": "1"} for name in ("01" * 8, "")]
    assert add(study, lines({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]})).steps == 1
    assert (1, "skipped: the span 'x' has no id.") in problems(study)


def test_parquet_times_may_be_in_nanoseconds(study):
    when = pa.array([1772355600 * 10**9 + 1], pa.timestamp("ns", "UTC"))
    table = {"prompt": ["Hi"], "output": ["Yo"], "timestamp": when, "more": pa.StructArray.from_arrays([when], ["at"])}
    pq.write_table(pa.table(table | {"latency": pa.array([15 * 10**8 + 1], pa.duration("ns"))}), file := io.BytesIO())
    add(study, file.getvalue())
    assert [(str(at), ms) for at, ms in steps(study, "started_at", "duration_ms")] == [("2026-03-01 09:00:00", 1500)]


def test_a_service_tier_has_its_own_list_price(study):
    def served(number, tier, **request):
        reply = REPLY | {"model": "gpt-5"} | ({"service_tier": tier} if tier else {})
        return {"task_id": number, "request": {"messages": MESSAGES, **request}, "response": reply}

    tiers = [served(number, tier) for number, tier in enumerate(("default", "flex", "priority"))]
    add(study, lines(*tiers, served(3, "default", service_tier="priority"), served(4, None, service_tier="flex")))
    costs = [cost for (cost,) in steps(study, "cost_usd")]
    assert [cost / costs[0] for cost in costs] == pytest.approx([1, 0.5, 2, 1, 0.5])

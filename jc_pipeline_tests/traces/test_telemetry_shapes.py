"""Shapes that tracing services and collectors deliver. All the records are made up."""

import csv
import io
import json
import random
from itertools import pairwise

import pytest

from jc_pipeline.study.schemas.traces import SCORES
from jc_pipeline.traces.forgetting import forget_traces
from jc_pipeline.traces.payloads import logged_calls
from jc_pipeline_tests.traces.exports import MESSAGES, QUESTION, SYSTEM, add, exchanges, lines, problems, steps, stored
from jc_pipeline_tests.traces.otlp_records import (
    chat_span,
    log_batch,
    log_record,
    logged_call,
    pairs,
    span_batch,
    trace_id,
)

TURNS = [("system", SYSTEM), ("user", QUESTION)]
REPLY = {"choices": [{"message": {"role": "assistant", "content": "delivery"}}]}
USAGE = {"prompt_tokens": 30, "completion_tokens": 2}


@pytest.mark.parametrize("seed", range(4))
def test_log_records_make_whole_prompts_however_they_are_batched_ordered_and_repeated(study, seed):
    draw = random.Random(seed)
    talks = [
        [("system", f"Talk {n}"), *[("user", "yes"), ("assistant", "And?")] * n, ("user", "yes")] for n in range(9)
    ]
    records = [record for n, turns in enumerate(talks) for record in logged_call(n, turns, "done")]
    cuts = [0, *sorted(draw.sample(range(1, len(records)), 25)), len(records)]
    batches = [log_batch(*records[start:end]) for start, end in pairwise(cuts)]
    batches += [*draw.sample(batches, 8), *(span_batch(chat_span(n)) for n in range(9))]
    draw.shuffle(batches)
    for part in range(4):
        add(study, lines(*batches[part::4]), f"part{part}")
    assert sorted(exchanges(study)) == [(turns, "done") for turns in talks]
    assert steps(study, "name", "input_tokens", "replayable") == [("chat gpt-4o", 30, True)] * 9
    forget_traces(study, [trace_id(8)])
    assert b"Talk 8" not in stored(study)


def test_messages_with_one_time_keep_their_order_and_their_repeats(study):
    turns = [("system", "Go"), ("user", "yes"), ("assistant", "And?"), ("user", "yes"), ("assistant", "More?")]
    records = logged_call(0, turns, "done", tick=0)
    for end in (3, 6):  # a collector's file grows
        add(study, lines(log_batch(*records[:3]), log_batch(*records[3:end])))
    assert exchanges(study) == [(turns, "done")]


def test_log_records_of_tools_of_whole_calls_and_of_no_span(study):
    asked = [{"id": "c1", "type": "function", "function": {"name": "track", "arguments": '{"order": 7}'}}]
    parts = [{"role": role, "parts": [{"type": "text", "content": text}]} for role, text in TURNS]
    said = [{"role": "assistant", "parts": [{"type": "text", "content": "delivery"}], "finish_reason": "stop"}]
    details = pairs({"gen_ai.input.messages": parts, "gen_ai.output.messages": said, "gen_ai.usage.input_tokens": 9})
    batch = log_batch(
        log_record(0, "", {"content": QUESTION}, attributes=pairs({"event.name": "gen_ai.user.message"})),
        log_record(0, "gen_ai.assistant.message", {"tool_calls": asked}, 1000),
        log_record(0, "gen_ai.tool.message", {"id": "c1", "content": "late"}, 2000),
        log_record(0, "gen_ai.choice", {"index": 1, "message": {"content": "an alternative"}}, 3000),
        log_record(0, "gen_ai.choice", {"index": 0, "message": {"tool_calls": asked}}, 3000),
        log_record(1, "gen_ai.client.inference.operation.details", "", attributes=details, spanId="", traceId=""),
        log_record(2, "gen_ai.user.message", {"content": "Whose?"}, spanId=""),
        log_record(3, "", "an ordinary line"),
    )
    add(study, lines(batch))
    assert sorted(exchanges(study)) == [
        (TURNS, "delivery"),
        ([("user", QUESTION), ("assistant", ""), ("tool", "late")], ""),
    ]
    assert [call.name for logged in logged_calls(study) for call in logged.reply.tool_calls] == ["track"]
    assert "name no span" in problems(study)[0][1]


@pytest.mark.parametrize("form", ["json", "csv"])
def test_clickhouse_rows(study, form):
    row = {
        "Timestamp": "2026-03-01 10:00:00.123456789",
        "TraceId": trace_id(0),
        "SpanKind": "Client",
        "Duration": "25000000",
    }
    usage = {"gen_ai.request.model": "gpt-4o", "gen_ai.usage.input_tokens": "30", "gen_ai.usage.output_tokens": "2"}
    events = [{"gen_ai.prompt": json.dumps(MESSAGES), "content": QUESTION}, {"message": "delivery"}]
    rows = [
        {
            **row,
            "SpanId": "a" * 16,
            "ParentSpanId": "",
            "SpanName": "agent",
            "SpanAttributes": {},
            "StatusCode": "Error",
        },
        {
            **row,
            "SpanId": "b" * 16,
            "ParentSpanId": "a" * 16,
            "SpanName": "chat",
            "SpanAttributes": usage,
            "StatusCode": "Ok",
        },
    ]
    rows[0] |= {"Events.Name": [], "Events.Attributes": []}
    rows[1] |= {"Events.Name": ["gen_ai.user.message", "gen_ai.choice"], "Events.Attributes": events}
    table = csv.DictWriter(text := io.StringIO(), rows[0])
    table.writeheader()
    table.writerows(rows)
    add(study, text.getvalue() if form == "csv" else json.dumps({"meta": [], "data": rows, "rows": 2}))
    assert steps(study, "name", "kind", "parent_id", "duration_ms", "input_tokens", "error") == [
        ("agent", "other", None, 25, None, "error"),
        ("chat", "llm", "a" * 16, 25, 30, None),
    ]
    assert exchanges(study) == [([("user", QUESTION)], "delivery")]


@pytest.mark.parametrize("envelope", ["none", "run", "like a call", "no ids"])
def test_mlflow_spans_in_an_envelope_of_the_users_own(study, envelope):
    spans = [
        {"name": "agent", "span_type": "AGENT", "inputs": {"question": QUESTION}, "outputs": "Soon"},
        {
            "name": "router",
            "span_type": "CHAT_MODEL",
            "inputs": {"messages": MESSAGES},
            "outputs": REPLY | {"usage": USAGE},
        },
        {"name": "track", "span_type": "TOOL", "inputs": {"order": 7}, "outputs": "late"},
        {"name": "embed", "span_type": "EMBEDDING", "inputs": {"input": "parcel"}, "outputs": [0.1]},
    ]
    if envelope != "no ids":
        spans = [{**span, "span_id": f"s{n}", "parent_id": "s0" if n else None} for n, span in enumerate(spans)]
    own = {"request": QUESTION, "response": "Soon"} if envelope == "like a call" else {"experiment": "shop"}
    records = (
        [{**span, "trace_id": "tr-1"} for span in spans]
        if envelope == "none"
        else [{"trace_id": "tr-1", **own, "spans": spans}]
    )
    add(study, lines(*records))
    assert steps(study, "trace_id", "kind", "input_tokens") == [
        ("tr-1", kind, tokens) for kind, tokens in (("other", None), ("llm", 30), ("tool", None), ("other", None))
    ]
    assert exchanges(study) == [(TURNS, "delivery")]


def generation(name, second, lasts=0, **fields):
    times = {"startTime": f"2026-03-01T10:00:{second:02}Z", "endTime": f"2026-03-01T10:00:{second + lasts:02}Z"}
    return {"id": f"{name}{second}", "traceId": "t", "type": "GENERATION", "name": name, **times, **fields}


def test_start_and_finish_events_are_one_call(study):
    answered = {"output": "delivery", "usageDetails": {"input": 30, "output": 2}}
    add(study, lines(generation("llm.start", 0, input=MESSAGES), generation("llm.start", 2, input=MESSAGES)), "starts")
    add(study, lines(generation("llm.finish", 1, **answered), generation("llm.finish", 3, **answered)), "ends")
    assert exchanges(study) == [(TURNS, "delivery")] * 2
    assert steps(study, "input_tokens", kind="llm") == [(30,)] * 2


def test_events_beside_a_call_are_not_calls_and_overlapping_ones_get_no_prompt(study):
    answered = {"output": "delivery", "usageDetails": {"input": 30, "output": 2}}
    beside = [
        generation("ModelCallStarted", 0, model="gpt-4o"),
        generation("conversation_start", 0, 2, input=MESSAGES, **answered),
        generation("ModelCallCompleted", 2, **answered),
        generation("step-end", 2),
    ]
    add(study, lines(*beside))
    assert steps(study, "name", kind="llm") == [("conversation_start",)]
    overlapping = [generation("llm.start", n, input=f"Ticket {n}", traceId="u") for n in (0, 1)]
    overlapping += [generation("llm.end", n, output=f"Reply {n}", traceId="u") for n in (2, 3)]
    add(study, lines(*overlapping), "more")
    assert exchanges(study)[1:] == [([], "Reply 2"), ([], "Reply 3")]


def test_embeddings_and_images_are_not_model_calls(study):
    others = ["text-embedding-3-small", "models/gemini-embedding-001", "dall-e-3", "gpt-image-1", "whisper-1"]
    chats = ["gpt-4o", "ft:gpt-4o:acme:embed-router:1", "embedded-llama"]
    records = []
    for n, model in enumerate(others + chats):
        attributes = pairs({"gen_ai.request.model": model, "gen_ai.usage.input_tokens": 5})
        records += [
            span_batch(chat_span(n, name="call", attributes=attributes)),
            generation("call", n, 1, model=model, input="parcel"),
            {"id": f"r{n}", "run_type": "llm", "name": "call", "inputs": {"input": "a"}, "metadata": {"model": model}},
        ]
    deployment = pairs({"gen_ai.request.model": "prod-1", "gen_ai.usage.input_tokens": 5})
    records += [
        span_batch(chat_span(20 + n, name=name, attributes=deployment))
        for n, name in enumerate(["openai.embeddings", "images.generate"])
    ]
    records.append(generation("pick_embedding", 30, 1, model="gpt-4o", input="Which?", output="small"))
    records.append(generation("call", 31, 1, model="rerank-prod", input=MESSAGES, output="delivery"))
    add(study, lines(*records))
    assert sorted(model for (model,) in steps(study, "model", kind="llm")) == sorted(
        [*chats * 3, "gpt-4o", "rerank-prod"]
    )


@pytest.mark.parametrize(
    "outputs",
    [
        {"output": REPLY | {"usage": USAGE}},
        {"output": "delivery", "llm_output": {"token_usage": USAGE}},
        {"output": "delivery", **USAGE},
        {"generations": [[{"text": "delivery", "generation_info": {"usage": USAGE}}]]},
        {"messages": [{"usage_metadata": {"input_tokens": 9}}, {"kwargs": {"usage_metadata": USAGE}}]},
    ],
)
def test_usage_that_only_a_langsmith_runs_outputs_give(study, outputs):
    add(
        study,
        lines({"id": "r", "run_type": "llm", "inputs": {"messages": MESSAGES}, "outputs": outputs, "prompt_tokens": 0}),
    )
    assert steps(study, "input_tokens", "output_tokens") == [(30, 2)]


def test_langfuse_scores_by_subject_and_usage_in_attributes(study):
    attributes = {
        "langfuse.observation.type": "generation",
        "langfuse.observation.usage_details": json.dumps({"input": 20, "cache_read_input_tokens": 10, "output": 2}),
        "langfuse.observation.cost_details": json.dumps({"input": 0.25, "output": 0.5}),
    }
    call = chat_span(0, attributes=pairs(attributes), parentSpanId="e" * 16)
    scores = [
        {"name": "solved", "dataType": "BOOLEAN", "value": True, "subject": {"kind": "trace", "id": trace_id(0)}},
        {
            "name": "tier",
            "dataType": "CATEGORICAL",
            "value": "2",
            "subject": {"kind": "observation", "id": call["spanId"]},
        },
        {"name": "mood", "dataType": "NUMERIC", "value": 1, "subject": {"kind": "session", "id": "s"}},
    ]
    add(study, lines(span_batch(call), {"data": scores, "meta": {"limit": 50}}))
    assert steps(study, "input_tokens", "cached_tokens", "output_tokens", "cost_usd") == [(30, 10, 2, 0.75)]
    assert study.tables.read(SCORES).select("trace_id", "step_id", "value", "label").rows() == [
        (trace_id(0), None, 1.0, None),
        (trace_id(0), call["spanId"], None, "2"),
    ]
    assert any("no single trace" in message for _line, message in problems(study))


def test_phoenix_kinds_beside_the_attributes(study):
    def span(number, kind, **attributes):
        context = {"trace_id": trace_id(0), "span_id": f"{number:016x}"}
        return {"id": "U3Bhbjox", "name": "step", "context": context, "span_kind": kind, "attributes": attributes}

    content = {"input.value": json.dumps(MESSAGES), "output.value": "delivery"}
    spans = [
        span(1, "CHAIN", **{"llm.token_count.prompt": 30, "metadata.thread_id": "talk"}),
        span(2, "LLM", **content),
        span(3, "TOOL", **content),
        span(4, "CLIENT", **{"gen_ai.request.model": "gpt-4o"}),
    ]
    add(study, json.dumps({"data": spans, "next_cursor": None}))
    assert steps(study, "task_id", "kind") == [("talk", kind) for kind in ("other", "llm", "tool", "llm")]

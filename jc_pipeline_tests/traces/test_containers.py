"""One synthetic trace, in each shape for which there is no public sample."""

import csv
import gzip
import io
import json
import tarfile
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from backports import zstd
from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from jc_pipeline.study.schemas.traces import SCORES
from jc_pipeline.traces.importing import import_exports
from jc_pipeline.traces.payloads import logged_calls
from jc_pipeline_tests.traces.exports import (
    MADE,
    MESSAGES,
    QUESTION,
    SYSTEM,
    add,
    exchanges,
    lines,
    problems,
    steps,
    write,
)

RUNS = [json.loads(line) for line in (MADE / "langsmith_runs.jsonl").read_text().splitlines()]
CALL, ROOT = RUNS
PROTOBUF = (MADE / "otlp.pb").read_bytes()
OTLP = MessageToDict(TracesData.FromString(PROTOBUF))
SPAN = {"id": "o1", "traceId": "t", "type": "SPAN", "name": "agent", "startTime": "2025-03-14T10:00:00.000Z"}
GENERATION = {
    **SPAN,
    "id": "o2",
    "parentObservationId": "o1",
    "type": "GENERATION",
    "model": "gpt-4o",
    "output": "delivery",
    "input": MESSAGES,
    "usageDetails": {"input": 40, "input_cached_tokens": 60, "output": 5},
    "helpful": [1],
}
STORED = [
    {
        "id": one["id"],
        "trace_id": "t",
        "type": one["type"],
        "start_time": "2025-03-14 10:00:00.000000",
        "parent_observation_id": one.get("parentObservationId", ""),
        "provided_model_name": one.get("model", ""),
        "input": json.dumps(one["input"]) if "input" in one else "",
        "output": one.get("output", ""),
        "usage_details": one.get("usageDetails", {}),
    }
    for one in (SPAN, GENERATION)
]


def table(rows, **dialect):
    text = io.StringIO()
    writer = csv.DictWriter(text, list({key: None for row in rows for key in row}), quoting=csv.QUOTE_ALL, **dialect)
    writer.writeheader()
    writer.writerows(
        {key: json.dumps(v) if isinstance(v, dict | list) else v for key, v in row.items()} for row in rows
    )
    return text.getvalue()


def parquet(rows, **types):
    file = io.BytesIO()
    pq.write_table(pa.table({key: pa.array([row[key] for row in rows], types.get(key)) for key in rows[0]}), file)
    return file.getvalue()


def framed(batch):
    return len(batch).to_bytes(4, "big") + batch


def zipped(**members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def tarred(content):
    file, member = io.BytesIO(), tarfile.TarInfo("runs/one")
    member.size = len(content)
    with tarfile.open(fileobj=file, mode="w:gz") as archive:
        archive.addfile(member, io.BytesIO(content))
    return file.getvalue()


def from_the_cli(run):
    kept = ("trace_id", "name", "run_type", "parent_run_id", "start_time", "end_time", "inputs", "outputs")
    usage = {key: run[key] for key in ("prompt_tokens", "completion_tokens")}
    renamed = {"run_id": run["id"], "custom_metadata": (run["extra"] or {}).get("metadata"), "token_usage": usage}
    return {**{key: run[key] for key in kept}, **renamed}


def in_bulk(run):
    kept = ("id", "run_type", "dotted_order", "prompt_tokens", "completion_tokens")
    return {**{key: run[key] for key in kept}, **{key: json.dumps(run[key]) for key in ("inputs", "outputs", "extra")}}


SHAPES = {
    "langsmith sdk": lines(*RUNS),
    "langsmith runs object": json.dumps({"runs": RUNS}, indent=2),
    "langsmith nested": json.dumps({**ROOT, "child_runs": [CALL]}),
    "langsmith with only parents": lines(*({**run, "trace_id": None, "dotted_order": None} for run in RUNS)),
    "langsmith end before start": lines(
        {key: CALL[key] for key in ("id", "outputs", "end_time")}, {**CALL, "outputs": None, "end_time": None}, ROOT
    ),
    "langsmith cli": lines(*map(from_the_cli, RUNS)),
    "langsmith parquet": parquet([in_bulk(run) for run in RUNS]),
    "langfuse newer download": json.dumps({"observations": [SPAN, GENERATION], "scores": []}),
    "langfuse csv": table([SPAN, GENERATION]),
    "langfuse storage jsonl": lines(*STORED),
    "langfuse storage csv": table(STORED, delimiter=";"),
    "langfuse storage parquet": parquet(STORED, usage_details=pa.map_(pa.string(), pa.int64())),
    "otlp json": json.dumps(OTLP),
    "otlp snake case": json.dumps(MessageToDict(TracesData.FromString(PROTOBUF), preserving_proto_field_name=True)),
    "otlp protobuf": PROTOBUF,
    "collector protobuf": framed(PROTOBUF) * 2,
    "collector zstd": framed(zstd.compress(PROTOBUF)),
    "collector zstd json": framed(zstd.compress(json.dumps(OTLP).encode())),
    "console": (MADE / "console.log").read_text(),
    "gzip": gzip.compress(lines(*RUNS).encode()),
    "zstd": zstd.compress(lines(*RUNS).encode()),
    "zip": zipped(**{"a.json": lines(CALL), "b.gz": gzip.compress(lines(ROOT).encode()), "__MACOSX/._a": "\0"}),
    "tar": tarred(lines(*RUNS).encode()),
    "utf-16": lines(*RUNS).encode("utf-16"),
    "bom and crlf": "\ufeff" + lines(*RUNS).replace("\n", "\r\n\r\n"),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_each_shape_gives_the_same_trace(study, shape):
    summary = add(study, SHAPES[shape])
    assert (summary.traces, problems(study)) == (1, [])
    columns = ("kind", "position", "model", "input_tokens", "output_tokens", "replayable")
    assert steps(study, *columns) == [("other", 0, None, None, None, False), ("llm", 1, "gpt-4o", 100, 5, True)]
    (root, _), (_, parent) = steps(study, "step_id", "parent_id")
    assert parent == root
    assert exchanges(study) == [([("system", SYSTEM), ("user", QUESTION)], "delivery")]


def test_one_trace_in_three_encodings_is_one_trace(study):
    paths = [write(study, SHAPES[shape], shape) for shape in ("otlp json", "otlp protobuf", "console")]
    assert import_exports(study, paths).steps == 2


def test_scores_and_feedback_are_kept(study):
    trace = {"id": "t", "timestamp": SPAN["startTime"], "sessionId": "chat-7", "bookmarked": False, "tags": ["x"]}
    tone = {"id": "s", "trace_id": "t", "name": "tone", "value": 0, "data_type": "CATEGORICAL", "string_value": "curt"}
    for name, content in {
        "runs": lines(*RUNS),
        "o": table([SPAN, GENERATION]),
        "t": table([trace]),
        "s": lines(tone),
    }.items():
        add(study, content, name)
    assert study.tables.read(SCORES).select("task_id", "step_id", "name", "value", "label").rows() == [
        (ROOT["id"], None, "correct", 0.5, None),
        ("chat-7", "o2", "helpful", 1, None),
        ("chat-7", None, "tone", None, "curt"),
    ]


def test_a_call_log_has_any_spelling_of_its_keys(study):
    row = {"TRACE-ID": "a", "Node": "router", "Prompt": "Which?", "Answer": "no", "Input Tokens": "1,200"}
    row |= {
        "completionTokens": 3,
        "Latency": "1,5",
        "Deployment": "mine",
        "Expected": "yes",
        "time": "14 Mar 2025 10:00",
    }
    add(study, "Calls in March\n\n" + table([row], delimiter=";"))
    columns = ("task_id", "site", "model", "input_tokens", "output_tokens", "duration_ms", "cost_usd")
    assert steps(study, *columns) == [("a", "router", "mine", 1200, 3, 1500, None)]
    assert str(steps(study, "started_at")[0][0]) == "2025-03-14 10:00:00"
    assert [(call.reply.content, call.truth) for call in logged_calls(study)] == [("no", "yes")]


def test_steps_that_are_not_chats_are_read_as_json(study):
    attributes = {"app.step.name": "route", "app.input_json": '{"q": "hi"}', "app.output_json": '{"action": "kb"}'}
    pairs = [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()]
    pairs.append({"key": "gen_ai.usage.input_tokens", "value": {"intValue": "9"}})
    spans = [{"spanId": "1", "name": "run"}, {"spanId": "2", "parentSpanId": "1", "attributes": pairs}]
    run = {
        "id": "r",
        "run_type": "llm",
        "inputs": {"q": "hi"},
        "outputs": {"action": "kb"},
        "metadata": {"step": "route"},
    }
    add(study, lines({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}, {"runs": [run]}))
    assert steps(study, "site", "position", kind="llm") == [("route", 1), ("route", 0)]
    assert [(json.loads(turns[0][1]), json.loads(reply)) for turns, reply in exchanges(study)] == [
        ({"q": "hi"}, {"action": "kb"})
    ] * 2


def test_batches_that_reuse_an_id_keep_their_own_prompts(study):
    for folder in ("a", "b"):
        request = {"custom_id": "request-1", "body": {"messages": [{"role": "user", "content": f"ask {folder}"}]}}
        body = {"choices": [{"message": {"role": "assistant", "content": f"say {folder}"}}]}
        write(study, lines(request), f"{folder}/input")
        write(study, lines({"custom_id": "request-1", "response": {"body": body}, "error": None}), f"{folder}/output")
    import_exports(study, [study.root.parent / "in"])
    assert exchanges(study) == [([("user", "ask a")], "say a"), ([("user", "ask b")], "say b")]

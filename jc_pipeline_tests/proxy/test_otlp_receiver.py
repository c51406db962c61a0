import gzip
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2 as metrics
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTracePartialSuccess

from jc_pipeline.pipeline.forgetting import forget
from jc_pipeline.pipeline.freshness import exports_stamp
from jc_pipeline.proxy.otlp_receiver import MAX_REQUEST_BYTES
from jc_pipeline.traces.importing import import_exports
from jc_pipeline.traces.inbox import waiting
from jc_pipeline_tests.installed import installed, run
from jc_pipeline_tests.proxy.proxying import shadowing
from jc_pipeline_tests.stub_server import Stub
from jc_pipeline_tests.traces.exports import MADE, exchanges, problems, steps, stored
from jc_pipeline_tests.traces.otlp_records import chat_span, log_batch, logged_call, pairs, span_batch, trace_id

PROGRAMS = Path(__file__).parent / "programs"
PROTOBUF, JSON = {"Content-Type": "application/x-protobuf"}, {"Content-Type": "application/json; charset=utf-8"}
GZIP = {"Content-Encoding": "gzip"}


def tickets(count):
    return sorted(([("system", "Route it."), ("user", f"Ticket {number}.")], "billing") for number in range(count))


def send_call(proxy, number):
    records = logged_call(number, [("system", "Route it."), ("user", f"Ticket {number}.")], "billing")
    spans = gzip.compress(json.dumps(span_batch(chat_span(number, unknownField=1))).encode())
    return proxy.post(log_batch(*records), "/v1/logs"), proxy.send("POST", "/v1/traces", spans, JSON | GZIP)


def test_what_was_acknowledged_survives_a_kill_and_counts_once(jcp, study):
    before = exports_stamp(study)
    with shadowing(jcp) as proxy, ThreadPoolExecutor(8) as pool:
        for replies in pool.map(lambda number: send_call(proxy, number % 30), range(40)):
            for reply in replies:
                assert (reply.status, reply.content, reply.headers["Content-Type"]) == (200, b"{}", "application/json")
        assert proxy.post({}, "/v1/chat/completions").status == 404
    assert exports_stamp(study) != before
    assert "30 traces, 30 model calls" in jcp("import").stdout
    assert sorted(exchanges(study)) == tickets(30)
    assert set(steps(study, "trace_id", "input_tokens")) == {(trace_id(number), 30) for number in range(30)}
    assert not problems(study)
    assert not waiting(study)


def test_replies_follow_the_specification_and_nothing_reaches_the_upstream(jcp, study):
    batch = (MADE / "otlp.pb").read_bytes()
    points = metrics.ExportMetricsServiceRequest()
    points.resource_metrics.add().scope_metrics.add().metrics.add().sum.data_points.add()
    with Stub() as stub, shadowing(jcp, "--upstream", stub.root) as proxy:
        for body, headers, status in [
            (b"", PROTOBUF, 200),
            (b"{}", JSON, 200),
            (batch[:-9], PROTOBUF, 400),
            (gzip.compress(batch)[:-4], PROTOBUF | GZIP, 400),
            (batch, JSON, 400),
            (b"[]", JSON, 400),
            (b'{"resourceSpans": 7}', JSON, 400),
            (b'{"resourceSpans": [7]}', JSON, 400),
            (b"[" * 100_000, JSON, 400),
            (batch, {"Content-Type": "text/plain"}, 415),
            (gzip.compress(bytes(MAX_REQUEST_BYTES + 1)), PROTOBUF | GZIP, 413),
            (bytes(MAX_REQUEST_BYTES + 1), PROTOBUF, 413),
        ]:
            reply = proxy.send("POST", "/v1/traces", body, headers)
            assert reply.status == status, body[:40]
            if status != 200 and headers is JSON:
                assert json.loads(reply.content)["message"]
            elif status != 200:  # this too has its text in the second field, as a Status has
                assert ExportTracePartialSuccess.FromString(reply.content).error_message
        reply = proxy.send("POST", "/v1/metrics", points.SerializeToString(), PROTOBUF)
        assert metrics.ExportMetricsServiceResponse.FromString(reply.content).partial_success.rejected_data_points == 1
        reply = proxy.post(log_batch({"body": {"stringValue": "an ordinary line"}}), "/v1/logs")
        assert json.loads(reply.content)["partialSuccess"]["rejectedLogRecords"] == "1"
        assert not waiting(study)

        (study.root / "inbox").write_text("in the way")
        reply = proxy.send("POST", "/v1/traces", batch, PROTOBUF)
        assert (reply.status, reply.headers["Retry-After"]) == (503, "1")
        (study.root / "inbox").unlink()
        reply = proxy.send("POST", "/v1/traces", batch, PROTOBUF)
        assert (reply.status, reply.content, reply.headers["Content-Type"]) == (200, b"", PROTOBUF["Content-Type"])
        calls = import_exports(study, []).calls
        assert calls and import_exports(study, [MADE / "otlp.pb"]).new_steps == 0

        half_an_emoji = [{"key": "input.value", "value": {"stringValue": "cut \ud83d"}}]
        reply = proxy.post(span_batch(chat_span(1, attributes=half_an_emoji), chat_span(2, spanId="")), "/v1/traces")
        assert json.loads(reply.content)["partialSuccess"]["rejectedSpans"] == "1"
        assert import_exports(study, []).new_steps == 1
        assert proxy.stop()["requests"] == 17


def test_a_forgotten_trace_is_removed_and_not_taken_again(jcp, study):
    with shadowing(jcp) as proxy:
        for number in range(2):
            send_call(proxy, number)
        assert forget(study, [trace_id(1)]).traces == 1
        assert all(b"partialSuccess" in reply.content for reply in send_call(proxy, 1))
    assert b"Ticket 0" in stored(study)
    assert b"Ticket 1" not in stored(study)
    assert import_exports(study, []).traces == 1


def test_a_proxy_that_redacts_stores_no_traces(jcp, study):
    with Stub() as stub, shadowing(jcp, "--upstream", stub.root, "--redact") as proxy:
        assert [reply.status for reply in send_call(proxy, 0)] == [403, 403]
    assert not waiting(study)


@pytest.mark.parametrize("capture", ["true", "span_only", "event_only", "false"])
def test_installed_python_exporters_deliver(jcp, study, tmp_path, capture):
    python = installed("sdks/bin/python")
    variables = {"OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": capture}
    if "_" in capture:
        variables |= {"OTEL_SEMCONV_STABILITY_OPT_IN": "gen_ai_latest_experimental"}
        variables |= {"OTEL_EXPORTER_OTLP_COMPRESSION": "gzip"}
    with Stub(reply=lambda _body: "billing") as stub, shadowing(jcp) as proxy:
        variables |= {"OPENAI_BASE_URL": stub.url, "OTEL_EXPORTER_OTLP_ENDPOINT": proxy.url}
        assert not run([python, "-Wignore", PROGRAMS / "traced_agent.py"], tmp_path, **variables).stderr
    summary = import_exports(study, [])
    assert (summary.traces, summary.steps, summary.calls) == (10, 20, 10)
    assert all(tokens for (tokens,) in steps(study, "input_tokens", kind="llm"))
    if capture == "false":
        assert "Turn on content capture" in summary.notes[0]
    else:
        assert sorted(exchanges(study)) == tickets(10)
        assert not problems(study)


@pytest.mark.parametrize("compression", ["none", "gzip"])
@pytest.mark.parametrize("form", ["http", "proto"])
def test_installed_node_exporters_deliver(jcp, study, tmp_path, form, compression):
    variables = {"NODE_PATH": str(installed("node/node_modules")), "OTEL_EXPORTER_OTLP_COMPRESSION": compression}
    with shadowing(jcp) as proxy:
        done = run(
            ["node", PROGRAMS / "traced_agent.cjs", form], tmp_path, OTEL_EXPORTER_OTLP_ENDPOINT=proxy.url, **variables
        )
    assert not done.stderr
    import_exports(study, [])
    assert sorted(exchanges(study)) == tickets(10)
    assert steps(study, "input_tokens") == [(30,)] * 10


def test_a_secret_does_not_wait_on_disk_for_the_import(jcp, study):
    secrets = ["made-up-1234", "sk-" + "made-up-0" * 4, "madeup5678"]
    span = chat_span(1, status={"code": 2, "message": f"GET https://example.com/v1?key={secrets[2]} failed"})
    span["attributes"] += pairs({"llm.invocation_parameters": json.dumps({"api_key": secrets[0]})})
    named, bare = chat_span(2), chat_span(3)
    named["attributes"] += pairs({"api_key": secrets[0]})
    bare["attributes"] += pairs({"note": secrets[1].ljust(ord("0"), "x")})  # its length is written as a digit
    records = logged_call(1, [("user", f"Use {secrets[1]} please")], "billing")
    batch = span_batch(span, named, bare)
    batch["resourceSpans"][0]["resource"] = {"attributes": pairs({"db.password": secrets[0]})}
    with shadowing(jcp) as proxy:
        assert (proxy.post(batch, "/v1/traces").status, proxy.post(log_batch(*records), "/v1/logs").status) == (
            200,
            200,
        )
    assert [secret for secret in secrets if secret.encode() in stored(study)] == []
    import_exports(study, [])
    assert [("user", "Use [secret removed] please")] in [turns for turns, _reply in exchanges(study)]

"""Real Phoenix and MLflow servers on loopback, and the official SDKs against the stand-ins."""

import json
import os
import signal
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from jc_pipeline.study.schemas.traces import SCORES
from jc_pipeline.study.settings.project import Project
from jc_pipeline.traces.importing import import_exports
from jc_pipeline.traces.services.client import Client
from jc_pipeline.traces.services.pulling import pull
from jc_pipeline_tests.commands import free_port, wait_until
from jc_pipeline_tests.installed import environment, installed, run
from jc_pipeline_tests.traces.exports import exchanges, problems, steps
from jc_pipeline_tests.traces.services.stand_ins import uid

PROGRAMS = Path(__file__).parent / "programs"
DAY = 86_400 * 10**9


@contextmanager
def serving(command, home, health, **variables):
    def is_up():
        assert server.poll() is None, log.read_text()
        with suppress(httpx.TransportError):
            return httpx.get(health).is_success

    log = home / "server.log"
    with log.open("w") as output:
        options = {"cwd": home, "env": environment(home, **variables), "stdout": output, "stderr": output}
        server = subprocess.Popen(list(map(str, command)), start_new_session=True, **options)
    try:
        wait_until(is_up, timeout=400, interval=0.5)
        yield
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def send(url, calls, headers):
    """For each (trace, span, start): span 1 is the root, which names the session, and any other a model call."""
    batch = TracesData()
    resource = batch.resource_spans.add()
    resource.resource.attributes.add(key="openinference.project.name").value.string_value = "team/shop"
    spans = resource.scope_spans.add().spans
    for trace, number, start in calls:
        span = spans.add(trace_id=(trace + 1).to_bytes(16), span_id=(trace * 10 + number).to_bytes(8), name="step")
        span.start_time_unix_nano, span.end_time_unix_nano = start, start + 10**9
        attributes = {"openinference.span.kind": "AGENT", "session.id": f"s{trace // 2}"}
        if number > 1:
            span.parent_span_id = (trace * 10 + 1).to_bytes(8)
            attributes = {
                "openinference.span.kind": "LLM",
                "metadata": json.dumps({"langgraph_node": "route"}),
                "llm.input_messages.0.message.role": "user",
                "llm.input_messages.0.message.content": f"Ticket {trace}.",
                "llm.output_messages.0.message.role": "assistant",
                "llm.output_messages.0.message.content": "billing",
            }
        for key, value in attributes.items():
            span.attributes.add(key=key).value.string_value = value
    headers = {"Content-Type": "application/x-protobuf", **headers}
    httpx.post(f"{url}/v1/traces", content=batch.SerializeToString(), headers=headers, timeout=300).raise_for_status()


def test_installed_sdks_read_from_the_stand_ins_what_a_pull_does(study, service, tmp_path):
    python = installed("sdks/bin/python")
    for number in range(60):
        service.add_trace(number)
    service.add_score(7, 0.5)
    pull(study, Project(service=service.name, project="shop"))
    import_exports(study, [])
    asked = next(fields for fields in service.requests if "filter" in fields or "ids" in fields)
    service.fault = lambda number, _fields: (429, {}, {"Retry-After": 1}) if number == refused else None
    refused = len(service.requests) + 4
    program = [python, PROGRAMS / "read_with_sdk.py", service.name, json.dumps(asked)]
    ids, scores = json.loads(run(program, tmp_path, **service.environment).stdout)
    assert len(service.requests) > refused
    assert sorted(ids) == sorted(step for (step,) in steps(study, "step_id"))
    assert scores == [[uid(7, "root"), 0.5]]


def test_installed_phoenix(jcp, study, tmp_path, monkeypatch):
    port, key, now = free_port(), "a-made-up-admin-key-of-32-characters", time.time_ns()
    url, login = f"http://127.0.0.1:{port}", {"Authorization": f"Bearer {key}"}
    settings = {
        "HOST": "127.0.0.1",
        "PORT": str(port),
        "WORKING_DIR": str(tmp_path),
        "ALLOWED_SANDBOX_PROVIDERS": "NONE",
        "TELEMETRY_ENABLED": "false",
        "ALLOW_EXTERNAL_RESOURCES": "false",
        "DISABLE_AGENT_ASSISTANT": "true",
        "ENABLE_AUTH": "true",
        "SECRET": "a-made-up-secret-of-32-characters",
        "ADMIN_SECRET": key,
    }
    command = [installed("phoenix/bin/python"), PROGRAMS / "serve_phoenix.py"]

    def store(calls):
        def has_last():
            wanted = {"span_id": f"{calls[-1][0] * 10 + calls[-1][1]:016x}"}
            projects = httpx.get(f"{url}/v1/projects", headers=login, timeout=60).json()["data"]
            places = (f"{url}/v1/projects/{project['id']}/spans" for project in projects)
            return any(httpx.get(place, params=wanted, headers=login, timeout=60).json()["data"] for place in places)

        send(url, calls, login)
        wait_until(has_last, interval=0.5)

    with serving(command, tmp_path, f"{url}/healthz", **{f"PHOENIX_{name}": value for name, value in settings.items()}):
        store([(trace, number, now - trace // 2 * DAY - 10**10) for trace in range(300) for number in (1, 2)])
        monkeypatch.setenv("PHOENIX_COLLECTOR_ENDPOINT", f"{url}/v1/traces")
        assert "refused the key" in jcp("import", "phoenix:team/shop", code=2).stderr
        monkeypatch.setenv("PHOENIX_API_KEY", key)
        assert "no such project" in jcp("import", "phoenix:shoe", code=2).stderr

        jcp("import", "phoenix:team/shop", "--since", "100d", "--sample", 0.3)
        tasks = [task for (task,) in steps(study, "task_id", kind="llm")]
        assert 15 < len(set(tasks)) < 45
        assert len(tasks) == 2 * len(set(tasks))
        assert all(int(task[1:]) < 100 for task in tasks)

        assert "300 traces, 300 model calls" in jcp("import", "phoenix:team/shop").stdout
        assert sorted(exchanges(study)) == sorted(([("user", f"Ticket {n}.")], "billing") for n in range(300))
        assert set(steps(study, "site", kind="llm")) == {("route",)}
        assert not problems(study)

        store([(299, 3, now - 149 * DAY)])
        asked, ask = [], Client.ask
        monkeypatch.setattr(Client, "ask", lambda self, path, *rest: asked.append(path) or ask(self, path, *rest))
        assert pull(study, Project(service="phoenix", project="team/shop")) == 1
        assert len(asked) == 4  # the projects, one page of three, and the annotations of recent spans and traces
        assert import_exports(study, []).calls == 301

        def annotate(kind, about, name, **result):
            said = {f"{kind}_id": about, "name": name, "annotator_kind": "CODE", "result": result}
            sent = httpx.post(f"{url}/v1/{kind}_annotations?sync=true", json={"data": [said]}, headers=login)
            sent.raise_for_status()

        annotate("trace", f"{201:032x}", "solved", score=0.0)
        annotate("span", f"{2502:016x}", "tone", label="polite")
        assert pull(study, Project(service="phoenix", project="team/shop"), thorough=True) == 2
        annotate("trace", f"{201:032x}", "solved", score=1.0)
        assert pull(study, Project(service="phoenix", project="team/shop"), thorough=True) == 1
        import_exports(study, [])
        scores = study.tables.read(SCORES).sort("name").select("task_id", "step_id", "name", "value", "label").rows()
        assert scores == [("s100", None, "solved", 1.0, None), ("s125", f"{2502:016x}", "tone", None, "polite")]
        assert not problems(study)


def test_installed_mlflow(jcp, study, tmp_path, monkeypatch):
    port, python = free_port(), installed("mlflow/bin/python")
    url = f"http://127.0.0.1:{port}"
    quiet = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
    command = [python, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", port, "--workers", 1]
    command += ["--backend-store-uri", f"sqlite:///{tmp_path}/mlflow.db"]
    with serving(command, tmp_path, f"{url}/health", MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false", **quiet):
        traced = run([python, PROGRAMS / "trace_with_mlflow.py"], tmp_path, MLFLOW_TRACKING_URI=url, **quiet)
        assert traced.stdout.split()[-1] != "TRACKING_STORE"
        monkeypatch.setenv("MLFLOW_TRACKING_URI", url)
        assert "no such project" in jcp("import", "mlflow:shoe", code=2).stderr
        assert "holds 0 traces" in jcp("import", "mlflow:/team/shop", "--until", "1d").stdout
        assert "31 traces, 31 model calls, 31 tool calls" in jcp("import", "mlflow:/team/shop").stdout
        calls = steps(study, "task_id", "model", "input_tokens", "output_tokens", kind="llm")
        assert sorted(calls) == sorted((f"s{n // 2}", "gpt-4o", 30, 2) for n in range(31))
        assert sorted(exchanges(study)) == sorted(([("user", f"Ticket {n}.")], "billing") for n in range(31))
        assert study.tables.read(SCORES).select("name", "value").rows() == [("solved", 1.0)]
        assert not problems(study)

        # More than a page, sent to the server as OTLP, and then a late span.
        start, by_id = time.time_ns() - 3 * DAY, Project(service="mlflow", project="1")
        experiment = {"x-mlflow-experiment-id": "1"}
        send(
            url, [(trace, number, start + trace * 10**9) for trace in range(100, 610) for number in (1, 2)], experiment
        )
        assert pull(study, by_id, thorough=True) == 510
        assert pull(study, by_id, thorough=True) == 0
        assert import_exports(study, []).calls == 541
        send(url, [(100, 3, start + 102 * 10**9)], experiment)
        assert pull(study, by_id, thorough=True) == 1
        assert import_exports(study, []).calls == 542

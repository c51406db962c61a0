"""What the proxy records, and what candidates are and are not given."""

import json
import os
import signal
import subprocess
import sysconfig
from pathlib import Path

import openai
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families
from typesafe_sdk import TypeSafeClient

from jc_pipeline.proxy.exchanges import answered_record
from jc_pipeline.proxy.messages import Body, Exchange
from jc_pipeline.shadow.forgetting import forget_records
from jc_pipeline.shadow.importing import import_records
from jc_pipeline.shadow.measures import measure_traffic
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas import TABLES
from jc_pipeline_tests.commands import Jcp, free_port, wait_until
from jc_pipeline_tests.proxy.proxying import RISK, TEAM, URGENT, decision, everything_in, lines_in, shadowing
from jc_pipeline_tests.stub_server import SECRET, Stub

KEY = "sk-callers-own-key"
JEVCOMPAT = str(Path(sysconfig.get_path("scripts")) / "jevcompat")


def tables_of(jcp):
    study = Study.open(jcp.study)
    import_records(study)
    measure_traffic(study)
    return {name: study.tables.read(table).to_dicts() for name, table in TABLES.items()}


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    """An app that uses both official clients, through a proxy with two candidates."""
    jcp = Jcp(tmp_path_factory.mktemp("recording"))
    with (
        Stub(version="jev-1.13.0", key=KEY) as upstream,
        Stub(version="kev-1", key="own-key") as kev,
        Stub(version="qwen-1", apis=("chat",)) as qwen,
        shadowing(
            jcp,
            *("--upstream", upstream.root, "--candidate", f"kev={kev.url},kev-1", "--candidate", f"qwen={qwen.url}"),
            env={"JCP_KEY_KEV": "own-key"},
        ) as proxy,
    ):
        typesafe = TypeSafeClient(base_url=proxy.url, api_key=KEY, compression=False)
        headers = {"X-Jcp-Task": "ticket-1", "X-Jcp-Label": '{"team": "Billing", "urgent": "yes", "risk": 2}'}
        questions = {"team": TEAM, "urgent": URGENT, "risk": RISK}
        replies = {"labelled": typesafe.system_one(state={"n": 1}, questions=questions, extra_headers=headers)}
        throttled = upstream.calls + 1
        upstream.fault = lambda number, _body: "throttle" if number == throttled else None
        typesafe.system_one(state="retried after a 429", questions={"renamed": TEAM})
        for attempt in "01":
            proxy.post(
                decision("reply lost"), headers={"Authorization": f"Bearer {KEY}", "X-TypeSafe-Retry-Count": attempt}
            )
        for _ in range(2):
            typesafe.system_one(state="asked twice", questions={"team": TEAM})
        proxy.post(decision("from a stranger"))

        client = openai.OpenAI(base_url=f"{proxy.url}/v1", api_key=KEY)
        asked = {"type": "choice", "name": "ok", "instructions": "Fine?", "choices": [{"value": True}, {"value": "no"}]}
        replies["decision"] = client.decisions.create(model="gpt-6-luna", input="decide this", questions=[asked])
        messages = [{"role": "user", "content": "Say OK"}]
        replies["chat"] = client.chat.completions.create(model="m", messages=messages, extra_body={"api_key": KEY})
        wait_until(lambda: all(each["answered"] == 6 for each in proxy.settled()["candidates"].values()))
        metrics = proxy.send("GET", "/metrics").content.decode()
        counts = proxy.stop()
    return {"jcp": jcp, "kev": kev, "qwen": qwen, "counts": counts, "metrics": metrics, **replies, **tables_of(jcp)}


def test_the_official_clients_read_their_replies(session):
    assert session["labelled"].answers["team"].choice in TEAM["criteria"]
    assert session["decision"].answers[0].choice in (True, "no")
    assert session["chat"].choices[0].message.content == "OK"


def test_a_retry_is_recorded_once_and_a_repeat_twice(session):
    states = [case["state"] for case in session["cases"] if case["choice_id"].startswith("team-")]
    assert sorted(states) == ["asked twice", "asked twice", "reply lost", "retried after a 429", '{"n":1}']
    upstream = next(row for row in session["traffic"] if row["model"] == "baseline")
    assert (upstream["requests"], upstream["failed"]) == (7, 1)


def test_each_distinct_question_is_a_choice_and_jev_is_not_fitted_on(session):
    found = {row["field"]: (row["type"], row["options"], row["may_fit"]) for row in session["choices"]}
    assert found == {
        "team": ("choice", ["billing", "shipping"], False),
        "urgent": ("noul", ["true", "false"], False),
        "risk": ("score", ["0", "1", "2"], False),
        "ok": ("choice", ["true", "no"], False),
    }


def test_headers_name_the_task_and_its_labels(session):
    assert sorted(case["truth"] for case in session["cases"] if case["task_id"] == "ticket-1") == [
        "2",
        "billing",
        "true",
    ]


def test_candidates_of_any_api_answer_under_their_own_names_and_keys(session):
    for name, version in (("kev", "kev-1"), ("qwen", "qwen-1")):
        assert {body["model"] for body in session[name].bodies} == {version}
        answers = [row for row in session["answers"] if row["model"] == name]
        assert [(row["model_version"], row["error"]) for row in answers] == [(version, None)] * 8
    assert {headers["Authorization"] for headers in session["kev"].headers} == {"Bearer own-key"}
    assert Study.open(session["jcp"].study).settings.candidates["qwen"].api == "chat"


def test_no_key_error_body_or_refused_state_is_kept_or_passed_on(session):
    seen = str([(stub.bodies, stub.headers) for stub in (session["kev"], session["qwen"])]).encode()
    for secret in (KEY, SECRET, "from a stranger"):
        assert secret.encode() not in seen + everything_in(session["jcp"].folder)


def test_metrics_are_prometheus_text(session):
    families = text_string_to_metric_families(session["metrics"])
    samples = {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}
    assert samples["jcp_shadow_candidate_attempted_total", "kev"] == 6
    assert samples["jcp_shadow_outcomes_total", "retries"] == session["counts"]["retries"] == 1
    assert samples["jcp_shadow_requests_total", "chat"] == 1


def test_chat_calls_are_imported_as_traces(session):
    session["jcp"]("import", session["jcp"].study / "exports")
    [step] = session["jcp"].sql("SELECT kind, replayable, output_tokens FROM steps WHERE kind = 'llm'")
    assert step == {"kind": "llm", "replayable": True, "output_tokens": 1}


def test_a_candidate_is_shown_the_images_of_a_multipart_request():
    sent = json.dumps(
        {**decision(["<a>", "a cat?"]), "assets": {"<a>": {"type": "image", "format": "png", "part": "p"}}}
    )
    parts = (f'--b\r\nContent-Disposition: form-data; name="{name}"\r\n\r\n'.encode() for name in ("request", "p"))
    form = b"".join(head + body + b"\r\n" for head, body in zip(parts, (sent.encode(), b"\x89PNG\r\n\0"), strict=True))
    exchange = Exchange("systemone", 0, Body(form + b"--b--\r\n", "", "multipart/form-data; boundary=b"))
    _, request = answered_record("id", exchange, Body(b"{}"))
    assert (request.state, request.images) == (["a cat?"], ("data:image/png;base64,iVBORw0KAA==",))


def test_jevcompat_passes_through_the_proxy(jcp):
    port = free_port()
    mock = [JEVCOMPAT, "mock", "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(mock, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            with shadowing(jcp, "--upstream", f"http://127.0.0.1:{port}") as proxy:
                wait_until(lambda: proxy.send("GET", "/v1/models").status == 200)
                done = subprocess.run([JEVCOMPAT, "test", proxy.url], capture_output=True, text=True)
                assert done.returncode == 0, done.stdout
                reply = TypeSafeClient(base_url=proxy.url, api_key="k").system_one(state="x", questions={"q": URGENT})
                assert 0 <= reply.answers["q"].noul <= 1
                assert proxy.stop()["recorded"] > 10
        finally:
            server.kill()
    assert tables_of(jcp)["problems"] == []


def test_hanging_failing_and_absent_candidates_are_counted_and_stay_in_the_denominators(jcp, study):
    with Stub() as upstream, Stub(fault=lambda *_: "hang") as hung, Stub(fault=lambda *_: 500) as broken:
        with study.editing_settings() as settings:
            urls = {"hung": hung.url, "broken": broken.url, "absent": f"http://127.0.0.1:{free_port()}"}
            settings["candidates"] = {
                name: {"api": "systemone", "url": url, "concurrency": 2} for name, url in urls.items()
            }
        with shadowing(jcp, "--upstream", upstream.url, "--queue", 4) as proxy:
            for number in range(12):
                assert proxy.post(decision(f"case {number}")).status == 200
                wait_until(lambda: proxy.settled()["candidates"]["broken"]["waiting"] == 0, interval=0.01)
            assert proxy.settled()["candidates"]["hung"]["dropped"] == 6
            counts = proxy.stop()["candidates"]
    assert counts["hung"] == {"attempted": 2, "answered": 0, "failed": 0, "dropped": 12, "waiting": 0}
    assert counts["broken"]["failed"] == counts["absent"]["failed"] == 12
    tables = tables_of(jcp)
    served = {row["model"]: (row["requests"], row["failed"], row["dropped"]) for row in tables["traffic"]}
    assert served == {"baseline": (12, 0, 0), "hung": (12, 0, 12), "broken": (12, 12, 0), "absent": (12, 12, 0)}
    assert {(row["cases"], row["agreement"]) for row in tables["agreements"] if row["model"] == "hung"} == {(12, 0)}
    assert SECRET.encode() not in everything_in(jcp.folder)


def test_redaction_sampling_and_a_stuntdouble_config(jcp):
    with Stub(key="star-key") as star, Stub(version="kev-1", key="written-out") as kev:
        config = {
            "star": {"url": star.root, "headers": {"authorization": "Bearer ${STAR_KEY}"}, "pricePerMillionInput": 2},
            "doubles": [{"name": "kev", "url": kev.root, "headers": {"authorization": "Bearer written-out"}}],
            "sampleRate": 0.5,
            "redactState": True,
        }
        (jcp.folder / "stuntdouble.json").write_text(json.dumps(config))
        assert "STAR_KEY" in jcp("shadow", "--config", "stuntdouble.json", code=2).stderr
        (jcp.folder / ".env").write_text("STAR_KEY=star-key\n")
        with shadowing(jcp, "--config", "stuntdouble.json") as proxy:
            for task in range(40):
                for _ in range(2):
                    assert proxy.post(decision(f"private {task % 5}"), headers={"X-Jcp-Task": f"t{task}"}).status == 200
            proxy.post({"messages": [{"role": "user", "content": "private"}]}, "/v1/chat/completions")
            counts = proxy.stop()
    assert 20 < counts["recorded"] == counts["candidates"]["kev"]["answered"] < 60
    assert all(body["state"].startswith("private") for body in kev.bodies)
    tables = tables_of(jcp)
    sampled = [line["task"] for line in lines_in(jcp.study / "records") if "task" in line]
    assert {sampled.count(task) for task in sampled} == {2}
    assert len({case["task_id"] for case in tables["cases"]}) == 5
    assert all(case["call_cost_usd"] == pytest.approx(case["call_input_tokens"] * 2e-6) for case in tables["cases"])
    for secret in (b"private", b"star-key", b"written-out"):
        assert secret not in everything_in(jcp.study)


def test_a_full_disk_a_dead_recorder_forgetting_and_sigkill_cost_no_reply(jcp, study):
    resource = pytest.importorskip("resource")

    def recorded(state):
        assert json.loads(proxy.post(decision(state), headers={"X-Jcp-Task": state[:9]}).content)["answers"]
        return proxy.settled()

    with Stub() as upstream, shadowing(jcp, "--upstream", upstream.url) as proxy:
        recorded("forgotten")
        [recorder] = psutil.Process(proxy.process.pid).children()
        recorder.rlimit(resource.RLIMIT_FSIZE, (4000, resource.RLIM_INFINITY))
        assert recorded("torn" * 2000)["lost"] == 1
        assert "Records are lost" in proxy.log
        recorded("after")
        forget_records(study, ["forgotten"])
        recorded("later")

        recorder.kill()
        wait_until(lambda: "started again" in proxy.log and proxy.health()["recording"])
        assert recorded("restarted")["recorded"] == 4
        [recorder] = psutil.Process(proxy.process.pid).children()
        os.kill(proxy.process.pid, signal.SIGKILL)
        wait_until(lambda: not recorder.is_running() or recorder.status() == psutil.STATUS_ZOMBIE)
    assert sorted(case["state"] for case in tables_of(jcp)["cases"]) == ["after", "later", "restarted"]
    assert b"forgotten" not in everything_in(study.records)

import shutil
import subprocess
import threading
from datetime import timedelta

import dagster as dg
import pytest

from jc_pipeline.core.errors import InputError, JcpError
from jc_pipeline.pipeline import sensors
from jc_pipeline.pipeline.forgetting import forget
from jc_pipeline.pipeline.intake import pull_sources
from jc_pipeline.pipeline.pull_sensor import live_projects
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.traces import SCORES
from jc_pipeline.study.settings.project import Project
from jc_pipeline.traces.importing import import_exports
from jc_pipeline.traces.services import client, pulling
from jc_pipeline_tests.pipeline.test_graph import Graph
from jc_pipeline_tests.traces.exports import exchanges, problems, steps, stored
from jc_pipeline_tests.traces.services.stand_ins import BODY, KEY, NOW, PROJECT, Langfuse, LangSmith, uid

only_langfuse = pytest.mark.parametrize("service", [Langfuse], indirect=True)
only_langsmith = pytest.mark.parametrize("service", [LangSmith], indirect=True)


@pytest.fixture
def waits(monkeypatch):
    monkeypatch.setattr(client.time, "sleep", (asked := []).append)
    return asked


def pull(study, service, thorough=False, project="shop", **selection):
    pulled = pulling.pull(study, Project(service=service.name, project=project, **selection), thorough=thorough)
    import_exports(study, [])
    return pulled


def traces(study):
    return {trace for (trace,) in steps(study, "trace_id")}


def test_a_project_is_read_right_through_empty_pages_and_refusals(study, service, waits):
    for number in range(130):
        service.add_trace(number, timedelta(days=7 * number, hours=9), session=f"s{number // 2}")
    service.add_score(3, 0.5)
    service.fault = lambda number, _fields: (429, BODY, {"Retry-After": 3}) if number % 4 == 0 else None
    assert pull(study, service) == 130
    assert waits == [3] * (len(service.requests) // 4)
    calls = steps(study, "task_id", "parent_id", "model", "input_tokens", "cached_tokens", "output_tokens", kind="llm")
    assert sorted(calls) == sorted((f"s{n // 2}", uid(n, "root"), "gpt-4o", 30, 10, 2) for n in range(130))
    assert {(turns[1][1], reply) for turns, reply in exchanges(study)} == {
        (f"Ticket {n}.", "billing") for n in range(130)
    }
    assert study.tables.read(SCORES).select("trace_id", "name", "value").rows() == [(uid(3, "root"), "solved", 0.5)]
    assert not problems(study)
    assert KEY.encode() not in stored(study)
    assert service.url.encode() not in stored(study)


def test_only_what_is_new_or_late_is_fetched(study, service, monkeypatch):
    service.add_trace("old", timedelta(days=9))
    service.add_trace("recent", timedelta(hours=2))
    service.add_trace("quiet", timedelta(hours=2))
    pull(study, service)
    service.sent_whole.clear()
    assert pull(study, service, thorough=True) == 0
    assert not service.sent_whole

    service.add_trace("new", timedelta(minutes=1))
    service.add_call("recent", NOW - timedelta(hours=2), "late")
    service.add_call("old", NOW - timedelta(days=9), "very late")
    service.add_score("recent", 1)
    assert pull(study, service) == 2
    assert set(service.sent_whole) == {uid("new", "root"), uid("recent", "root")}
    assert study.tables.count(SCORES) == 1
    tomorrow = pulling.time.time_ns() + 25 * 3600 * 10**9
    monkeypatch.setattr(pulling.time, "time_ns", lambda: tomorrow)
    assert pull(study, service) == 1
    assert sorted(steps(study, "name", kind="llm")) == [("late",), *[("router",)] * 4, ("very late",)]


def test_a_period_takes_whole_traces_by_when_they_began(study, service):
    for number, days in enumerate((5, 4, 3, 2)):
        service.add_trace(number, timedelta(days=days, milliseconds=500))  # its call starts on the other side
    pull(study, service, since="4d", until=(NOW - timedelta(days=2)).isoformat(), project=PROJECT)
    assert sorted(steps(study, "step_id")) == sorted((uid(n, name),) for n in (2, 3) for name in ("root", "router"))


def test_a_sample_is_of_whole_tasks_and_can_grow(study, service):
    service.page = 1000
    for number in range(600):
        service.add_trace(number, timedelta(hours=number + 2), session=f"s{number % 200}")
    pull(study, service, sample=0.2)
    tasks = [task for (task,) in steps(study, "task_id", kind="llm")]
    assert 25 <= len(set(tasks)) <= 55
    assert len(tasks) == 3 * len(set(tasks))
    assert set(service.sent_whole) == traces(study)

    # Calls come before the root that names their session.
    for number in range(600, 800):
        service.add_call(number, NOW)
    assert pull(study, service, sample=0.2) == 0
    for number in range(600, 800):
        service.add_root(number, NOW, f"s{number % 200}")
    pull(study, service, sample=0.2)
    assert sorted(task for (task,) in steps(study, "task_id", kind="llm")) == sorted([*set(tasks)] * 4)

    before = traces(study)
    service.sent_whole.clear()
    pull(study, service)
    assert len(traces(study)) == 800
    assert before.isdisjoint(service.sent_whole)


def test_a_killed_pull_goes_on_where_it_was(jcp, study, service):
    for number in range(300):
        service.add_trace(number, timedelta(days=1, minutes=number))

    def killed_when(condition):
        reached, killed = threading.Event(), threading.Event()
        service.fault = lambda _number, fields: condition(fields) and (reached.set(), killed.wait(60), None)[-1]
        with jcp.start("import", f"{service.name}:shop", "--since", "3d", stderr=subprocess.DEVNULL) as process:
            assert reached.wait(60)
            service.fault = lambda _number, _fields: (500, "", {})
            process.kill()
        killed.set()

    killed_when(lambda _fields: len(service.requests) == 8)
    left_at = service.requests[-1]["cursor"]
    killed_when(lambda _fields: len(service.sent_whole) > 400)
    assert service.requests[9]["cursor"] == left_at
    service.fault = lambda _number, _fields: None
    service.sent_whole.clear()
    assert "300 traces, 300 model calls" in jcp("import", f"{service.name}:shop", "--since", "3d").stdout
    assert 0 < len(service.sent_whole) <= 350


@only_langfuse
def test_pages_shrink_to_what_the_service_can_give_and_an_expired_cursor_starts_over(study, service, waits):
    for number in range(50):
        service.add_trace(number)
    service.fault = lambda _number, fields: "cursor" in fields and (429, BODY, {"Retry-After": 86400})
    with pytest.raises(JcpError, match="left alone for 86,400 s"):
        pull(study, service)
    expired = service.requests[-1]["cursor"]
    service.page = 30

    def fault(_number, fields):
        too_large = "filter" in fields and int(fields["limit"]) > 20
        return (400, BODY, {}) if fields.get("cursor") == expired else too_large and (413, BODY, {})

    service.fault = fault
    assert pull(study, service) == 50
    assert len(steps(study, "name")) == 100


@only_langfuse
@pytest.mark.parametrize(
    ("reply", "kind", "message"),
    [
        ((401, BODY, {}), InputError, "refused the key.*LANGFUSE_SECRET_KEY"),
        ((302, BODY, {"Location": "/elsewhere"}), InputError, "redirects"),
        ((404, BODY, {}), JcpError, "HTTP 404.*current version"),
        ((503, BODY, {}), JcpError, "keeps failing"),
        ((429, BODY, {}), JcpError, "keeps failing"),
        ((200, f"<html>{BODY}", {}), JcpError, "not what this service sends"),
        ((200, {"error": BODY}, {}), JcpError, "not what this service sends"),
        ((200, {"data": [], "meta": {"cursor": "same"}}, {}), JcpError, "the same page"),
    ],
)
def test_a_failure_names_its_cause_and_quotes_nothing(study, service, waits, reply, kind, message):
    service.fault = lambda number, _fields: number > 1 and reply
    with pytest.raises(JcpError, match=f"^langfuse:shop: .*{message}") as caught:
        pull(study, service)
    assert type(caught.value) is kind
    assert BODY not in str(caught.value)
    assert KEY not in str(caught.value)


@only_langsmith
def test_mistakes_are_named(jcp, study, service, monkeypatch):
    with pytest.raises(InputError, match="no such project"):
        pull(study, service, project="shoe")
    assert "since: write a time as" in jcp("import", "langsmith:shop", "--since", "01/02/2026", code=2).stderr
    assert "--sample is for a project" in jcp("import", "--sample", 0.1, code=2).stderr
    pull(study, service)
    (ledger,) = study.root.rglob("*.sqlite")
    ledger.write_bytes(b"damaged" * 100)
    with pytest.raises(JcpError, match=f"{ledger.name} cannot be used.*delete the file"):
        pull(study, service)
    monkeypatch.setenv("LANGSMITH_ENDPOINT", service.url.replace("//", f"//me:{KEY}@"))
    with pytest.raises(InputError, match="LANGSMITH_ENDPOINT must look like"):
        pull(study, service)
    monkeypatch.delenv("LANGSMITH_API_KEY")
    with pytest.raises(InputError, match="LANGSMITH_API_KEY is not set"):
        pull(study, service)
    study.settings_file.write_text("sources:\n  - logs\n  - {service: langsmith, project: shop, sample: 10}\n")
    with pytest.raises(InputError, match=r"line 3: .*sample"):
        pull_sources(Study.open(study.root))


def test_a_forgotten_trace_is_gone_and_stays_away(study, service):
    for name in ("kept", "private", "waiting"):
        service.add_trace(name, timedelta(hours=1))
        service.add_score(name, 1)
        pulling.pull(study, Project(service=service.name, project="shop"))
        if name != "waiting":
            import_exports(study, [])
    gone = [uid("private", "root"), uid("waiting", "root")]
    assert forget(study, gone).traces == 2
    service.add_call("private", NOW, "late")
    service.sent_whole.clear()
    for _ in range(2):
        assert not any(text.encode() in stored(study) for text in (*gone, "Ticket private", "Ticket waiting"))
        assert pull(study, service, thorough=True) == 0
    assert not service.sent_whole
    assert b"Ticket kept" in stored(study)
    assert traces(study) == {uid("kept", "root")}


@only_langsmith
def test_a_source_is_kept_fresh_by_a_sensor_but_not_in_a_copied_study(jcp, study, service, tmp_path):
    service.add_trace(1)
    study.settings_file.write_text("sources:\n  - {service: langsmith, project: shop, since: 2024-01-01}\n")
    shutil.copytree(study.root, tmp_path / "copy")
    copy = Graph(tmp_path / "copy")
    assert "copied from elsewhere" in copy.tick(live_projects).skip_message
    assert not copy.run("pull_traces", raise_on_error=False).success
    assert not service.requests

    graph = Graph(study.root)
    context = dg.build_sensor_context(instance=graph.instance, definitions=graph.defs, resources=graph.defs.resources)
    assert isinstance(live_projects(context), dg.RunRequest)
    assert isinstance(live_projects(context), dg.SkipReason)
    graph.follow(live_projects)
    asked = len(service.requests)
    graph.follow(sensors.new_exports)
    assert len(service.requests) == asked
    assert traces(study) == {uid(1, "root")}
    assert isinstance(graph.tick(sensors.new_exports), dg.SkipReason)

    service.add_trace(2, timedelta(minutes=1))
    study.settings_file.write_text("sources: [langsmith:shop, langsmith:gone]\n")
    done = jcp("run")
    assert "2 traces" in done.stdout
    assert "Not up to date. langsmith:gone: there is no such project" in done.stderr


@pytest.mark.parametrize("sample", [1.0, 0.999])
def test_a_secret_does_not_wait_on_disk_for_the_import(study, service, sample):
    secret = "sk-" + "made-up-0" * 4
    service.add_trace(f"Use {secret} please")
    assert pulling.pull(study, Project(service=service.name, project="shop", sample=sample)) == 1
    assert b"[secret removed] please" in stored(study)
    assert secret.encode() not in stored(study)

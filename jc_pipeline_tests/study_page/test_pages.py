"""The pages and their guard, without Dagster. pipeline/test_ui.py has them in a browser."""

import html
import json
import re
import shutil
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
from starlette.responses import PlainTextResponse
from starlette.testclient import TestClient
from starlette.websockets import WebSocketDisconnect

import jc_pipeline
from jc_pipeline.choices.review.file import read_entries
from jc_pipeline.pipeline.intake import find_choices, import_traces
from jc_pipeline.scan.review.rulings import all_rulings
from jc_pipeline.study_page.app import study_app
from jc_pipeline.study_page.runs import Run
from jc_pipeline_tests.call_logs import write_log
from jc_pipeline_tests.scan.judges import Client, write

ADDRESS = "http://127.0.0.1:3000"
MARKUP = "<img src=x onerror=alert(1)>\"'"


def client_of(root, runs=()):
    orchestrator = SimpleNamespace(
        latest_runs=lambda _study, _most: list(runs),
        due_job=lambda _study: runs[0].job if runs else None,
        has_unjudged_answers=lambda: False,
    )
    return TestClient(study_app(root, orchestrator, PlainTextResponse("Dagster")), ADDRESS)


@pytest.fixture
def client(study):
    return client_of(study.root)


@pytest.fixture
def with_choices(study):
    import_traces(study, [write_log(study.exports / "calls.jsonl", range(30), urgency=True)])
    find_choices(study)


def approvals(study):
    return {name: entry.approve for name, entry in read_entries(study).items()}


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "rebound.example:3000"},
        {"Host": "localhost.example"},
        {"Origin": "http://other.example"},
        {"Origin": "http://127.0.0.1:3001"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "iframe"},
        {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "image"},
    ],
)
def test_a_request_from_another_site_reaches_neither_the_pages_nor_dagster(client, headers):
    for method, path in (("GET", "/study/"), ("POST", "/study/exports?name=a.jsonl"), ("POST", "/graphql")):
        assert client.request(method, path, headers=headers).status_code == 403
    with pytest.raises(WebSocketDisconnect), client.websocket_connect("ws://127.0.0.1:3000/graphql", headers=headers):
        pass


def test_links_tunnels_and_scripts_are_let_in_but_a_link_runs_no_graphql(client):
    link = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
    home = client.get("/", headers=link)
    assert "Next: add an export" in home.text
    assert home.headers["X-Frame-Options"] == client.get("/runs").headers["X-Frame-Options"] == "DENY"
    assert client.post("/graphql").text == "Dagster"
    assert client.post("/graphql", headers={"Host": "localhost:8080", "Origin": "http://localhost:8080"}).is_success
    assert client.get("/graphql?query=mutation", headers=link).status_code == 403
    assert client.post("/study/again", headers=link).status_code == 403


@pytest.mark.usefixtures("with_choices")
def test_decisions_are_all_made_or_none_and_do_not_wait_for_a_run(client, study):
    for body, cause in (
        ('{"approve": ["router"], "reject": ["urgncy"]}', "The ids are: "),
        ('{"approve": ["router"], "reject": ["router"]}', "two lists"),
        ('{"approve": "router"}', "cannot be read"),
        (" " * 2**21, "over 1 MB"),
    ):
        assert cause in client.post("/study/approvals", content=body).json()["error"]
    assert approvals(study) == {"router": None, "urgency": None}
    with study.locked():
        assert client.post("/study/approvals", json={"approve": ["all"], "reject": ["urgency"]}).is_success
    assert approvals(study) == {"router": True, "urgency": False}
    client.post("/study/approvals", json={"undecide": ["router"]})
    assert approvals(study) == {"router": None, "urgency": False}


def test_an_upload_stays_in_exports_and_replaces_nothing(client, study):
    for name in ("", "../study.yaml", "a/b", ".hidden", "a\0b", "x" * 300):
        assert "Rename it" in client.post("/study/exports", params={"name": name}, content=b"x").json()["error"]
    for content in (b"first", b"second", b"first"):
        client.post("/study/exports", params={"name": "calls.jsonl"}, content=content)
    held = {file.name: (file.read_bytes(), file.stat().st_mode & 0o777) for file in study.exports.iterdir()}
    assert held == {"calls.jsonl": (b"first", 0o600), "2-calls.jsonl": (b"second", 0o600)}


@pytest.mark.usefixtures("with_choices")
def test_the_page_follows_the_study_and_shows_its_text_as_text(client, study):
    stamp = re.search(r'data-stamp="(\w+)"', client.get("/study/").text)[1]
    assert client.get("/study/", params={"unless": stamp}).status_code == 204
    good = study.choices_file.read_text()
    study.choices_file.write_text(good.replace("approve: null", "approve: perhaps"))
    assert "choices.yaml, line" in client.get("/study/", params={"unless": stamp}).text

    study.choices_file.write_text(good.replace("site: router", f"site: {json.dumps(MARKUP)}"))
    failed = Run("1", "import_exports", "failed", datetime.now(UTC), [f"Cannot read {MARKUP}."])
    page = client_of(study.root, [failed]).get("/study/").text
    assert "<img" not in page + client.get("/study/traces", params={"find": MARKUP}).text
    assert f"Importing failed.</strong> Cannot read {MARKUP}" in html.unescape(page)
    assert f"<dd>{MARKUP} (text)" in html.unescape(page)
    assert "has no trace or task" in client.get("/study/trace", params={"id": "absent"}).text


def test_a_copied_study_is_said_to_wait_and_its_report_gets_no_origin(client, study, tmp_path):
    assert "no report yet" in client.get("/study/report").text
    study.report.write_text("<body><script>fetch('/graphql')</script>")
    copy = client_of(shutil.copytree(study.root, tmp_path / "received"))
    assert "copied from elsewhere" in copy.get("/study/").text
    assert copy.get("/study/report").headers["Content-Security-Policy"].startswith("sandbox allow-scripts;")


def test_a_ruling_is_on_the_entry_that_was_shown(client, study, tmp_path):
    def scan(town):
        table = write(tmp_path / "towns.csv", f"id,town\n1,{town}\n")
        list(jc_pipeline.scan(table, client=Client(), study=study.root, id_column="id"))
        (about,) = re.findall(r'data-about="([^"]*)"', client.get("/study/queue").text)
        return json.loads(html.unescape(about)) | {"decision": "valid-exception"}

    earlier, shown = scan("BAD one"), scan("BAD two")
    assert "has changed" in client.post("/study/rulings", json=earlier).json()["error"]
    assert client.post("/study/rulings", json=shown).is_success
    assert [(ruling.value, ruling.decision) for ruling in all_rulings(study)] == [("BAD two", "valid-exception")]
    assert "entry settled" in (study.root / "queue.html").read_text()


@pytest.mark.parametrize("address", ["/study/", "/study/traces"])
def test_a_page_names_a_damaged_table(client, study, with_choices, address):
    (steps,) = (study.root / "tables" / "steps").glob("*.parquet")
    steps.write_bytes(steps.read_bytes()[:200])
    assert f"{steps} is damaged." in client.get(address).text

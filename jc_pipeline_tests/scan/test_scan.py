import csv
import io
import json
import subprocess
import sys
from types import SimpleNamespace

import pytest
from ruamel.yaml import YAML

import jc_pipeline
from jc_pipeline.core.errors import InputError, JcpError
from jc_pipeline.scan.asking.named_models import named_model
from jc_pipeline.scan.output.formats import write_rows
from jc_pipeline.scan.output.views import View
from jc_pipeline.scan.saved import run_scans, scans_stamp
from jc_pipeline.study.folder import Study
from jc_pipeline_tests.call_logs import stub_candidate, write_settings
from jc_pipeline_tests.scan.judges import PEOPLE, Client, lines, write
from jc_pipeline_tests.stub_server import SECRET

JEVOTRON_KEYS = {"id", "source", "label", "score", "warning", "fields", "absent", "model", "assessed_at"}
JEVOTRON_KEYS |= {"request_hash", "cached", "usage"}


def scanned(stub):
    return [body["state"]["entry"] for body in stub.bodies if "entry" in body["state"]]


def test_a_paid_scan_says_what_it_will_cost(jcp, stub, people):
    write_settings(jcp.study, scan_models=stub_candidate(stub.url, price_in=1000))
    assert "would take 4 calls" in jcp("scan", people, "--model", "small").stderr
    assert len(scanned(stub)) == 4


def test_only_changed_entries_are_sent_again(jcp, stub, model, people, sql):
    first = jcp("scan", people, *model, "--id-column", "id", "--guidance", "Cities exist.")
    results = lines(first.stdout)
    assert results[0].keys() >= JEVOTRON_KEYS
    assert [(r["id"], r["label"], r["score"], r["warning"]) for r in results] == [
        ("007", "NORMAL", 0.1, False),
        ("008", "ANOMALY", 0.8, True),
        ("009", "NORMAL", 0.1, False),
        ("010", "ANOMALY", 0.95, True),
    ]
    assert stub.bodies[-1]["state"]["guidance"] == "Cities exist."
    assert sql("SELECT entry_id, field, value, score FROM findings WHERE warning ORDER BY score DESC, entry_id") == [
        ("010", "/name", "BAD BAD name", 0.95),
        ("008", "/city", "BAD place", 0.8),
        ("010", "/city", "BAD town", 0.8),
    ]

    header, *rows = PEOPLE.replace("Oslo", "Bergen").splitlines()
    moved = write(people.with_name("moved.csv"), "\n".join([header, *reversed(rows)]))
    calls = stub.calls
    again = jcp("scan", moved, *model, "--id-column", "id", "--guidance", "Cities exist.", "-t", "0.9")
    assert (stub.calls - calls, scanned(stub)[-1]["city"]) == (1, "Bergen")
    assert [(r["cached"], r["warning"]) for r in lines(again.stdout)[:3]] == [
        (True, True),
        (False, False),
        (True, False),
    ]


def test_bad_rows_and_replies_are_reported_and_the_scan_goes_on(jcp, stub, model, people, sql):
    write(people, PEOPLE + "011,short\n007,Ada again,Rome\n012,Di,Lima\n")
    stub.fault = lambda _number, body: (200, {"answers": SECRET}) if "Oslo" in str(body) else None
    done = jcp("scan", people, *model, "--id-column", "id", code=1)
    assert "line 6: the row has 2 cells" in done.stderr
    assert "line 7: the id '007'" in done.stderr
    assert "INCOMPLETE: entries not checked: 3" in done.stderr
    assert SECRET not in done.stdout + done.stderr
    assert [(r["id"], r["warning"]) for r in lines(done.stdout)][2:] == [("009", None), ("010", True), ("012", False)]
    assert sql("SELECT DISTINCT entry_id, label, score, warning FROM findings WHERE error NOTNULL") == [
        ("009", None, None, None)
    ]
    assert sql("SELECT line FROM problems") == [(6,), (7,)]

    stub.fault, sent = lambda *_: None, len(scanned(stub))
    jcp("scan", people, *model, "--id-column", "id", code=1)
    assert [entry["id"] for entry in scanned(stub)[sent:]] == ["009"]


def test_a_model_that_stops_leaves_the_last_findings_and_output(jcp, stub, model, people, sql):
    output = people.with_name("out.csv")
    jcp("scan", people, *model, "-o", output)
    before = output.read_text()
    assert before.startswith("id,source,label,score,warning,field,value,field_label,field_score,probabilities,")
    stub.key = "now needed"
    jcp("scan", people, "--model", "m", "--refresh", "-o", output, code=1)
    assert (output.read_text(), sql("SELECT count(*) FROM findings")) == (before, [(12,)])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--where", "scor > 1"), "scor"),
        (("--guidance", "caf\udce9"), "not UTF-8"),
        (("-o", "people.csv"), "replace one of the inputs"),
    ],
)
def test_a_mistake_is_refused_before_any_call(jcp, stub, model, people, arguments, message):
    assert message in jcp("scan", people, *model, *arguments, code=2).stderr
    assert (stub.calls, people.read_text()) == (0, PEOPLE)


def test_entries_go_to_no_model_that_was_not_named(study):
    with pytest.raises(InputError, match="Name the model"):
        named_model(study, None)


def test_a_jevotron_command_and_config_carry_over(jcp, stub, model, tmp_path):
    write(tmp_path / "neighbour.py", "MARK = '|'")
    config = """
from jevotron import Chunk, Config
from jevotron.parsers import Text
from neighbour import MARK

def parse(path):
    for chunk in Text(split="lines")(path):
        name, city = chunk.data["text"].split(MARK)
        yield Chunk(name, {"name": name, "city": city}, fields=["/city"])

config = Config(parser=parse, guidance="From the config.", labels=["OK", "ODD", "WRONG"], anomaly_label="WRONG")
"""
    write(tmp_path / "config.py", config)
    write(tmp_path / "people.dat", "008|Paris\n1e3|x\n=A1|y\n")
    wrong = {"Paris": ("OK", 0.9), "x": ("WRONG", 0.6), "y": ("WRONG", 0.9)}
    stub.answer = lambda state, _question: wrong[state["entry"]["city"]]
    command = "scan", "people.dat", "--config", "config.py", *model
    results = YAML(typ="safe").load(jcp(*command, "-a", "-s", "-O", "yaml", "--cache", "kept.sqlite3").stdout)
    assert [(r["id"], r["label"], len(r["fields"])) for r in results] == [("=A1", "WRONG", 1), ("1e3", "WRONG", 1)]
    assert stub.bodies[-1]["state"]["guidance"] == "From the config."
    write(tmp_path / "people.dat", "no mark\n")
    assert "config.py, line 8: ValueError" in jcp(*command, code=2).stderr


@pytest.mark.parametrize(
    ("view", "expected"),
    [
        (View(warnings_only=True, sort_score=True), ["010", "008"]),
        (View(where="score < 0.9 AND (entry ->> 'name') != 'Ada'"), ["008", "009"]),
        (View(where="field = '/name' AND warning"), ["010"]),
        (View(order_by="score, id DESC"), ["009", "007", "008", "010"]),
        (View(by_field=True, anomalies_only=True, sort_confidence=True), ["010/name", "008/city", "010/city"]),
        (View(by_field=True, where="value = '007' OR (entry_score > .9 AND NOT warning)"), ["007/id", "010/id"]),
    ],
)
def test_filters_and_orders(scan, people, view, expected):
    printed = io.StringIO()
    write_rows(view.rows(scan(people, id_column="id"), "ANOMALY"), printed.write, "json")
    assert [row["id"] + row.get("path", "") for row in json.loads(printed.getvalue())] == expected


def test_text_has_a_line_for_each_warning(jcp, model, people):
    printed = jcp("scan", people, *model, "--id-column", "id", "-O", "text", "--sort-score", "-t", "0.9").stdout
    assert printed == "0.95  ANOMALY  010  /name  BAD BAD name\n"


def test_where_reads_no_file(people):
    with pytest.raises(InputError, match="--where"):
        View(where=f"id IN (SELECT id FROM '{people}')").check()


@pytest.mark.parametrize("by_field", [False, True])
def test_no_exported_cell_is_a_formula(scan, by_field):
    texts = ["=1+1", "+1+1", "-1+1", "@SUM(A1)", "\t=1+1", "\r=1+1", " =1", "a\r=1+1"]
    printed = io.StringIO(newline="")
    results = scan([jc_pipeline.Chunk(text, {text: text}, source=text) for text in texts])
    View(by_field).write(results, "ANOMALY", printed.write, "csv")
    rows = list(csv.DictReader(io.StringIO(printed.getvalue(), newline="")))
    assert [row["value"].removeprefix("'") for row in rows] == texts
    assert not [cell for row in rows for cell in row.values() if cell.lstrip().startswith(tuple("=+-@"))]


def test_a_chat_model_without_probabilities_warns_by_label(jcp, stub, model, people, sql):
    stub.apis, stub.logprobs = ("chat",), False
    stub.answer = lambda state, _question: "ANOMALY" if "BAD" in state else "NORMAL"
    jcp("scan", people, *model, "-f", "city")
    assert sql("SELECT score, warning FROM findings ORDER BY entry_id") == [(None, False), (None, True)] * 2


def test_preview_shows_what_is_sent_with_no_key_or_call(jcp, stub, people, study):
    stub.key = "not given"
    write(
        study.settings_file, f"candidates: {{luna: {{api: decisions, url: '{stub.url}', price_in: 0.1, price_out: 0}}}}"
    )
    hosted = jcp("preview", people, "--model", "luna", "-l", "1")
    (record,) = lines(hosted.stdout)
    assert record["request"]["state"]["entry"]["id"] == "007"
    assert [question["name"] for question in record["wire_request"]["questions"]] == ["field_0", "field_1", "field_2"]
    assert record["estimated_cost_usd"] == pytest.approx(record["estimated_tokens"] * 0.10 / 1e6)
    assert "4 calls" in hosted.stderr

    stub.key = None
    command = people, "--model", f"m={stub.url}/decisions,stub-1", "-f", "city", "-l", "1"
    (record,) = lines(jcp("preview", *command).stdout)
    assert stub.calls == 0
    jcp("scan", *command)
    assert stub.bodies[-1] == record["wire_request"]


def test_python_scans_share_the_cache_and_fill_findings(scan, client, people, sql):
    assert [result.warning for result in scan(people, fields=["city"])] == [False, True, False, True]
    assert sql("SELECT count(*) FROM findings") == [(4,)]
    rows = [*csv.DictReader(io.StringIO(PEOPLE)), {"city": {1, 2}}]
    *known, unreadable = scan(rows, fields=["city"])
    assert (len(client.requests), [result.cached for result in known]) == (4, [True] * 4)
    assert "set" in unreadable.to_dict()["error"]
    scan(rows, fields=["city"], cache=None)
    assert len(client.requests) == 8


@pytest.mark.parametrize("first", ["import jc_pipeline.scan.pointers", "from jc_pipeline import scan"])
def test_scan_is_callable_whichever_is_imported_first(first):
    code = f"""{first}
import sys, jc_pipeline, jc_pipeline.scan.pointers
assert callable(jc_pipeline.scan) and jc_pipeline.scan.pointers.pointer_to
assert not {{"polars", "pydantic", "dagster"}} & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_saved_scan_runs_again_when_its_file_changes(jcp, stub, model, study, tmp_path):
    jcp("scan", write(study.root / "people.csv", PEOPLE), *model, "--id-column", "id")
    assert Study.open(study.root).settings.candidates == {}
    moved = Study.open(study.root.rename(tmp_path / "moved"))
    stamp, calls = scans_stamp(moved), stub.calls
    assert run_scans(moved)["scans"] == 0
    write(moved.root / "people.csv", PEOPLE.replace("Oslo", "BAD"))
    assert scans_stamp(moved) != stamp
    assert run_scans(moved) == {"scans": 1, "entries": 4, "cached": 3, "warnings": 3, "failed": 0}
    assert (stub.calls - calls, run_scans(moved)["scans"]) == (1, 0)


def test_findings_that_spill_to_disk_stay_whole_and_in_order(scan, tmp_path, sql):
    rows = "".join(f"{number},{'x' * 50_000}\n" for number in range(100))
    scan(write(tmp_path / "wide.csv", f"n,text\n{rows}"), fields=["n"])
    assert sql("SELECT value FROM findings") == [(str(number),) for number in range(100)]


def test_a_bare_url_names_a_model_and_is_probed_once(jcp, stub, people):
    jcp("scan", people, "--model", f"{stub.url},judge")
    calls, study = stub.calls, Study.open(jcp.study)
    assert (study.settings.scans["people.csv"].model, study.settings.scan_models["judge"].url) == ("judge", stub.url)
    jcp("scan", people, "--model", f"{stub.url},judge")
    assert stub.calls - calls <= 1  # the look at its version


def test_a_trial_leaves_a_whole_scan_and_is_never_saved(jcp, model, scan, people, study, sql):
    scan(people, limit=1)
    jcp("scan", people, *model, "--limit", "2")
    assert (sql("SELECT entries, first_entries FROM scans"), Study.open(study.root).settings.scans) == ([(2, 2)], {})
    jcp("scan", people, *model)
    kept = [study.settings_file, study.root / "queue.html", *(study.root / "tables").glob("*/*")]
    before = [path.read_bytes() for path in kept]
    assert len(lines(jcp("scan", people, *model, "--limit", "1", "--guidance", "Other.").stdout)) == 1
    assert len(scan(people, limit=1)) == 1
    assert [path.read_bytes() for path in kept] == before
    assert run_scans(Study.open(study.root))["scans"] == 0


@pytest.mark.parametrize(("name", "full", "empty"), [("a.csv", "a\nBAD", "a\n"), ("a.jsonl", '{"a": "BAD"}', "")])
def test_a_failed_export_does_not_empty_the_queue(scan, sql, tmp_path, name, full, empty):
    scan(write(tmp_path / name, full))
    assert scan(write(tmp_path / name, empty)) == []
    assert sql("SELECT value FROM findings WHERE warning") == [("BAD",)]


@pytest.mark.parametrize("make", [Client, lambda score: SimpleNamespace(evaluate=Client(score).evaluate)])
@pytest.mark.parametrize("settings", [{}, {"model": "m"}, {"cache": "kept"}])
def test_two_clients_of_one_class_share_no_answers(scan, make, settings, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found = [scan([{"a": "x"}], client=make(lambda _value, s=s: s), **settings)[0].score for s in (0.1, 0.9, 0.2)]
    assert found == [0.1, 0.9, 0.2]


def test_clients_of_one_version_do(scan):
    clients = [Client() for _ in range(3)]
    for client, version in zip(clients, "112", strict=True):
        client.version = version
        scan([{"a": "x"}], client=client)
    assert [len(client.requests) for client in clients] == [1, 0, 1]


@pytest.mark.parametrize("batch_size", [1, 10])
def test_a_model_that_warns_on_nearly_everything_is_stopped_early(scan, batch_size):
    rows = [{f"c{column}": row * 20 + column for column in range(20)} for row in range(120)]
    alarmist = Client(lambda value: 0.9 if value % 20 else 0.1)
    with pytest.raises(JcpError, match="warned on 570 of the first 600 fields"):
        scan(rows, client=alarmist, batch_size=batch_size)
    assert sum(len(request["questions"]) for request in alarmist.requests) < 700
    for settings in {"keep_going": True}, {"threshold": 0}, {"threshold": 0.95}, {"fields": ["c0", "c1", "c2"]}:
        assert len(scan(rows, client=alarmist, batch_size=batch_size, **settings)) == 120


def test_such_a_scan_exits_1_and_records_nothing(jcp, model, tmp_path, study):
    table = write(tmp_path / "a.csv", "a,b,c,d\n" + "".join(f"BAD {n},BAD,BAD,BAD\n" for n in range(40)))
    assert "--keep-going" in jcp("scan", table, *model, code=1).stderr
    assert (Study.open(study.root).settings.scans, list(study.root.glob("tables/findings/*"))) == ({}, [])
    assert len(lines(jcp("scan", table, *model, "--keep-going").stdout)) == 40


@pytest.mark.parametrize("filters", [{}, {"warnings_only": True}, {"anomalies_only": True, "sort_score": True}])
def test_a_csv_line_is_about_its_own_field(scan, filters):
    printed = io.StringIO(newline="")
    results = scan([{"a": "-1.5", "b": 'BAD "x", y', "c": [1]}, {"a": "007"}])
    View(**filters).write(results, "ANOMALY", printed.write, "csv")
    rows = csv.DictReader(io.StringIO(printed.getvalue(), newline=""))
    expected = [
        ["-1.5", "NORMAL", "0.1", "False", "True"],
        ['BAD "x", y', "ANOMALY", "0.8", "True", "True"],
        ["[1]", "NORMAL", "0.1", "False", "True"],
        ["007", "NORMAL", "0.1", "False", "False"],
    ]
    shown = [[row[name] for name in ("value", "label", "score", "warning", "entry_warning")] for row in rows]
    assert shown == (expected[1:2] if filters else expected)


def test_the_option_that_the_error_names_reads_a_csv_from_excel(jcp, stub, model, tmp_path, study):
    table = write(tmp_path / "a.csv", 'Nº;Städte\r\n1;"Zürich; 5 €"\r\n'.encode("cp1252"))
    option = jcp("scan", table, *model, "--id-column", "Nº", code=2).stderr.split()[-2:]
    jcp("scan", table, *model, "--id-column", "Nº", *option)
    write(table, "Nº;Städte\r\n1;Besançon\r\n".encode("cp1252"))
    run_scans(Study.open(study.root))
    assert scanned(stub) == [{"Nº": "1", "Städte": "Zürich; 5 €"}, {"Nº": "1", "Städte": "Besançon"}]

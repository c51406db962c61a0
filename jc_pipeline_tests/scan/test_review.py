import json

import pytest

from jc_pipeline.core.errors import InputError
from jc_pipeline.report.queue import write_queue
from jc_pipeline.scan.review.queue import find_item, queue_of, rule_on
from jc_pipeline.scan.review.rulings import all_rulings, exemplars_from
from jc_pipeline_tests.rows import rows
from jc_pipeline_tests.scan.judges import PEOPLE, lines, write


def statuses(study, scan="people.csv"):
    return [(item.entry["id"], item.field_path, item.status) for item in queue_of(study, scan)]


def test_keys_make_rulings_that_become_exemplars(jcp, scan, client, people, study):
    scan(people, id_column="id")
    shown = jcp("review", stdin="?\nv\nb\nc a typo\nd\nn\na real place\nv\n").stderr
    assert "1 of 3  010" in shown
    assert "Rulings saved: 4. Still open: 1." in shown
    assert [(r["decision_id"], r["decision"], r["note"]) for r in lines(jcp("review", "export").stdout)] == [
        (1, "valid-exception", ""),
        (2, "confirmed-error", "a typo"),
        (3, "deferred", ""),
        (4, "valid-exception", "a real place"),
    ]
    exemplars = write(people.with_name("exemplars.json"), jcp("review", "exemplars").stdout)
    scan(people, id_column="id", exemplars=exemplars)
    assert client.requests[-1]["state"]["exemplars"] == [
        {"entry": {"id": "010", "name": "BAD BAD name", "city": "BAD town"}, "assessment": {"/name": "ANOMALY"}},
        {"entry": {"id": "008", "name": "Bo", "city": "BAD place"}, "assessment": {"/city": "NORMAL"}},
    ]
    assert [item["status"] for item in lines(jcp("review", "list", "--unreviewed").stdout)] == ["deferred"]
    for chosen, cause in ([1], "overruled by 2"), ([3], "defers"), ([9], "no decision 9"):
        with pytest.raises(InputError, match=cause):
            exemplars_from(all_rulings(study), chosen, {"people.csv": ("NORMAL", "ANOMALY")})


def test_a_ruling_stands_until_its_entry_changes(jcp, scan, people, study):
    scan(people, id_column="id")
    jcp("review", "decide", "008", "city", "valid-exception", "--request-hash", "stale", code=2)
    done = jcp("review", "--study", study.root, "decide", "008", "/city", "valid-exception", env={"JCP_STUDY": "other"})
    assert json.loads(done.stdout)["decision_id"] == 1
    scan(write(people.with_name("renamed.csv"), PEOPLE), id_column="id", guidance="Other guidance.")
    assert statuses(study, "renamed.csv")[-1] == ("008", "/city", "valid-exception")
    scan(write(people, PEOPLE.replace("Bo", "Bob")), id_column="id")
    assert statuses(study)[-1] == ("008", "/city", "reconsider")


def test_without_ids_a_ruling_follows_its_row(scan, people, study):
    scan(people)
    rule_on(study, find_item(study, "2", "city"), "valid-exception")
    header, *rows = PEOPLE.splitlines()
    scan(write(people, "\n".join([header, rows[0], rows[3], rows[1]])))
    assert [status for *_field, status in statuses(study)] == ["unreviewed", "unreviewed", "valid-exception"]


def test_results_printed_by_jevotron_can_be_queued(jcp, tmp_path):
    fields = [{"path": "/def/0", "value": "odd", "label": "ANOMALY", "score": 0.7, "confidence": 0.4}]
    result = {"id": "X:1", "score": 0.7, "warning": True, "fields": fields, "model": "jev-1.13.0", "usage": {}}
    jcp("review", "import", write(tmp_path / "old.jsonl", json.dumps(result)))
    (item,) = lines(jcp("review", "list", "--warnings-only").stdout)
    assert (item["entry_id"], item["field_path"], item["value"], item["status"]) == (
        "X:1",
        "/def/0",
        "odd",
        "unreviewed",
    )


def test_the_page_marks_doubtful_fields_and_keeps_text_as_text(browser, scan, people, study):
    markup = "BAD <img src=x onerror=document.title='run'></script>"
    scan(write(people, f"{PEOPLE}011,Di,{markup}\n012,short\n"), id_column="id")
    rule_on(study, find_item(study, "008", "city"), "valid-exception", "<b>real</b>")
    page = browser.new_page(viewport={"width": 380, "height": 800})
    page.goto(write_queue(study).as_uri())
    assert page.locator(".entry:visible .doubt .value").all_inner_texts() == ["BAD BAD name", "BAD town", markup]
    assert page.title() == "Review queue"
    assert "Incomplete: 1" in page.inner_text("summary")
    assert page.evaluate("document.documentElement.scrollWidth") <= 380
    page.check("#ruled")
    for wanted, shown in {"city": 0, "anomaly": 0, "people.csv": 0, "011": 1, "bad": 3}.items():
        page.fill("#search", wanted)
        assert page.locator(".entry:visible").count() == shown
    page.fill("#search", "BAD PLACE")
    assert "Note: <b>real</b>" in page.locator(".entry:visible").inner_text()
    page.close()


def test_a_forgotten_entry_leaves_every_table_ruling_and_page(jcp, scan, people, study):
    cheap = write(people.with_name("cheap.py"), "def evaluate(request):\n    return {}\n")
    scan(people, id_column="id", cheap=f"cheap={cheap}")
    scan(write(people.with_name("towns.csv"), "id,town\n008,Bergen\n"), id_column="id")
    for entry_id in ("008", "010"):
        rule_on(study, find_item(study, entry_id, "city"), "confirmed-error")
    assert "scan:people.csv:008, scan:towns.csv:008" in jcp("forget", "008", code=2).stderr
    assert "2 scanned entries" in jcp("forget", "scan:people.csv:008", "009").stdout
    assert statuses(study) == [("010", "/name", "unreviewed"), ("010", "/city", "confirmed-error")]
    assert [ruling.entry_id for ruling in all_rulings(study)] == ["010"]
    assert jcp.sql("SELECT entries, warnings FROM scans ORDER BY scan") == [
        {"entries": 2, "warnings": 1},
        {"entries": 1, "warnings": 0},
    ]
    held = str([rows(study, table) for table in ("findings", "entries", "cases")])
    held += (study.root / "queue.html").read_text()
    assert [value in held for value in ("BAD place", "Oslo", "BAD town", "Bergen")] == [False, False, True, True]
    assert len(rows(study, "answers")) == 6

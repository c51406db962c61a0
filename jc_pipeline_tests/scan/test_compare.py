import pytest

from jc_pipeline.core.errors import InputError
from jc_pipeline.scan.job import Job
from jc_pipeline.scan.output.comparison import compare
from jc_pipeline.scan.output.views import View
from jc_pipeline.study.settings.scan import ScanSettings
from jc_pipeline_tests.scan.judges import PEOPLE, lines, write

LATER = "id,name,city\n011,Di,BAD | `x`\n010,BAD BAD name,Rome\n009,Cy,Oslo\n008,Bo,BAD place\n"


def transitions(rows):
    return {(row["id"], f["path"]): f["warning"] for row in rows for f in row["fields"] if f["warning"] != "none"}


def test_warnings_are_new_resolved_or_persistent(jcp, stub, model, people):
    later = write(people.with_name("later.csv"), LATER)
    options = *model, "--id-column", "id", "--fail-on", "new-warning"
    summary, *rows = lines(jcp("compare", people, later, *options, "--no-cache", "--markdown", "a.md", code=3).stdout)
    expected = {
        ("008", "/city"): "persistent",
        ("010", "/city"): "resolved",
        ("010", "/name"): "persistent",
        ("011", "/city"): "new",
    }
    assert transitions(rows) == expected
    assert summary["entries"] == {"added": 1, "removed": 1, "changed": 1, "unchanged": 2}
    assert sum("entry" in body["state"] for body in stub.bodies) == 6
    assert r"| `011` | `/city` | absent | `` BAD \| `x` `` (0.80) |" in people.with_name("a.md").read_text()

    jcp("scan", people, *model, "--id-column", "id", "-o", "old.jsonl")
    assert transitions(lines(jcp("compare", "old.jsonl", later, *options, code=3).stdout)[1:]) == expected
    jcp("compare", "old.jsonl", "old.jsonl", "--fail-on", "new-warning")
    jcp("compare", "old.jsonl", "old.jsonl", "--fail-on", "any-warning", code=3)


def test_without_ids_moved_rows_are_not_news(jcp, model, people):
    header, *rows = PEOPLE.splitlines()
    later = write(people.with_name("later.csv"), "\n".join([header, *reversed(rows)]))
    jcp("scan", people, *model, "-o", "old.jsonl")
    summary = lines(jcp("compare", "old.jsonl", later, *model, "--fail-on", "new-warning").stdout)[0]
    assert summary["warnings"] == {"new": 0, "resolved": 0, "persistent": 3, "unknown": 0}


def test_a_failure_resolves_nothing(jcp, stub, model, people):
    later = write(people.with_name("later.csv"), PEOPLE.replace("Bo,", "Bo").replace("town", "village"))
    stub.fault = lambda _number, body: 422 if "village" in str(body) else None
    summary = lines(jcp("compare", people, later, *model, "--id-column", "id", code=1).stdout)[0]
    assert (summary["complete"], summary["warnings"]) == (
        False,
        {"new": 0, "resolved": 0, "persistent": 0, "unknown": 4},
    )


@pytest.fixture
def printed(scan, people):
    def text(form):
        pieces = []
        View().write(scan(people, id_column="id"), "ANOMALY", pieces.append, form)
        return "".join(pieces)

    return text


def compared(study, old, new, client=None):
    return compare(*(Job(study, ScanSettings(path=str(path)), client=client) for path in (old, new)), "new-warning")


@pytest.mark.parametrize("blank", ["", "\ufeff\r\n"])
def test_an_empty_results_file_needs_no_model_and_never_passes_for_a_clean_one(study, printed, tmp_path, blank):
    empty, full = write(tmp_path / "empty.jsonl", blank), write(tmp_path / "full.jsonl", blank + printed("jsonl"))
    summary = compared(study, empty, full).summary
    assert (summary.warnings["new"], summary.passed) == (3, False)
    with pytest.raises(InputError, match=r"empty\.jsonl: it is empty"):
        compared(study, full, empty)


@pytest.mark.parametrize("form", ["json", "csv", "yaml"])
def test_results_in_another_form_are_not_sent_to_the_model(study, printed, client, people, form):
    results = write(people.with_name(f"results.{form}"), printed(form))
    with pytest.raises(InputError, match="not as JSON lines"):
        compared(study, results, people, client)
    assert len(client.requests) == 4

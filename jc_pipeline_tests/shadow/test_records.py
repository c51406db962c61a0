"""Record files become choices, cases, answers and figures."""

import gzip
import json

import pytest

from jc_pipeline.core.errors import InputError
from jc_pipeline.shadow import staging
from jc_pipeline.shadow.forgetting import forget_records
from jc_pipeline.shadow.importing import import_records
from jc_pipeline.shadow.records import is_record_file
from jc_pipeline_tests.proxy.proxying import RISK, TEAM, everything_in
from jc_pipeline_tests.rows import rows, write_lines
from jc_pipeline_tests.shadow.recorded import judge, record, team, urgent


def agreeing(numbers):
    return [record(number, {"team": team(0.9)}, {"team": team(0.9)}) for number in numbers]


def test_the_claims_records_give_their_published_figures_and_prove_nothing_at_two_percent(jcp, samples):
    jcp("run", samples / "suites" / "claims-jev-vs-kev4b.records.jsonl", "--budget", 0.02)
    query = "SELECT * FROM agreements JOIN choices USING (choice_id)"
    found = {(row["model"], row["field"]): row for row in jcp.sql(query)}

    def figures(model, field, *names, places=3):
        return [round(found[model, field][name], places) for name in names]

    assert figures("kev-4b", "verdict", "accuracy", "agreement") == [0.993, 0.993]
    assert figures("kev-4b", "supported", "accuracy", "auroc", "brier", "ece") == [0.987, 0.999, 0.010, 0.025]
    assert figures("baseline", "supported", "accuracy", "brier", "ece") == [1, 0.002, 0.026]
    assert figures("kev-4b", "verdict", "disagreement_high", places=4) == [0.0312]
    assert figures("kev-4b", "supported", "disagreement_high", places=4) == [0.0414]
    verdicts = jcp.sql("SELECT verdict, looks, tasks FROM verdicts WHERE model = 'kev-4b'")
    assert verdicts == [{"verdict": "not proven", "looks": "many", "tasks": 150}] * 2


def test_failures_stay_in_the_denominators_and_prices_give_a_saving(study, tmp_path):
    with study.editing_settings() as document:
        document["shadow"] = {"prices": {"baseline": 2, "kev": 0}}
    doubles = [{"team": team(0.99)}] * 300 + [{"team": team(0.45)}] * 60 + ["contract: it said <secret>"] * 40
    lines = [record(number, {"team": team(0.9)}, double) for number, double in enumerate(doubles, 1)]
    lines[:50] = [record(number, {"team": team(0.1)}, {"team": team(0.01)}) for number in range(1, 51)]
    judge(study, write_lines(tmp_path / "day.jsonl", lines))
    [served] = rows(study, "traffic", model="kev")
    assert [served[name] for name in ("requests", "failed", "availability", "p50_ms", "p95_ms")] == [
        400,
        40,
        0.9,
        180,
        342,
    ]
    gates = {row["threshold"]: (row["coverage"], row["agreement"]) for row in rows(study, "gates", scope="all")}
    assert (gates[0.5], gates[0.6]) == ((0.9, pytest.approx(300 / 360)), (0.75, 1))
    [verdict] = rows(study, "verdicts", model="kev")
    assert (verdict["verdict"], verdict["cases"], verdict["agreement"], verdict["coverage"]) == (
        "swap",
        400,
        0.75,
        0.75,
    )
    assert verdict["saving_per_1000"] == pytest.approx(0.75 * 1000 * 500 * 2e-6)
    assert {row["error"] for row in rows(study, "answers")} == {None, "contract"}


def test_scores_and_soft_labels(study, tmp_path):
    def level(*shares):
        return {"risk": {"type": "score", "probabilities": dict(zip("012", shares, strict=True))}}

    label = {"risk": {"selected": 0, "distribution": {"0": 0.5, "1": 0.5}}}
    lines = [
        record(1, level(1, 0, 0), level(0.8, 0.2, 0), questions={"risk": RISK}, label=label),
        record(2, level(1, 0, 0), level(0.6, 0, 0.4), questions={"risk": RISK}, label={"risk": "none such"}),
    ]
    summary = judge(study, write_lines(tmp_path / "scores.jsonl", lines))
    [row] = rows(study, "agreements", model="kev", scope="choice")
    assert (row["agreement"], row["score_within_half"], row["score_gap"]) == (1, 0.5, pytest.approx(0.5))
    assert (row["labelled"], row["brier"], row["ece"]) == (1, pytest.approx(0.18), pytest.approx(0.2))
    assert "line 2: the label for risk" in summary.notes[0]


def test_a_growing_file_is_read_once_and_gives_what_the_whole_does(study, tmp_path, monkeypatch):
    monkeypatch.setattr(staging, "_BLOCK_BYTES", 4000)
    path = tmp_path / "day.jsonl"
    import_records(study, [write_lines(path, agreeing(range(30)))])
    parts = {part: part.stat().st_ino for part in (study.root / "tables" / "recorded_questions").iterdir()}
    with path.open("a") as file:
        file.write((cut := json.dumps(agreeing([30])[0]))[:50])
    assert import_records(study, [path]).problems == 1
    with path.open("a") as file:
        file.write(cut[50:] + "\n")
    summary = import_records(study, [write_lines(path, agreeing(range(31, 50)), "a")])
    assert (summary.cases, summary.problems, len(rows(study, "recorded_questions"))) == (50, 0, 50)
    assert sum(part.exists() and part.stat().st_ino == number for part, number in parts.items()) >= len(parts) - 1 > 1
    assert import_records(study, [path]).files == 0
    assert import_records(study, [write_lines(path, agreeing([0, 99]))]).cases == 51


def test_a_replay_file_adds_a_checkpoint_whose_failures_are_its_own(study, tmp_path):
    replayed = [record(0, {"team": team(0.9)}, {"team": team(0.1)}, "kev-2"), record(1, {"team": team(0.9)}, "timeout")]
    judge(study, write_lines(tmp_path / "a.jsonl", agreeing([0, 1])), write_lines(tmp_path / "b.jsonl", replayed))
    assert [(row["model_version"], row["current"]) for row in rows(study, "checkpoints")] == [
        ("kev-1", False),
        ("kev-2", True),
    ]
    [verdict] = rows(study, "verdicts", model="kev")
    assert (len(rows(study, "cases")), verdict["cases"], verdict["agreement"]) == (2, 2, 0)


def test_a_choice_is_its_question_and_runaway_questions_are_bounded(study, tmp_path):
    with study.editing_settings() as document:
        document["shadow"] = {"max_questions": 2, "may_fit_on_jev": True}
    one_offs = [{"team": {**TEAM, "instructions": f"Which team for user {number}?"}} for number in range(5)]
    reordered = {"team": {**TEAM, "criteria": dict(reversed(TEAM["criteria"].items()))}}
    asked = [*one_offs, {"team": TEAM}, {"team": TEAM}, reordered]
    lines = [record(number, {"team": team(0.9)}, questions=questions) for number, questions in enumerate(asked)]
    summary = import_records(study, [write_lines(tmp_path / "day.jsonl", lines)])
    assert sorted((row["cases"], row["may_fit"]) for row in rows(study, "choices")) == [(1, True), (3, True)]
    assert [case["options"] for case in rows(study, "cases") if case["options"]] == [["shipping", "billing"]]
    assert "the 4 rarest (4 cases) are left out" in summary.notes[0]


def test_a_refusal_is_a_reference_and_a_failed_upstream_call_is_no_case(study, tmp_path):
    lines = [
        record(0, {"urgent": {"type": "refusal"}}, {"urgent": urgent(0.99)}),
        record(1, "http 500", {"team": team(0.9)}, questions={"team": TEAM}),
        record(2, {"urgent": urgent("high")}, {"urgent": urgent(0.99)}),
    ]
    [said] = judge(study, write_lines(tmp_path / "day.jsonl", lines)).notes
    assert "line 3: the upstream's answer to urgent cannot be used" in said
    assert [(row["cases"], row["agreement"]) for row in rows(study, "verdicts", model="kev")] == [(1, 0)]


@pytest.mark.parametrize("name", ["windows.jsonl", "packed.jsonl.gz"])
def test_a_file_as_it_is_really_saved(study, tmp_path, name):
    lines = ["", "notes from Tuesday", *map(json.dumps, agreeing(range(3))), "[]", "", '{"request": {}, "star": {}}']
    content = "\r\n".join(lines).encode("utf-8-sig")
    (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    assert import_records(study, [tmp_path]).cases == 3
    assert [row["line"] for row in rows(study, "problems")] == [2, 6, 8]


def test_a_call_log_is_no_record_file(tmp_path):
    assert not is_record_file(write_lines(tmp_path / "calls.jsonl", [{"request": {"star": 1}, "response": "star"}]))


@pytest.mark.parametrize("indent", [None, 2])
def test_records_saved_as_one_array_are_the_same_records(study, tmp_path, indent):
    array, text = tmp_path / "day.json", json.dumps(agreeing(range(3)), indent=indent)
    array.write_text(text, encoding="utf-8-sig")
    assert import_records(study, [array]).cases == 3
    assert import_records(study, [write_lines(tmp_path / "day.jsonl", agreeing(range(4)))]).cases == 4
    array.write_text(text[:-20])
    with pytest.raises(InputError, match=r"cut off.*Save the records again"):
        import_records(study, [array])
    array.write_text(json.dumps([{"prompt": "Which rating?", "output": "star"}], indent=indent))
    assert not is_record_file(array)


def test_what_is_forgotten_does_not_come_back(study, tmp_path):
    path = write_lines(tmp_path / "day.jsonl", agreeing([111_222_333, 1]))
    import_records(study, [path])
    assert forget_records(study, ["r111222333"]) == 1
    assert import_records(study, [write_lines(path, agreeing([2]), "a")]).cases == 2
    assert "111222333" not in str(
        [rows(study, table) for table in ("recorded_questions", "recorded_answers", "answers")]
    )
    assert b"111222333" not in everything_in(study.state)

"""jcp label. The rulings here come from a synthetic truth."""

import csv
import json

import numpy as np
import pytest

from jc_pipeline.core.errors import InputError
from jc_pipeline.study.schemas.verdicts import ACCURACY, RULINGS, VERDICTS
from jc_pipeline.verdicts.accuracy import weighted_rulings
from jc_pipeline.verdicts.engine import compute_verdicts
from jc_pipeline.verdicts.labels.drawing import draw_sheet
from jc_pipeline.verdicts.labels.rulings import read_rulings
from jc_pipeline_tests.stats.worlds import CURVE
from jc_pipeline_tests.verdicts.studies import add_answers, add_choice

N = 3000
CONFIDENCE, DISAGREED, _ = CURVE.draw(np.random.default_rng(0), N)


def read(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def save(path, rows, encoding="utf-8", above="", **dialect):
    with path.open("w", encoding=encoding, newline="") as file:
        file.write(above)
        csv.writer(file, **dialect).writerows([rows[0], *(row.values() for row in rows)])
    return path


def number(case_id):
    return int(case_id.rsplit("-", 1)[1])


@pytest.fixture
def answered(study):
    add_choice(study, "sort", N, {"options": ["a", "b", "1.0", "+1"]}, state=[f'=SUM({n}), "é"\nx' for n in range(N)])
    add_answers(study, "sort", N, confidence=CONFIDENCE, answer=np.where(DISAGREED, "b", "a"))
    compute_verdicts(study)
    return study


@pytest.fixture
def sheet(answered, tmp_path):
    draw_sheet(answered, tmp_path / "sheet.csv", 8)
    return read(tmp_path / "sheet.csv")


def test_draw_rule_and_read_back(answered, jcp, tmp_path):
    verdicts = answered.tables.read(VERDICTS)
    assert "Drew 60 cases" in jcp("label", "--size", 60).stdout
    rows = read(tmp_path / "labels.csv")
    assert list(rows[0]) == ["case_id", "question", "state", "options", "ruling"]
    assert all(row["state"] == f'\'=SUM({number(row["case_id"])}), "é"\nx' for row in rows)
    assert 0.25 < np.mean([DISAGREED[number(row["case_id"])] for row in rows]) < 0.75
    assert "may hold rulings" in jcp("label", code=2).stderr

    # The candidate is right wherever it disagrees, so weighting must give the baseline exactly its agreement.
    save(
        tmp_path / "labels.csv", [row | {"ruling": "B " if DISAGREED[number(row["case_id"])] else "a"} for row in rows]
    )
    found = {row["decider"]: row for row in json.loads(jcp("label", "labels.csv", "--json").stdout)["accuracy"]}
    assert found["baseline"]["accuracy"] == pytest.approx(1 - DISAGREED.mean())
    assert (found["candidate"]["accuracy"], found["candidate"]["cases"]) == (pytest.approx(1), 60)
    assert found["baseline"]["accuracy"] < found["hybrid"]["accuracy"] < 1
    assert answered.tables.read(VERDICTS).equals(verdicts)
    assert "Estimated accuracy" in jcp("label", "labels.csv").stdout


def test_weighted_rulings_are_unbiased_where_plain_ones_are_not(answered, tmp_path):
    draw_sheet(answered, tmp_path / "sheet.csv", 100)
    read_rulings(answered, save(tmp_path / "done.csv", [row | {"ruling": "a"} for row in read(tmp_path / "sheet.csv")]))
    case_ids, _, weights = weighted_rulings(answered)
    drawn = [number(case_id) for case_id in case_ids]
    right = np.random.default_rng(0).random((500, N)) < np.where(DISAGREED, 0.4, 0.95)
    assert weights.sum() == pytest.approx(N)
    assert np.average(right[:, drawn], axis=1, weights=weights).mean() == pytest.approx(right.mean(), abs=0.005)
    assert right[:, drawn].mean() < right.mean() - 0.1


def test_a_second_draw_repeats_what_is_unruled_and_tops_it_up(answered, sheet, tmp_path):
    read_rulings(answered, save(tmp_path / "done.csv", [sheet[0] | {"ruling": "a"}, *sheet[1:]]))
    compute_verdicts(answered)
    assert answered.tables.read(ACCURACY).is_empty()  # most strata have no ruling yet
    draw_sheet(answered, tmp_path / "again.csv", 20)
    again = {row["case_id"] for row in read(tmp_path / "again.csv")}
    assert len(again) == 20
    assert [row["case_id"] in again for row in sheet] == [False] + [True] * 7


@pytest.mark.parametrize(
    "saved",
    [{"delimiter": ";", "encoding": "utf-8-sig"}, {"delimiter": "\t", "encoding": "utf-16"}, {"above": "Labels\n\n"}],
)
def test_a_sheet_reads_the_same_however_it_was_saved(answered, sheet, tmp_path, saved):
    typed = ["A", " b", "1", "'+1", "(None)", "", "", ""]
    rows = [
        {"Case ID": row["case_id"], "State": row["state"], "Ruling": text}
        for row, text in zip(sheet, typed, strict=True)
    ]
    assert read_rulings(answered, save(tmp_path / "done.csv", rows, **saved)) == 5
    stored = dict(answered.tables.read(RULINGS).select("case_id", "ruling").rows())
    assert [stored[row["case_id"]] for row in sheet[:5]] == ["a", "b", "1.0", "+1", "(none)"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"ruling": "maybe"}, r"line 4: 'maybe' is not an option"),
        ({"case_id": "sort-none", "ruling": "a"}, "line 4: 'sort-none' was not drawn"),
        ({"ruling": "b"}, "line 4: .* another ruling"),
    ],
)
def test_a_bad_row_is_named_and_nothing_is_stored(answered, sheet, tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        read_rulings(answered, save(tmp_path / "done.csv", [sheet[0] | {"ruling": "a"}, sheet[0] | change]))
    assert answered.tables.read(RULINGS).is_empty()


def test_there_must_be_something_to_draw_and_to_read(study, tmp_path):
    with pytest.raises(InputError, match="jcp run"):
        draw_sheet(study, tmp_path / "sheet.csv", 8)
    with pytest.raises(InputError, match="column named ruling"):
        read_rulings(study, save(tmp_path / "other.csv", [{"case_id": "x", "truth": "a"}]))
    with pytest.raises(InputError, match="ruling column is empty"):
        read_rulings(study, save(tmp_path / "blank.csv", [{"case_id": "x", "ruling": ""}]))

import json
import shutil

import polars as pl
import pytest

from jc_pipeline.choices.review.file import read_review, write_review
from jc_pipeline.core.errors import InputError
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.answers import ANSWERS
from jc_pipeline.study.schemas.choices import CASES, CHOICES
from jc_pipeline.study.schemas.student import PILOTS, SPLITS, STUDENTS
from jc_pipeline.study.schemas.verdicts import VERDICTS
from jc_pipeline.trials.students.fitting import FitSummary, fit_students, fitted_settings, forget_students
from jc_pipeline.trials.students.splits import share_to_test
from jc_pipeline_tests.commands import free_port
from jc_pipeline_tests.student.tickets import add_calls, call, judge, new_study, ticket


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    study = new_study(tmp_path_factory.mktemp("first"))
    add_calls(study, map(call, range(400)))
    assert judge(study) == FitSummary(fitted=1)
    return study


@pytest.fixture
def fitted(first, tmp_path):
    return Study.open(shutil.copytree(first.root, tmp_path / "moved"))


def sides(study):
    return dict(study.tables.read(SPLITS).select("task_id", "side").rows())


def student_of(study):
    return study.tables.read(STUDENTS).row(0, named=True)


def learnt_from(study):
    return set(json.loads((study.root / student_of(study)["path"] / "lesson.json").read_text())["task_ids"])


def test_400_tasks_swap_an_easy_choice_and_none_both_fits_and_judges(first):
    verdict = first.tables.read(VERDICTS).row(0, named=True)
    assert (verdict["verdict"], verdict["coverage"] > 0.75) == ("swap", True)
    assert verdict["model_version"].startswith("tfidf-encoder-off-")
    asked = set(
        first.tables.read(ANSWERS).filter(model="student").join(first.tables.read(CASES), on="case_id")["task_id"]
    )
    assert asked == {task for task, side in sides(first).items() if side == "test"}
    assert learnt_from(first) == sides(first).keys() - asked == set(first.tables.read(PILOTS)["task_id"])


def test_an_unchanged_study_refits_nothing_even_when_moved(fitted, capsys):
    stamp = fitted.tables.stamp(SPLITS, STUDENTS, PILOTS)
    assert fit_students(fitted) == FitSummary(unchanged=1)
    assert fitted.tables.stamp(SPLITS, STUDENTS, PILOTS) == stamp
    assert capsys.readouterr().err == ""


def test_only_real_growth_refits_and_no_task_changes_sides(fitted):
    before, student = sides(fitted), student_of(fitted)
    add_calls(fitted, map(call, range(400, 440)))
    assert fit_students(fitted) == FitSummary(unchanged=1)
    add_calls(fitted, map(call, range(440, 1600)))
    assert fit_students(fitted) == FitSummary(fitted=1)
    after = sides(fitted)
    assert before.items() <= after.items()
    late = [side == "test" for task, side in after.items() if task not in before]
    assert sum(late) / len(late) == pytest.approx(share_to_test(400, 400), abs=0.05)
    assert not (fitted.root / student["path"]).exists()
    assert set(fitted.tables.read(PILOTS)["model_version"]) == {student_of(fitted)["model_version"]}


def test_copies_of_a_task_join_its_side_whenever_they_arrive(fitted):
    add_calls(fitted, (call(5000 + number, *ticket(number)) for number in range(200)))
    assert fit_students(fitted) == FitSummary(unchanged=1)
    side = sides(fitted)
    assert all(side[f"t{5000 + number}"] == side[f"t{number}"] for number in range(200))


def test_a_task_that_grows_into_a_copy_of_a_test_task_is_unlearnt(fitted):
    fit, test = (
        next(int(task[1:]) for task, side in sides(fitted).items() if side == kind) for kind in ("fit", "test")
    )
    add_calls(fitted, [call(fit, *ticket(test)), call(test, *ticket(fit))])
    assert fit_students(fitted) == FitSummary(fitted=1)
    assert f"t{fit}" not in learnt_from(fitted)


def test_sides_ignore_labels_and_order_and_are_shared_by_one_call(first, tmp_path):
    study = new_study(tmp_path)
    replies = ({"team": ticket(number + 1)[1], "urgent": number % 3 == 0} for number in range(400))
    add_calls(study, [call(number) | {"output": json.dumps(reply)} for number, reply in enumerate(replies)][::-1])
    assert judge(study) == FitSummary(fitted=2)
    for splits in study.tables.read(SPLITS).partition_by("choice_id"):
        assert dict(splits.select("task_id", "side").rows()) == sides(first)
    assert "swap" not in study.tables.read(VERDICTS)["verdict"]


def test_withdrawn_approval_is_read_from_the_file_itself(fitted):
    document, _ = read_review(fitted)
    document["choices"]["triage"]["approve"] = "false"
    write_review(fitted, document)
    assert fit_students(fitted) == FitSummary()
    assert fitted_settings(fitted, "student", "triage") is None
    assert not list(fitted.students.iterdir())


def test_terms_that_bar_training_are_honoured(fitted):
    fitted.tables.write(CHOICES, fitted.tables.read(CHOICES).with_columns(may_fit=False), "traces")
    assert fit_students(fitted) == FitSummary(skipped=1)
    assert "bar training" in student_of(fitted)["reason"]
    assert not list(fitted.students.iterdir())


def test_a_changed_reference_or_a_damaged_student_is_refitted(fitted):
    version = student_of(fitted)["model_version"]
    (fitted.root / student_of(fitted)["path"] / "weights.npz").write_bytes(b"PK\x03\x04torn")
    assert fit_students(fitted) == FitSummary(fitted=1)
    assert student_of(fitted)["model_version"] == version
    relabelled = pl.when(task_id=min(learnt_from(fitted))).then(pl.lit("other")).otherwise("reference")
    fitted.tables.write(CASES, fitted.tables.read(CASES).with_columns(reference=relabelled), "traces")
    assert fit_students(fitted) == FitSummary(fitted=1)


def test_forgetting_a_task_deletes_the_student_that_learnt_from_it(fitted):
    learnt = learnt_from(fitted)
    assert forget_students(fitted, sides(fitted).keys() - learnt) == 0
    assert forget_students(fitted, [min(learnt)]) == 1
    assert not list(fitted.students.iterdir())
    assert fitted.tables.count(PILOTS) == fitted.tables.count(STUDENTS) == 0


def test_too_few_different_tasks_give_a_reason(tmp_path):
    study = new_study(tmp_path)
    add_calls(study, (call(number, *ticket(number % 6)) for number in range(120)))
    assert judge(study) == FitSummary(skipped=1)
    assert student_of(study)["reason"] == "No student was fitted: it needs 10 different tasks and has 6."
    assert study.tables.read(VERDICTS)["verdict"].to_list() == ["not proven"]


def test_a_student_cannot_be_given_a_path(tmp_path):
    with pytest.raises(InputError, match="Remove its `path`"):
        fit_students(new_study(tmp_path, "candidates: {mine: {api: student, path: somewhere}}"))


def test_with_no_way_to_download_it_says_so_and_records_it(first, jcp):
    shutil.copytree(first.root, jcp.study)
    (jcp.study / "study.yaml").write_text("task_partitions: 0\n")
    no_hub = {"HF_HOME": str(jcp.folder / "hub"), "HF_ENDPOINT": f"http://127.0.0.1:{free_port()}"}
    assert "TF-IDF alone" in jcp("run", env=no_hub).stderr
    assert student_of(Study.open(jcp.study))["model_version"].startswith("tfidf-encoder-unavailable-")

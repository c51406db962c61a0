"""Cases and answers, joined into the rows that everything else is computed from."""

from dataclasses import dataclass

import polars as pl

from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.answers import ANSWERS
from jc_pipeline.study.schemas.choices import CASES, CHOICES
from jc_pipeline.study.schemas.student import SPLITS, STUDENTS
from jc_pipeline.study.task_copies import numbered_tasks
from jc_pipeline.verdicts.entrants import CANDIDATE, VERSION, entrants_of
from jc_pipeline.verdicts.trial import LONG_TASK

_CHOICE_TERMS = ("choice_id", "origin", "options", "never_route", "option_budgets", "miss_budgets", "choice_cases")
_TASK = ["choice_id", "task_id"]


@dataclass(frozen=True)
class Judged:
    cases: pl.DataFrame
    """Every case of an approved choice, answered or not, without its state."""
    entrants: pl.DataFrame
    rows: pl.DataFrame
    """One per case and entrant, sorted by entrant.

    `task`, `unit` (a task together with its copies) and `call` are numbers. `usable` is the confidence that a
    threshold is compared with: null where the answer may not be routed, and 0 where there are no probabilities.
    `turn` is the case's place in its task, where a cap could bear on it.
    """


def judged_answers(study: Study) -> Judged:
    choices = study.tables.read(CHOICES).filter(pl.col("approved").ne_missing(False))
    cases = _cases(study).join(choices.select("choice_id"), on="choice_id", how="semi", maintain_order="left")
    choices = choices.join(cases.group_by("choice_id").agg(choice_cases=pl.len()), on="choice_id", how="left")
    choices = choices.filter(pl.col("approved") | pl.col("choice_cases").is_not_null())
    answers = _answers(study)
    entrants = entrants_of(study, choices.select(_CHOICE_TERMS), answers)
    answers = answers.join(entrants.select(*VERSION, "entrant"), on=VERSION, nulls_equal=True).drop(VERSION)
    rows = _one_per_case(answers.join(cases, on="case_id"))
    rows = _without_fitting_side(study, rows, entrants)
    rows = rows.filter(pl.col("reference").is_not_null() | pl.col("differs").is_not_null())
    rows = rows.drop("choice_id", "task_id", "written").sort(pair("case"))
    rows = _with_outcomes(rows, entrants, study.settings.cases_per_task)
    kinds = rows.group_by("entrant").agg(
        all_or_nothing=pl.col("all_or_nothing").first(),
        whole_call=pl.col("whole_call").any(),
        agreement=1 - pl.col("disagreed").mean(),
    )
    return Judged(cases, entrants.join(kinds, on="entrant", how="left", maintain_order="left"), rows)


def _cases(study: Study) -> pl.DataFrame:
    cases = study.tables.scan(CASES).select(
        *("case_id", "choice_id", "state", "started_at", "call_choices", "needs_rest", "call_cost_usd", "call_ms"),
        pl.col("call_estimated").fill_null(False),
        pl.col("task_id", "step_id").fill_null(pl.col("case_id")),
        pl.col("reference", "truth", "slice").cast(pl.Categorical),
    )
    numbered = numbered_tasks(cases)
    turn = pl.struct("started_at", "case").rank("ordinal").over("task")
    may_be_capped = study.settings.cases_per_task or numbered["task"].unique_counts().ge(LONG_TASK).any()
    return (
        numbered.with_columns(turn=turn if may_be_capped else pl.lit(1, pl.UInt32))
        .with_columns(call=pl.col("case").min().over("step_id"))
        .with_columns(call_cases=pl.len().over("call"))
        .drop("step_id")
    )


def _answers(study: Study) -> pl.DataFrame:
    failed = pl.col("answer").is_null() | pl.col("error").is_not_null()
    return (
        study.tables.scan(ANSWERS)
        .select(
            "case_id",
            *VERSION,
            "differs",
            "latency_ms",
            "cost_usd",
            pl.col("whole_call", "shortened").fill_null(False),
            answer=pl.when(~failed).then("answer").cast(pl.Categorical),
            confidence=pl.when(~failed).then("confidence"),
            failed=failed,
            held_back=pl.col("held_back").is_not_null() & ~failed,
        )
        .with_columns(pl.col("confidence").fill_nan(None).clip(0, 1))
        .with_row_index("written")
        .collect()
    )


def _one_per_case(rows: pl.DataFrame) -> pl.DataFrame:
    """Where a case was answered twice, a readable answer wins, and then the later one."""
    if rows.select(pair("case").n_unique()).item() == rows.height:
        return rows
    return rows.sort("failed", "written", descending=[True, False]).unique(["entrant", "case"], keep="last")


def _without_fitting_side(study: Study, rows: pl.DataFrame, entrants: pl.DataFrame) -> pl.DataFrame:
    splits = study.tables.read(SPLITS)
    names = [name for name, settings in study.settings.tested.items() if settings.api == "student"]
    students = entrants.filter(pl.col("model").is_in(names)).join(splits, on="choice_id", how="semi")
    if students.is_empty():
        return rows
    is_student = pl.col("entrant").is_in(students["entrant"].implode())
    # A student that has since been deleted or refitted could not be exported, so its answers prove nothing.
    fitted = students.filter("standing").join(study.tables.read(STUDENTS), on=CANDIDATE, suffix="_now")
    gone = fitted.filter(pl.col("model_version").ne_missing(pl.col("model_version_now")))["entrant"]
    tested = rows.filter(is_student, ~pl.col("entrant").is_in(gone.implode()))
    tested = tested.join(splits.filter(side="test"), on=_TASK, how="semi")
    return pl.concat([rows.filter(~is_student), tested])


def _with_outcomes(rows: pl.DataFrame, entrants: pl.DataFrame, cap: int | None) -> pl.DataFrame:
    routable = ~pl.col("failed") & ~pl.col("held_back") & ~among(entrants, "never_route")
    if cap is not None:
        routable &= pl.col("turn") <= cap
    differs = pl.coalesce("differs", pl.col("answer") != pl.col("reference"))
    return (
        _with_rest_of_answer(rows)
        .with_columns(
            disagreed=pl.col("failed") | differs,
            opens_task=pair("task").is_first_distinct(),
            all_or_nothing=(pl.col("confidence").is_null().all() & ~pl.col("failed").all()).over("entrant"),
        )
        .with_columns(usable=pl.when(routable).then(pl.when("all_or_nothing").then(0.0).otherwise("confidence")))
    )


def _with_rest_of_answer(rows: pl.DataFrame) -> pl.DataFrame:
    """A candidate that picks another option, one that mostly comes with arguments or text, saves no call either."""
    if not rows["needs_rest"].any():
        return rows
    usual = rows.group_by("entrant", answer="reference").agg(usually=pl.col("needs_rest").mean() >= 0.5)
    usually = rows.select("entrant", "answer").join(usual, ["entrant", "answer"], "left", maintain_order="left")
    other = pl.col("answer").ne_missing(pl.col("reference"))
    return rows.with_columns(pl.col("needs_rest") | other & usually["usually"].fill_null(False))


def pair(number: str) -> pl.Expr:
    """A row's entrant and one of its numbers as a single key, which is much faster to sort and hash."""
    return pl.col("entrant").cast(pl.UInt64) * 2**32 + pl.col(number)


def among(entrants: pl.DataFrame, options: str) -> pl.Expr:
    """Whether a row's answer is in its entrant's list of options."""
    listed = entrants.filter(pl.col(options).list.len() > 0).select("entrant", answer=options).explode("answer")
    if listed.is_empty():
        return pl.lit(False)
    return pl.struct("entrant", pl.col("answer").cast(pl.String)).is_in(listed.to_struct().implode())

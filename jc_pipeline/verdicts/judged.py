"""Cases and answers, joined into the rows that everything else is computed from."""

from dataclasses import dataclass

import polars as pl

from jc_pipeline.stats.looks import GATE_TASKS
from jc_pipeline.study.current_cases import current_cases
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.answers import ANSWERS
from jc_pipeline.study.schemas.choices import CASES, CHOICES
from jc_pipeline.study.schemas.student import FITTED_GATES, GATED_ANSWERS, LEARNT_COPIES, SPLITS, STUDENTS
from jc_pipeline.study.task_copies import COMMON, numbered_tasks
from jc_pipeline.study.time_order import IN_TIME
from jc_pipeline.trials.students.gate_store import MAY_GATE, gate_of, part_of
from jc_pipeline.verdicts.entrants import CANDIDATE, VERSION, entrants_of
from jc_pipeline.verdicts.offers import with_offers_counted

LONG_TASK = 10

_CHOICE_TERMS = (
    *("choice_id", "origin", "site", "field", "definition", "options", "never_route", "option_budgets", "miss_budgets"),
    *("choice_cases", "choice_tasks", "may_gate"),
)
_TASK = ["choice_id", "task_id"]
_KINDS = ("all_or_nothing", "whole_call", "compared_more", "agreement", "cases", "tasks")


@dataclass(frozen=True)
class Judged:
    cases: pl.DataFrame
    """Every case of an approved choice's current version, answered or not, without its state."""
    entrants: pl.DataFrame
    rows: pl.DataFrame
    """One per judged case and entrant, sorted by entrant.

    `task`, `unit` (a task together with its copies) and `call` are numbers. `usable` is the confidence that a
    threshold is compared with: null where the answer may not be routed, and 0 where there are no probabilities.
    `turn` is the case's place in its run, and `lateness` its place in time, from 0 to 1.
    """
    every_row: pl.DataFrame
    """Also a student's answers to the common inputs that it `learnt`. Each row stands for `weight` cases of traffic."""


def judged_answers(study: Study) -> Judged:
    choices = study.tables.read(CHOICES).filter(pl.col("approved").ne_missing(False))
    cases = _cases(study).join(choices.select("choice_id"), on="choice_id", how="semi", maintain_order="left")
    # A site's earlier versions are no evidence, but do show how often it is called.
    sizes = study.tables.scan(CASES).group_by("choice_id")
    sizes_of = sizes.agg(choice_cases=pl.len(), choice_tasks=pl.coalesce("task_id", "case_id").n_unique()).collect()
    choices = choices.join(sizes_of, on="choice_id", how="left")
    choices = choices.filter(pl.col("approved") | pl.col("choice_cases").is_not_null())
    choices = choices.with_columns(may_gate=(MAY_GATE & (pl.col("choice_tasks") >= GATE_TASKS)).fill_null(False))
    answers = _answers(study.tables.scan(ANSWERS), learnt=False)
    entrants = entrants_of(study, choices.select(_CHOICE_TERMS), answers)
    answers = pl.concat([answers, _answers(study.tables.scan(LEARNT_COPIES), learnt=True)])
    return _judged(study, cases, entrants, answers)


def judged_gates(study: Study, own: Judged) -> Judged | None:
    """The same entrants as their gates answer for them. Only those whose whole chain still stands are `standing`.

    Each goes by its gate's version.
    """
    standing = own.entrants.filter("standing", "may_gate")
    versions = set(standing.select(VERSION).rows())
    gates = study.tables.read(FITTED_GATES)
    stands = [
        all((row["choice_id"], step.model, step.version) in versions for step in gate_of(row).steps)
        and bool(study.tables.files(GATED_ANSWERS, part_of(row)))
        for row in gates.iter_rows(named=True)
    ]
    if not any(stands):
        return None
    entrants = (
        own.entrants.drop("gate", "chain", *_KINDS, "on_actions")
        .join(gates.filter(stands).select(*VERSION, "gate", "chain"), on=VERSION, how="left", maintain_order="left")
        .with_columns(standing=pl.col("gate").is_not_null(), model_version="gate")
    )
    fitting = study.tables.read(SPLITS).filter(side="fit").join(own.cases, on=_TASK)["case_id"]
    answers = _answers(study.tables.scan(GATED_ANSWERS), learnt=False)
    return _judged(study, own.cases, entrants, answers.with_columns(learnt=pl.col("case_id").is_in(fitting.implode())))


def _judged(study: Study, cases: pl.DataFrame, entrants: pl.DataFrame, answers: pl.DataFrame) -> Judged:
    rows = answers.drop("choice_id").join(cases, on="case_id")
    rows = rows.join(entrants.select(*VERSION, "entrant"), on=VERSION, nulls_equal=True).drop(VERSION[1:])
    rows = _one_per_case(rows)
    rows = _as_traffic(study, rows, entrants, cases)
    rows = rows.filter(pl.col("reference").is_not_null() | pl.col("differs").is_not_null())
    rows = rows.drop("choice_id", "task_id", "written").sort(pair("case"))
    every_row = _with_outcomes(rows, entrants, study.settings.cases_per_task)
    rows = every_row.filter(~pl.col("learnt"))
    kinds = rows.group_by("entrant").agg(
        all_or_nothing=pl.col("all_or_nothing").first(),
        whole_call=pl.col("whole_call").any(),
        compared_more=pl.col("differs").count() > 0,
        agreement=1 - pl.col("disagreed").mean(),
        cases=pl.len(),
        tasks=pl.col("unit").n_unique(),
    )
    entrants = entrants.join(kinds, on="entrant", how="left", maintain_order="left")
    on_actions = pl.col("compared_more").fill_null(False) & pl.col("origin").eq_missing("shadow")
    return Judged(
        cases, entrants.with_columns(pl.col("cases", "tasks").fill_null(0), on_actions=on_actions), rows, every_row
    )


def _cases(study: Study) -> pl.DataFrame:
    cases = current_cases(study).select(
        *("case_id", "choice_id", "state", "started_at", "call_choices", "needs_rest", "call_ms"),
        pl.col("call_cost_usd") - pl.col("call_passes_on_usd").fill_null(0),
        pl.col("call_estimated").fill_null(False),
        pl.col("task_id", "step_id").fill_null(pl.col("case_id")),
        pl.col("reference", "truth", "slice", "user_id").cast(pl.Categorical),
        run=pl.col("run_id").hash(),
    )
    numbered = numbered_tasks(cases).with_columns(call=pl.col("case").min().over("step_id"))
    numbered = numbered.with_columns(when=IN_TIME, call_cases=pl.len().over("call"), turn=pl.lit(1, pl.UInt32), runs=1)
    if (numbered["case"] != numbered["task"]).any():
        numbered = numbered.with_columns(when=pl.col("when").min().over("call"))
        numbered = numbered.with_columns(
            turn=pl.col("when").rank("dense").over("task", "run"), runs=pl.col("run").n_unique().over("task")
        )
    lateness = pl.col("when").rank().over("choice_id") / pl.len().over("choice_id")
    return numbered.with_columns(lateness=lateness).drop("step_id", "when")


def _answers(stored: pl.LazyFrame, learnt: bool) -> pl.DataFrame:
    declined = (pl.col("whole_call") & pl.col("held_back").is_not_null()).fill_null(False)
    failed = (pl.col("answer").is_null() & ~declined) | pl.col("error").is_not_null()
    return (
        stored.select(
            "case_id",
            *VERSION,
            "differs",
            "latency_ms",
            "cost_usd",
            pl.col("whole_call", "shortened").fill_null(False),
            answer=pl.when(~failed).then("answer").cast(pl.Categorical),
            confidence=pl.when(~failed).then("confidence"),
            failed=failed,
            of_call=pl.col("spares").fill_null(1),
            held_back=pl.col("held_back").is_not_null() & ~failed,
            learnt=learnt,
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


def _as_traffic(study: Study, rows: pl.DataFrame, entrants: pl.DataFrame, cases: pl.DataFrame) -> pl.DataFrame:
    """A student or gate is judged on its test side. Copies share a side, so only rare inputs there stand for others."""
    rows = rows.with_columns(weight=1.0)
    splits = study.tables.read(SPLITS)
    names = [name for name, settings in study.settings.tested.items() if settings.fitted]
    students = entrants.filter(pl.col("model").is_in(names) | pl.col("gate").is_not_null())
    students = students.join(splits, on="choice_id", how="semi")
    if students.is_empty():
        return rows.filter(~pl.col("learnt"))
    is_student = pl.col("entrant").is_in(students["entrant"].implode())
    # A student that has since been deleted or refitted could not be exported, so its answers prove nothing.
    fitted = students.filter("standing").join(study.tables.read(STUDENTS), on=CANDIDATE, suffix="_now")
    gone = fitted.filter(pl.col("model_version").ne_missing(pl.col("model_version_now")))["entrant"]
    tested = rows.filter(is_student, ~pl.col("entrant").is_in(gone.implode()))
    tested = tested.join(splits.select(*_TASK, "side"), on=_TASK).filter((pl.col("side") == "test") != pl.col("learnt"))
    copies = cases.group_by("unit").agg(copies=pl.col("task").n_unique())
    tested = tested.join(copies, on="unit").join(cases.group_by("choice_id").len(), on="choice_id")
    common = pl.col("learnt") | (pl.col("copies") >= COMMON)
    stands_for = (pl.col("len") - common.sum().over("entrant")) / (~common).sum().over("entrant")
    tested = tested.with_columns(weight=pl.when(common).then(1.0).otherwise(stands_for))
    return pl.concat([rows.filter(~is_student, ~pl.col("learnt")), tested.select(rows.columns)])


def _with_outcomes(rows: pl.DataFrame, entrants: pl.DataFrame, cap: int | None) -> pl.DataFrame:
    routable = ~pl.col("failed") & ~pl.col("held_back") & ~among(entrants, "never_route")
    rows = with_offers_counted(rows)
    if cap is not None:
        routable &= pl.col("turn") <= cap
    differs = pl.coalesce("differs", pl.col("answer") != pl.col("reference"))
    return rows.with_columns(
        disagreed=pl.col("failed") | differs,
        opens_task=pair("task").is_first_distinct(),
        all_or_nothing=(pl.col("confidence").is_null().all() & ~pl.col("failed").all()).over("entrant"),
    ).with_columns(usable=pl.when(routable).then(pl.when("all_or_nothing").then(0.0).otherwise("confidence")))


def pair(number: str, owner: str = "entrant") -> pl.Expr:
    """A row's entrant and one of its numbers as a single key, which is much faster to sort and hash."""
    return pl.col(owner).cast(pl.UInt64) * 2**32 + pl.col(number)


def among(entrants: pl.DataFrame, options: str) -> pl.Expr:
    """Whether a row's answer is in its entrant's list of options."""
    listed = entrants.filter(pl.col(options).list.len() > 0).select("entrant", answer=options).explode("answer")
    if listed.is_empty():
        return pl.lit(False)
    return pl.struct("entrant", pl.col("answer").cast(pl.String)).is_in(listed.to_struct().implode())

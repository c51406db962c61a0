"""Every standing entrant's trial, gathered into frames."""

from collections.abc import Iterator
from typing import NamedTuple

import polars as pl

from jc_pipeline.stats.promise import Promise
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.student import PILOTS
from jc_pipeline.study.schemas.table import Row, Table
from jc_pipeline.study.schemas.verdicts import THRESHOLDS, VERDICTS
from jc_pipeline.study.store import schema_of
from jc_pipeline.verdicts.entrants import VERSION
from jc_pipeline.verdicts.judged import Judged
from jc_pipeline.verdicts.looks import Ledger
from jc_pipeline.verdicts.spared_calls import apart, as_calls, with_teams
from jc_pipeline.verdicts.trial import Trial

BUDGETS = (0.01, 0.02, 0.05, 0.1)

_VERDICT_COLUMNS = (
    *("budget", "budget_of", "level", "looks", "look", "verdict", "reason", "collapse", "lost_option", "threshold"),
    *("cases_per_task", "never_route", "disagreement", "more_cases"),
)
_CURVE_COLUMNS = ("threshold", "certified", "disagreement", "bound")
_FOR_A_TRIAL = (
    *("entrant", "team", "call", "task", "turn", "runs", "unit", "learnt", "lateness", "user_id", "slice"),
    *("reference", "answer", "failed", "disagreed", "usable", "call_differs", "leads", "at_stake"),
)
_TERMS = ("all_or_nothing", "never_route", "option_budgets", "miss_budgets")
_IS_SWAP = pl.col("verdict") == "swap"


class Outcomes(NamedTuple):
    verdicts: pl.DataFrame  # at every budget
    curves: pl.DataFrame
    rows: pl.DataFrame  # from `as_calls`


def hold_trials(study: Study, judged: Judged, ledger: Ledger) -> Outcomes:
    """Where a call cannot be spared because one of its choices fails, the others still get verdicts of their own."""
    settings = study.settings
    entrants = with_teams(judged, Promise(settings.budget, settings.level).fewest_tasks, settings.budget)
    outcomes = _held(study, judged, entrants, ledger, is_apart=False)
    own = outcomes.verdicts.filter(budget=settings.budget)
    # An agent skips the call on any answer that is all of a reply, whatever the router says of it.
    never_alone = judged.cases.group_by("choice_id").agg(never_alone=(pl.col("call_cases") > 1).all())
    may_part = (pl.col("never_alone") | (pl.col("origin") == "shadow")).all().over("team")
    failed = own.join(never_alone, on="choice_id").filter(pl.len().over("team") > 1, ~_IS_SWAP, may_part)
    if failed.is_empty():
        return outcomes
    parted = apart(entrants.join(failed, on="entrant", how="semi", maintain_order="left"), pl.lit(True))
    alone = _held(study, judged, parted, ledger, is_apart=True)
    passes = alone.verdicts.filter(budget=settings.budget).select("entrant", passes=_IS_SWAP)
    passes = passes.join(failed.select("entrant", "team"), on="entrant")
    is_parted = pl.col("entrant").is_in(passes.filter(~pl.col("passes").all().over("team"))["entrant"].implode())
    only_together = pl.col("entrant").is_in(failed["entrant"].implode()) & (pl.col("budget") == settings.budget)
    only_together &= pl.col("collapse").is_null()
    reason = pl.when(only_together).then(pl.lit("routed_together")).otherwise("reason")
    outcomes = outcomes._replace(verdicts=outcomes.verdicts.with_columns(reason=reason))
    both = zip(outcomes, alone, strict=True)
    return Outcomes(*(pl.concat([joint.filter(~is_parted), each.filter(is_parted)]) for joint, each in both))


def _held(study: Study, judged: Judged, entrants: pl.DataFrame, ledger: Ledger, is_apart: bool) -> Outcomes:
    rows, budgets = as_calls(judged, entrants), sorted({*BUDGETS, study.settings.budget})
    trials, twins = [], []
    # A suite can hold thousands of choices of one case each, which come out in only a few ways.
    lone_cases: dict[str, int] = {}
    for members, own, pilot in _teams(study, judged, entrants, rows.select(_FOR_A_TRIAL)):
        number = members[0]["entrant"]
        if len(own) <= 1 and len(members) == 1:
            outcome = [own[name].to_list() for name in ("failed", "call_differs", "at_stake")]
            kind = repr([outcome, own["usable"].null_count(), *(members[0][term] for term in _TERMS)])
            if lone_cases.setdefault(kind, number) != number:
                twins.append((number, lone_cases[kind]))
                continue
        trials.append(Trial(members, own, pilot, study.settings))
    ledger.open(trials, is_apart)
    verdicts: list[Row] = []
    curves: list[Row] = []
    while trials:  # each is let go of as soon as it is done
        trial = trials.pop()
        for budget in budgets:
            found, proof = trial.judged(budget)
            verdicts += found
            if budget == study.settings.budget and trial.calls > 1:
                curves += trial.curve(proof)
    frame = _frame(verdicts, VERDICTS, _VERDICT_COLUMNS)
    copies = pl.DataFrame(twins, {"entrant": pl.UInt32, "twin": pl.UInt32}, orient="row")
    frame = pl.concat([frame, copies.join(frame, left_on="twin", right_on="entrant").drop("twin")])
    frame = frame.join(entrants.drop("never_route"), on="entrant").sort("entrant", "budget")
    return Outcomes(frame, _frame(curves, THRESHOLDS, _CURVE_COLUMNS), rows)


def _teams(
    study: Study, judged: Judged, entrants: pl.DataFrame, rows: pl.DataFrame
) -> Iterator[tuple[list[Row], pl.DataFrame, pl.DataFrame | None]]:
    """Each team's members and rows. A student's pilot is of use where its own answer is all that is judged."""
    tasks = judged.cases.select("choice_id", "task_id", "unit", "lateness", "user_id", "slice", "reference")
    pilots = study.tables.read(PILOTS).join(entrants.filter(pl.col("needs_reply").is_null()), VERSION, how="semi")
    tasks = tasks.join(pilots, on=["choice_id", "task_id"], how="semi").unique(["choice_id", "task_id"], keep="first")
    by_version = (
        pilots.join(tasks, on=["choice_id", "task_id"], maintain_order="left")
        .with_columns(usable=pl.col("confidence").clip(0, 1), call_differs=pl.col("disagreed").fill_null(True))
        .partition_by(VERSION, as_dict=True)
    )
    edges = rows["team"].search_sorted(pl.int_range(judged.entrants.height + 1, dtype=pl.UInt32, eager=True))
    for team, members in entrants.rows_by_key("team", named=True, include_key=True).items():
        pilot = by_version.get(tuple(members[0][key] for key in VERSION)) if len(members) == 1 else None
        yield members, rows[edges[team] : edges[team + 1]], pilot


def _frame(rows: list[Row], table: Table, columns: tuple[str, ...]) -> pl.DataFrame:
    types = schema_of(table)
    schema = {"entrant": pl.UInt32(), **{name: types[name] for name in columns}}
    return pl.DataFrame({name: [row[name] for row in rows] for name in schema}, schema)

"""Every standing entrant's trial, gathered into frames."""

from typing import NamedTuple

import polars as pl

from jc_pipeline.stats.promise import Looks
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.student import LEARNT_COPIES, PILOTS
from jc_pipeline.study.schemas.table import Row, Table
from jc_pipeline.study.schemas.verdicts import THRESHOLDS, VERDICTS
from jc_pipeline.study.store import schema_of
from jc_pipeline.verdicts.entrants import CANDIDATE, VERSION
from jc_pipeline.verdicts.judged import Judged
from jc_pipeline.verdicts.trial import Trial

_VERDICT_COLUMNS = (
    *("budget", "budget_of", "level", "looks", "verdict", "reason", "threshold", "cases_per_task", "never_route"),
    *("coverage", "disagreement", "cases", "tasks", "more_cases"),
)
_CURVE_COLUMNS = ("threshold", "certified", "routed", "coverage", "disagreement", "bound")
_TERMS = ("origin", "number", "all_or_nothing", "never_route", "option_budgets", "miss_budgets")


class Outcomes(NamedTuple):
    own: pl.DataFrame
    other_budgets: pl.DataFrame
    among_rivals: pl.DataFrame
    curves: pl.DataFrame


def hold_trials(study: Study, judged: Judged, looks: Looks) -> Outcomes:
    pilots = study.tables.read(PILOTS).partition_by(VERSION, as_dict=True)
    copies = study.tables.read(LEARNT_COPIES).partition_by(CANDIDATE, as_dict=True)
    rows = judged.rows.select("entrant", "task", "turn", "unit", "reference", "answer", "usable", "disagreed")
    edges = rows["entrant"].search_sorted(pl.int_range(judged.entrants.height + 1, dtype=pl.UInt32, eager=True))
    gathered: tuple[list[Row], ...] = ([], [], [], [])
    # A suite can hold thousands of choices of one case each. Short of a swap, those come out in only a few ways.
    lone_cases: dict[str, tuple[list[Row], ...]] = {}
    for entrant in judged.entrants.filter("standing").iter_rows(named=True):
        number = entrant["entrant"]
        own_rows = rows[edges[number] : edges[number + 1]]
        kind = ""
        if own_rows.height <= 1:
            outcome = own_rows["disagreed"].to_list(), own_rows["usable"].null_count()
            kind = repr([*outcome, *(entrant[term] for term in _TERMS)])
        results = lone_cases.get(kind)
        if results is None:
            pilot = pilots.get(tuple(entrant[key] for key in VERSION))
            learnt = copies.get((entrant["choice_id"], entrant["model"])) if pilot is not None else None
            trial = Trial(entrant, own_rows, pilot, learnt, study.settings, looks)
            best = trial.among_rivals()
            results = [trial.own], trial.at_other_budgets(), [best], [] if kind else trial.curve(best["threshold"])
            if kind and all(row["verdict"] != "swap" for row in results[0] + results[1]):
                lone_cases[kind] = results
        for table, new in zip(gathered, results, strict=True):
            table += ({**row, "entrant": number} for row in new)

    entrants = judged.entrants.drop("never_route")
    own, other_budgets, among_rivals = (
        _frame(table, VERDICTS, _VERDICT_COLUMNS).join(entrants, on="entrant", maintain_order="left")
        for table in gathered[:3]
    )
    return Outcomes(own, other_budgets, among_rivals, _frame(gathered[3], THRESHOLDS, _CURVE_COLUMNS))


def _frame(rows: list[Row], table: Table, columns: tuple[str, ...]) -> pl.DataFrame:
    types = schema_of(table)
    schema = {"entrant": pl.UInt32(), **{name: types[name] for name in columns}}
    return pl.DataFrame({name: [row[name] for row in rows] for name in schema}, schema)

"""What routing has really saved, beside what was promised, and what has stopped it."""

from collections.abc import Callable, Iterator
from datetime import UTC, datetime

import msgspec
import polars as pl

from jc_pipeline.core.figures import counted, duration, number, percent, usd
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.live import LIVE_COMPARISONS, LIVE_REASONS, LIVE_TRIALS
from jc_pipeline.study.schemas.table import Row
from jc_pipeline.study.trial_folders import drifts

_MOST_TRIALS, _MOST_REASONS, _MOST_DRIFTS = 5, 30, 5
_METRICS: dict[str, tuple[str, Callable[[float], str]]] = {
    "main_calls": ("Main-model calls", number),
    "cost_usd": ("Cost", usd),
    "duration_ms": ("Model time", duration),
    "score": ("Task score", number),
}
_OUTCOMES = {
    "safe": "On task scores, routing is safe: any loss is shown to be within the margin.",
    "worse": "On task scores, routing is worse: the loss is shown to be over the margin.",
    "not proven": "On task scores, routing is not proven: they do not yet show whether routed tasks do as well.",
    None: "No task's score has been reported, so quality is not compared. `jcp attach SCORES.csv` adds scores.",
}


class LiveTrial(msgspec.Struct):
    trial: Row
    about: str
    outcome: str
    comparisons: list[Row]
    shown: list[list[str]]  # a metric's name, both arms, the difference, its interval, and the promise
    reasons: list[Row]


def live_trials(study: Study) -> list[LiveTrial]:
    """The latest first."""
    compared, reasons = study.tables.read(LIVE_COMPARISONS), study.tables.read(LIVE_REASONS)
    found = []
    for trial in study.tables.read(LIVE_TRIALS).sort("last_at", descending=True).head(_MOST_TRIALS).to_dicts():
        own = pl.col("trial") == trial["trial"]
        rows, commonest = compared.filter(own).to_dicts(), reasons.filter(own).sort("calls", descending=True)
        shown = [_cells(row, trial["estimated"]) for row in rows]
        told = _about(trial), _OUTCOMES[trial["verdict"]]
        found.append(LiveTrial(trial, *told, rows, shown, commonest.head(_MOST_REASONS).to_dicts()))
    return found


def live_findings(trials: list[LiveTrial]) -> Iterator[str]:
    """For the first screen and the terminal, about the latest trial."""
    for live in trials[:1]:
        yield f"Live trial: {live.about}" + (f" {live.outcome}" if live.trial["verdict"] else "")


def live_differences(trials: list[LiveTrial]) -> Iterator[str]:
    """The latest trial's table, as sentences."""
    for name, held_out, routed, difference, interval, promised in trials[0].shown if trials else ():
        if difference:
            yield (
                f"{name}: {routed} when routed, {held_out} when held out. The difference is {difference} "
                f"({interval or 'too few tasks for an interval'}){promised and f', and {promised} was promised'}."
            )


def live_warnings(trials: list[LiveTrial]) -> Iterator[str]:
    for live in trials:
        if live.trial["verdict"] == "worse":
            yield (
                f"In the live trial, tasks that routed {', '.join(live.trial['choices'])} did worse than the others. "
                "That policy is stopped, and an export leaves those out until their budget is lowered."
            )
    for row in (row for live in trials[:1] for row in live.comparisons if row["metric"] == "main_calls"):
        if row["promised"] and row["low"] is not None and row["low"] > row["promised"] / 2:
            yield (
                "Live routing spares under half of the calls promised. "
                'See why with `jcp sql "SELECT site, reason, calls FROM live_reasons ORDER BY calls DESC"`.'
            )


def drift_findings(study: Study) -> Iterator[str]:
    for drift in drifts(study)[-_MOST_DRIFTS:]:
        yield (
            f"The audit stopped the routing of {drift.site or 'a choice'} on "
            f"{datetime.fromtimestamp(drift.at, UTC):%Y-%m-%d %H:%M} UTC: the main model had drifted, and differed on "
            f"{drift.disagreed:,} of {counted(drift.audited, 'audit')}. Only later calls count as evidence there."
        )


def _about(trial: Row) -> str:
    calls = trial["main_calls"] + trial["spared_calls"]
    first, last = (f"{trial[end]:%Y-%m-%d}" for end in ("first_at", "last_at"))
    return (
        f"{trial['spared_calls']:,} of {counted(calls, 'call')} ({percent(trial['spared_calls'] / calls, 0)}) were "
        f"spared {f'on {first}' if first == last else f'from {first} to {last}'}, over "
        f"{counted(trial['routed_tasks'], 'routed task')} and {trial['held_out_tasks']:,} held out."
    )


def _cells(row: Row, estimated: bool) -> list[str]:
    name, shown = _METRICS[row["metric"]]

    def signed(value: float | None) -> str:
        return "" if value is None else f"{'-' if value < 0 else '+'}{shown(abs(value))}"

    return [
        name + " (estimated)" * (estimated and row["metric"] == "cost_usd"),
        *("" if row[arm] is None else shown(row[arm]) for arm in ("baseline", "value")),
        signed(row["difference"]),
        "" if row["low"] is None else f"{signed(row['low'])} to {signed(row['high'])}",
        signed(row["promised"]),
    ]

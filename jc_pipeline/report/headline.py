"""The first screen's figures: at the study's budget, and as a preview at others."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import msgspec
import polars as pl

from jc_pipeline.core.figures import duration, number, percent, usd
from jc_pipeline.policy.omissions import left_out
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.choices import CHOICES
from jc_pipeline.study.schemas.table import Row
from jc_pipeline.study.schemas.verdicts import BUDGET_VERDICTS, SAVINGS
from jc_pipeline.verdicts.bills import totals

# Those that are most like real traffic come first.
ORIGINS = {"traces": "traced", "shadow": "recorded", "harness": "harness", "scan": "scanned"}


class Figure(msgspec.Struct):
    value: str
    label: str


@dataclass
class Headline:
    """Each origin's tasks are a sample of their own, so savings are never added up. One origin has the figures."""

    figures: list[Figure]
    saving: Row | None
    tasks: str  # what its tasks are called
    others: list[str]

    def monthly(self, tasks: int | None) -> list[Figure]:
        if not (tasks and self.saving) or (money := self.saving["usd_per_1000_tasks"]) is None:
            return []
        label = f"{_direction(money)} a month, at {tasks:,} {self.tasks}"
        return [Figure(_money(self.saving, money * tasks / 1000), label)]


@dataclass
class AtBudget:
    budget: float
    headline: Headline
    passing: list[str]  # choices


def headline_of(savings: Sequence[Row]) -> Headline:
    saved = sorted((row for row in savings if row["swaps"]), key=lambda row: list(ORIGINS).index(row["origin"]))
    if not saved:
        return Headline([], None, "tasks", [])
    tasks = f"{ORIGINS[saved[0]['origin']]} tasks" if len(savings) > 1 else "tasks"
    return Headline(list(_figures(saved[0], tasks)), saved[0], tasks, [_other(row, tasks) for row in saved[1:]])


def at_each_budget(study: Study) -> list[AtBudget]:
    """Only the study's own budget was picked before the results were seen, so only its figures rest on a proof."""
    verdicts, today = study.tables.read(BUDGET_VERDICTS), study.tables.read(SAVINGS)
    described = study.tables.read(CHOICES).select("choice_id", "origin", "site", "definition")
    views = []
    for budget in verdicts["budget"].unique().sort():
        swaps = verdicts.filter("recommended", budget=budget).join(described, on="choice_id").sort("choice_id")
        swaps = swaps.filter(~pl.col("choice_id").is_in(list(left_out(study, swaps.to_dicts()))))
        savings = today if budget == study.settings.budget else totals(swaps, today)
        views.append(AtBudget(budget, headline_of(savings.to_dicts()), swaps["choice_id"].to_list()))
    return views


def _figures(saving: Row, tasks: str) -> Iterator[Figure]:
    per = f"per 1,000 {tasks}"
    calls, money, seconds = (saving[f"{unit}_per_1000_tasks"] for unit in ("calls", "usd", "seconds"))
    yield Figure(number(calls), f"of {number(saving['main_calls_per_1000_tasks'])} main-model calls saved {per}")
    if money is None:
        whose = "the main model" if saving["bill_per_1000_tasks"] is None else "the candidate"
        where = "shadow.prices" if saving["origin"] == "shadow" else "price_in and price_out"
        yield Figure("unknown", f"money saved: set {where} for {whose} in study.yaml")
    else:
        share = "" if saving["share_of_bill"] is None else f", {percent(saving['share_of_bill'], 0)} of the bill"
        yield Figure(_money(saving, money), f"{_direction(money)} {per}{share}")
    if seconds is not None:
        yield Figure(duration(abs(seconds) * 1000), f"of model time {'saved' if seconds >= 0 else 'ADDED'} {per}")


def _other(saving: Row, shown: str) -> str:
    calls, money = number(saving["calls_per_1000_tasks"]), saving["usd_per_1000_tasks"]
    amount = "" if money is None else f", with {_money(saving, money)} {_direction(money)}"
    return (
        f"Per 1,000 {ORIGINS[saving['origin']]} tasks, {calls} fewer calls are made{amount}. "
        f"Those are other tasks, so do not add the two: go by the {shown}, which are closer to real traffic."
    )


def _money(saving: Row, amount: float) -> str:
    return ("about " if saving["estimated"] else "") + usd(abs(amount))


def _direction(money: float) -> str:
    return "saved" if money >= 0 else "MORE spent"

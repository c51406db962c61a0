"""One candidate on one choice: its verdicts, and what each threshold would do."""

import json
from collections.abc import Callable
from dataclasses import asdict, replace

import numpy as np
import polars as pl

from jc_pipeline.stats.evidence import CAP_SHARES, Answers, Evidence, Verdict
from jc_pipeline.stats.promise import Looks, Promise
from jc_pipeline.stats.rates import Moments, rate_interval
from jc_pipeline.stats.tally import Flags, Floats, Ints, Tally
from jc_pipeline.stats.thresholds import Cap
from jc_pipeline.study.schemas.table import Row
from jc_pipeline.study.settings.study import Settings

BUDGETS = (0.01, 0.02, 0.05, 0.1)
_CURVE_POINTS = 50
_FIRST_VERSION = 0.7  # of the doubt, over many looks
_SHORTER_CAPS = (2, 5, 10, 20)
_FOR_SHORTER_CAPS = 0.2  # of the doubt, in one look at long tasks
LONG_TASK = 10


class Trial:
    def __init__(
        self,
        entrant: Row,
        rows: pl.DataFrame,
        pilot: pl.DataFrame | None,
        learnt: pl.DataFrame | None,
        settings: Settings,
        looks: Looks,
    ) -> None:
        self._entrant = entrant
        self._stated = Promise(
            settings.budget, settings.level, settings.budget_of, "many" if entrant["origin"] == "shadow" else looks
        )
        budgets: dict[str, float] = json.loads(entrant["option_budgets"] or "{}")
        misses: dict[str, float] = json.loads(entrant["miss_budgets"] or "{}")
        self._options = [option for option in budgets if option not in (entrant["never_route"] or [])]
        self._given = rows["answer"]
        self._unit = _from_zero(rows["unit"])
        self._answers = _answers(rows, self._unit, self._options, list(misses))

        def evidence(answers: Answers, cap: Cap | None) -> Evidence:
            return Evidence(
                _with_learnt(answers, learnt, self._options, entrant["never_route"] or []),
                cap=cap,
                pilot=None if pilot is None else _pilot_arrays(pilot),
                part_budgets=[budgets[option] for option in self._options],
                miss_budget=min(misses.values(), default=None),
                all_or_nothing=bool(entrant["all_or_nothing"]),
            )

        self._evidence = evidence(self._answers, Cap(settings.cases_per_task) if settings.cases_per_task else None)
        long_tasks = not settings.cases_per_task and self._evidence.readings[0].longest >= LONG_TASK
        self._share = 1 - _FOR_SHORTER_CAPS if long_tasks and self._stated.looks == "one" else 1.0
        self.own = self._verdict(self._promise(settings.budget))
        if long_tasks and self.own["verdict"] == "not proven":
            self._try_shorter_caps(rows["turn"].to_numpy(), evidence)

    def _try_shorter_caps(self, turn: Ints, evidence: Callable[[Answers, Cap], Evidence]) -> None:
        """Long tasks weaken the evidence, so the first cases of every task may be proven where all are not."""
        answers, uncapped, one_look = self._answers, self._evidence.readings[0], self._stated.looks == "one"
        best = self.own, self._evidence, self._share
        for cap in (cap for cap in _SHORTER_CAPS if cap < uncapped.longest):
            capped = replace(answers, confidence=np.where(turn <= cap, answers.confidence, np.nan))
            self._evidence = evidence(capped, Cap(cap, observed=one_look))
            self._share = _FOR_SHORTER_CAPS / len(_SHORTER_CAPS) if one_look else CAP_SHARES[cap]
            verdict = self._verdict(self._promise(self._stated.budget))
            if verdict["verdict"] == "swap" and verdict["coverage"] > (best[0]["coverage"] or 0):
                # Where long tasks are seen to fail, all would rest on the cap. That is for the user to decide.
                confident = answers.confidence >= verdict["threshold"]
                if answers.disagreed[confident].mean() <= self._stated.budget:
                    best = verdict, self._evidence, self._share
        self.own, self._evidence, self._share = best

    def _promise(self, budget: float) -> Promise:
        """Over many looks there is always another version to try, so all of them share the doubt."""
        promise, number = replace(self._stated, budget=budget).sharing(self._share), self._entrant["number"]
        if promise.looks == "one":
            return promise
        return promise.sharing(_FIRST_VERSION if number == 1 else 2 * (1 - _FIRST_VERSION) / (number * (number + 1)))

    def _verdict(self, promise: Promise) -> Row:
        verdict = self._evidence.verdict(promise)
        stated = {**asdict(self._stated), "budget": promise.budget}
        return {**stated, **vars(verdict), "never_route": self._withheld(verdict)}

    def _withheld(self, verdict: Verdict) -> list[str]:
        """Where the budget is a share of routed cases, a costly option may be proven while the rest is not."""
        options = {self._options[part - 1] for part in verdict.withheld if part}
        if 0 in verdict.withheld:
            options |= {*self._entrant["options"], *self._given.drop_nulls().unique()} - set(self._options)
        return sorted(options.union(self._entrant["never_route"] or []))

    def at_other_budgets(self) -> list[Row]:
        return [self._verdict(self._promise(budget)) for budget in BUDGETS if budget != self._stated.budget]

    def among_rivals(self) -> Row:
        """The verdict that still holds after picking the best of everything that was tried."""
        rivals = self._entrant["compared" if self._stated.looks == "one" else "candidates"]
        if rivals <= 1 or self.own["verdict"] != "swap":
            return self.own
        verdict = self._verdict(self._promise(self._stated.budget).sharing(1 / rivals))
        return verdict if verdict["verdict"] == "swap" else {**verdict, "reason": "several_candidates"}

    def curve(self, marked: float | None) -> list[Row]:
        """Thresholds spread evenly by coverage, with the verdict's and the `marked` one."""
        evidence, promise = self._evidence, self._promise(self._stated.budget)
        thresholds, withheld = evidence.thresholds, list(self.own["withheld"])
        tally = evidence.readings[0]
        if withheld or len(evidence.readings) > 1:
            judged = evidence.cut[: len(self._unit)]
            cut = np.where(np.isin(np.asarray(self._answers.part), withheld), len(thresholds), judged)
            tally = Tally(len(thresholds), cut, self._answers.disagreed, self._unit)
        if not tally.routed[-1]:
            return []
        spread = np.searchsorted(tally.routed, np.linspace(1, tally.routed[-1], _CURVE_POINTS))
        chosen = [np.flatnonzero(thresholds == threshold) for threshold in (self.own["threshold"], marked)]
        cuts = np.unique(np.concatenate([spread, *chosen]))
        trials = tally.routed[cuts] if promise.budget_of == "routed" else tally.cases
        bound = _upper_bounds(tally, self._stated, cuts)
        certified = np.zeros(len(cuts), bool)
        if self.own["verdict"] == "swap":
            certified = np.delete(evidence.certified(promise), withheld, axis=0).min(axis=0)[cuts]
        columns = {
            "threshold": thresholds[cuts],
            "certified": certified,
            "routed": tally.routed[cuts],
            "coverage": tally.routed[cuts] / tally.cases,
            "disagreement": tally.wrong[cuts] / trials,
            "bound": np.where(certified, np.minimum(bound, promise.budget), bound),
        }
        points = zip(*(column.tolist() for column in columns.values()), strict=True)
        return [dict(zip(columns, point, strict=True)) for point in points]


def _from_zero(numbers: pl.Series) -> Ints:
    return np.unique(numbers.to_numpy(), return_inverse=True)[1]


def _answers(rows: pl.DataFrame, unit: Ints, costly: list[str], guarded: list[str]) -> Answers:
    task = _from_zero(rows["task"])
    first_copy = np.full(unit.max(initial=0) + 1, task.max(initial=0))
    np.minimum.at(first_copy, unit, task)
    part = _parts(rows["answer"], costly)
    answers = Answers(rows["usable"].to_numpy(), rows["disagreed"].to_numpy(), task, first_copy[unit] == task, part)
    if not guarded:
        return answers
    is_guarded = rows["reference"].cast(pl.String).is_in(guarded).fill_null(False)
    missed = is_guarded & rows["answer"].ne_missing(rows["reference"])
    return replace(answers, guarded=is_guarded.to_numpy(), missed=missed.to_numpy())


def _parts(given: pl.Series, costly: list[str]) -> Ints:
    part = np.zeros(len(given), np.int64)
    for number, option in enumerate(costly, 1):
        part[given.eq_missing(option).to_numpy()] = number
    return part


def _with_learnt(judged: Answers, learnt: pl.DataFrame | None, costly: list[str], never: list[str]) -> Answers:
    """Traffic is a mix of the judged cases with and without these, so it keeps a budget that both keep."""
    if learnt is None or not len(judged.task) or not learnt["disagreed"].any():
        return judged
    usable = learnt.select(pl.when(~pl.col("answer").is_in(never)).then("confidence")).to_series()
    added = np.ones(learnt.height, bool)
    return Answers(
        np.append(judged.confidence, usable.to_numpy()),
        np.append(judged.disagreed, learnt["disagreed"].to_numpy()),
        np.append(judged.task, judged.task.max() + added.cumsum()),
        np.append(np.asarray(judged.original), ~added),
        np.append(np.asarray(judged.part), _parts(learnt["answer"], costly)),
        learnt=np.append(np.zeros(len(judged.task), bool), added),
    )


def _pilot_arrays(pilot: pl.DataFrame) -> tuple[Floats, Flags]:
    return pilot["confidence"].clip(0, 1).to_numpy(), pilot["disagreed"].fill_null(True).to_numpy()


def _upper_bounds(tally: Tally, promise: Promise, cuts: Ints) -> Floats:
    hits = tally.standings.wrong
    trials = tally.standings.routed if promise.budget_of == "routed" else tally.standings.size
    sums = tally.total(np.hstack([hits, trials, hits * hits, hits * trials, trials * trials]).astype(float))
    return rate_interval(Moments(*sums[cuts].T), promise.doubt)[1]

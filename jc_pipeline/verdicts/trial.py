"""One candidate on the choices of a call: its verdicts, and what each threshold would do."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl
from xxhash import xxh3_64

from jc_pipeline.core.digest import digest
from jc_pipeline.stats.evidence import Answers, Evidence, Misses, Verdict
from jc_pipeline.stats.looks import GROWTH
from jc_pipeline.stats.promise import Promise
from jc_pipeline.stats.rates import upper_bounds
from jc_pipeline.stats.tally import Flags, Ints, Tally
from jc_pipeline.stats.thresholds import Cap
from jc_pipeline.study.schemas.table import Row
from jc_pipeline.study.settings.study import Settings
from jc_pipeline.verdicts.guards import Collapse, Guards
from jc_pipeline.verdicts.judged import LONG_TASK

_CURVE_POINTS = 50
_SHORTER_CAPS = (2, 5, 10, 20)
_FOR_SHORTER_CAPS = 0.2  # of a look's share, where tasks are long
_TRIED = ("choice_id", "definition", "option_budgets", "miss_budgets")


class Look(NamedTuple):
    number: int
    share: float  # of the allowed error
    calls: int  # it saw the first so many
    tasks: int


class Proof(NamedTuple):
    """What one look proved, as it stands on today's cases."""

    verdict: Verdict | None  # a swap, unless a collapse ruled every threshold out
    collapse: Collapse | None
    look: int
    cases_per_task: int
    evidence: Evidence
    passed: Flags


class Trial:
    """`members` are the entrants of one team, and `rows` theirs from `as_calls`. The ledger sets the looks."""

    def __init__(
        self, members: Sequence[Row], rows: pl.DataFrame, pilot: pl.DataFrame | None, settings: Settings
    ) -> None:
        self.members: list[Row] = [member | {"budget_of": settings.budget_of} for member in members]
        self.choice_ids = [member["choice_id"] for member in members]
        self.promise = Promise(settings.budget, settings.level, settings.budget_of)
        model = settings.tested.get(members[0]["model"])
        self._tried = [[member[term] for term in _TRIED] for member in members], model and model.answer_key()
        self.looks: list[Look] = []
        self.next_share = 1.0
        self._rows, self._pilot, self._own_cap = rows, pilot, settings.cases_per_task
        self._costly = sorted(
            (budget, member["entrant"], option)
            for member in members
            for option, budget in json.loads(member["option_budgets"] or "{}").items()
            if option not in (member["never_route"] or ())
        )
        self._rows = rows.with_columns(self._limits())
        calls = self._rows.filter("leads")
        self._calls = calls.filter("at_stake") if settings.budget_of == "routed" else calls
        self.calls = len(self._calls)
        self.tasks = self._calls.filter(pl.col("usable").is_not_null(), ~pl.col("learnt"))["unit"].n_unique()
        self._evidence: dict[tuple[int, int | None], Evidence] = {}
        self._guards_by_withheld: dict[tuple[int, ...], Guards] = {}

    def _limits(self) -> Iterator[pl.Expr]:
        """For each call: which tighter budget it falls under, and whether it holds or misses each guarded option."""

        def of_call(flag: pl.Expr) -> pl.Expr:
            return flag.any().over("call") if not self._rows["leads"].all() else flag

        def holds(column: str, entrant: int, option: str) -> pl.Expr:
            return (pl.col("entrant") == entrant) & pl.col(column).eq_missing(option)

        parts = (pl.when(of_call(holds("answer", *costly[1:]))).then(n) for n, costly in enumerate(self._costly, 1))
        yield pl.coalesce(*parts, 0).alias("part")
        yield of_call(pl.col("failed")).alias("failed")
        for number, (entrant, option, _budget) in enumerate(self._guarded):
            guarded = holds("reference", entrant, option)
            yield of_call(guarded).alias(f"guarded {number}")
            yield of_call(guarded & pl.col("answer").ne_missing(option)).alias(f"missed {number}")

    @cached_property
    def _guarded(self) -> list[tuple[int, str, float]]:
        limits = ((member["entrant"], json.loads(member["miss_budgets"] or "{}")) for member in self.members)
        return [(entrant, option, most) for entrant, own in limits for option, most in own.items() if most < 1]

    def _guards(self, withheld: tuple[int, ...]) -> Guards:
        if withheld not in self._guards_by_withheld:
            rows = self._rows.filter(~pl.col("learnt"))
            rows = rows.with_columns(usable=pl.when(~pl.col("part").is_in(withheld)).then("usable"))
            self._guards_by_withheld[withheld] = Guards(self.members, rows, None if withheld else self._pilot)
        return self._guards_by_withheld[withheld]

    def evidence(self, calls: int) -> str:
        """A digest of what was tried and how it did on the first so many calls, in whatever order those came."""
        seen = self._calls.head(calls).select(
            pl.col("usable").fill_null(-1).round(6) * 2 + pl.col("call_differs") * 8 + pl.len().over("task") * 16
        )
        outcomes = xxh3_64(np.sort(seen.to_series().to_numpy()).tobytes()).hexdigest()
        return digest(self._tried, self._own_cap, outcomes)

    def _tallied(self, calls: int, cap: int | None) -> Evidence:
        """Of the first so many calls, with no more than `cap` routed in a run."""
        if (calls, cap) not in self._evidence:
            self._evidence[calls, cap] = self._evidence_of(self._calls.head(calls), cap)
        return self._evidence[calls, cap]

    def _evidence_of(self, calls: pl.DataFrame, cap: int | None) -> Evidence:
        # A learnt case is no evidence, and stands as a task of its own: it only has to weigh what it does in traffic.
        calls = calls.filter(~pl.col("learnt") | (pl.col("learnt") & pl.col("call_differs")).any())
        learnt = calls["learnt"].to_numpy()
        task = _from_zero(calls.select(pl.when("learnt").then("call").otherwise("task") * 2 + pl.col("learnt")))
        unit = _from_zero(calls.select("unit"))
        first_copy = np.full(unit.max(initial=0) + 1, task.max(initial=0))
        np.minimum.at(first_copy, unit, task)
        usable = (
            calls["usable"] if cap is None else calls.select(pl.when(pl.col("turn") <= cap).then("usable")).to_series()
        )
        answers = Answers(
            usable.to_numpy(),
            calls["call_differs"].to_numpy(),
            task,
            original=(first_copy[unit] == task) & ~learnt,
            part=calls["part"].to_numpy(),
            learnt=learnt if learnt.any() else None,
        )
        bound = None
        if limit := cap or self._own_cap:
            runs = int(calls["runs"].to_numpy().max(initial=1))
            bound = Cap(limit * runs, observed=cap is not None or runs > 1)
        pilot = self._pilot
        return Evidence(
            answers,
            cap=bound,
            pilot=None if pilot is None else (pilot["usable"].to_numpy(), pilot["call_differs"].to_numpy()),
            part_budgets=[budget for budget, _entrant, _option in self._costly],
            misses=[
                Misses(calls[f"guarded {number}"].to_numpy(), calls[f"missed {number}"].to_numpy(), budget)
                for number, (_entrant, _option, budget) in enumerate(self._guarded)
            ],
            all_or_nothing=all(member["all_or_nothing"] for member in self.members),
        )

    def _longest(self, calls: int) -> int:
        """The most cases that a run made, up to the last of so many calls."""
        rows = (
            self._rows if calls == self.calls else self._rows.filter(pl.col("call") <= self._calls["call"][calls - 1])
        )
        return self._own_cap or int(rows["turn"].to_numpy().max(initial=1))

    def _proofs(self, promise: Promise) -> Iterator[Proof]:
        for look in self.looks:
            longest = self._longest(look.calls)
            long_tasks = not self._own_cap and self._tallied(look.calls, None).readings[0].longest >= LONG_TASK
            uncapped = self._proof(look, promise.sharing(look.share * (1 - _FOR_SHORTER_CAPS * long_tasks)), None)
            yield uncapped
            # Long tasks weaken the evidence, so the first cases of every task may be proven where all are not.
            for cap in _SHORTER_CAPS if long_tasks and not (uncapped.verdict or uncapped.collapse) else ():
                if cap < longest:
                    proof = self._proof(look, promise.sharing(look.share * _FOR_SHORTER_CAPS / len(_SHORTER_CAPS)), cap)
                    # Where long tasks are seen to fail, all would rest on the cap. That is for the user to decide.
                    confident = self._calls.filter(
                        pl.col("usable") >= ((proof.verdict and proof.verdict.threshold) or 0)
                    )
                    if confident["call_differs"].sum() <= promise.budget * len(confident):
                        yield proof

    def _proof(self, look: Look, promise: Promise, cap: int | None) -> Proof:
        then = self._tallied(look.calls, cap)
        limit = cap or self._longest(look.calls)
        now = self._tallied(self.calls, limit if limit < self._longest(self.calls) else None)
        passed = np.array([np.isin(now.thresholds, then.thresholds[part]) for part in then.certified(promise)])
        if len(self.members) > 1:  # one call can fall under several budgets
            passed &= passed.all(axis=0)
        collapse = None
        if swap := now.swap(passed):
            whole = replace(self.promise, budget=promise.budget)
            left, collapse = self._guards(swap.withheld).passed(now.thresholds, passed.max(axis=0), whole)
            passed &= left
        return Proof(now.swap(passed), collapse, look.number, limit, now, passed)

    def judged(self, budget: float) -> tuple[list[Row], Proof | None]:
        """A verdict for each member, and the proof of a swap. A swap's coverage is left to `savings`."""
        promise = replace(self.promise, budget=budget)
        proofs = list(self._proofs(promise))
        swaps = [proof for proof in proofs if proof.verdict]
        best = max(swaps, key=lambda proof: (proof.verdict and proof.verdict.coverage) or 0, default=None)
        collapse = best.collapse if best else next((proof.collapse for proof in proofs if proof.collapse), None)
        verdict = (best and best.verdict) or self._without_swap(promise, collapse)
        shared = {
            **vars(verdict),
            **vars(promise),
            "looks": "many",
            "look": best.look if best else max((look.number for look in self.looks), default=None),
            "cases_per_task": best.cases_per_task if best else self._longest(self.calls),
            "collapse": collapse and collapse.kind,
            "lost_option": collapse and collapse.option,
        }
        own = (
            {"entrant": member["entrant"], "never_route": self._withheld(member, verdict)} for member in self.members
        )
        return [shared | each for each in own], best

    def _without_swap(self, promise: Promise, collapse: Collapse | None) -> Verdict:
        evidence = self._tallied(self.calls, None)
        verdict = evidence.without_swap(promise, promise.sharing(self.next_share))
        failed = self._calls["failed"]
        if collapse:
            return replace(verdict, verdict="not proven", reason=collapse.kind, more_cases=None)
        if failed.any() and (verdict.verdict == "keep" or verdict.reason == "few_routable"):
            # An outage says nothing of a model, so the answers that it did give must bear the verdict out.
            answered = self._evidence_of(self._calls.filter(~failed), None).without_swap(promise, promise)
            if answered.verdict != "keep":
                return replace(verdict, verdict="not proven", reason="no_answers", more_cases=None)
        if verdict.more_cases is None or not self.tasks:
            return verdict
        due = GROWTH * max((look.tasks for look in self.looks), default=0)
        growth = max(due, promise.sharing(self.next_share).fewest_tasks) / self.tasks - 1
        per_call = int(self._rows["leads"].sum()) / self.calls
        return replace(verdict, more_cases=math.ceil(max(verdict.more_cases, growth * verdict.cases) * per_call))

    def _withheld(self, member: Row, verdict: Verdict) -> list[str]:
        """Where the budget is a share of routed cases, a costly option may be proven while the rest is not."""
        costly = [option for _budget, _entrant, option in self._costly]
        options = {costly[part - 1] for part in verdict.withheld if part}
        if 0 in verdict.withheld:
            options |= {*member["options"], *self._rows["answer"].drop_nulls().unique()} - set(costly)
        return sorted(options.union(member["never_route"] or []))

    def curve(self, proof: Proof | None) -> list[Row]:
        """Thresholds spread evenly by coverage, with the verdict's."""
        evidence, verdict = proof.evidence if proof else self._tallied(self.calls, None), proof and proof.verdict
        thresholds, withheld = evidence.thresholds, list(verdict.withheld if verdict else ())
        tally = evidence.readings[0]
        if withheld or len(evidence.readings) > 1:
            answers, calls = evidence.answers, self._calls.filter(~pl.col("learnt"))
            judged = slice(None) if answers.learnt is None else ~answers.learnt
            cut = np.where(np.isin(calls["part"].to_numpy(), withheld), len(thresholds), evidence.cut[judged])
            tally = Tally(len(thresholds), cut, answers.disagreed[judged], _from_zero(calls.select("unit")))
        if not tally.routed[-1]:
            return []
        spread = np.searchsorted(tally.routed, np.linspace(1, tally.routed[-1], _CURVE_POINTS))
        cuts = np.union1d(spread, np.flatnonzero(thresholds == (verdict and verdict.threshold)))
        certified = np.delete(proof.passed, withheld, axis=0).min(axis=0)[cuts] if proof else np.zeros(len(cuts), bool)
        bound = upper_bounds(tally, self.promise, cuts)
        columns = {
            "threshold": thresholds[cuts],
            "certified": certified,
            "disagreement": tally.wrong[cuts]
            / (tally.routed[cuts] if self.promise.budget_of == "routed" else tally.cases),
            "bound": np.where(certified, np.minimum(bound, self.promise.budget), bound),
        }
        points = [
            dict(zip(columns, point, strict=True))
            for point in zip(*map(np.ndarray.tolist, columns.values()), strict=True)
        ]
        return [point | {"entrant": member["entrant"]} for member in self.members for point in points]


def _from_zero(numbers: pl.DataFrame) -> Ints:
    return np.unique(numbers.to_series().to_numpy(), return_inverse=True)[1]

"""A candidate's answers on one choice, and the verdict that they support."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from jc_pipeline.stats.outlook import hopeless, more_cases, obstacle
from jc_pipeline.stats.promise import WORTHWHILE, Promise
from jc_pipeline.stats.search import Pilot, certified
from jc_pipeline.stats.tally import Flags, Floats, Ints, Tally, cuts_of
from jc_pipeline.stats.thresholds import Cap, Requirement

# Over many looks the longest task grows, so each cap that might come to be used has its own share of the doubt.
# Past the last, caps double and shares halve, which brings the sum to 1.
CAP_SHARES = {1: 0.6, 2: 0.08, 3: 0.07, 5: 0.07, 10: 0.07, 20: 0.04, 40: 0.03, 80: 0.02}


@dataclass(frozen=True)
class Verdict:
    verdict: Literal["swap", "keep", "not proven"]
    reason: str
    """Why, in a word. The verdicts table lists them."""
    cases: int
    tasks: int
    cases_per_task: int
    """Route no more than the first so many cases of a task."""
    threshold: float | None = None
    """Route at or above this confidence."""
    coverage: float | None = None
    disagreement: float | None = None
    """As observed among the routed cases."""
    more_cases: int | None = None
    """For a not proven, an estimate of the further cases that would settle it."""
    withheld: tuple[int, ...] = ()
    """The parts that a swap does not route."""


@dataclass(frozen=True)
class Answers:
    """One entry per case. Tasks are small whole numbers."""

    confidence: Floats
    disagreed: Flags
    task: Ints
    original: Flags | None = None  # false for a task that is a copy of another
    part: Ints | None = None  # 0, or k for an answer under the k-th tighter budget
    learnt: Flags | None = None  # the candidate was fitted on it, so it is no evidence and can only block a swap


@dataclass(frozen=True)
class Misses:
    """Limits, among tasks with a guarded case, the share in which a miss is routed."""

    guarded: Flags  # the reference is an option that must not be lost
    missed: Flags  # the case is guarded, and the answer loses it
    budget: float


class Evidence:
    """Tallied once, and judged against any promise.

    `cap` is a limit on cases per task that was set with no sight of the outcomes; cases past it must be NaN.
    """

    def __init__(
        self,
        answers: Answers,
        *,
        cap: Cap | None = None,
        pilot: tuple[Floats, Flags] | None = None,
        part_budgets: Sequence[float] = (),
        misses: Sequence[Misses] = (),
        all_or_nothing: bool = False,
    ) -> None:
        self.thresholds, self.cut = cuts_of(answers.confidence)
        self._never = len(self.thresholds)
        self.answers = answers
        self._cap = cap
        self._usable = slice(-1 if all_or_nothing else 0, None)
        everything = np.ones(len(self.cut), bool)
        self._samples = [everything] if answers.learnt is None else [~answers.learnt, everything]
        # Copies may be real traffic or an accident of logging. A verdict must hold on every reading.
        if answers.original is not None and not answers.original.all():
            self._samples.append(answers.original)
        self.readings = self._tallies(self.cut)
        self._part_budgets = part_budgets
        self._parts = [self.readings]
        if part_budgets:
            parts = range(len(part_budgets) + 1)
            self._parts = [self._tallies(np.where(answers.part == part, self.cut, self._never)) for part in parts]
        self._misses = [(self._miss_tallies(each.guarded, each.missed), each.budget) for each in misses]
        self._pilot = None
        if pilot is not None:
            thresholds, cut = cuts_of(pilot[0])
            tally = Tally(len(thresholds), cut, pilot[1], np.arange(len(cut)))
            above = np.searchsorted(-self.thresholds, -thresholds, side="right") - 1
            self._pilot = Pilot(tally, above, np.searchsorted(-self.thresholds, -thresholds))

    def _tallies(self, cut: Ints) -> list[Tally]:
        disagreed, task = self.answers.disagreed, self.answers.task
        return [Tally(self._never, cut[sample], disagreed[sample], task[sample]) for sample in self._samples]

    def _miss_tallies(self, guarded: Flags, missed: Flags) -> list[Tally]:
        """A case for each task with a guarded case, which goes wrong at the first cut that routes a miss."""
        tallies = []
        for sample in self._samples:
            tasks, task = np.unique(self.answers.task[sample & guarded], return_inverse=True)
            first_miss = np.full(len(tasks), self._never)
            np.minimum.at(first_miss, task, np.where(missed, self.cut, self._never)[sample & guarded])
            tallies.append(Tally(self._never, first_miss, np.ones(len(tasks), bool), np.arange(len(tasks))))
        return tallies

    def _whole(self, promise: Promise) -> Requirement:
        if self._cap is not None:
            return Requirement(self.readings, self._cap, promise)
        longest = self.readings[0].longest
        if promise.looks == "one":
            return Requirement(self.readings, Cap(longest, observed=longest > 1), promise)
        cap = min((cap for cap in CAP_SHARES if cap >= longest), default=max(CAP_SHARES))
        share = CAP_SHARES[cap]
        while cap < longest:
            cap, share = cap * 2, share / 2
        return Requirement(self.readings, Cap(cap), promise.sharing(share))

    def _requirements(self, whole: Requirement) -> tuple[list[Requirement], list[Requirement]]:
        """One for each part and one for a miss budget. The main budget has half the doubt if there are others."""
        extras = len(self._part_budgets) + len(self._misses)
        if not extras:
            return [whole], []
        promise, extra = whole.promise.sharing(0.5), whole.promise.sharing(0.5 / extras)
        parts = [Requirement(self.readings if promise.budget_of == "all" else self._parts[0], whole.cap, promise)]
        for tallies, budget in zip(self._parts[1:], self._part_budgets, strict=True):
            tighter = replace(extra, budget=min(budget, promise.budget), budget_of="routed")
            parts.append(Requirement(tallies, whole.cap, tighter))
        misses = [
            Requirement(tallies, Cap(1), replace(extra, budget=budget, budget_of="all"))
            for tallies, budget in self._misses
        ]
        return parts, misses

    def certified(self, promise: Promise) -> Flags:
        """A row per part and a column per threshold: whether that part may be routed there."""
        parts, misses = self._requirements(self._whole(promise))
        passed = np.array([certified(parts[0], self._pilot), *map(certified, parts[1:])])
        if promise.budget_of == "all":
            passed &= passed[0].copy()
        for requirement in misses:
            passed &= certified(requirement)
        return passed

    def verdict(self, promise: Promise) -> Verdict:
        if self.readings[0].cases and (swap := self.swap(self.certified(promise))):
            return replace(swap, cases_per_task=self._whole(promise).cap.cases)
        return self.without_swap(promise, promise)

    def swap(self, passed: Flags) -> Verdict | None:
        """The strictest of the passed thresholds that route the most, if that is worth it."""
        traffic = self.readings[0]
        routed = (passed * [part[0].routed for part in self._parts]).sum(axis=0)
        best = int(np.argmax(routed))
        if routed[best] / traffic.cases < WORTHWHILE:
            return None
        return Verdict(
            "swap",
            "within_budget",
            cases=traffic.cases,
            tasks=self.readings[-1].tasks,
            cases_per_task=traffic.longest,
            threshold=float(self.thresholds[best]),
            coverage=float(routed[best] / traffic.cases),
            disagreement=float(passed[:, best] @ [part[0].wrong[best] for part in self._parts] / routed[best]),
            withheld=tuple(map(int, np.flatnonzero(~passed[:, best]))),
        )

    def without_swap(self, promise: Promise, next_try: Promise) -> Verdict:
        """Keep, or else what stands in the way and how many more cases `next_try` would need."""
        whole = self._whole(promise)
        traffic, distinct = self.readings[0], self.readings[-1]
        unproven = Verdict("not proven", "no_cases", traffic.cases, distinct.tasks, whole.cap.cases)
        if not traffic.cases:
            return replace(unproven, more_cases=self._whole(next_try).promise.fewest_tasks)
        if hopeless(whole, self._usable):
            few_routable = traffic.routed[-1] < WORTHWHILE * traffic.cases
            return replace(unproven, verdict="keep", reason="few_routable" if few_routable else "over_budget")
        parts, misses = self._requirements(self._whole(next_try))
        reason = obstacle(whole)
        wide = traffic.routed >= WORTHWHILE * traffic.cases
        if (misses or parts[1:]) and np.any(wide & certified(whole)):
            reason = "misses" if misses else "costly_options"
        elif self.answers.learnt is not None and np.any(wide & certified(replace(whole, readings=[traffic, distinct]))):
            reason = "common_inputs"
        return replace(unproven, reason=reason, more_cases=more_cases(whole, parts, misses, self._usable))

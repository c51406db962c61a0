"""A candidate's answers on one choice, and the verdict that they support."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from jc_pipeline.stats.betting import STAKES
from jc_pipeline.stats.promise import WORTHWHILE, Promise
from jc_pipeline.stats.search import certified, promising_threshold
from jc_pipeline.stats.tally import Flags, Floats, Ints, Tally, cuts_of
from jc_pipeline.stats.thresholds import TOO_NARROW, Cap, Claim, over_budget, within_budget

Reason = Literal[
    "within_budget",
    "over_budget",
    "few_routable",
    "no_cases",
    "few_tasks",
    "repeated_tasks",
    "long_tasks",
    "near_budget",
    "likely_over_budget",
]

# Over many looks the longest task grows, so each cap that might come to be used has its own share of the doubt.
_CAP_SHARES = {1: 0.5, 2: 0.1, 3: 0.08, 5: 0.08, 10: 0.08, 20: 0.05, 40: 0.04}
_TYPICAL_START = 0.4  # of the doubt, for projections only


@dataclass(frozen=True)
class Verdict:
    verdict: Literal["swap", "keep", "not proven"]
    reason: Reason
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
    """One entry per case. Tasks are numbered from 0."""

    confidence: Floats
    disagreed: Flags
    task: Ints
    original: Flags | None = None  # false for a task that is a copy of another
    part: Ints | None = None  # 0, or k for an answer under the k-th tighter budget


class Evidence:
    """`cap` is a limit on cases per task that was set before the data was seen. Cases past it must be NaN."""

    def __init__(
        self,
        answers: Answers,
        *,
        cap: int | None = None,
        pilot: tuple[Floats, Flags] | None = None,
        part_budgets: Sequence[float] = (),
        all_or_nothing: bool = False,
    ) -> None:
        self.thresholds, self.cut = cuts_of(answers.confidence)
        self._answers = answers
        self._cap = cap
        self._part_budgets = part_budgets
        self._all_or_nothing = all_or_nothing
        # Copies may be real traffic or an accident of logging. A verdict must hold on both readings.
        self.readings = self._tallies(self.cut)
        self._parts = [self.readings]
        if part_budgets:
            never = len(self.thresholds)
            parts = range(len(part_budgets) + 1)
            self._parts = [self._tallies(np.where(answers.part == part, self.cut, never)) for part in parts]
        self._pilot = None
        if pilot is not None:
            thresholds, cut = cuts_of(pilot[0])
            self._pilot = thresholds, Tally(len(thresholds), cut, pilot[1], np.arange(len(cut)))

    def _tallies(self, cut: Ints) -> list[Tally]:
        answers, cuts = self._answers, len(self.thresholds)
        tallies = [Tally(cuts, cut, answers.disagreed, answers.task)]
        if (original := answers.original) is not None and not original.all():
            tallies.append(Tally(cuts, cut[original], answers.disagreed[original], answers.task[original]))
        return tallies

    def certified(self, promise: Promise) -> Flags:
        """A row per part and a column per threshold: whether that part may be routed there."""
        cap, promise = self._capped(promise)
        if self._part_budgets:
            promise = promise.sharing(0.5)
        whole = self.readings if promise.budget_of == "all" else self._parts[0]
        passed = [self._passing(whole, cap, promise, self._pilot_cut(promise))]
        for tallies, budget in zip(self._parts[1:], self._part_budgets, strict=True):
            tighter = replace(promise, budget=min(budget, promise.budget), budget_of="routed")
            own = self._passing(tallies, cap, tighter.sharing(1 / len(self._part_budgets)), None)
            passed.append(own & passed[0] if promise.budget_of == "all" else own)
        return np.array(passed)

    def _passing(self, tallies: list[Tally], cap: Cap, promise: Promise, pilot_cut: int | None) -> Flags:
        passed: Flags = np.all([certified(tally, cap, promise, pilot_cut) for tally in tallies], axis=0)
        return passed

    def _pilot_cut(self, promise: Promise) -> int | None:
        threshold = self._pilot and promising_threshold(*self._pilot, promise.budget)
        return None if threshold is None else int(np.count_nonzero(self.thresholds >= threshold)) - 1

    def _capped(self, promise: Promise) -> tuple[Cap, Promise]:
        if self._cap is not None:
            return Cap(self._cap), promise
        longest = self.readings[0].longest
        if promise.looks == "one":
            return Cap(longest, observed=longest > 1), promise
        cap, share = next((rung for rung in _CAP_SHARES.items() if rung[0] >= longest), (80, 0.035))
        while cap < longest:
            cap, share = cap * 2, share / 2
        return Cap(cap), promise.sharing(share)

    def verdict(self, promise: Promise) -> Verdict:
        cap, capped = self._capped(promise)
        traffic, distinct = self.readings[0], self.readings[-1]
        unproven = Verdict("not proven", "no_cases", traffic.cases, distinct.tasks, cap.cases)
        if not traffic.cases:
            return replace(unproven, more_cases=_flawless_run(capped))
        passed = self.certified(promise)
        routed = (passed * [part[0].routed for part in self._parts]).sum(axis=0)
        best = int(np.argmax(routed))  # the strictest of the thresholds that route the most
        if routed[best] >= WORTHWHILE * traffic.cases:
            wrong = passed[:, best] @ [part[0].wrong[best] for part in self._parts]
            return replace(
                unproven,
                verdict="swap",
                reason="within_budget",
                threshold=float(self.thresholds[best]),
                coverage=float(routed[best] / traffic.cases),
                disagreement=float(wrong / routed[best]),
                withheld=tuple(map(int, np.flatnonzero(~passed[:, best]))),
            )
        if self._hopeless(cap, capped):
            few_routable = traffic.routed[-1] < WORTHWHILE * traffic.cases
            return replace(unproven, verdict="keep", reason="few_routable" if few_routable else "over_budget")
        return replace(unproven, reason=self._obstacle(cap, capped), more_cases=self._more_cases(cap, capped))

    @property
    def _usable(self) -> slice:
        return slice(-1 if self._all_or_nothing else 0, None)

    def _hopeless(self, cap: Cap, promise: Promise) -> bool:
        """Whether every threshold is shown to be over budget or too narrow.

        One good threshold is all that it takes to make this wrong, so the search costs nothing.
        """
        for tally in self.readings:
            p = np.minimum(*(claim.p_values(tally, cap, promise) for claim in (over_budget(promise), TOO_NARROW)))
            if np.any(p[self._usable] > promise.doubt / 2):
                return False
        return True

    def _obstacle(self, cap: Cap, promise: Promise) -> Reason:
        traffic, distinct = self.readings[0], self.readings[-1]
        wide = traffic.routed >= WORTHWHILE * traffic.cases
        trials = traffic.routed if promise.budget_of == "routed" else traffic.cases
        if not wide.any():
            return "few_routable"
        if not np.any(wide & (traffic.wrong <= promise.budget * trials)):
            return "likely_over_budget"
        needed = _flawless_run(promise.sharing(_TYPICAL_START))
        if distinct.tasks < 2 * needed:
            return "repeated_tasks" if traffic.tasks >= 2 * distinct.tasks else "few_tasks"
        long_tailed = cap.cases * distinct.tasks > 3 * distinct.cases
        return "long_tasks" if long_tailed and distinct.cases / cap.cases < 2 * needed else "near_budget"

    def _more_cases(self, cap: Cap, promise: Promise) -> int:
        """Evidence grows in step with the sample, if further cases are like these."""
        traffic = self.readings[0]

        def growth(claim: Claim, readings: list[Tally]) -> Floats:
            rates = [claim.log_wealth(tally, Cap(cap.cases), STAKES).max(axis=1) for tally in readings]
            slowest: Floats = np.min(rates, axis=0)
            return slowest

        wide = traffic.routed >= WORTHWHILE * traffic.cases
        budgets = [promise.budget, *(min(budget, promise.budget) for budget in self._part_budgets)]
        to_swap = max(
            growth(within_budget(replace(promise, budget=budget)), part)[wide].max(initial=0)
            for budget, part in zip(budgets, self._parts, strict=True)
        )
        to_keep = np.maximum(growth(over_budget(promise), self.readings), growth(TOO_NARROW, self.readings))
        # The floor keeps a dead heat finite: it is then settled by a sample some hundreds of times the size.
        rate = max(to_swap, to_keep[self._usable].min(), 0.01)
        share = _TYPICAL_START if promise.looks == "one" else _TYPICAL_START**2
        times = math.log(1 / (promise.doubt * share)) / rate
        return math.ceil(traffic.cases * max(times - 1, 0.25))


def _flawless_run(promise: Promise) -> int:
    """The fewest single-case tasks that could prove the budget."""
    return math.ceil(math.log(promise.doubt) / math.log1p(-promise.budget))

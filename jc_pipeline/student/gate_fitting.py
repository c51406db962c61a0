"""Fitting a candidate's gate, and picking the chain that looks cheapest. All of it sees the fitting side alone."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import ndtr, ndtri
from sklearn.linear_model import LogisticRegression  # type: ignore[import-untyped]

from jc_pipeline.core.questions import Answer
from jc_pipeline.stats.promise import Promise
from jc_pipeline.stats.tally import Flags, Floats, Ints
from jc_pipeline.student.gate import Gate, Said, Step, clues

_FOLDS = 5
_LEANING = 0.7  # the spread that is expected of answers' leanings, in log odds
_BARS = (0.995, 0.98, 0.95, 0.9)
_WORTH_A_STEP = 0.01  # of the main model's cost
_USUAL_COST = 0.05  # of a small model, where a price is unknown


@dataclass(frozen=True)
class Voter:
    """A model's answers to the cases. One that was not asked is a failure."""

    name: str
    version: str
    said: Sequence[Said]
    agreed: Flags
    cost: float | None  # of one case, as a share of the main model's


@dataclass(frozen=True)
class Cases:
    student: str  # its version
    views: Sequence[Answer]  # each as if its task had been left out
    student_agreed: Flags
    task: Ints
    never_route: Collection[str]
    promise: Promise  # that the gate will be held to,
    tested: int  # on so many tasks


class Outcome(NamedTuple):
    """What a gate would do with each case, had it not learnt from that task."""

    confidence: Floats  # NaN where it would be held back
    agreed: Flags
    cost: float = 0.0


def fit_gate(cases: Cases, candidate: Voter, partners: Sequence[Voter], may_lead: bool) -> tuple[Gate, Outcome]:
    """`may_lead` says whether the student's answer could stand in for the candidate's."""
    sure = np.array([view.confidence if _is_routable(view, cases) else np.nan for view in cases.views], float)
    student, first = Outcome(sure, cases.student_agreed), _fitted(cases, [candidate])
    best = Gate(cases.student, (first[0],)), first[1]
    alone = _provable(cases, student) if may_lead else 0
    is_as_good = _provable(cases, first[1]) >= alone - _WORTH_A_STEP

    def saving(outcome: Outcome) -> float:
        return _provable(cases, outcome) - outcome.cost

    def chains(steps: Sequence[tuple[Step, Outcome]], led: bool) -> Iterator[tuple[Gate, Outcome]]:
        for bar in _BARS:
            outcome = _chained([student] * led + [outcome for _, outcome in steps], bar)
            # A swap that is all the student's doing would say nothing of the candidate.
            if not led or is_as_good or _provable(cases, outcome) >= alone + _WORTH_A_STEP:
                yield Gate(cases.student, tuple(step for step, _ in steps), led, bar), outcome

    pairs = [(first, _fitted(cases, [candidate, partner])) for partner in partners]
    for routes, led in (([(first,)], True), (pairs, False), (pairs, True)):
        tried = (chain for steps in routes if may_lead or not led for chain in chains(steps, led))
        longer = max(tried, key=lambda chain: saving(chain[1]), default=best)
        if saving(longer[1]) > saving(best[1]) + _WORTH_A_STEP:
            best = longer
    return best


def _is_routable(answer: Answer, cases: Cases) -> bool:
    return not (answer.answer is None or answer.error or answer.held_back or answer.answer in cases.never_route)


def _fitted(cases: Cases, voters: Sequence[Voter]) -> tuple[Step, Outcome]:
    """The last voter's step, which learns from the cases where all of them give one answer."""
    heard = list(zip(*(voter.said for voter in voters), strict=True))
    usable = np.array(
        [
            not view.held_back and all(_is_routable(a, cases) and a.answer == said[0].answer.answer for a, _ in said)
            for view, said in zip(cases.views, heard, strict=True)
        ]
    )
    known = np.array([clues(view, said) for view, said in zip(cases.views, heard, strict=True)])[:, 1:]
    middle, spread = known.mean(axis=0), np.maximum(known.std(axis=0), 0.2)
    options, option = np.unique([said[0].answer.answer or "" for said in heard], return_inverse=True)
    leanings = sparse.csr_array((np.full(len(option), _LEANING), (np.arange(len(option)), option)))
    rows, agreed = sparse.hstack([(known - middle) / spread, leanings], format="csr"), voters[0].agreed

    def regression(taught: Flags) -> LogisticRegression:
        # Two average cases, one of each outcome, keep it defined where all the others are alike.
        padded = sparse.vstack([rows[np.flatnonzero(taught)], sparse.csr_array((2, rows.shape[1]))])
        return LogisticRegression(max_iter=500).fit(padded, [*agreed[taught], True, False])

    confidence = np.full(len(heard), np.nan)
    for fold in range(_FOLDS):
        if (held := usable & (cases.task % _FOLDS == fold)).any():
            confidence[held] = regression(usable & ~held).predict_proba(rows[np.flatnonzero(held)])[:, 1]
    whole, last = regression(usable), voters[-1]
    weights, by_option = whole.coef_[0, : len(spread)] / spread, whole.coef_[0, len(spread) :] * _LEANING
    step = Step(
        last.name,
        last.version,
        tuple(np.round([whole.intercept_[0] - weights @ middle, *weights], 4).tolist()),
        {name: lean for name, lean in zip(options.tolist(), by_option.round(4).tolist(), strict=True) if lean},
    )
    return step, Outcome(confidence, agreed, _USUAL_COST if last.cost is None else last.cost)


def _chained(steps: Sequence[Outcome], bar: float) -> Outcome:
    """A step is paid for only in the cases that reach it."""
    confidence, agreed, cost = steps[0].confidence, steps[0].agreed, 0.0
    reached = np.ones(len(agreed), bool)
    for step in steps:
        confidence, agreed = np.where(reached, step.confidence, confidence), np.where(reached, step.agreed, agreed)
        cost += step.cost * float(reached.mean())
        reached &= step.confidence < bar
    return Outcome(confidence, agreed, cost)


def _provable(cases: Cases, outcome: Outcome) -> float:
    """The coverage that the test side can be expected to prove: the sum of each case's chance of being covered."""
    order = np.argsort(-outcome.confidence)[: np.count_nonzero(~np.isnan(outcome.confidence))]
    scale, promise = cases.tested / len(cases.task), cases.promise
    wrong = np.cumsum(1 - (outcome.agreed[order] + outcome.confidence[order]) / 2) * scale  # steadier than a count
    routed = np.arange(1, len(order) + 1) * scale
    trials = routed if promise.budget_of == "routed" else cases.tested
    # The root of a rare count is about normal, with a spread of a half. The search costs about half the doubt.
    passes = ndtr(2 * (np.sqrt(promise.budget * trials) - np.sqrt(wrong + 0.5)) + ndtri(promise.doubt / 2))
    return float(np.maximum.accumulate(passes[::-1]).sum() / len(cases.task))

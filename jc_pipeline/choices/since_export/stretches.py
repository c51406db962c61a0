"""Tells the stretches of a site's traffic in which the agent was routing from those in which it was not.

Each task gives a log likelihood ratio for routing. The likeliest division is taken, at a cost for each change.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import polars as pl

from jc_pipeline.router.policy import Proof, Rule

SKIPPED, ANSWERED = "skipped", "answered"
# Of the calls that could be routed, those that still reach the main model: 25% at first, and 2% to 7% later.
_PASSED_ON, _PASSED_ON_AT_FIRST = 0.125, 0.25
_ENOUGH_HARD = 5  # calls, to show that the main model's have tokens
_CHANGE = math.log(1000)
_SURE = math.log(20)  # and the most that one task may say, since its calls are not independent
_REACH = 300  # tasks from the nearest call of the exported version, past which the site is taken to be gone
_RARELY = 0.005  # a main model is taken to differ at least this often, once there is cause for doubt
_TIE = 1e-3


@dataclass(frozen=True)
class Usual:
    """The site at the time of the export."""

    rule: Rule
    own_share: float  # its calls, among those and one more for each task that does anything else
    has_answered: bool  # the proxy or a wrapped client is known to have routed it


def routed_tasks(tasks: pl.DataFrame, usual: Usual) -> pl.Series:
    """For each task, in order of time: SKIPPED, ANSWERED or null.

    The columns count its `calls` at the site, those `like` the exported version, and those that look like `ours`. Of
    those that are `routable`, they count the ones that `differ`, that are `billed` for tokens, and that the main model
    surely `answered`. Of the others, they count those with tokens (`billed_hard`) and those that the model `missed`.
    `more` is 1 if the task does anything else.
    """
    skipped = [
        (start + first, start + last)
        for start, end in _stretches(tasks, _if_skipped(usual) - _TIE, 0)
        for first, last in _stretches(tasks[start:end], _if_only_the_hard(usual), -_SURE, change=_SURE)
    ]
    answered = _stretches(tasks, _if_answered(usual) - _TIE, 0 if usual.has_answered else _SURE)
    found: list[str | None] = [None] * len(tasks)
    like = np.flatnonzero(tasks["like"].to_numpy())
    for why, stretches in ((SKIPPED, skipped), (ANSWERED, answered)):
        for start, end in stretches:
            if not _breaks_budget(tasks[start:end], usual.rule.proof):
                for place in _within_reach(like[(start <= like) & (like < end)], start, end):
                    found[place] = why
    return pl.Series(found, dtype=pl.String)


def _if_skipped(usual: Usual) -> pl.Expr:
    """An agent that skips its routed calls leaves too few routable ones, beside the hard ones and its other steps."""
    share = usual.own_share * _cautious(usual.rule.proof.coverage, usual.rule.proof)
    any_step = -math.log(1 - share + share * _PASSED_ON)
    thinned = math.log(_PASSED_ON)
    has_changed = (pl.col("calls") > 0) & (pl.col("like") == 0)
    usually = (pl.col("like") + pl.col("more")) * any_step + pl.col("routable") * thinned
    return pl.when(has_changed).then(any_step + thinned).otherwise(usually)


def _if_only_the_hard(usual: Usual) -> pl.Expr:
    """It also leaves more that the model gets wrong. Traffic on which the model is merely less sure does not."""
    proof = usual.rule.proof
    wrong = 0 if proof.agreement is None or usual.rule.whole_call else 1 - proof.agreement
    missed = _cautious(max(0, wrong - proof.coverage * (proof.disagreement or 0)), proof)
    left = 1 - _cautious(proof.coverage, proof) * (1 - _PASSED_ON)
    others = math.log((1 - min(missed / left, 0.99)) / (1 - missed))
    return pl.col("missed") * -math.log(left) + (pl.col("like") - pl.col("missed")) * others


def _cautious(share: float, proof: Proof) -> float:
    """A share that the study measured, less a standard error."""
    share *= proof.cases / (proof.cases + 2)
    return max(0, share - math.sqrt(share * (1 - share) / proof.tasks))


def _if_answered(usual: Usual) -> pl.Expr:
    """An agent that logs our replies as the main model's shows no tokens for them, nor any difference."""
    rate = max(usual.rule.proof.disagreement or 0, _RARELY if usual.has_answered else 0)
    agreeing = math.log((1 - rate * _PASSED_ON) / (1 - rate))
    # Some logs have no tokens, or none for a stream. Then the hard calls around lack them too.
    hard, hard_billed = _nearby(pl.col("like") - pl.col("routable")), _nearby(pl.col("billed_hard"))
    logs_tokens = (_nearby(pl.col("billed") + pl.col("billed_hard")) > 0) & (hard_billed >= 0.8 * hard)
    unbilled = logs_tokens * pl.when(hard >= _ENOUGH_HARD).then(_SURE).otherwise(1)
    return (
        pl.col("ours") * _SURE
        + pl.col("billed") * math.log(_PASSED_ON_AT_FIRST)
        + (pl.col("answered") - pl.col("billed")) * math.log(_PASSED_ON)
        + (pl.col("routable") - pl.col("answered")) * (agreeing + unbilled)
    )


def _nearby(counts: pl.Expr) -> pl.Expr:
    return counts.rolling_sum(_REACH, min_samples=1, center=True)


def _stretches(
    tasks: pl.DataFrame, ratios: pl.Expr, doubt: float, change: float = _CHANGE
) -> Iterator[tuple[int, int]]:
    """Viterbi's algorithm with two states. `lead` is how far the best path that ends in routing is ahead."""
    leads, lead = [], -doubt
    for ratio in tasks.select(ratios.clip(-_SURE, _SURE)).to_series():
        leads.append(lead := max(-change, min(lead, change)) + ratio)
    states, routing = [], lead > 0
    for lead in reversed(leads):
        states.append(routing := lead > 0 if abs(lead) > change else routing)
    start = 0
    for routing, run in groupby(reversed(states)):
        end = start + len(list(run))
        if routing:
            yield start, end
        start = end


def _breaks_budget(tasks: pl.DataFrame, proof: Proof) -> bool:
    """Then the calls count however they were picked: setting them aside would hide a swap that has gone wrong."""
    from scipy.special import bdtrc

    shares = tasks.filter(pl.col("routable") > 0).select(pl.col("differ") / pl.col("routable")).to_series()
    differing = math.floor(shares.sum())
    return proof.budget_of == "routed" and differing > 0 and bdtrc(differing - 1, len(shares), proof.budget) < 0.01


def _within_reach(signs: np.ndarray, start: int, end: int) -> list[int]:
    near = np.zeros(end, bool)
    for sign in signs:
        near[max(start, sign - _REACH) : sign + _REACH] = True
    return [int(place) for place in np.flatnonzero(near)]

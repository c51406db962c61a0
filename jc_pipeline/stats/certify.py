"""`jc_pipeline.certify`: a verdict from plain arrays."""

import numpy as np
from numpy.typing import ArrayLike

from jc_pipeline.stats.arrays import as_numbers, task_numbers
from jc_pipeline.stats.evidence import Answers, Evidence, Verdict
from jc_pipeline.stats.promise import BudgetOf, Looks, Promise
from jc_pipeline.stats.tally import Flags, Floats
from jc_pipeline.stats.thresholds import Cap

_ROUNDING = 1e-6


def certify(
    confidence: ArrayLike,
    disagreed: ArrayLike,
    budget: float = 0.05,
    level: float = 0.95,
    groups: ArrayLike | None = None,
    *,
    looks: Looks = "one",
    budget_of: BudgetOf = "routed",
    pilot: tuple[ArrayLike, ArrayLike] | None = None,
) -> Verdict:
    """Find the lowest confidence threshold at which a candidate provably stays within the budget.

    A swap is wrong at most `1 - level` of the time, search included, if tasks are a random sample of traffic.

    Args:
        confidence: The top probability of each case. NaN or None marks a case that cannot be routed.
            For a model with no probabilities, give every case the same number: it is then all or nothing.
        disagreed: Whether each answer differs from the reference.
        budget: The share of cases that may differ.
        level: How sure the verdict must be.
        groups: Each case's task id. Without them each case is taken to be a task of its own.
        looks: "many" gives a verdict that holds however often it is refreshed on growing data.
        budget_of: Whether the budget is a share of the "routed" cases or of "all" cases.
        pilot: The confidence and disagreed of other tasks, such as out-of-fold answers on a fitting split.
            It only tells the search where to start, so a poor one costs coverage and never validity.
    """
    promise = Promise(budget, level, budget_of, looks)
    confidences, disagreements = _checked(confidence, disagreed)
    tasks = task_numbers(groups, len(confidences))
    evidence = Evidence(
        Answers(confidences, disagreements, tasks),
        cap=Cap(1) if groups is None else None,
        pilot=None if pilot is None else _checked(*pilot),
    )
    return evidence.verdict(promise)


def _checked(confidence: ArrayLike, disagreed: ArrayLike) -> tuple[Floats, Flags]:
    confidences, disagreements = as_numbers("confidence", confidence), as_numbers("disagreed", disagreed)
    if len(confidences) != len(disagreements):
        raise ValueError(f"confidence has {len(confidences)} entries and disagreed has {len(disagreements)}.")
    if np.any((confidences < -_ROUNDING) | (confidences > 1 + _ROUNDING)):
        raise ValueError("confidence must be a probability from 0 to 1, or NaN for a case that cannot be routed.")
    unanswered = np.isnan(confidences) & np.isnan(disagreements)
    if not np.all((disagreements == 0) | (disagreements == 1) | unanswered):
        raise ValueError("disagreed must be true or false (1 or 0) for every case that has a confidence.")
    return np.maximum(confidences, 0), disagreements != 0

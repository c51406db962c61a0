"""What was proven, where a candidate fails, and what a swap saves."""

from jc_pipeline.study.schemas.table import ColumnType, Table

_Columns = dict[str, tuple[ColumnType, str]]

_CANDIDATE: _Columns = {
    "choice_id": ("text", "The choice."),
    "model": ("text", "The candidate."),
}
_INTERVAL: _Columns = {
    "low": ("float", "The lower end of its two-sided interval at the study's level, by task."),
    "high": ("float", "The upper end."),
}
_VERDICT: _Columns = {
    **_CANDIDATE,
    "model_version": ("text", "The version that was judged."),
    "gate": ("text", "The gate that gives the confidence, judged on the test side. Null for the candidate's own."),
    "chain": ("texts", "With a gate, the models that answer, in the order that they are asked."),
    "budget": ("float", "The share of cases that may differ from the reference."),
    "budget_of": ("text", "routed or all: the cases that the budget is a share of."),
    "level": ("float", "How sure a swap is."),
    "looks": ("text", "many: the verdict holds however often it is refreshed."),
    "look": ("int", "The look that proved a swap, or else the latest. Null while there are too few tasks for one."),
    "verdict": ("text", "swap, keep or not proven."),
    "reason": (
        "text",
        "within_budget for a swap; over_budget or few_routable for a keep; otherwise no_cases, no_answers, "
        "few_tasks, repeated_tasks, long_tasks, near_budget, likely_over_budget, few_routable, a collapse, "
        "routed_together (each choice of the call passes, but not all together), "
        "common_inputs (a student differs on repeated tasks that it learnt from), costly_options (their own budgets "
        "are unproven) or misses (a miss budget is).",
    ),
    "collapse": (
        "text",
        "What ruled out a looser threshold, or every one: option_lost, answer_wrong, latest_traffic, some_users or "
        "no_better_than_a_constant.",
    ),
    "lost_option": ("text", "The option, for option_lost or answer_wrong."),
    "threshold": ("float", "Route at or above this confidence; 0 routes every answer. Null unless swap."),
    "all_or_nothing": ("bool", "Whether the candidate gave no probabilities, so that a swap routes every answer."),
    "cases_per_task": (
        "int",
        "Route only the first so many cases of a task. A whole reply that is held back is not counted.",
    ),
    "never_route": ("texts", "Answers that are not routed: the reviewer's, and those whose own budget is unproven."),
    "together": ("texts", "The choices that are proven with it among spared calls. Null if it spares none."),
    "needs_reply": ("texts", "Answers that spare no call by themselves, as the reply then holds more."),
    "coverage": ("float", "The share of cases routed. Null unless swap."),
    "disagreement": ("float", "As observed among spared calls, or else among routed cases. Null unless swap."),
    "agreement": ("float", "Over all judged cases, with no threshold."),
    "cases": ("int", "Cases judged, failures included."),
    "tasks": ("int", "Independent tasks among them. Copies count once."),
    "more_cases": ("int", "An estimate of the further judged cases that would settle a not proven."),
    "whole_call": ("bool", "Whether the candidate wrote the whole reply."),
    "on_actions": ("bool", "Whether it was judged by what the app does, and not by the answers themselves."),
    "calls_saved": ("float", "Main-model calls saved per case. Null unless swap."),
    "saving_per_1000": ("float", "USD per 1,000 cases, net of the candidate's cost. Null unless swap."),
    "seconds_per_1000": ("float", "Seconds saved per 1,000 cases, net of the candidate's time. Null unless swap."),
    "estimated": ("bool", "Whether the saving rests on estimated tokens, list prices or calls with no known cost."),
    "task_change": ("float", "The share of tasks with at least one changed answer. Null unless swap."),
    "task_change_high": ("float", "The upper end of its interval."),
}
_SAVING: _Columns = {
    "usd_per_1000_tasks": ("float", "Money saved, with the usual audit and live trial."),
    "seconds_per_1000_tasks": ("float", "Time saved, summed over calls."),
    "calls_per_1000_tasks": ("float", "Main-model calls saved, likewise."),
    "share_of_bill": ("float", "Money saved over the cost of all the main model's calls."),
    "usd_per_month": ("float", "At monthly_tasks."),
}

VERDICTS = Table("verdicts", "The verdict on one candidate for one choice, at the study's budget.", _VERDICT)

BUDGET_VERDICTS = Table(
    "budget_verdicts",
    "The same verdict at budgets of 1, 2, 5 and 10% and at the study's. Each holds for a budget picked beforehand.",
    {
        **_VERDICT,
        "recommended": ("bool", "Whether this is the swap that a study with this budget would recommend."),
        "share_of_tasks": ("float", "Of its origin's tasks, those that make this choice."),
        **_SAVING,
    },
)

RECOMMENDATIONS = Table(
    "recommendations",
    "What to do about one choice: the swap that saves most or, without one, the closest candidate.",
    {
        **_VERDICT,
        "compared": ("int", "The candidates and checkpoints that were tried."),
        "origin": ("text", "traces, harness, shadow or scan."),
        "share_of_tasks": ("float", "Of its origin's tasks, those that make this choice."),
        "was_swap": ("bool", "Whether it has lost a swap that it had."),
        "left_out": ("text", "Why `jcp export` leaves this swap out. It then saves nothing."),
        **_SAVING,
    },
)

SAVINGS = Table(
    "savings",
    "What the exported policy would save, for each origin of cases. A repeated task counts once for each run.",
    {
        "origin": ("text", "traces, harness, shadow or scan."),
        "tasks": ("int", "All its tasks, judged or not."),
        "swaps": ("int", "Choices that are handed over: exported, and sparing calls."),
        "bill_per_1000_tasks": ("float", "USD for all the main model's calls today."),
        "main_calls_per_1000_tasks": ("float", "Its calls today."),
        "main_seconds_per_1000_tasks": ("float", "Their time today."),
        **_SAVING,
        "estimated": ("bool", "Whether the money rests on estimated tokens, list prices or calls with no known cost."),
        "task_change": ("float", "At most this share of tasks met a changed answer: the sum over choices."),
        "task_change_high": ("float", "The same sum of the intervals' upper ends."),
    },
)

ROUTES = Table(
    "routes",
    "What the recommendation does with one judged case.",
    {
        "case_id": ("text", "The case."),
        **_CANDIDATE,
        "answer": ("text", "The candidate's answer. Null on failure."),
        "confidence": ("float", "Its confidence."),
        "disagreed": ("bool", "Whether it differs from the reference. A failure does."),
        "routed": ("bool", "Whether the candidate's answer is used."),
        "calls_saved": ("float", "This case's share of a main-model call that is no longer made."),
    },
)

PERFORMANCE = Table(
    "performance",
    "One version of one model on one choice, with no threshold. Earlier versions and the baseline are included.",
    {
        **_CANDIDATE,
        "model_version": ("text", "The version."),
        "number": ("int", "1 for the candidate's first version on this choice."),
        "current": ("bool", "Whether verdicts are about this version."),
        "looks": ("int", "The looks that this candidate has had, over all versions."),
        "cases": ("int", "Cases judged, failures included."),
        "tasks": ("int", "Independent tasks among them."),
        "failed": ("int", "Cases with no readable answer."),
        "held_back": ("int", "Answers that may not be routed, such as those on unfamiliar input."),
        "shortened": ("int", "Cases whose state was shortened to fit."),
        "agreement": ("float", "With the reference. For the baseline, that is with its own log."),
        **_INTERVAL,
        "commonest": ("text", "The commonest reference among these cases."),
        "commonest_agreement": ("float", "What always picking it would score."),
        "brier": ("float", "The mean squared gap between confidence and agreeing (1) or not (0)."),
        "ece": ("float", "The mean gap between confidence and agreement, over ten equal bins."),
        "latency_p50_ms": ("float", "The median."),
        "latency_p95_ms": ("float", "The 95th percentile."),
        "cost_per_1000": ("float", "USD per 1,000 cases asked."),
        "order_checked": ("int", "Cases also asked with their options reversed."),
        "order_flips": ("float", "The share of those whose answer changed."),
    },
)

THRESHOLDS = Table(
    "thresholds",
    "What a candidate would do at one threshold. Some fifty are listed, the verdict's and recommendation's among them.",
    {
        **_CANDIDATE,
        "threshold": ("float", "Route at or above this confidence."),
        "certified": ("bool", "Whether this threshold is proven to keep the study's budget."),
        "routed": ("int", "Cases routed."),
        "coverage": ("float", "Their share of all cases."),
        "disagreement": ("float", "As a share of routed cases or of all, like the budget."),
        "bound": ("float", "An upper bound on it for this threshold alone. It does not allow for the search."),
        "saving_per_1000": ("float", "USD per 1,000 cases."),
    },
)

CONFUSION = Table(
    "confusion",
    "How often a candidate gave one answer where the main model gave another, or the same.",
    {
        **_CANDIDATE,
        "reference": ("text", "The main model's answer."),
        "answer": ("text", "The candidate's. Null on failure."),
        "cases": ("int", "How often."),
        "routed": ("int", "How many of those the verdict routes."),
    },
)

BREAKDOWNS = Table(
    "breakdowns",
    "A candidate's disagreement on one part of the traffic.",
    {
        **_CANDIDATE,
        "kind": ("text", "reference, answer, slice or period."),
        "value": ("text", "The option, the slice, or early or late: the two halves of the tasks by time."),
        "cases": ("int", "Cases judged."),
        "disagreement": ("float", "Among them, with no threshold."),
        **_INTERVAL,
        "routed": ("int", "Cases that the verdict routes."),
        "routed_disagreement": ("float", "Among those."),
        "routed_low": ("float", "The lower end of its interval."),
        "routed_high": ("float", "The upper end."),
    },
)

CALIBRATION = Table(
    "calibration",
    "A candidate's confidence beside its agreement, in one of ten equal bins.",
    {
        **_CANDIDATE,
        "bin": ("int", "0 for confidence under 0.1, up to 9."),
        "cases": ("int", "Answers in the bin."),
        "confidence": ("float", "Their mean confidence."),
        "agreement": ("float", "The share that agree with the reference."),
        **_INTERVAL,
    },
)

ACCURACY = Table(
    "accuracy",
    "Accuracy against the truth, on the cases that a candidate was judged on.",
    {
        **_CANDIDATE,
        "decider": ("text", "baseline, candidate, hybrid (the swap, if there is one) or commonest."),
        "source": ("text", "truth for the cases' own; rulings for a weighted sample from `jcp label`."),
        "cases": ("int", "Cases with a truth or a ruling."),
        "accuracy": ("float", "The share that are right. A failure is wrong."),
        **_INTERVAL,
        "difference": ("float", "Less the baseline's accuracy on the same cases."),
        "difference_low": ("float", "A lower bound at the study's level."),
        "difference_high": ("float", "An upper bound."),
        "p_value": ("float", "Of the paired, two-sided test of no difference."),
    },
)

LABEL_SAMPLE = Table(
    "label_sample",
    "A case that `jcp label` could have drawn. Its stratum never changes.",
    {
        "case_id": ("text", "The case."),
        "choice_id": ("text", "Its choice."),
        "draw": ("int", "The draw that first saw it, from 1."),
        "stratum": ("text", "Whether the candidate then agreed, and whether its answer was routed."),
        "drawn": ("bool", "Whether it was put on a sheet."),
    },
    published=False,
)

RULINGS = Table(
    "rulings",
    "A person's answer for a case drawn by `jcp label`.",
    {
        "case_id": ("text", "The case."),
        "choice_id": ("text", "Its choice."),
        "ruling": ("text", "The right option."),
    },
)

LOOKS = Table(
    "looks",
    "One try at proving a swap: on new data, a new wording, a new candidate or a new checkpoint.",
    {
        **_CANDIDATE,
        "model_version": ("text", "The version."),
        "apart": ("bool", "Whether the choice was tried by itself, after its call could not be spared."),
        "look": ("int", "1 for the choice's first. Candidates that were tried together share a number."),
        "share": ("float", "Its share of the allowed error."),
        "gated": ("bool", "Whether it is a gate's. Its version is then the gate's, and its share was set aside."),
        "set_aside": ("float", "A further share, for the candidate's gate."),
        "cases": ("int", "Calls judged."),
        "tasks": ("int", "Independent tasks with an answer that could be routed."),
        "evidence": ("text", "A digest of the outcomes. While the first so many calls give it, the proof stands."),
    },
)

TERMS = Table(
    "terms",
    "What each recommendation was computed for.",
    {**_CANDIDATE, "terms": ("text", "A digest of the promise, the reviewed choice and the candidate's settings.")},
    published=False,
)

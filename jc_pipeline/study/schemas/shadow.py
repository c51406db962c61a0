"""Tables that recorded decision traffic and suites fill."""

from jc_pipeline.study.schemas.table import ColumnType, Table

_SCOPE: dict[str, tuple[ColumnType, str]] = {
    "model": ("text", "The candidate, at its current version; baseline for the upstream, where there are labels."),
    "scope": ("text", "all, type or choice: what the row pools."),
    "type": ("text", "The question type. Null where scope is all."),
    "choice_id": ("text", "Null unless scope is choice."),
}

TRAFFIC = Table(
    "traffic",
    "How one model served the recorded requests.",
    {
        "model": ("text", "The candidate, at its current version; baseline for the upstream."),
        "requests": ("int", "Requests meant for it."),
        "answered": ("int", "Those with every question answered."),
        "failed": ("int", "Those with an error or an unreadable answer."),
        "dropped": ("int", "Those that met a full queue or a shutdown."),
        "availability": ("float", "answered over requests."),
        "p50_ms": ("float", "Median latency of answered requests, by nearest rank."),
        "p95_ms": ("float", "Their 95th percentile."),
        "cost_per_1000": ("float", "USD per 1,000 answered requests."),
        "actions": ("int", "Requests on which the app's action was compared, failures included."),
        "changed_actions": ("int", "Those where it changed, or where the app's code threw."),
        "action_agreement": ("float", "The share of them that were answered and led to the same action."),
        "action_accuracy": ("float", "The share that led to the action a suite expects."),
    },
)

AGREEMENTS = Table(
    "agreements",
    "One model's answers to recorded questions, against the upstream's and the labels. Observed, not certified.",
    {
        **_SCOPE,
        "cases": ("int", "Failed and dropped answers included."),
        "answered": ("int", "Cases with an answer."),
        "agreement": ("float", "The share of cases with the upstream's option."),
        "disagreement_high": ("float", "One-sided Clopper-Pearson bound. Null unless each case is its own task."),
        "score_within_half": ("float", "Scores: the share whose mean level is within 0.5 of the upstream's."),
        "score_gap": ("float", "Scores: the mean distance between the two mean levels."),
        "labelled": ("int", "Cases with a truth."),
        "accuracy": ("float", "Over labelled cases, failures included."),
        "brier": ("float", "Summed over options; the usual binary value for a noul."),
        "ece": ("float", "Ten equal bins: of P(true) for a noul, else of the confidence."),
        "auroc": ("float", "Nouls: how well P(true) ranks the true cases first."),
        "coverage_at_error": ("float", "The share of labelled cases, most confident first, before errors pass 5%."),
    },
)

GATES = Table(
    "gates",
    "Agreement among the answers that reach a confidence. Observed, not certified.",
    {
        **_SCOPE,
        "threshold": ("float", "The confidence."),
        "routed": ("int", "Answers that reach it."),
        "coverage": ("float", "routed over all cases, failures included."),
        "agreement": ("float", "Among the routed."),
    },
)

ACTIONS = Table(
    "actions",
    "What the app's code did with one model's answers to one request.",
    {
        "step_id": ("text", "The request, as in cases."),
        "task_id": ("text", "Its task."),
        "model": ("text", "The candidate; baseline for the upstream."),
        "model_version": ("text", "The version that answered."),
        "reference_action": ("text", "The action on the upstream's answers."),
        "action": ("text", "The action on this model's. Details follow as JSON."),
        "changed": ("bool", "Whether they differ or the code threw. Null where the model gave no answer."),
        "as_expected": ("bool", "Whether it is the action that a suite expects."),
        "error": ("text", "Why there is no action."),
    },
)

RECORDED_QUESTIONS = Table(
    "recorded_questions",
    "One question of one record, as read. Cases are derived from these.",
    {
        "record_id": ("text", "The record."),
        "name": ("text", "The question's name in the request."),
        "question_key": ("text", "A digest of the question."),
        "definition": ("text", "The question, as JSON."),
        "site": ("text", "The API, suite or place that the caller named."),
        "task_id": ("text", "The task."),
        "state": ("text", "Null if redacted."),
        "structured": ("bool", "Whether the state is JSON."),
        "fingerprint": ("text", "Tells equal redacted states apart from others."),
        "truth": ("text", "The label."),
        "soft_truth": ("text", "The label as a distribution, in JSON."),
        "expected_action": ("text", "What a suite expects the app to do, as JSON."),
        "suite": ("bool", "Whether it is a suite's item."),
        "asked_for": ("text", "The model that the app asked for."),
        "slice": ("text", "A label to break results down by."),
        "at": ("time", "When the request was made."),
        "read_order": ("int", "Of two rows about one thing, the greater holds."),
    },
    published=False,
)

RECORDED_ANSWERS = Table(
    "recorded_answers",
    "One model's answer to one question of one record, as read.",
    {
        "record_id": ("text", "The record."),
        "name": ("text", "The question's name. Null where a failed request's questions were not kept."),
        "model": ("text", "The candidate; baseline for the upstream."),
        "model_version": ("text", "The version that answered."),
        "answer": ("text", "The option picked."),
        "confidence": ("float", "Its probability."),
        "probabilities": ("text", "Option to probability, as JSON."),
        "held_back": ("text", "Why it may not be routed."),
        "shortened": ("bool", "Whether the state was shortened to fit."),
        "as_sent": ("text", "The upstream's answer as the app received it, in JSON."),
        "action": ("text", "The action that the record itself holds, as JSON."),
        "latency_ms": ("float", "Of the whole call."),
        "call_input_tokens": ("int", "Of the whole call."),
        "call_cached_tokens": ("int", "Of the whole call."),
        "call_output_tokens": ("int", "Of the whole call."),
        "call_cost_usd": ("float", "Of the whole call, where the record says."),
        "error": ("text", "Why there is no answer."),
        "read_order": ("int", "Of two rows about one thing, the greater holds."),
    },
    published=False,
)

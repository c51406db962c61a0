"""What models said."""

from jc_pipeline.study.schemas.table import Table

BASELINE = "baseline"

ANSWERS = Table(
    "answers",
    "What one version of one model said about one case. Earlier versions' rows stay.",
    {
        "case_id": ("text", "The case."),
        "choice_id": ("text", "Its choice."),
        "model": ("text", "The name given in the study; baseline for a live run of the main model."),
        "model_version": ("text", "The checkpoint that answered."),
        "answer": ("text", "The option picked. Null on failure."),
        "confidence": ("float", "The top probability. Null if the model gave none."),
        "probabilities": ("text", "Option to probability, as JSON."),
        "held_back": ("text", "Why this answer may not be routed, whatever its confidence."),
        "differs": ("bool", "Set where more than the option is compared: arguments, or the app's action."),
        "whole_call": ("bool", "Whether the model wrote the whole reply, arguments included."),
        "reply": ("text", "That reply, as a chat completions message in JSON."),
        "spares": ("float", "The share of the call that it saves: less than 1 for look-ups that leave some undone."),
        "arguments_found": ("float", "The share of that reply's argument values that stand in the conversation."),
        "shortened": ("bool", "Whether the state was shortened to fit."),
        "latency_ms": ("float", "Of the real call, never of a cache hit."),
        "input_tokens": ("int", "This case's share of the call."),
        "output_tokens": ("int", "This case's share of the call."),
        "cost_usd": ("float", "This case's share of the call, hosting included."),
        "error": ("text", "Why there is no answer."),
        "asked": ("text", "A digest of the request, which tells when a case must be asked again."),
    },
)

REPLIES = Table(
    "replies",
    "A whole reply that a candidate's current version wrote for a judged call.",
    {
        "step_id": ("text", "The call."),
        "task_id": ("text", "Its task."),
        "site": ("text", "Its site."),
        "case_id": ("text", "The case that stands for the call."),
        "choice_id": ("text", "That case's choice."),
        "model": ("text", "The candidate."),
        "reply": ("text", "A chat completions message, as JSON."),
        "confidence": ("float", "That the whole reply agrees. Null if the model gave none."),
        "differs": ("bool", "Whether it disagrees with what the main model did."),
        "held_back": ("text", "Why it may not be routed, whatever its confidence."),
    },
)

CHECKPOINTS = Table(
    "checkpoints",
    "A version of a candidate that was tried on a choice. Recommendations allow for all of them.",
    {
        "choice_id": ("text", "The choice."),
        "model": ("text", "The candidate."),
        "model_version": ("text", "The version."),
        "number": ("int", "1 for the first version of this candidate on this choice."),
        "current": ("bool", "Whether verdicts are about this version."),
    },
)

ORDER_CHECKS = Table(
    "order_checks",
    "A candidate's answer to a sampled case when the options are listed in reverse.",
    {
        "case_id": ("text", "The case."),
        "choice_id": ("text", "Its choice."),
        "model": ("text", "The candidate."),
        "model_version": ("text", "The checkpoint that answered."),
        "answer": ("text", "The option picked. Null on failure."),
    },
)

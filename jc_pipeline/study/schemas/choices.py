"""Questions and their instances. Each origin writes a part of its own, named after it."""

from jc_pipeline.study.schemas.table import Table

CHOICES = Table(
    "choices",
    "A closed-set question at a site.",
    {
        "choice_id": ("text", "Readable, and stable across imports."),
        "origin": ("text", "traces, harness, shadow or scan. Only choices found in traces need approval."),
        "site": ("text", "Where it is asked."),
        "field": ("text", "The part of the reply that holds it."),
        "type": ("text", "choice, score or noul."),
        "question": ("text", "The fixed wording, for people."),
        "definition": ("text", "The whole question as it is put to a model, as JSON."),
        "options": ("texts", "The possible answers."),
        "options_from": ("text", "schema, prompt, observed or reviewer."),
        "cases": ("int", "How often it was made."),
        "approved": ("bool", "Null until a reviewer decides."),
        "writes": ("bool", "Whether an option seems to trigger a write, such as a booking."),
        "never_route": ("texts", "Options that the main model must always confirm."),
        "option_budgets": ("text", "Tighter budgets for costly options, as JSON."),
        "may_fit": ("bool", "False where the reference's terms bar training on it."),
    },
)

CASES = Table(
    "cases",
    "One instance of an approved choice.",
    {
        "case_id": ("text", "Unique in the study, and stable across imports."),
        "choice_id": ("text", "The choice."),
        "task_id": ("text", "The task."),
        "trace_id": ("text", "The run of the task."),
        "step_id": ("text", "The call. Cases that share it were decided by one reply."),
        "state": ("text", "What changes from case to case, as known before the decision."),
        "structured": ("bool", "Whether the state is JSON."),
        "options": ("texts", "The options on offer, where they differ from the choice's."),
        "reference": ("text", "What the main model said."),
        "truth": ("text", "The right answer, if known."),
        "slice": ("text", "A label to break results down by."),
        "started_at": ("time", "When the call was made."),
        "call_choices": ("int", "How many choices the reply holds, approved or not, less any marked unused."),
        "needs_rest": ("bool", "Whether the reply also holds arguments or text that are needed."),
        "call_cost_usd": ("float", "What the whole call cost."),
        "call_ms": ("float", "How long the whole call took."),
        "call_input_tokens": ("int", "The whole call's input."),
        "call_output_tokens": ("int", "The whole call's output."),
    },
)

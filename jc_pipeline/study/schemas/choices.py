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
        "never_route": ("texts", "Answers that are left to the main model."),
        "option_budgets": ("text", "Tighter budgets for costly options, as JSON."),
        "miss_budgets": (
            "text",
            "For each option, the share of the reference's uses of it that may be missed, as JSON.",
        ),
        "may_fit": ("bool", "False where the reference's terms bar training on it."),
    },
)

VERSIONS = Table(
    "versions",
    "One version of a site: its main model, fixed wording, tools and schema. Only a current one is evidence.",
    {
        "origin": ("text", "traces or shadow."),
        "site": ("text", "The site. Versions that run side by side each have their own."),
        "choice_id": ("text", "For recorded traffic, the question."),
        "number": ("int", "1 for the site's first version."),
        "current": ("bool", "Whether it is still in use."),
        "model": ("text", "The main model."),
        "change": ("text", "How it differs from the version before."),
        "first_at": ("time", "Its first call."),
        "last_at": ("time", "Its last call."),
        "calls": ("int", "How many it has had."),
    },
)

CASES = Table(
    "cases",
    "One instance of an approved choice.",
    {
        "case_id": ("text", "Unique in the study, and stable across imports."),
        "choice_id": ("text", "The choice."),
        "task_id": ("text", "The task."),
        "trace_id": ("text", "The trace."),
        "run_id": ("text", "The performance of the task, where the log repeats it."),
        "user_id": ("text", "The end user, where the log names one."),
        "current": ("bool", "False for a case of an earlier version of its site, which can only teach a student."),
        "step_id": ("text", "The call. Cases that share it were decided by one reply."),
        "state": (
            "text",
            "What changes from case to case, as known before the decision. Null if it was not logged whole.",
        ),
        "structured": ("bool", "Whether the state is JSON."),
        "options": ("texts", "The options on offer, where they differ from the choice's."),
        "reference": ("text", "What the main model said. If that is no option, every answer disagrees with it."),
        "truth": ("text", "The right answer, if known."),
        "slice": ("text", "A label to break results down by."),
        "started_at": ("time", "When the call was made."),
        "call_choices": ("int", "How many choices the reply holds, approved or not, less any marked unused."),
        "needs_rest": ("bool", "Whether the reply also holds arguments or text that are needed."),
        "call_cost_usd": ("float", "What the whole call cost."),
        "call_passes_on_usd": (
            "float",
            "Of that, what the next call would pay for tokens that this one cached.",
        ),
        "call_estimated": ("bool", "Whether that cost rests on list prices, or on tokens estimated from the text."),
        "call_ms": ("float", "How long the whole call took."),
        "call_input_tokens": ("int", "The whole call's input."),
        "call_output_tokens": ("int", "The whole call's output."),
        "built_from": ("int", "A hash of the call and its choices, which tells when the case must be built again."),
    },
    long_rows=True,
)

CASE_DRAFTS = Table("case_drafts", "New cases on their way into the cases table.", CASES.columns, published=False)

BARREN_CALLS = Table(
    "barren_calls",
    "A call of an approved choice's site that was read and made no case.",
    {"built_from": CASES.columns["built_from"]},
    published=False,
    long_rows=True,
)

PLACEMENTS = Table(
    "placements",
    "Which of several templates or versions a call is of, where only its whole request tells.",
    {"step_id": ("text", "The call."), "marker": ("int", "The template's number; null for none of them.")},
    published=False,
)

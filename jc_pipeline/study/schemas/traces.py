"""Tables that an import fills."""

from jc_pipeline.study.schemas.table import Table

STEPS = Table(
    "steps",
    "One model call, tool call or other span of a trace.",
    {
        "trace_id": ("text", "The run of the agent."),
        "task_id": ("text", "The request, conversation or test item. Repeats share it."),
        "step_id": ("text", "Unique in the study."),
        "parent_id": ("text", "The enclosing step."),
        "position": ("int", "Order within the trace, from 0."),
        "kind": ("text", "llm, tool or other. A wrapper around a model call is other."),
        "name": ("text", "The span's name."),
        "site": ("text", "The place in the agent's code that called the model."),
        "model": ("text", "The model called."),
        "started_at": ("time", "UTC."),
        "duration_ms": ("float", "From start to end."),
        "input_tokens": ("int", "Cached tokens included."),
        "cached_tokens": ("int", "Input tokens read from the provider's cache."),
        "output_tokens": ("int", "Reasoning tokens included."),
        "cost_usd": ("float", "From the log, or else from list prices."),
        "error": ("text", "Set if the step failed."),
        "replayable": ("bool", "Whether the logged request can be sent again."),
        "replay_note": ("text", "Why not, and how to export so that it can."),
        "source": ("text", "The file that it came from."),
    },
)

PROBLEMS = Table(
    "problems",
    "Something that was skipped or doubted.",
    {
        "source": ("text", "The file."),
        "line": ("int", "The line, where there is one."),
        "message": ("text", "The cause."),
    },
)

SCORES = Table(
    "scores",
    "A score or piece of feedback that came with a trace.",
    {
        "trace_id": ("text", "The trace."),
        "task_id": ("text", "Its task."),
        "step_id": ("text", "The step, if the score is about one."),
        "name": ("text", "The score's name."),
        "value": ("float", "Its number."),
        "label": ("text", "Its text."),
    },
)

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
        "cost_usd": ("float", "From the log, or else worked out from its tokens."),
        "cost_from": ("text", "log, study (its price_in and price_out) or list (published prices: an estimate)."),
        "error": ("text", "Set if the step failed."),
        "replayable": ("bool", "Whether it is a model call whose logged request can be sent again."),
        "replay_note": ("text", "Why not, and how to export so that it can."),
        "source": ("text", "The file that it came from."),
        "format": ("text", "call-log, conversation, langsmith, langfuse, otel or mlflow."),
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

SPANS = Table(
    "spans",
    "A record as it was read, before traces are joined. Its payloads are in a file beside its part.",
    {
        "read": ("int", "The reading of a file that gave it, as numbered in manifest.json."),
        "format": ("text", "The container."),
        "span_id": ("text", "The logged id, or a digest of the content."),
        "trace_id": ("text", "The logged trace."),
        "parent_id": ("text", "The logged parent."),
        "kind": (
            "text",
            "llm, tool, wrapper, other, trace, score, request (of a batch) or erased. Null in a run's end record.",
        ),
        "name": ("text", "The span's or score's name."),
        "start": ("int", "Microseconds since 1970."),
        "end": ("int", "Microseconds since 1970."),
        "duration_ms": ("float", "Where it was logged as such."),
        "task_id": ("text", "The task, where the log names one."),
        "session_id": ("text", "The conversation or thread."),
        "declared_site": ("text", "A site key, graph node or step name."),
        "agent": ("text", "The agent's name."),
        "model": ("text", "The model called."),
        "input_tokens": ("int", "Cached tokens included."),
        "output_tokens": ("int", "Reasoning tokens included."),
        "cached_tokens": ("int", "Read from the provider's cache."),
        "cache_write_tokens": ("int", "Written to the provider's cache."),
        "cost_usd": ("float", "As logged."),
        "error": ("text", "Set if the step failed."),
        "repeats": ("text", "step or trace, where that id is a digest, so that copies in one file are numbered."),
        "batch_key": ("text", "The custom_id that joins a batch's request to its result."),
        "score": ("float", "A score's number."),
        "score_label": ("text", "A score's text."),
        "prompt_fault": ("text", "What is wrong with the prompt; empty if nothing is."),
        "reply_fault": ("text", "What is wrong with the reply; empty if nothing is."),
        "prompt_head": ("text", "The start of the first message."),
        "prompt_tail": ("text", "The end of the last user message."),
        "has_system": ("bool", "Whether the first message is a system message."),
        "tools": ("text", "The names of the tools offered, one a line."),
        "schema_key": ("text", "A digest of the response schema."),
        "reply_text": ("text", "The reply's text."),
        "reply_tools": ("text", "The names of the tools called, one a line."),
        "truth": ("text", "The right answer, as JSON."),
        "turns": ("int", "How many of the input's messages are the prompt, where calls share a conversation."),
        "input_at": ("int", "The address of the row that holds the input."),
        "output_at": ("int", "The address of the row that holds the output."),
        "at": ("int", "This row's address: its part's number * 2**32 + its index."),
    },
    published=False,
)

LINKS = Table(
    "links",
    "Where each step's payloads are among the spans, in the order of the steps.",
    {
        "step_id": ("text", "The step."),
        "trace_id": ("text", "Its trace."),
        "kind": ("text", "Its kind."),
        "declared_site": ("text", "A site key, graph node or step name, its wrapper's included."),
        "agent": ("text", "The nearest enclosing agent."),
        "prompt_complete": ("bool", "Whether all the messages were logged, even if the tools were not."),
        "truth": ("text", "The right answer, as JSON."),
        "at": ("int", "The address of its latest record."),
        "input_at": ("int", "The address of its input."),
        "output_at": ("int", "The address of its output."),
        "wrapper_at": ("int", "The address of its wrapper's input, which may have the tools or schema."),
        "turns": ("int", "How many of the input's messages are the prompt."),
    },
    published=False,
)

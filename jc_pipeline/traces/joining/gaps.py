"""What an export lacks, why that stops a replay, and how to export again."""

import polars as pl

from jc_pipeline.traces.joining.tree import text

_REASONS = {
    "no_calls": "No model call was exported with this trace, as when only root runs are downloaded.",
    "no_content": "The export has no prompt for this call.",
    "hidden": "The content was redacted before it was logged.",
    "cut_off": "The logged content is cut off.",
    "flattened": "The prompt was logged as one text, which can lose turns, tools and settings.",
    "python_repr": "The prompt was logged as Python objects, not as JSON.",
    "history_elsewhere": "The earlier turns are kept by the provider (previous_response_id).",
    "attachment": "The prompt has an image, audio or file, and only text is replayed.",
    "no_tools": "The call used tools, but their schemas were not logged.",
    "no_schema": "The response schema was logged as the name of a Python class.",
    "envelope": "The request or reply is inside an envelope of an unknown kind.",
    "no_reply": "The export has no reply for this call.",
}
_HEADLINES = {
    "no_calls": "{traces} no model calls, only root runs or other spans",
    "no_content": "{calls} no content, so choices there cannot be found",
    "hidden": "{calls} redacted content, so choices there cannot be found",
    "cut_off": "{calls} content that is cut off",
    "flattened": "{calls} a prompt that was flattened into one text",
    "python_repr": "{calls} a prompt that was logged as Python objects",
    "history_elsewhere": "{calls} earlier turns that only the provider keeps",
    "attachment": "{calls} attachments, which are not replayed",
    "no_tools": "{calls} no tool schemas, so cannot be sent to the main model again",
    "no_schema": "{calls} a response schema that was logged only by name, so cannot be sent to the main model again",
    "envelope": "{calls} a request or reply inside an envelope of an unknown kind",
    "no_reply": "{calls} no reply",
}
_CONTENT = {
    "langsmith": "Export again with inputs and outputs (`langsmith trace export DIR --full`), and without "
    "LANGSMITH_HIDE_INPUTS or LANGSMITH_HIDE_OUTPUTS set in the agent.",
    "langfuse": "Export again with input and output: export the Observations table, or ask the API for "
    "`fields=core,basic,io,model,usage,metadata`.",
    "otel": "Turn on content capture (OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT, TRACELOOP_TRACE_CONTENT, "
    "or no OPENINFERENCE_HIDE_* setting), run the agent and export again.",
    "openai-agents": "The SDK leaves it out of `response` spans. Have your exporter add each one's `input` and "
    "`response`, or use a chat completions model.",
    "mlflow": "Export again with whole spans, as `mlflow.get_trace(id).to_json()` gives them.",
}
_LOG_BODIES = "Log each request and response body whole, as JSON, and export again."
_ADVICE = {
    ("no_calls", "langsmith"): "Get the child runs too, with `jcp import langsmith:NAME` or "
    "`langsmith trace export DIR --full`.",
    ("no_calls", "langfuse"): "Export the Observations table too, and import both.",
    ("no_calls", "otel"): "Instrument the model's client library, and export again with every span.",
    ("no_calls", "mlflow"): "Turn on autologging for the model's client library, and export again.",
    ("no_content", "call-log"): "For a batch, import its input file together with its output. Otherwise log the "
    "request too, and export again.",
    ("cut_off", "call-log"): "Log each request and response body whole (in LiteLLM, raise "
    "MAX_STRING_LENGTH_PROMPT_IN_DB), and export again.",
    ("cut_off", "otel"): "Raise OTEL_ATTRIBUTE_COUNT_LIMIT and OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT, run the agent and "
    "export again.",
    ("no_tools", "otel"): "Use an instrumentation that records gen_ai.tool.definitions, and export again.",
    ("no_tools", "langsmith"): "Pull the project with `jcp import langsmith:NAME`; LangSmith's CLI leaves tools out.",
    ("no_tools", "conversation"): "Add them to each conversation under `tools`.",
}
_COMPLETE = ("", "no_tools", "no_schema", "no_reply")


def with_gaps(steps: pl.DataFrame) -> pl.DataFrame:
    """Adds `gap`, `replayable`, `replay_note` and `prompt_complete`. Needs the column `trace`."""
    is_call = pl.col("kind") == "llm"
    prompt, reply = pl.col("prompt_fault"), pl.col("reply_fault")
    uses_tools = pl.col("calls_tools").fill_null(False)
    if (steps["format"] == "conversation").any():
        uses_tools = uses_tools | ((pl.col("format") == "conversation") & uses_tools.any().over("trace"))
    gap = (
        pl.when(~is_call)
        .then(pl.when(~is_call.any().over("trace")).then(text("no_calls")).otherwise(text("not_a_call")))
        .when(prompt.is_null())
        .then(text("no_content"))
        .when(prompt != "")
        .then(prompt)
        .when(reply != "")
        .then(reply)
        .when(uses_tools & pl.col("has_tools").is_null())
        .then(text("no_tools"))
        .when(reply.is_null() & pl.col("error").is_null())
        .then(text("no_reply"))
        .otherwise(text(""))
    )
    steps = steps.with_columns(gap=gap)
    kinds = steps.select("gap", "format").unique().filter(pl.col("gap") != "")
    notes = kinds.with_columns(
        replay_note=pl.Series([_note(*kind) for kind in kinds.iter_rows()], dtype=pl.Categorical)
    )
    return steps.with_columns(
        steps.select("gap", "format").join(notes, on=["gap", "format"], how="left", maintain_order="left")[
            "replay_note"
        ],
        replayable=pl.col("gap").is_in(["", "no_reply"]),
        prompt_complete=pl.col("gap").is_in(_COMPLETE),
    )


def _note(gap: str, container: str) -> str:
    return f"{_REASONS[gap]} {_advice(gap, container)}".strip() if gap in _REASONS else "Not a model call."


def _advice(gap: str, container: str) -> str:
    if gap in ("attachment", "history_elsewhere"):
        return ""
    if gap == "no_schema":
        return "Pass it to the model's client as JSON Schema, and export again."
    general = _CONTENT.get(container, _LOG_BODIES) if gap in ("no_content", "hidden", "no_reply") else _LOG_BODIES
    return _ADVICE.get((gap, container), general)


def gap_reports(steps: pl.DataFrame) -> tuple[list[tuple[str, str]], list[str]]:
    """A message for each file that lacks something, and the same for the whole study."""
    # A file of real calls often also has traces of health checks and the like, which are not worth a word.
    bare = pl.col("read").is_in(steps["read"].filter(steps["gap"] != "no_calls").unique().implode()).not_()
    wanted = pl.when(pl.col("gap") == "no_calls").then(bare & (pl.col("position") == 0)).otherwise(True)
    gaps = steps.lazy().filter(pl.col("gap").is_in(list(_HEADLINES)) & wanted)
    counts = gaps.group_by("source", "gap", "format").len().cast({pl.Categorical: pl.String}).sort(pl.all()).collect()
    totals = counts.group_by("gap", "format", maintain_order=True).agg(pl.col("len").sum())
    return (
        [(source, _headline(*rest)) for source, *rest in counts.iter_rows()],
        [_headline(*row) for row in totals.iter_rows()],
    )


def _headline(gap: str, container: str, count: int) -> str:
    calls, traces = (f"{count:,} {noun}{' has' if count == 1 else 's have'}" for noun in ("model call", "trace"))
    return f"{_HEADLINES[gap].format(calls=calls, traces=traces)}. {_advice(gap, container)}".strip()

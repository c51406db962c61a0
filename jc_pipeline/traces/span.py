"""What a container makes of a record, before records are joined into traces."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import msgspec
from xxhash import xxh3_64_hexdigest

from jc_pipeline.core.dialects.values import Record, encode, label, microseconds

NO_PAYLOAD = b"[null,null,null]"

_UNIQUE_ID_CHARS = 16
_TRACELOOP = "traceloop.association.properties."
_LABEL_KEYS = {
    "declared_site": (
        *("app.step.name", "step", "site", "langgraph_node", _TRACELOOP + "langgraph_node", "ai.telemetry.functionId"),
    ),
    "agent": ("gen_ai.agent.name", "agent.name", "lc_agent_name", "agent_name"),
    "session_id": (
        *("thread_id", "session_id", "conversation_id", "gen_ai.conversation.id", "session.id"),
        *(_TRACELOOP + "thread_id", _TRACELOOP + "session_id"),
    ),
    "task_id": ("task_id",),
    "user_id": (
        "user_id",
        "user.id",
        "enduser.id",
        "langfuse.user.id",
        "mlflow.trace.user",
        _TRACELOOP + "user_id",
        "userId",
        "end_user",
        "user_api_key_end_user_id",
        "langfuse_user_id",
        "ai.telemetry.metadata.userId",
        "llm.user",
        "gen_ai.request.user",
    ),
}
# For each key of metadata or attributes: its rank, the field that it fills, and itself.
LABELS = {key: (rank, name, key) for name, keys in _LABEL_KEYS.items() for rank, key in enumerate(keys)}
_LABEL_SET = frozenset(LABELS)


class Span(msgspec.Struct, gc=False):
    """A row of the spans table, which describes each field."""

    format: str
    span_id: str
    trace_id: str | None = None
    parent_id: str | None = None
    kind: str | None = None
    name: str | None = None
    start: int | None = None
    end: int | None = None
    duration_ms: float | None = None
    task_id: str | None = None
    session_id: str | None = None
    declared_site: str | None = None
    agent: str | None = None
    model: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    service_tier: str | None = None
    cost_usd: float | None = None
    error: str | None = None
    repeats: str | None = None
    batch_key: str | None = None
    score: float | None = None
    score_label: str | None = None
    prompt_fault: str | None = None
    reply_fault: str | None = None
    prompt_head: str | None = None
    prompt_tail: str | None = None
    has_system: bool | None = None
    tools: str | None = None
    schema_key: str | None = None
    reply_text: str | None = None
    reply_tools: str | None = None
    truth: str | None = None
    turns: int | None = None
    user_id: str | None = None
    prompt_key: int | None = None
    continues: int | None = None
    payload: bytes = NO_PAYLOAD
    input_row: int | None = None  # where the input is: 0 for this row, -1 for the one before
    has_output: bool = False

    def keep(self, given: Any, returned: Any, options: Record | None = None) -> None:
        """Keep the input and output as they were logged, with the tools and settings that came beside them."""
        self.payload = encode((given, options, returned))
        self.input_row, self.has_output = None if given is None else 0, returned is not None

    def take_labels(self, metadata: Record) -> None:
        """Take the site, agent, conversation and user from metadata or attributes."""
        found = _LABEL_SET.intersection(metadata)
        for _rank, name, key in sorted(map(LABELS.__getitem__, found)) if found else ():
            if getattr(self, name) is None:
                setattr(self, name, label(metadata[key]))


@dataclass
class Harvest:
    """The spans read from one batch of records, and doubts about the record in hand."""

    spans: list[Span] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    kinds: dict[str, str] = field(default_factory=dict)  # of started runs, for their end records

    def time(self, logged: Any) -> int | None:
        if not logged:
            return None
        micros = microseconds(logged)
        if micros is None:
            self.doubts.append(
                f"the time {str(logged)[:40]!r} is unreadable or ambiguous, and was left empty. "
                "Write times as 2025-03-01T14:30:00Z"
            )
        return micros

    def add_score(self, trace_id: str | None, span_id: str | None, name: Any, value: Any, key: Any = None) -> None:
        """`key` tells apart scores of the same name, where the export gives them ids."""
        if value is None or value == "":
            return
        score = Span("score", f"{span_id or ''}/{key or name}", trace_id, span_id, "score", label(name))
        if type(value) in (int, float, bool) and abs(value) < 1e300:
            score.score = float(value)
        else:
            score.score_label = label(value)
        self.spans.append(score)


Reader = Callable[[Record, Harvest], object]


def name_trace(spans: list[Span]) -> None:
    """Name a run tree that has no trace id and ids like `root`, which other trees may use too."""
    roots = [span for span in spans if span.parent_id is None]
    if len(roots) == 1 and len((root := roots[0]).span_id) < _UNIQUE_ID_CHARS:
        trace_id = f"{root.span_id}-{xxh3_64_hexdigest(encode(root.start) + root.payload)[:8]}"
        for span in spans:
            span.trace_id = span.trace_id or trace_id

"""Logs with one message or event to a record, as coding agents write them. A file is read as a whole.

Claude Code, Codex, Copilot CLI, OpenHands and those like them each have an envelope of their own around a turn.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from jc_pipeline.core.dialects.messages import ROLES, is_message
from jc_pipeline.core.dialects.values import Record, as_text, first, label, listed, mapping
from jc_pipeline.core.digest import digest
from jc_pipeline.traces.containers.conversation import add_conversation
from jc_pipeline.traces.span import Harvest

_SESSION_KEYS = ("sessionId", "session_id", "conversation_id", "thread_id")
_NOT_A_TURN = frozenset(("messages", "prompt", "request", "input", "inputs", "response", "completion", "output"))
_NOT_A_TURN |= {"span_id", "spanId", "run_type", "traceId"}
_OPENINGS = ("session_meta", "session", "session_start", "session.start")
_COPILOT_ROLES = {"system.message": "system", "user.message": "user", "assistant.message": "assistant"}


def may_be_event(record: Any) -> bool:
    """A log has many events besides turns, which are passed over. Any other record is read as usual."""
    if type(record) is not dict or record.keys().isdisjoint(("type", "role", "source", "message", "from")):
        return False
    return _NOT_A_TURN.isdisjoint(record) or record.get("type") == "function_call_output"


def is_event(record: Any) -> bool:
    """Whether it shows that its file is such a log. A reply does not: a file of nothing else is a log of calls."""
    if not may_be_event(record):
        return False
    turn = _turn_of(record)
    if turn is None:
        return record.get("type") in ("session_meta", "session.start")
    return ROLES.get(as_text(turn.get("role") or turn.get("type")).lower()) != "assistant"


@dataclass
class _Thread:
    """What one context window held. A subagent has its own, and so does what follows a compaction."""

    session: str | None
    turns: list[Record] = field(default_factory=list)
    replies: dict[str, Record] = field(default_factory=dict)  # by id

    def add(self, turn: Record) -> None:
        """One reply is logged again for each of its parts, with its usage so far."""
        reply_id = label(turn.get("id")) if turn.get("role") == "assistant" else None
        earlier = self.replies.setdefault(reply_id, turn) if reply_id else turn
        if earlier is turn:
            self.turns.append(turn)
        elif type(had := earlier.get("content")) is list and type(more := turn.get("content")) is list:
            earlier["content"] = had + [part for part in more if part not in had]
            earlier["usage"] = turn.get("usage") or earlier.get("usage")


class _Log:
    def __init__(self) -> None:
        self._threads: list[_Thread] = []
        self._open: dict[tuple[str | None, str], _Thread] = {}
        self._session: str | None = None
        self._model: Any = None
        self._instructions: Any = None
        self._tokens_so_far: Any = None

    def add(self, event: Record) -> None:
        turn, kind = _turn_of(event), event.get("type")
        details = mapping(event.get("payload") or event.get("data")) or event
        self._session = label(first(event, _SESSION_KEYS)) or self._session
        if kind in _OPENINGS:
            self._session = label(first(details, ("id", "sessionId"))) or self._session
            self._instructions = mapping(details.get("base_instructions")).get("text")
        key = (
            self._session,
            as_text(event.get("agentId") or event.get("isSidechain") or details.get("parentToolCallId")),
        )
        if kind in ("compacted", "compaction") or event.get("subtype") == "compact_boundary":
            self._open.pop(key, None)
            kept = filter(is_message, listed(details.get("replacement_history")))
            self._thread(key).turns += ({**turn, "is_demo": True} for turn in kept)
        elif kind == "turn_context":
            self._model = details.get("model")
        elif details.get("type") == "token_count":
            self._take_usage(mapping(details.get("info")), self._thread(key))
        elif turn is not None and turn.get("model") != "<synthetic>":  # an error that the client shows as a reply
            marks = {"model": event.get("model") or self._model, "timestamp": event.get("timestamp")}
            marks["usage"] = first(event, ("usage", "usageMetadata"))
            self._thread(key).add({**{name: mark for name, mark in marks.items() if mark}, **turn})

    def _thread(self, key: tuple[str | None, str]) -> _Thread:
        if key not in self._open:
            opening = [{"role": "system", "content": self._instructions}] if self._instructions else []
            self._open[key] = _Thread(key[0], opening)
            self._threads.append(self._open[key])
        return self._open[key]

    def _take_usage(self, info: Record, thread: _Thread) -> None:
        """Codex gives it after the reply, and repeats it whenever its rate limits change."""
        if info and (total := info.get("total_token_usage") or info) != self._tokens_so_far:
            self._tokens_so_far = total
            written = (turn for turn in reversed(thread.turns) if not as_text(turn.get("type")).endswith("_output"))
            if (reply := next(written, None)) and reply.get("role", "assistant") == "assistant":
                reply.setdefault("usage", info.get("last_token_usage"))

    def finish(self, harvest: Harvest) -> None:
        """A thread is known by how it began, so a log that has grown adds only its new calls."""
        before = len(harvest.spans)
        for thread in self._threads:
            dated = next((turn for turn in thread.turns if "timestamp" in turn), None)
            trace = "-".join(
                filter(None, (thread.session, digest(dated or thread.turns)[: 8 if thread.session else 16]))
            )
            if thread.turns and thread.turns[0].get("role") not in ("system", "developer", "user", None):
                thread.turns.insert(0, {"role": "user", "content": "<not captured>"})
            add_conversation(thread.turns, {}, harvest, trace, session_id=thread.session)
        if len(harvest.spans) == before:
            harvest.doubts.append("skipped: the log has no reply of a model")


def read_events(events: Iterable[Any], harvest: Harvest) -> None:
    log = _Log()
    for event in events:
        log.add(mapping(event))
    log.finish(harvest)


def _turn_of(event: Record) -> Record | None:
    kind, inner = event.get("type"), event.get("message")
    if type(inner) is dict:
        turn = {"role": event.get("role"), **inner}
        return turn if as_text(turn["role"]).lower() in ROLES and is_message(turn) else None
    if kind == "response_item":
        return item if is_message(item := mapping(event.get("payload"))) else None
    if "source" in event and ("action" in event or "observation" in event) and "role" not in event:
        return _openhands_turn(event)
    data = mapping(event.get("data"))
    if type(kind) is str and kind in _COPILOT_ROLES:
        turn = {"role": _COPILOT_ROLES[kind], "content": first(data, ("transformedContent", "content")) or ""}
        usage = {"output_tokens": data.get("outputTokens")}
        return turn | {"tool_calls": data.get("toolRequests"), "model": data.get("model"), "usage": usage}
    if kind == "tool.execution_complete":
        result = mapping(data.get("result")).get("content")
        return {"role": "tool", "content": result, "tool_call_id": data.get("toolCallId")}
    is_aside = kind == "system" and "subtype" in event
    return (
        event if is_message(event) and not is_aside and as_text(event.get("role") or "user").lower() in ROLES else None
    )


def _openhands_turn(event: Record) -> Record | None:
    about = mapping(event.get("tool_call_metadata"))
    if about and "observation" in event:
        return {"role": "tool", "content": event.get("content"), "tool_call_id": about.get("tool_call_id")}
    if choices := listed((response := mapping(about.get("model_response"))).get("choices")):
        return {**mapping(mapping(choices[0]).get("message")), **{k: response.get(k) for k in ("id", "model", "usage")}}
    if event.get("action") not in ("message", "system"):
        return None
    role = "system" if event["action"] == "system" else "assistant" if event["source"] == "agent" else "user"
    return {"role": role, "content": mapping(event.get("args")).get("content") or event.get("message")}

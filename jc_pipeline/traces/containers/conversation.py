"""Whole conversations, as tau-bench and fine-tuning files hold them. Each assistant turn was a model call."""

from typing import Any

from msgspec.structs import replace
from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

from jc_pipeline.core.calls import ToolCall
from jc_pipeline.core.dialects.messages import ROLES, gist, is_message, read_message
from jc_pipeline.core.dialects.replies import failure_in
from jc_pipeline.core.dialects.requests import Prompt, settings_in
from jc_pipeline.core.dialects.usage import read_usage
from jc_pipeline.core.dialects.values import (
    Record,
    Unreadable,
    as_text,
    encode,
    first,
    label,
    listed,
    mapping,
    microseconds,
    number,
    plain_keys,
)
from jc_pipeline.traces.containers.call_log import requested_tools
from jc_pipeline.traces.sketching import HEAD_CHARS, set_usage, sketch_prompt, sketch_reply
from jc_pipeline.traces.span import Harvest, Span

FORMAT = "conversation"
TURN_KEYS = ("traj", "trajectory", "messages", "conversation", "conversations")
_NOTICES = ("info", "warning", "error")  # shown to the user, and never to the model
_MEASURES = frozenset(("usage", "usage_metadata", "tokens", "cost", "model", "timestamp", "extra", "finish_reason"))


def read_simulations(results: Record, harvest: Harvest) -> None:
    """A results file of tau2-bench. Of its tasks only the ticket is read, since the rest holds the right answers."""
    info = mapping(results.get("info"))
    agent, policy = mapping(info.get("agent_info")), mapping(info.get("environment_info")).get("policy")
    # Only an agent that works alone is shown the ticket.
    alone = "solo" in str(agent.get("implementation"))
    tickets = {label(task.get("id")): task.get("ticket") for task in map(mapping, listed(results.get("tasks")))}
    for place, run in enumerate(map(mapping, listed(results["simulations"])), 1):
        ticket = tickets.get(label(run.get("task_id"))) if alone else None
        turns = [{"role": role, "content": text} for role, text in (("system", policy), ("user", ticket)) if text]
        logged = [turn for turn in map(mapping, listed(run.get("messages"))) if _agent_saw(turn)]
        opening = logged[0] if logged else {}
        # The harness writes the greeting that opens a conversation.
        greeted = opening.get("role") == "assistant" and not (opening.get("tool_calls") or opening.get("usage"))
        record = {
            "task_id": run.get("task_id"),
            "trial": run.get("trial"),
            "model": agent.get("llm"),
            "reward": mapping(run.get("reward_info")).get("reward"),
            "messages": [*turns, *map(_simulated_turn, logged)],
        }
        try:
            read_conversation(record, harvest, first_call=len(turns) + greeted)
        except Unreadable as error:
            harvest.doubts.append(f"skipped: {error} (simulation {place})")


def _agent_saw(turn: Record) -> bool:
    """A simulated user has tools of its own."""
    return turn.get("requestor") != "user" and not (turn.get("role") == "user" and turn.get("tool_calls"))


def _simulated_turn(turn: Record) -> Record:
    kept = {"role": turn.get("role"), "content": turn.get("content")}
    if kept["role"] == "tool":
        kept["tool_call_id"] = turn.get("id")
    elif kept["role"] == "assistant":
        kept |= {key: turn[key] for key in ("tool_calls", "usage", "cost") if turn.get(key) is not None}
    return kept


def read_conversation(record: Record, harvest: Harvest, first_call: int = 1) -> None:
    """Only the turns and settings are kept: other keys, such as tau-bench's `info`, may hold the right answers."""
    fields = plain_keys(record)
    turns = listed(first(fields, TURN_KEYS))
    if not turns or not (is_message(turns[0]) or is_message(turns[-1])):
        raise Unreadable("the conversation has no messages")
    named = label(first(fields, ("taskid", "sessionid", "conversationid", "threadid")))
    task, trial = named or label(fields.get("id")), label(fields.get("trial"))
    trace = "-".join(filter(None, (task, trial, xxh3_64_hexdigest(encode(turns))[: 8 if task else 16])))
    site, user = label(fields.get("site")), label(first(fields, ("userid", "enduser", "customerid", "tenantid")))
    labels: Record = {"task_id": task, "model": label(fields.get("model")), "repeats": "trace", "user_id": user}
    if task and not (named or trial):
        labels["prompt_key"] = _opening_key(turns)
    if not add_conversation(
        turns, settings_in(record), harvest, trace, first_call, name=site, declared_site=site, **labels
    ):
        raise Unreadable("the record has a prompt but no reply")
    for name in ("reward", "score"):
        harvest.add_score(trace, None, name, number(fields.get(name)))
        if number(fields.get(name)) is not None:
            harvest.spans[-1].repeats = "trace"


def _opening_key(turns: list[Any]) -> int:
    """A bare `id` may name a task or be a placeholder. Repeats of a task open alike."""
    opening = next((text for role, text in map(gist, turns) if role == "user"), "")
    return xxh3_64_intdigest(opening.encode(errors="replace")) >> 1


def add_conversation(
    logged: list[Any], options: Record, harvest: Harvest, trace: str, first_call: int = 1, **labels: Any
) -> bool:
    """False if no turn of it is a model's reply."""
    if not (turns := _one_turn_a_call(logged)):
        return False
    shared = Span(FORMAT, "", trace, kind="llm", **labels)
    sketch_prompt(shared, Prompt(turns, options))
    if not (spans := _steps(turns, shared, max(first_call, 1))):
        return False
    roles = {role for turn in turns if type(turn) is dict and type(role := turn.get("role")) is str}
    if unknown := sorted(role for role in roles if role.lower() not in ROLES):
        harvest.doubts.append(f"turns with the unknown role {unknown[0][:30]!r} were not counted as model calls")
    # Every prompt is a start of the same list, which is therefore stored once.
    spans[0].keep(turns, turns[spans[0].turns or 0], options)
    for index, span in enumerate(spans):
        if span.kind == "llm":
            span.input_row = -index
    harvest.spans += spans
    return True


def _one_turn_a_call(logged: list[Any]) -> list[Any]:
    """The Responses API has several items for one reply. Gemini CLI keeps a tool's result inside its call."""
    turns: list[Any] = []
    items: list[Record] = []
    for entry in (*logged, None):
        turn = mapping(entry)
        kind = turn.get("type")
        is_item = type(kind) is str and (kind.endswith("_call") or kind == "reasoning") and "role" not in turn
        is_item = is_item or (kind == "message" and turn.get("role") == "assistant" and "stop_reason" not in turn)
        if items and (not is_item or "usage" in items[-1] or kind == items[-1]["type"] == "message"):
            turns.append(items[0] if len(items) == 1 and items[0]["type"] != "reasoning" else _as_one_turn(items))
            items = []
        if is_item:
            items.append(turn)
        elif kind not in _NOTICES or "role" in turn:
            turns.append(entry)
            if kind and (calls := turn.get("toolCalls")):
                turns += [
                    {"role": "tool", "content": call["result"]} for call in map(mapping, calls) if "result" in call
                ]
    return [turn for turn in turns if turn is not None]


def _as_one_turn(items: list[Record]) -> Record | None:
    parts: list[Any] = []
    for item in items:
        if item["type"] == "message":
            parts += listed(item.get("content")) or [as_text(item.get("content"))]
        elif item["type"] != "reasoning":
            parts.append(item)
    marks: Record = {key: item[key] for item in items for key in ("model", "timestamp", "usage") if key in item}
    return {"role": "assistant", "content": parts, **marks} if parts else None


def _steps(turns: list[Any], shared: Span, first_call: int) -> list[Span]:
    spans: list[Span] = []
    waiting: list[tuple[ToolCall, Span]] = []
    tail = ""
    for index, turn in enumerate(turns):
        for message in read_message(turn, "tool" if waiting else "user"):
            if message.role == "user":
                tail = message.content[-HEAD_CHARS:]
            elif message.role == "tool" and waiting:
                at = next((at for at, (asked, _) in enumerate(waiting) if asked.id == message.tool_call_id), 0)
                request, tool = waiting.pop(at)
                tool.keep(request.arguments, message.content)
            elif message.role == "assistant" and index >= first_call and not mapping(turn).get("is_demo"):
                call = replace(shared, span_id=f"{shared.trace_id}:{index}", turns=index, prompt_tail=tail)
                if type(turn) is dict and not _MEASURES.isdisjoint(turn):
                    _take_measures(call, turn)
                if not call.error:
                    sketch_reply(call, turn)
                call.keep(None, turn)
                tools = requested_tools(call, message.tool_calls)
                waiting = list(zip(message.tool_calls, tools, strict=True))
                spans += (call, *tools)
    return spans


def _take_measures(call: Span, turn: Record) -> None:
    body = mapping(mapping(turn.get("extra")).get("response")) or turn  # where mini-swe-agent keeps the whole reply
    usage = mapping(first(body, ("usage", "usage_metadata", "tokens")))
    set_usage(call, read_usage(usage))
    call.cost_usd = number(turn.get("cost", mapping(usage.get("cost")).get("total")))
    call.model, call.start = label(body.get("model")) or call.model, microseconds(turn.get("timestamp"))
    call.error = failure_in(turn)

"""Whole conversations, as tau-bench and fine-tuning files hold them. Each assistant turn was a model call."""

from typing import Any

from msgspec.structs import replace
from xxhash import xxh3_64_hexdigest

from jc_pipeline.core.calls import ToolCall
from jc_pipeline.core.dialects.messages import is_message, read_message
from jc_pipeline.core.dialects.requests import Prompt, settings_in
from jc_pipeline.core.dialects.usage import read_usage
from jc_pipeline.core.dialects.values import (
    Record,
    Unreadable,
    encode,
    first,
    label,
    listed,
    mapping,
    number,
    plain_keys,
)
from jc_pipeline.traces.containers.call_log import requested_tools
from jc_pipeline.traces.sketching import HEAD_CHARS, set_usage, sketch_prompt, sketch_reply
from jc_pipeline.traces.span import Harvest, Span

FORMAT = "conversation"
TURN_KEYS = ("traj", "trajectory", "messages", "conversation", "conversations")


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
    if not turns or not is_message(turns[0]):
        raise Unreadable("the conversation has no messages")
    task = label(first(fields, ("taskid", "sessionid", "conversationid", "threadid", "id")))
    options, logged = settings_in(record), encode(turns)
    trace = "-".join(filter(None, (task, label(fields.get("trial")), xxh3_64_hexdigest(logged)[: 8 if task else 16])))
    shared = Span(FORMAT, "", trace, kind="llm", task_id=task, model=label(fields.get("model")), repeats="trace")
    shared.name = shared.declared_site = label(fields.get("site"))
    sketch_prompt(shared, Prompt(turns, options))
    spans = _steps(turns, shared, max(first_call, 1))
    if not spans:
        raise Unreadable("the record has a prompt but no reply")
    # Every prompt is a start of the same list, which is therefore stored once.
    spans[0].keep(turns, turns[spans[0].turns or 0], options)
    for index, span in enumerate(spans):
        if span.kind == "llm":
            span.input_row = -index
    harvest.spans += spans
    for name in ("reward", "score"):
        harvest.add_score(trace, None, name, number(fields.get(name)))
        if number(fields.get(name)) is not None:
            harvest.spans[-1].repeats = "trace"


def _steps(turns: list[Any], shared: Span, first_call: int) -> list[Span]:
    spans: list[Span] = []
    waiting: list[tuple[ToolCall, Span]] = []
    tail = ""
    for index, turn in enumerate(turns):
        for message in read_message(turn):
            if message.role == "user":
                tail = message.content[-HEAD_CHARS:]
            elif message.role == "tool" and waiting:
                at = next((at for at, (asked, _) in enumerate(waiting) if asked.id == message.tool_call_id), 0)
                request, tool = waiting.pop(at)
                tool.keep(request.arguments, message.content)
            elif message.role == "assistant" and index >= first_call:
                call = replace(shared, span_id=f"{shared.trace_id}:{index}", turns=index, prompt_tail=tail)
                sketch_reply(call, turn)
                call.keep(None, turn)
                if type(turn) is dict:
                    set_usage(call, read_usage(mapping(turn.get("usage"))))
                    call.cost_usd = number(turn.get("cost"))
                tools = requested_tools(call, message.tool_calls)
                waiting = list(zip(message.tool_calls, tools, strict=True))
                spans += (call, *tools)
    return spans

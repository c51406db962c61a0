"""Whole runs in a shape of their own: ATIF, Inspect's samples, and any record that holds a conversation somewhere."""

from collections.abc import Iterator
from typing import Any

from jc_pipeline.core.dialects.messages import is_message
from jc_pipeline.core.dialects.requests import settings_in
from jc_pipeline.core.dialects.values import Record, Unreadable, as_text, label, listed, mapping
from jc_pipeline.core.digest import digest
from jc_pipeline.traces.containers.agent_logs import is_event, read_events
from jc_pipeline.traces.containers.conversation import read_conversation
from jc_pipeline.traces.sketching import sketch_call
from jc_pipeline.traces.span import Harvest, Span

_DEPTH = 4
_ATTACHED = "attachment://"
_GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}  # correct, partly, incorrect, no answer


def read_atif(record: Record, harvest: Harvest) -> None:
    agent = mapping(record.get("agent"))
    turns = [turn for step in listed(record["steps"]) for turn in _atif_turns(mapping(step))]
    known = {"model": agent.get("model_name"), "tools": agent.get("tool_definitions")}
    read_conversation({"session_id": record.get("session_id"), "messages": turns, **known}, harvest)


def _atif_turns(step: Record) -> Iterator[Record]:
    source, metrics = step.get("source"), mapping(step.get("metrics"))
    turn = {"role": "assistant" if source == "agent" else source, "content": step.get("message") or ""}
    if source == "agent":
        turn["tool_calls"] = [
            {"id": call.get("tool_call_id"), "name": call.get("function_name"), "arguments": call.get("arguments")}
            for call in map(mapping, listed(step.get("tool_calls")))
        ]
        turn["usage"] = {key: value for key, value in metrics.items() if key.endswith("_tokens")}
        turn |= {"cost": metrics.get("cost_usd"), "model": step.get("model_name"), "timestamp": step.get("timestamp")}
        turn["is_demo"] = bool(step.get("is_copied_context")) or step.get("llm_call_count") == 0
    yield turn
    for result in map(mapping, listed(mapping(step.get("observation")).get("results"))):
        role = "tool" if turn.get("tool_calls") else "user"
        yield {"role": role, "content": result.get("content") or "", "tool_call_id": result.get("source_call_id")}


def read_inspect_sample(sample: Record, harvest: Harvest) -> None:
    """Its events have every call, a grader's too. Its target is not read."""
    if not sample.get("events"):
        raise Unreadable("it sums up a sample of Inspect, and has none of its calls")
    events = [mapping(event) for event in listed(sample["events"])]
    trace = label(sample.get("uuid")) or digest(sample["id"], sample["epoch"], events[:1])
    texts, task = mapping(sample.get("attachments")), f"{label(sample['id'])}-{digest(sample.get('input'))[:6]}"
    names = {event.get("id"): event.get("name") for event in events if event.get("event") == "span_begin"}
    for place, logged in enumerate(events):
        if logged.get("event") not in ("model", "tool"):
            continue
        event = _with_attachments({**logged, "call": None}, texts)
        span = Span("inspect", f"{trace}:{place}", trace, task_id=task, error=label(event.get("error") or None))
        span.start, span.end = harvest.time(event.get("timestamp")), harvest.time(event.get("completed"))
        if event["event"] == "tool":
            span.kind, span.name = "tool", label(event.get("function"))
            span.keep(event.get("arguments"), event.get("result"))
        else:
            span.kind, span.name = "llm", label(names.get(event.get("span_id")) if event.get("span_id") else None)
            sketch_call(span, event.get("input"), event.get("output"), settings_in(event))
        harvest.spans.append(span)
    for name, score in mapping(sample.get("scores")).items():
        value = mapping(score).get("value")
        harvest.add_score(trace, None, name, _GRADES.get(as_text(value), value))


def _with_attachments(value: Any, texts: Record) -> Any:
    if type(value) is dict:
        return {key: _with_attachments(inner, texts) for key, inner in value.items()}
    if type(value) is list:
        return [_with_attachments(inner, texts) for inner in value]
    return (
        texts.get(value.removeprefix(_ATTACHED), value) if type(value) is str and value.startswith(_ATTACHED) else value
    )


def read_any_conversation(otherwise: str, record: Record, harvest: Harvest) -> None:
    """The longest list of turns in the record, under whatever key. `otherwise` says why it is of no use without one."""
    holder, turns = max(_lists_of_turns(record, record, _DEPTH), key=lambda found: len(found[1]), default=(record, []))
    if not turns:
        raise Unreadable(otherwise)
    if is_message(turns[0]) or is_message(turns[-1]):
        beside = {key: value for key, value in {**record, **holder}.items() if key not in ("traj", "trajectory")}
        read_conversation({**beside, "messages": turns}, harvest)
    else:
        read_events(turns, harvest)


def _lists_of_turns(value: Any, holder: Record, depth: int) -> Iterator[tuple[Record, list[Any]]]:
    if type(value) is dict and depth:
        for inner in value.values():
            yield from _lists_of_turns(listed(inner) or inner, value, depth - 1)
    elif type(value) is list and value and depth:
        if len(value) > 1 and any(is_message(item) or is_event(item) for item in value[:20]):
            yield holder, value
        elif type(value[-1]) is list:  # the conversation as it stood at each call
            yield from _lists_of_turns(value[-1], holder, depth - 1)

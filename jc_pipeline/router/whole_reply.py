"""A candidate's whole reply in place of the main model's: its answer, its confidence, and whether it is the same."""

import json
import math
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from jc_pipeline.core.agreement import JSON, agrees, call_key, calls_in, is_react_action
from jc_pipeline.core.calls import ChatRequest, Message, ToolCall
from jc_pipeline.core.choice import Choice
from jc_pipeline.core.questions import Answer, Response
from jc_pipeline.core.replies.fields import TEXT, TEXT_FIELDS, TOOL, Parts, child_path, parts_of
from jc_pipeline.core.replies.reading import extract, is_named, offered_options, read_call, read_field
from jc_pipeline.core.secrets import REMOVED

_ACTION_INPUT = "line:action input"


def whole_answer(choice: Choice, site: Sequence[Choice], request: ChatRequest, result: Response) -> Answer:
    """`site` is every choice of the call. Nothing here sees the reference, so a router can do the same."""
    reply = result.message
    if result.held_back:
        return Answer(held_back=result.held_back)
    if reply is None or result.finish_reason == "length":
        return Answer(error=result.error or "the reply was cut off")
    option = extract(choice, reply, offered_options(choice, request))
    if option is None:
        return Answer(error="the reply holds none of the options")
    held_back = None
    if any(isinstance(call.arguments, str) for call in reply.tool_calls):
        held_back = "its arguments are not valid JSON"
    elif REMOVED in str(as_used(site, reply)):
        held_back = "it would have to hold a secret"
    elif choice.field.startswith("argument:") and any(other.field == TOOL for other in site):
        # Its cases leave out the calls where the main model picked another tool.
        held_back = "an argument is handed over with the choice of tool"
    elif any(_is_never_routed(other, request, reply) for other in site if other.id != choice.id):
        held_back = "another of its choices has an option under never_route"
    elif _needs_text(site, request, reply) and not _is_prose(TEXT, site):
        held_back = "written text cannot be compared; list text under prose to accept it"
    confidence = _confidence(site, reply, result) if result.confidence is None else result.confidence
    return Answer(option, held_back=held_back, confidence=confidence)


def agreement(site: Sequence[Choice], request: ChatRequest, reply: Message, main: Sequence[Message]) -> bool | None:
    """`main` is the main model's replies from this call on. None while it may yet make the reply's look-ups."""
    if not replies_differ(site, request, main[0], reply):
        return True
    look_ups = {name for choice in site for name in choice.look_ups}
    if not look_ups.issuperset(call.name for call in calls_in(reply)):
        return False
    return agrees(as_used(site, reply), (as_used(site, each) for each in main), look_ups)


def share_spared(site: Sequence[Choice], request: ChatRequest, reply: Message, logged: Message) -> float:
    """Look-ups that leave some of the main model's reply undone may only put its call off.

    Where the rest is more of the same, as in walking a list, they count as their share of it, and otherwise not at all.
    """
    ours, theirs = (set(map(call_key, calls_in(as_used(site, each)))) for each in (reply, logged))
    tools, look_ups = {name for name, _ in ours}, {name for choice in site for name in choice.look_ups}
    if not tools <= look_ups or not replies_differ(site, request, logged, reply):
        return 1.0
    return len(ours & theirs) / len(theirs) if all(name in tools for name, _ in theirs) else 0.0


def as_used(site: Sequence[Choice], reply: Message) -> Message:
    """Without what the app ignores. Such text is emptied and not removed, since a schema may require it."""
    if not any(choice.rest_unused for choice in site):
        return reply
    chosen = {choice.field for choice in site if choice.approved}

    def used(path: str, value: Any) -> Any:
        if type(value) is not dict:
            return value
        kept = {}
        for key, item in value.items():
            field = child_path(path, key)
            if field in chosen or type(item) is dict or not _is_unused(field, site):
                kept[key] = used(field, item)
            elif type(item) is str:
                kept[key] = ""
        return kept

    if reply.tool_calls:
        calls = [replace(call, arguments=used(f"argument:{call.name}", call.arguments)) for call in reply.tool_calls]
        return replace(reply, tool_calls=calls)
    (body,) = calls_in(reply)
    return replace(reply, content=json.dumps(used("json:", body.arguments))) if body.name == JSON else reply


def holds_prose(site: Sequence[Choice], call: ToolCall) -> bool:
    """Any wording would pass there, so a model that only copies must not be let write it."""
    if not any(choice.prose for choice in site):
        return False
    if type(call.arguments) is str:
        return _is_prose(_ACTION_INPUT, site)
    parts = parts_of(Message("assistant", json.dumps(call.arguments)) if call.name == JSON else Message("", "", [call]))
    return any(values and _is_prose(field, site) for field, values in parts.values.items())


def replies_differ(site: Sequence[Choice], request: ChatRequest, logged: Message, reply: Message) -> bool:
    """Every choice, argument and field counts, except that prose need only be there."""
    if _acts(site, logged) or _acts(site, reply):
        ours, theirs = calls_in(reply)[0], calls_in(logged)[0]
        free = _is_unused(_ACTION_INPUT, site) or (_is_prose(_ACTION_INPUT, site) and bool(ours.arguments))
        return ours.name != theirs.name or not (free or call_key(ours) == call_key(theirs))
    before, after = _parts(logged), _parts(reply)
    for choice in site:
        options = offered_options(choice, request)
        said = [reading and reading.said for reading in (read_field(choice.field, p, options) for p in (before, after))]
        if said[0] != said[1] and (
            choice.approved or not (_is_unused(choice.field, site) or _is_prose(choice.field, site))
        ):
            return True
    chosen = {choice.field for choice in site} - {TOOL}
    in_text = not chosen.isdisjoint(TEXT_FIELDS) or TOOL in before.values
    for field in (before.values.keys() | after.values.keys()) - chosen:
        old, new = before.values.get(field, []), after.values.get(field, [])
        if field != TOOL and (_is_unused(field, site) or (in_text and not field.startswith("argument:"))):
            continue
        if (bool(old) and not new) if _is_prose(field, site) else _comparable(old) != _comparable(new):
            return True
    return _needs_text(site, request, logged) and not _needs_text(site, request, reply)


def _acts(site: Sequence[Choice], reply: Message) -> bool:
    """Whether it is a ReAct action, and that is all that the site chooses. The thought before it does nothing."""
    return is_react_action(reply) and all(each.field.startswith("line:action") for each in site if each.approved)


def _is_never_routed(choice: Choice, request: ChatRequest, reply: Message) -> bool:
    return bool(choice.never_route) and extract(choice, reply, offered_options(choice, request)) in choice.never_route


def _parts(reply: Message) -> Parts:
    """Calls made side by side have no order."""
    calls = sorted(reply.tool_calls, key=lambda call: (call.name, json.dumps(call.arguments, sort_keys=True)))
    return parts_of(replace(reply, tool_calls=calls))


def _comparable(values: list[Any]) -> list[tuple[bool, Any]]:
    return [(isinstance(value, bool), value.strip() if isinstance(value, str) else value) for value in values]


def _is_prose(field: str, site: Sequence[Choice]) -> bool:
    return field != TOOL and is_named(field, {name for choice in site for name in choice.prose})


def _is_unused(field: str, site: Sequence[Choice]) -> bool:
    marks = [choice.rest_unused for choice in site]
    return True in marks or is_named(field, {name for mark in marks if isinstance(mark, tuple) for name in mark})


def _needs_text(site: Sequence[Choice], request: ChatRequest, reply: Message) -> bool:
    """Remarks beside a tool call are not what the agent acts on."""
    offered = {choice.id: offered_options(choice, request) for choice in site}
    return not (reply.tool_calls or _acts(site, reply)) and TEXT in read_call(site, reply, offered).rest


def _confidence(site: Sequence[Choice], reply: Message, result: Response) -> float | None:
    """The probability of the whole reply, leaving out thinking and what is not compared."""
    tokens = result.logprobs or []
    written = "".join(token.token for token in tokens)
    if not tokens or not all(call.name in written for call in reply.tool_calls):
        return None  # some servers give logprobs for the text beside a tool call, and none for the call
    parts = parts_of(reply)
    chosen = {choice.field for choice in site if choice.approved}
    free = [
        value
        for field, values in parts.values.items()
        if field != TOOL and field not in chosen and (_is_prose(field, site) or _is_unused(field, site))
        for value in values
        if isinstance(value, str)
    ]
    if chosen.isdisjoint(TEXT_FIELDS) and parts.loose:
        free.append(parts.loose)
    spans = [(0, written.rfind("</think>"))]
    for text in free:
        for spelling in (text, json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1]):
            if (start := written.find(spelling)) >= 0:
                # The first token of a text is where the model chose to write one.
                spans.append((start + (text is parts.loose), start + len(spelling)))
    logprob, place = 0.0, 0
    for token in tokens:
        if not any(start <= place < end for start, end in spans):
            logprob += token.logprob
        place += len(token.token)
    return math.exp(logprob)

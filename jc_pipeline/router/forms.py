"""From a call's answers to a reply that is written as the main model writes them."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import msgspec

from jc_pipeline.core.calls import ChatRequest, Message, ToolCall
from jc_pipeline.core.choice import Choice
from jc_pipeline.core.options import ABSENT, JOINER, REPLY, label_of
from jc_pipeline.core.replies.fields import TEXT_FIELDS, TOOL, child_path
from jc_pipeline.core.replies.reading import extract, offered_options
from jc_pipeline.student.replies.schemas import is_valid

PLACEHOLDER = "(not generated)"  # for text that the reviewer marked unused
JSON = "json:"


class ReplyForm(msgspec.Struct, frozen=True, omit_defaults=True):
    """How one site's replies look, with nothing in it that is particular to a task."""

    spellings: dict[str, dict[str, Any]] = {}  # by field, then by option
    documents: dict[str, Any] = {}  # with placeholders, under `json:` and `argument:TOOL`
    layout: tuple[str, ...] = ()  # the text: fixed pieces, and between each two the field that goes there


class Unwritable(ValueError):
    """No reply is known that the agent would read as these answers."""


def written(form: ReplyForm, answers: Sequence[tuple[Choice, str]], request: ChatRequest) -> Message:
    picks = {choice.field: option for choice, option in answers}
    if tools := _tools_called(picks, form):
        calls = [ToolCall(tool, _document(form, f"argument:{tool}", picks)) for tool in tools]
        reply = Message("assistant", tool_calls=calls)
        answers = [pair for pair in answers if pair[0].field.startswith((TOOL, "argument:"))]
    elif field := next((field for field in TEXT_FIELDS if field in picks), None):
        reply = Message("assistant", str(_spelt(form, field, picks[field])))
    else:
        pieces = list(form.layout)
        pieces[1::2] = (_in_text(form, field, picks) for field in pieces[1::2])
        reply = Message("assistant", "".join(pieces))
    if any(extract(choice, reply, offered_options(choice, request)) != option for choice, option in answers):
        raise Unwritable
    return reply


def meets(request: ChatRequest, reply: Message) -> bool:
    """Whether the provider could have given this reply: the tools are on offer, and all JSON fits its schema."""
    if reply.tool_calls:
        schemas = {tool.name: tool.parameters for tool in request.tools if tool.parameters is not None}
        allowed = schemas if request.tool_choice in (None, "auto", "required") else (request.tool_choice,)
        return (len(reply.tool_calls) == 1 or request.extras.get("parallel_tool_calls") is not False) and all(
            call.name in allowed
            and isinstance(arguments := call.arguments or {}, dict)
            and is_valid(arguments, schemas.get(call.name))
            for call in reply.tool_calls
        )
    stops = request.extras.get("stop") or []
    if not reply.content.strip() or (request.tools and request.tool_choice not in (None, "auto", "none")):
        return False
    if any(stop in reply.content for stop in ([stops] if isinstance(stops, str) else stops)):
        return False
    with suppress(msgspec.DecodeError):
        return request.response_schema is None or is_valid(msgspec.json.decode(reply.content), request.response_schema)
    return False


def _tools_called(picks: Mapping[str, str], form: ReplyForm) -> list[str]:
    if TOOL in picks:
        return [] if picks[TOOL] == REPLY else picks[TOOL].split(JOINER)
    roots = (root for root in form.documents if any(f"{field}.".startswith(f"{root}.") for field in picks))
    return [root.removeprefix("argument:") for root in roots if root != JSON]


def _in_text(form: ReplyForm, field: str, picks: Mapping[str, str]) -> str:
    if field == JSON:
        return msgspec.json.format(msgspec.json.encode(_document(form, JSON, picks)), indent=0).decode()
    return str(_spelt(form, field, picks[field])) if field in picks else PLACEHOLDER


def _document(form: ReplyForm, root: str, picks: Mapping[str, str]) -> Any:
    def filled(path: str, value: Any) -> Any:
        if path in picks:
            return _spelt(form, path, picks[path])
        if isinstance(value, dict):
            return {key: filled(child_path(path, key), child) for key, child in value.items()}
        return [filled(path, item) for item in value] if isinstance(value, list) else value

    return filled(root, form.documents.get(root, {}))


def _spelt(form: ReplyForm, field: str, option: str) -> Any:
    """An option that the main model was never seen to pick is written plainly, if all the others are."""
    known = form.spellings.get(field, {})
    if option in known:
        return known[option]
    if option == ABSENT:
        return None
    plain = {type(value) is str for name, value in known.items() if name != ABSENT}
    if len(plain) != 1 or any(label_of(value) != name for name, value in known.items() if name != ABSENT):
        raise Unwritable
    try:
        return option if True in plain else msgspec.json.decode(option)
    except msgspec.DecodeError:
        raise Unwritable from None

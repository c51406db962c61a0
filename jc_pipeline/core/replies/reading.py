"""Reads a choice from a reply, and tells whether anything else in that reply is needed."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from jc_pipeline.core.calls import ChatRequest, Message
from jc_pipeline.core.choice import Choice
from jc_pipeline.core.menus.finding import menu_after, prompt_text
from jc_pipeline.core.options import (
    ABSENT,
    JOINER,
    MAX_LABEL,
    REPLY,
    UNREADABLE,
    Matcher,
    joined,
    label_of,
    matcher,
    undressed,
)
from jc_pipeline.core.replies.declared import declared_fields, tool_options
from jc_pipeline.core.replies.fields import FIRST, LAST, TEXT, TEXT_FIELDS, TOOL, Parts, name_of, parts_of

_WORD = re.compile(r"[^\W\d_]")
_LIST_SEPARATOR = re.compile(r"\s*[,;\n]\s*")
_ECHOED_LABEL = re.compile(r"[\w *]{1,30}:[ *]*")  # "Category: billing"


class Reading(NamedTuple):
    said: str  # an option, or else what stood in its place
    known: bool  # whether it is made of options
    more: bool = False  # whether the field also holds an explanation


def extract(choice: Choice, reply: Message, options: Sequence[str] | None = None) -> str | None:
    """The option that a reply picked, among `options` or else the choice's own. None if it picked none."""
    menu = tuple(options or choice.question.options)
    reading = read_field(choice.field, parts_of(reply), menu)
    return reading.said if reading and reading.said in menu else None


def offered_options(choice: Choice, request: ChatRequest) -> tuple[str, ...]:
    """The options of one call. They are read from the request alone."""
    usual = choice.question.options
    if not choice.options_vary:
        return usual
    if choice.menu_lead is not None:
        offered = menu_after(choice.menu_lead, prompt_text(request))
    elif choice.field == TOOL:
        offered = tool_options(request) if request.tools else ()
    else:
        declared = declared_fields(request).get(choice.field)
        offered = declared.options if declared else ()
    if not offered:
        return usual
    always = (ABSENT,) if choice.field == TOOL else (ABSENT, REPLY)
    derived = (option for option in usual if option in always or set(option.split(JOINER)) <= set(offered))
    return tuple(dict.fromkeys((*offered, *derived)))


def read_field(field: str, parts: Parts, options: tuple[str, ...]) -> Reading | None:
    """None where the choice did not arise: its tool was not called, or a tool was called instead of answering."""
    if field != TOOL and TOOL in parts.values and not field.startswith("argument:"):
        return None
    match = matcher(options)
    if field in TEXT_FIELDS:
        return _read_text(field, parts.text, match)
    values = parts.values.get(field)
    if values:
        readings = [_read_value(value, match, in_prose=field.startswith(("line:", "tag:"))) for value in values]
        if len(readings) == 1:
            return readings[0]
        labels = [reading.said for reading in readings]
        more = any(reading.more for reading in readings) or len(set(labels)) < len(labels)
        return Reading(joined(labels), all(reading.known for reading in readings), more)
    kind, _colon, path = field.partition(":")
    if kind == "argument":
        called = any(path == tool or path.startswith(f"{tool}.") for tool in parts.values.get(TOOL, ()))
        return Reading(ABSENT, ABSENT in options) if called else None
    if field == TOOL or (REPLY in options and kind != "json"):
        return Reading(REPLY, REPLY in options)
    return Reading(ABSENT, ABSENT in options) if kind in parts.shapes else Reading(UNREADABLE, False)


def _read_text(field: str, text: str, match: Matcher) -> Reading:
    if (option := match.whole(text)) is not None:
        return Reading(option, True)
    if several := _read_list(text, match):
        return several
    if field == LAST:
        found = match.last(text) or match.concluded(text)
    else:
        found = match.first(text, set_off=field != FIRST)
        if not found and (echo := _ECHOED_LABEL.match(text)):
            found = match.first(text[echo.end() :], set_off=True)
    if found:
        return Reading(found[0], True, bool(_WORD.search(found[1].replace("out of", ""))))
    return _off_menu(text)


def _read_list(text: str, match: Matcher) -> Reading | None:
    items = _LIST_SEPARATOR.split(text) if len(text) <= 4 * MAX_LABEL else []
    options = [option for item in items if (option := match.whole(item)) is not None]
    return Reading(joined(options), True) if len(options) == len(items) > 1 else None


def _read_value(value: Any, match: Matcher, *, in_prose: bool) -> Reading:
    if (option := match.whole(value)) is not None:
        return Reading(option, True)
    text = label_of(value)
    return _read_text(TEXT, text, match) if in_prose else _read_list(text, match) or _off_menu(text)


def _off_menu(text: str) -> Reading:
    short = undressed(text) if len(text) <= MAX_LABEL and "\n" not in text else ""
    return Reading(short or UNREADABLE, False)


class CallReading(NamedTuple):
    readings: dict[str, Reading]  # by choice id, for the choices that the call made
    call_choices: int  # those of them that the app uses
    rest: list[str]  # the names of the other parts that it uses
    written: bool  # the choice was to write a reply
    off_menu: set[str]  # the choices whose answer is not among the call's options

    @property
    def savable(self) -> bool:
        """Whether a model that routed every choice would make the call needless."""
        return bool(self.readings) and not self.rest and not self.off_menu


def options_of_call(choices: Sequence[Choice], request: ChatRequest) -> dict[str, tuple[str, ...]]:
    return {choice.id: offered_options(choice, request) for choice in choices}


def read_call(choices: Sequence[Choice], reply: Message, offered: Mapping[str, tuple[str, ...]]) -> CallReading:
    """Every choice of one site in one reply. The call is saved only if all are routed and there is no rest."""
    return read_parts(choices, parts_of(reply), offered)


def read_parts(choices: Sequence[Choice], parts: Parts, offered: Mapping[str, tuple[str, ...]]) -> CallReading:
    readings = {}
    made = []
    for choice in choices:
        reading = read_field(choice.field, parts, offered[choice.id])
        if reading is not None:
            readings[choice.id] = reading
            made.append(choice)

    unused = {name for choice in made if isinstance(choice.rest_unused, tuple) for name in choice.rest_unused}
    all_unused = any(choice.rest_unused is True for choice in made)
    rest = [] if all_unused else [field for field in _rest(made, readings, parts) if not is_named(field, unused)]
    # A written reply is the very thing that "no tool" stands for, so nobody can call it unused.
    written = any(readings[choice.id].said == REPLY and _stands_for_writing(choice.field, parts) for choice in made)
    if written:
        rest = [TEXT]
    off_menu = {choice.id for choice in made if readings[choice.id].said not in offered[choice.id]}
    used = sum(not is_named(choice.field, unused) or bool(choice.approved) for choice in made)
    return CallReading(readings, used, list(dict.fromkeys(map(name_of, rest))), written, off_menu)


def _stands_for_writing(field: str, parts: Parts) -> bool:
    return field not in TEXT_FIELDS and not parts.values.get(field)


def _rest(made: Sequence[Choice], readings: Mapping[str, Reading], parts: Parts) -> list[str]:
    fields = {choice.field for choice in made}
    in_text = not fields.isdisjoint(TEXT_FIELDS)
    rest = [
        field
        for field, values in parts.values.items()
        if values and field not in fields and field != TOOL and (field.startswith("argument:") or not in_text)
    ]
    # Outside a reply made of keys, `Plan: ...` is just text.
    kinds = {"argument", *(field.partition(":")[0] for field in fields)}
    rest = [field if field.partition(":")[0] in kinds else TEXT for field in rest]
    if TOOL in parts.values and not any(field == TOOL or field.startswith("argument:") for field in fields):
        rest.append(TOOL)
    if not in_text and _WORD.search(parts.loose):
        rest.append(TEXT)
    if parts.itemised:
        rest.append("items")
    return rest + [TEXT for choice in made if readings[choice.id].more]


def is_named(field: str, names: set[str]) -> bool:
    """Whether a field, or an object that holds it, is among the names: `reason` names `is_in_loop.reason`."""
    path = f".{name_of(field)}.".casefold()
    return any(f".{name.casefold()}." in path for name in names)

"""Finds the sites whose replies hold more than options, and proposes their look-ups and their free text."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence

from msgspec.structs import replace

from jc_pipeline.choices.detect.look_ups import is_look_up, writing_options
from jc_pipeline.choices.detect.proposals import SiteReader
from jc_pipeline.choices.inventory import Evidence, Found, Rest, WholeCall
from jc_pipeline.choices.question_text import question_text
from jc_pipeline.choices.sites.sample import Call
from jc_pipeline.core.agreement import JSON, TEXT, calls_in, is_react_action
from jc_pipeline.core.choice import Choice
from jc_pipeline.core.options import JOINER, REPLY
from jc_pipeline.core.questions import MAX_OPTIONS, Question
from jc_pipeline.core.replies.fields import TOOL, name_of
from jc_pipeline.student.replies.drafting import ARGUMENT_KEYS, NAME_KEYS

_ACTION = "line:action"
_NUMBERED = re.compile(r"^Action \d", re.MULTILINE)
_SENTENCE_WORDS = 6


def with_whole_call(finds: list[Found], reader: SiteReader) -> list[Found]:
    """One choice stands for the whole reply: that of the tool or action, or else the first key or argument."""
    finds = _with_action(finds, reader)
    chosen = [found.choice.field for found in finds if found.doubt is None]
    able = [field for field in chosen if field in (TOOL, _ACTION) or field.startswith(("json:", "argument:"))]
    if not able:
        return finds
    lead = min(able, key=lambda field: (field not in (TOOL, _ACTION), not _names_a_tool(field)))
    if not (rests := tuple(_rests(reader.calls, chosen))):
        return finds
    choice = next(found.choice for found in finds if found.choice.field == lead)
    lacks_schemas = any(call.reply and call.reply.tool_calls and not call.request.tools for call in reader.calls)
    look_ups = _look_ups(choice, rests, reader)
    # Other words would make it another look-up.
    prose = tuple(name for name in _prose(reader, chosen) if name.rpartition(".")[0] not in look_ups)
    whole = WholeCall(rests, look_ups, prose, lacks_schemas)
    return [replace(found, whole=whole) if found.choice is choice else found for found in finds]


def _names_a_tool(field: str) -> bool:
    return field.startswith("json:") and field.replace(":", ".").rpartition(".")[2] in NAME_KEYS


def _with_action(finds: list[Found], reader: SiteReader) -> list[Found]:
    """`Action: search[...]` is never the same twice, yet its first word is a choice of tool."""
    acting = [call.reply for call in reader.calls if call.reply and is_react_action(call.reply)]
    names = sorted({calls_in(reply)[0].name for reply in acting})
    is_found = any(found.choice.field == _ACTION and found.doubt is None for found in finds)
    if is_found or len(acting) < max(len(reader.calls) / 2, 2) or len(names) > len(acting) / 2:
        return finds
    options, template = (*names[: MAX_OPTIONS - 1], REPLY), reader.site.template
    choice = Choice(
        id=_ACTION,
        site=reader.name,
        field=_ACTION,
        question=Question("choice", question_text(template, _ACTION), tuple(dict.fromkeys(options))),
        options_from="observed",
        template=template,
        writes=writing_options(_ACTION, options),
    )
    others = [found for found in finds if found.choice.field != _ACTION]
    return [Found(choice, Evidence("these actions were seen in use")), *others]


def _rests(calls: Sequence[Call], chosen: Collection[str]) -> Iterator[Rest]:
    seen: Counter[tuple[tuple[str, ...], tuple[str, ...], bool]] = Counter()
    for call in calls:
        assert call.reply is not None
        made, fields = calls_in(call.reply), _fields(call, chosen)
        if is_react_action(call.reply):
            fields = ["line:action input"] if made[0].arguments and "line:action input" not in chosen else []
        tools = {one.name for one in made} - {JSON, TEXT}
        if any(name_of(field).split(".")[0] in ARGUMENT_KEYS for field in fields if field.startswith("json:")):
            tools |= {
                str(name) for field in chosen if _names_a_tool(field) for name in call.parts.values.get(field, ())
            }
        if fields:
            plain = made[0].name != TEXT and not _NUMBERED.search(call.reply.content)
            seen[tuple(sorted(fields)), tuple(sorted(tools)), plain] += 1
    for (held, called, plain), count in seen.items():
        yield Rest(held, called, count / len(calls), plain)


def _fields(call: Call, chosen: Collection[str]) -> list[str]:
    """JSON counts only where a choice is read from it: prose can quote some."""
    in_json = TOOL not in call.parts.values and any(field.startswith("json:") for field in chosen)
    kind = "json:" if in_json else "argument:"
    held = (field for field, values in call.parts.values.items() if values)
    return [field for field in held if field.startswith(kind) and field not in chosen]


def _prose(reader: SiteReader, chosen: Collection[str]) -> tuple[str, ...]:
    """The fields that mostly hold a sentence in the model's own words."""
    written: defaultdict[str, list[tuple[object, bool]]] = defaultdict(list)
    for call in {call.step_id: call for call in (*reader.calls, *reader.tool_calls)}.values():
        for field in _fields(call, chosen):
            value = call.parts.values[field][0]
            is_sentence = type(value) is str and len(value.split()) >= _SENTENCE_WORDS
            own = is_sentence and not any(value in message.content for message in call.request.messages)
            written[field].append((value, own))
    free = (field for field, values in written.items() if 2 * len({text for text, own in values if own}) > len(values))
    return tuple(sorted(map(name_of, free)))


def _look_ups(lead: Choice, rests: Sequence[Rest], reader: SiteReader) -> tuple[str, ...]:
    names = {*reader.site.tool_uses, *(tool for rest in rests for tool in rest.tools)}
    if lead.field in (TOOL, _ACTION):
        names |= {option for option in lead.question.options if JOINER not in option}
    offered = {tool.name: tool for call in (*reader.calls, *reader.tool_calls) for tool in call.request.tools}
    about = {name: (tool.description, tool.read_only) for name, tool in offered.items()}
    return tuple(sorted(name for name in names if is_look_up(name, *about.get(name, ("", None)))))

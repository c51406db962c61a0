"""Learns how each site's replies are written, so that a router can write the like."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import polars as pl

from jc_pipeline.core.calls import ChatRequest, Message
from jc_pipeline.core.choice import Choice
from jc_pipeline.core.options import matcher
from jc_pipeline.core.replies.fields import LAST, TEXT_FIELDS, TOOL, Parts, child_path, parts_of
from jc_pipeline.core.replies.reading import Reading, offered_options, options_of_call, read_call
from jc_pipeline.router.forms import JSON, PLACEHOLDER, ReplyForm
from jc_pipeline.student.replies.schemas import enum_at
from jc_pipeline.study.current_cases import current_cases
from jc_pipeline.study.folder import Study
from jc_pipeline.traces.payloads import logged_calls

_CALLS_PER_OPTION = 12
_FEWEST_TASKS = 2  # what only one task shows may be its customer's
_FENCED = re.compile(r"(```[a-zA-Z]*\s*)?(?:\{.*}|\[.*])(\s*```)?", re.DOTALL)

Sighting = tuple[tuple[str, ...], Any]  # a place in the form, and what one reply has there


def learn_form(study: Study, site: Sequence[Choice]) -> ReplyForm:
    """`site` is every choice of the call. Each part of the form is the one that most tasks show."""
    cases = current_cases(study).filter(
        pl.col("choice_id").is_in([choice.id for choice in site]), ~pl.col("needs_rest")
    )
    calls = cases.select("choice_id", "reference", "task_id", "step_id").collect().sort(pl.col("step_id").hash())
    sample = calls.unique(["choice_id", "reference", "task_id"], keep="first", maintain_order=True)
    task_of = dict(sample.group_by("choice_id", "reference").head(_CALLS_PER_OPTION)["step_id", "task_id"].rows())
    tasks: defaultdict[tuple[str, ...], defaultdict[bytes, set[str]]] = defaultdict(lambda: defaultdict(set))
    for call in logged_calls(study, list(task_of)):
        for place, value in _sightings(site, call.request, call.reply) if call.reply else ():
            tasks[place][msgspec.json.encode(value)].add(task_of[call.step_id])
    form: dict[str, Any] = {}
    for (*path, last), seen in sorted(tasks.items()):
        value, showing = max(seen.items(), key=lambda pair: (len(pair[1]), pair[0]))
        if len(showing) >= _FEWEST_TASKS:
            holder = form
            for key in path:
                holder = holder.setdefault(key, {})
            holder[last] = msgspec.json.decode(value)
    return msgspec.convert(form, ReplyForm)


def _sightings(site: Sequence[Choice], request: ChatRequest, reply: Message) -> Iterator[Sighting]:
    parts, readings = parts_of(reply), read_call(site, reply, options_of_call(site, request)).readings
    chosen = {c.field: readings[c.id] for c in site if c.approved and c.id in readings and readings[c.id].known}
    schemas = {tool.name: tool.parameters for tool in request.tools}
    documents = [(f"argument:{call.name}", call.arguments or {}, schemas.get(call.name)) for call in reply.tool_calls]
    if any(field.startswith(JSON) for field in chosen) and (found := _FENCED.search(parts.text)):
        try:
            documents.append(
                (JSON, msgspec.json.decode(found[0].strip("`").removeprefix("json")), request.response_schema)
            )
        except msgspec.DecodeError:
            return
        yield ("layout",), (found[1] or "", JSON, found[2] or "")
    elif named := {field for field in chosen if field.startswith(("tag:", "line:"))}:
        yield ("layout",), _layout(parts, named)
    for root, document, schema in documents:
        values: dict[str, Any] = {}
        yield ("documents", root), _blanked(document, root, (), schema, dict.fromkeys(chosen), values)
        yield from ((("spellings", field, chosen[field].said), value) for field, value in values.items())
    for choice in site:
        if choice.field in chosen and not choice.field.startswith((TOOL, JSON, "argument:")):
            texts = [parts.text] if choice.field in TEXT_FIELDS else parts.values.get(choice.field, [])
            reading, options = chosen[choice.field], offered_options(choice, request)
            for text in texts[:1]:
                yield ("spellings", choice.field, reading.said), _unexplained(text, reading, options, choice.field)


def _blanked(
    value: Any, field: str, keys: tuple[str, ...], schema: Any, chosen: dict[str, None], values: dict[str, Any]
) -> Any:
    """With a placeholder for every value. Those of chosen fields are put in `values`."""
    if field in chosen:
        values[field] = value
        return None
    if isinstance(value, dict):
        return {
            key: _blanked(child, child_path(field, key), (*keys, key), schema, chosen, values)
            for key, child in value.items()
        }
    if isinstance(value, list):
        holds_choice = any(other.startswith(child_path(field, "")) for other in chosen)
        return [_blanked(item, field, keys, schema, chosen, values) for item in value[: int(holds_choice)]]
    if value is None or value == "":
        return value
    if isinstance(value, bool):
        return False
    return next(iter(enum_at(keys, schema)), PLACEHOLDER if isinstance(value, str) else 0)


def _layout(parts: Parts, chosen: set[str]) -> list[str]:
    """Tags or named lines. Anything written around them is dropped."""
    text, places = parts.text, []
    for field, values in parts.values.items():
        if field.startswith(("tag:", "line:")) and values:
            name = re.escape(field.partition(":")[2])
            pattern = rf"([<*#\[ -]*{name}[>*:#\] ]+\s*){re.escape(values[0])}(\s*</{name}>)?"
            if found := re.search(pattern, text, re.IGNORECASE):
                places.append((found.start(), found[1].lstrip(" "), field, found[2] or ""))
    pieces = [""]
    for number, (_start, before, field, after) in enumerate(sorted(places)):
        pieces[-1] += "\n" * bool(number) + before
        pieces += (field, after)
    return pieces if chosen <= set(pieces[1::2]) else []


def _unexplained(text: str, reading: Reading, options: tuple[str, ...], field: str) -> str:
    """The label as it was written, and the placeholder where its explanation was."""
    if not reading.more:
        return text
    if field == LAST and (found := matcher(options).last(text)):
        lead = re.search(r"(?:^|(?<=[\n.] )|(?<=\n))[\w *]{1,30}:\W*$|\W*$", found[1])
        return f"{PLACEHOLDER}\n{lead[0].lstrip('. ').lstrip() if lead else ''}{text[len(found[1]) :]}"
    if found := matcher(options).first(text, set_off=False):
        gap = re.match(r"\W*", found[1])
        return f"{text[: len(text) - len(found[1])]}{gap[0] if gap else ' '}{PLACEHOLDER}"
    return text  # tasks never share it, so it is not kept

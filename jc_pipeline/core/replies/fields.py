"""A reply, taken apart into fields. A field is named in one of these ways:

text, first, last      the whole text; a label and then an explanation; an explanation and then a label
tool                   the tool called
argument:TOOL.PATH     one of its arguments
json:PATH              a key of the JSON in the text; nested keys are joined by dots
tag:NAME, line:NAME    <NAME>value</NAME>, or DSPy's [[ ## NAME ## ]]; a line `NAME: value`
"""

import ast
import re
import warnings
from contextlib import suppress
from typing import Any

import msgspec

from jc_pipeline.core.calls import Message

TOOL, TEXT, FIRST, LAST = "tool", "text", "first", "last"
TEXT_FIELDS = (TEXT, FIRST, LAST)
FIELD_PATTERN = r"text|first|last|tool|json:.*|(argument|tag|line):.+"
MAX_DEPTH = 12

_THINKING = re.compile(r"\s*<(think|thinking|reasoning)>.*?</\1>", re.DOTALL)
_FENCE = re.compile(r"```[a-zA-Z]*|</?tool_call>")
_TAG = re.compile(r"<([A-Za-z][\w-]{0,40})>([^<]*)</\1>")
_ANY_TAG = re.compile(r"</?[\w-]+>")
_PROSE = re.compile(r"`|\b(?!and\b)[^\W\d_]{2}")
_NUMBERED_STEP = re.compile(r"^(thought|action|observation) \d+$")
_DSPY_FIELD = re.compile(r"\[\[ ## (\w+) ## ]](.*?)(?=\[\[ ## |\Z)", re.DOTALL)
_LINE = re.compile(
    r"^[ \t*#>-]{0,8}([^\W\d][\w-]{0,30}(?: [\w-]{1,20}){0,2})\**:\**[ \t]*\n?[ \t]*(\S.*)$", re.MULTILINE
)
_MAX_PYTHON_LITERAL = 4000


class Parts(msgspec.Struct):
    values: dict[str, list[Any]]  # by field; a list in the reply, or a repeated call, gives several
    text: str  # the whole text, without any thinking
    loose: str  # the text that is in none of `values`
    shapes: list[str] = []  # json, tag or line, as far as the text has them
    itemised: bool = False  # it holds a list of several objects, whose values belong to their items


def parts_of(reply: Message) -> Parts:
    text = reply.content
    if thinking := _THINKING.match(text):
        text = text[thinking.end() :]
    text = text.strip()
    parts = Parts({}, text, text)
    if reply.tool_calls:
        parts.values[TOOL] = [call.name for call in reply.tool_calls]
        for call in reply.tool_calls:
            if call.arguments:
                _flatten(parts, f"argument:{call.name}", call.arguments, 0)
    if "[[ ##" in text:
        _read_named(parts, "tag", _DSPY_FIELD)
    elif "{" in text or "[" in text:
        _read_json(parts)
    if "</" in parts.loose:
        _read_named(parts, "tag", _TAG)
    if ":" in parts.loose:
        _read_named(parts, "line", _LINE)
    return parts


def child_path(path: str, key: object) -> str:
    return f"{path}{key}" if path.endswith(":") else f"{path}.{key}"


def name_of(field: str) -> str:
    """A field without its kind: `next_speaker.answer`, `book.cabin`, `text`."""
    return field.partition(":")[2] or field.rstrip(":")


def _flatten(parts: Parts, path: str, value: Any, depth: int) -> None:
    if isinstance(value, dict) and depth < MAX_DEPTH:
        for key, child in value.items():
            _flatten(parts, child_path(path, key), child, depth + 1)
    elif isinstance(value, list) and depth < MAX_DEPTH:
        parts.itemised |= len(value) > 1 and isinstance(value[0], dict | list)
        parts.values.setdefault(path, [])
        for item in value:
            _flatten(parts, path, item, depth + 1)
    else:
        parts.values.setdefault(path, []).extend(() if value is None or value == "" else (value,))


def _read_json(parts: Parts) -> None:
    text = parts.text
    unfenced = _FENCE.sub("", text).strip()
    spans = [(text.find("{"), text.rfind("}") + 1), (text.rfind("{"), text.rfind("}") + 1)]
    if unfenced.startswith("[") and unfenced.endswith("]") and not unfenced.startswith("[["):
        spans.insert(0, (text.find("["), text.rfind("]") + 1))
    for start, end in dict.fromkeys(spans):
        document = _decoded(text[start:end]) if 0 <= start < end else None
        if isinstance(document, dict | list):
            _flatten(parts, "json:", document, 0)
            parts.loose = _FENCE.sub("", text[:start] + text[end:]).strip()
            parts.shapes.append("json")
            return


def _decoded(text: str) -> Any:
    with suppress(msgspec.DecodeError, RecursionError):
        return msgspec.json.decode(text)
    if len(text) > _MAX_PYTHON_LITERAL or "'" not in text[:20]:
        return None
    # Frameworks log parsed replies as Python literals.
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return msgspec.json.decode(msgspec.json.encode(ast.literal_eval(text)))
    return None


def _read_named(parts: Parts, kind: str, pattern: re.Pattern[str]) -> None:
    found = list(pattern.finditer(parts.loose))
    for name, value in (match.groups() for match in (_meant(found) if pattern is _TAG else found)):
        name = _NUMBERED_STEP.sub(r"\1", name.lower())
        parts.values.setdefault(f"{kind}:{name}", []).extend(filter(None, [value.strip()]))
    if found:
        parts.loose = _FENCE.sub("", pattern.sub("", parts.loose)).strip()
        if kind == "tag":
            parts.loose = _ANY_TAG.sub("", parts.loose).strip()
        parts.shapes.append(kind)


def _meant(tags: list[re.Match[str]]) -> list[re.Match[str]]:
    """A model may quote a tag as it reasons. Of those with one name, any that open a line count, or else the last."""
    by_name: dict[str, list[tuple[re.Match[str], bool, bool]]] = {}
    end, opens_line, since_prose = 0, True, set[str]()
    for tag in tags:
        gap, end = _ANY_TAG.sub("", tag.string[end : tag.start()]), tag.end()
        if _PROSE.search(gap):
            since_prose.clear()
        opens_line = (opens_line or "\n" in gap) and not _PROSE.search(gap.rpartition("\n")[2])
        by_name.setdefault(tag[1], []).append((tag, opens_line, tag[1] not in since_prose))
        since_prose.add(tag[1])
    meant = []
    for same in by_name.values():
        last_run = max(place for place, (_tag, _opens, starts_run) in enumerate(same) if starts_run)
        meant += [tag for tag, opens, _starts in same if opens] or [tag for tag, _opens, _starts in same[last_run:]]
    return meant

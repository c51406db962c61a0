"""Closed sets that a request declares: its tools, and the enums, booleans and short ranges of its schemas."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from jc_pipeline.core.calls import ChatRequest
from jc_pipeline.core.options import REPLY, label_of
from jc_pipeline.core.questions import NOUL_OPTIONS
from jc_pipeline.core.replies.fields import MAX_DEPTH, TOOL, child_path

MAX_LEVELS = 11
_MAX_NODES = 2000


class Declared(NamedTuple):
    options: tuple[str, ...]  # empty where the schema leaves the value open
    about: str = ""
    ordered: bool = False


def declared_fields(request: ChatRequest) -> dict[str, Declared]:
    """Every field of the reply that the request says something about."""
    fields = {TOOL: Declared(tool_options(request))} if request.tools else {}
    schemas = [(f"argument:{tool.name}", tool.parameters) for tool in request.tools]
    for root, schema in (*schemas, ("json:", request.response_schema)):
        for path, found in _leaves(root, schema):
            known = fields.get(path)
            if known is not None:  # the branches of a union
                merged = (*known.options, *found.options) if known.options and found.options else ()
                found = Declared(tuple(dict.fromkeys(merged)), known.about or found.about, found.ordered)
            fields[path] = found
    return fields


def tool_options(request: ChatRequest) -> tuple[str, ...]:
    names = tuple(dict.fromkeys(tool.name for tool in request.tools))
    if request.tool_choice == "required":
        return names
    if request.tool_choice == "none":
        return (REPLY,)
    if request.tool_choice in names:
        return (request.tool_choice,)
    return names if REPLY in names else (*names, REPLY)


def offer_of(request: ChatRequest) -> tuple[str, ...]:
    """What a request offers besides its text, in a form that does not depend on how it was logged."""
    enums = (option for _path, found in _leaves("json:", request.response_schema) for option in found.options)
    return tuple(sorted({*(tool.name for tool in request.tools), *enums}))


def _leaves(root: str, schema: dict[str, Any] | None) -> Iterator[tuple[str, Declared]]:
    pending: list[tuple[str, Any, str, int]] = [(root, schema, "", 0)] if schema else []
    for path, node, about, depth in pending:
        # References can loop, or fan out without end.
        if not isinstance(node, dict) or depth > MAX_DEPTH or len(pending) > _MAX_NODES:
            continue
        about = str(node.get("description") or about)
        if children := _children(path, node, schema):
            pending += [(inner, child, "" if "properties" in node else about, depth + 1) for inner, child in children]
        elif node.get("type") != "null":
            yield path, _leaf(node, about)


def _children(path: str, node: dict[str, Any], schema: Any) -> list[tuple[str, Any]]:
    if isinstance(reference := node.get("$ref"), str):
        for key in reference.split("/")[1:]:
            schema = schema.get(key) if isinstance(schema, dict) else None
        return [(path, schema)]
    if isinstance(properties := node.get("properties"), dict):
        return [(child_path(path, key), child) for key, child in properties.items()]
    if isinstance(items := node.get("items"), dict):
        return [(path, items)]
    unions = (node.get(key) for key in ("anyOf", "oneOf", "allOf"))
    return [(path, branch) for union in unions if isinstance(union, list) for branch in union]


def _leaf(node: dict[str, Any], about: str) -> Declared:
    values = [node["const"]] if "const" in node else node.get("enum")
    if isinstance(values, list):
        values = [value for value in values if value is not None]
        ordered = all(type(value) in (int, float) for value in values)
        return Declared(tuple(dict.fromkeys(map(label_of, sorted(values) if ordered else values))), about, ordered)
    kinds = str(node.get("type")).lower()  # one name or a list; Gemini writes them in capitals
    if "boolean" in kinds:
        return Declared(NOUL_OPTIONS, about)
    low, high = node.get("minimum"), node.get("maximum")
    if "integer" in kinds and isinstance(low, int | float) and isinstance(high, int | float):
        levels = range(int(low), int(high) + 1) if 0 < high - low < MAX_LEVELS else ()
        return Declared(tuple(map(str, levels)), about, ordered=True)
    return Declared((), about)

"""Checks arguments against a JSON Schema. A keyword that is not understood makes them invalid."""

import operator
import re
from collections.abc import Callable
from typing import Any

from jc_pipeline.core.agreement import value_key
from jc_pipeline.student.replies.turns import Path

_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}
_UNCHECKED = frozenset(
    """
    not if contains prefixItems patternProperties propertyNames dependencies dependentRequired dependentSchemas
    unevaluatedItems unevaluatedProperties $dynamicRef
    """.split()  # noqa: SIM905
)
_NUMBER = (int, float)
_LIMITS: dict[str, tuple[tuple[type, ...], Callable[[Any, Any], Any]]] = {
    "minimum": (_NUMBER, operator.ge),
    "maximum": (_NUMBER, operator.le),
    "exclusiveMinimum": (_NUMBER, operator.gt),
    "exclusiveMaximum": (_NUMBER, operator.lt),
    "multipleOf": (_NUMBER, lambda value, step: value % step == 0),
    "pattern": ((str,), lambda text, pattern: re.search(pattern, text)),
    "uniqueItems": ((list,), lambda items, unique: not unique or len(set(map(value_key, items))) == len(items)),
    "required": ((dict,), lambda fields, names: all(name in fields for name in names)),
}
for _word, _kind in (("Length", str), ("Items", list), ("Properties", dict)):
    _LIMITS["min" + _word] = ((_kind,), lambda value, size: len(value) >= size)
    _LIMITS["max" + _word] = ((_kind,), lambda value, size: len(value) <= size)
_MALFORMED = (AttributeError, LookupError, TypeError, ArithmeticError, RecursionError, re.error)


def is_valid(value: Any, schema: dict[str, Any] | None) -> bool:
    try:
        return schema is None or _fits(value, schema, schema)
    except _MALFORMED:
        return False


def enum_at(path: Path, root: dict[str, Any] | None) -> list[Any]:
    """The values that the schema lists for an argument, if it does."""
    if not root:
        return []
    try:
        schemas = _branches(root, root)
        for key in path:
            inner = [schema["properties"][key] for schema in schemas if key in schema.get("properties", ())]
            schemas = [branch for schema in inner for branch in _branches(schema, root)]
        lists = [[True, False] if schema.get("type") == "boolean" else schema.get("enum") for schema in schemas]
        nulls = [None for schema in schemas if schema.get("type") == "null"]
        is_closed = any(lists) and sum(map(bool, lists)) + len(nulls) == len(schemas)
        return [*(value for values in lists for value in values or ()), *nulls] if is_closed else []
    except _MALFORMED:
        return []


def _branches(schema: Any, root: Any) -> list[Any]:
    if "$ref" in schema:
        return _branches(_target(schema["$ref"], root), root)
    parts = schema.get("anyOf") or schema.get("oneOf")
    return [branch for part in parts for branch in _branches(part, root)] if parts else [schema]


def _target(reference: str, root: Any) -> Any:
    for key in reference.removeprefix("#").split("/")[reference.startswith("#") :]:
        root = root[key]
    return root


def _fits(value: Any, schema: Any, root: Any) -> bool:
    if type(schema) is bool:
        return schema
    kind, kinds = _TYPES.get(type(value), "null"), schema.get("type")
    kinds = [kinds] if type(kinds) is str else kinds
    inner = []
    if type(value) is dict:
        others = schema.get("additionalProperties", True)
        inner = [(item, schema.get("properties", {}).get(key, others)) for key, item in value.items()]
    elif type(value) is list:
        inner = [(item, schema.get("items", True)) for item in value]
    inner += [(value, part) for part in schema.get("allOf", ())]
    inner += [(value, _target(schema["$ref"], root))] if "$ref" in schema else []
    return (
        _UNCHECKED.isdisjoint(schema)
        and (not kinds or kind in kinds or (kind == "integer" and "number" in kinds))
        and value_key(value) in map(value_key, schema.get("enum", [value]))
        and value_key(value) == value_key(schema.get("const", value))
        and all(test(value, schema[key]) for key, (on, test) in _LIMITS.items() if key in schema and type(value) in on)
        and all(_fits(item, part, root) for item, part in inner)
        and any(_fits(value, part, root) for part in schema.get("anyOf", [True]))
        and sum(_fits(value, part, root) for part in schema.get("oneOf", [True])) == 1
    )

"""JSON Pointers (RFC 6901), which name the fields of an entry."""

import re
from collections.abc import Collection
from functools import lru_cache
from typing import Any

from jc_pipeline.core.errors import InputError

MISSING: Any = object()

_INDEX = re.compile(r"0|[1-9][0-9]{0,17}")


def pointer_to(key: str) -> str:
    return "/" + key.replace("~", "~0").replace("/", "~1")


def as_pointer(name: str) -> str:
    """A pointer as it is, or the pointer to a column of that name."""
    pointer = name if not name or name.startswith("/") else pointer_to(name)
    if re.search(r"~(?![01])", pointer):
        raise InputError(f"{name!r} is not a JSON Pointer. Within a key, write ~ as ~0 and / as ~1.")
    return pointer


def matching_column(columns: Collection[str], name: str) -> str | None:
    """The column of that name, or else the only one that differs from it just in letter case."""
    if name in columns:
        return name
    wanted = name.casefold()
    found = [column for column in columns if str(column).casefold() == wanted]
    return found[0] if len(found) == 1 else None


@lru_cache(4096)
def keys_of(pointer: str) -> tuple[str, ...]:
    return tuple(part.replace("~1", "/").replace("~0", "~") for part in pointer.split("/")[1:])


def value_at(data: Any, pointer: str) -> Any:
    """The value that a pointer selects, or MISSING."""
    for key in keys_of(pointer):
        if isinstance(data, dict):
            data = data.get(key, MISSING)
        elif isinstance(data, list) and _INDEX.fullmatch(key) and int(key) < len(data):
            data = data[int(key)]
        else:
            return MISSING
    return data

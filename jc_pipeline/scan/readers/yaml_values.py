"""YAML values as written. A usual loader would turn 007 into 7, 1.10 into 1.1 and Norway's NO into false."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import YAMLError

from jc_pipeline.core.errors import InputError
from jc_pipeline.scan.entries import MAX_DEPTH, TOO_DEEP, Unreadable, number_as_written
from jc_pipeline.scan.readers.documents import repeated_key

MAX_EXPANSION = 100  # how many times its own size aliases may make a file

_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}


def documents(path: Path, text: str) -> Iterator[tuple[int, Any]]:
    """Each document that is not empty, with its place in the file.

    The library's C parser is eight times quicker, but refuses some valid YAML, such as {at: 12:30}.
    """
    done = 0
    with suppress(YAMLError):
        for done, document in _parsed(path, text, pure=False):
            yield done, document
        return
    try:
        yield from ((place, document) for place, document in _parsed(path, text, pure=True) if place > done)
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        cause = getattr(error, "problem", None) or "a control character"
        raise InputError.at(path, mark and mark.line + 1, f"not valid YAML ({cause}). Correct it.") from None


def _parsed(path: Path, text: str, pure: bool) -> Iterator[tuple[int, Any]]:
    builder = _Builder(path, YAML(typ="safe", pure=pure).parse(text))
    starts = (event for event in builder.events if isinstance(event, events.DocumentStartEvent))
    for place, _start in enumerate(starts, 1):
        if (document := builder.value(next(builder.events), 0)) is not None:
            yield place, document


class _Builder:
    def __init__(self, path: Path, parsed: Iterator[Any]) -> None:
        self.path = path
        self.events = parsed
        self.anchors: dict[str, tuple[Any, int]] = {}
        self.size = 0  # in characters, with aliases expanded

    def value(self, event: Any, depth: int) -> Any:
        if isinstance(event, events.AliasEvent):
            return self._aliased(event)
        if depth > MAX_DEPTH:
            raise InputError.at(self.path, event.start_mark.line + 1, TOO_DEEP)
        before = self.size
        self.size += 1
        found: Any
        if isinstance(event, events.ScalarEvent):
            found = text = event.value
            self.size += len(text)
            if event.implicit[0]:
                found = _WORDS[text] if text in _WORDS else number_as_written(text)
        elif isinstance(event, events.SequenceStartEvent):
            found = [self.value(item, depth + 1) for item in self._children()]
        else:
            found = self._mapping(depth + 1)
        if event.anchor:
            self.anchors[event.anchor] = found, self.size - before
        return found

    def _children(self) -> Iterator[Any]:
        while not isinstance(event := next(self.events), events.CollectionEndEvent):
            yield event

    def _mapping(self, depth: int) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for event in self._children():
            key = self.value(event, depth)
            key = event.value if isinstance(event, events.ScalarEvent) else key
            value = self.value(next(self.events), depth)
            parents = value if isinstance(value, list) else [value]
            if key == "<<" and all(isinstance(parent, dict) for parent in parents):
                merged |= {name: item for parent in reversed(parents) for name, item in parent.items()}
            elif isinstance(key, str):
                own[key] = repeated_key(key) if key in own else value
            else:
                own[""] = Unreadable("a key is a list or a mapping. Make it text.")
        return merged | own

    def _aliased(self, event: Any) -> Any:
        line = event.start_mark.line + 1
        if event.anchor not in self.anchors:
            raise InputError.at(self.path, line, f"*{event.anchor} refers to no finished anchor. Define it above.")
        found, size = self.anchors[event.anchor]
        self.size += size
        if self.size > MAX_EXPANSION * (event.end_mark.index + 10_000):
            cause = f"aliases expand the file more than {MAX_EXPANSION} times. Write the values out."
            raise InputError.at(self.path, line, cause)
        return found

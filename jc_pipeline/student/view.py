"""The part of a state that the student looks at: a few texts, and marks for its structure."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import msgspec

from jc_pipeline.core.questions import State
from jc_pipeline.core.templates import without_dates

LAST_TURNS = 3
_MAIN_CHARACTERS = 3000
_SIDE_CHARACTERS = 1000
_MAX_LEAVES = 200
_MAX_DEPTH = 8
_MAX_MARK = 40
_WRITTEN_CALL = re.compile(r"^([\w.-]+)\(\{", re.MULTILINE)  # how a logged conversation shows a tool call


@dataclass
class View:
    main: str = ""  # read closely, by characters as well as by words
    sides: dict[str, str] = field(default_factory=dict)  # read by words, each apart from the others
    marks: list[str] = field(default_factory=list)
    gist: str = ""  # what the sentence encoder reads


def view_of(state: State) -> View:
    state = without_dates(state)
    if state is None or isinstance(state, str):
        text = _clipped(state or "", _MAIN_CHARACTERS)
        return View(text, gist=text)
    return _conversation_view(state) if _is_conversation(state) else _record_view(state)


def _clipped(text: str, limit: int) -> str:
    """Both ends of a long text: a prompt opens with its subject and closes with its latest news."""
    return text if len(text) <= limit else f"{text[: limit // 2]} {text[-limit // 2 :]}"


def _is_conversation(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(turn, dict) and "role" in turn for turn in value)


def _conversation_view(turns: list[dict[str, Any]]) -> View:
    latest = turns[-LAST_TURNS:][::-1]
    view = View(_clipped(_text_of(latest[0]), _MAIN_CHARACTERS))
    for age, turn in enumerate(latest[1:], 1):
        view.sides[f"turn {age}"] = _clipped(_text_of(turn), _SIDE_CHARACTERS)
    request = next((turn for turn in reversed(turns) if turn["role"] == "user"), latest[0])
    view.gist = view.sides["request"] = _clipped(_text_of(request), _SIDE_CHARACTERS)
    kinds = [_kind_of(turn) for turn in latest]
    view.marks = [
        *(f"turn {age}: {kind}" for age, kind in enumerate(kinds)),
        f"turns: {kinds}",
        f"length: {len(turns).bit_length()}",
        f"failed: {'error' in view.main[:_MAX_MARK].lower()}",
        *sorted({f"used: {name}" for turn in turns for name in _tools_in(turn)}),
    ]
    return view


def _text_of(turn: dict[str, Any]) -> str:
    parts = (turn.get("content"), turn.get("tool_calls"))
    return " ".join(
        part if isinstance(part, str) else msgspec.json.encode(part, order="sorted").decode() for part in parts if part
    )


def _kind_of(turn: dict[str, Any]) -> str:
    return " ".join([str(turn["role"]), *_tools_in(turn)])


def _tools_in(turn: dict[str, Any]) -> list[str]:
    calls = turn.get("tool_calls")
    named = [turn, *calls] if isinstance(calls, list) else [turn]
    names = [str(item["name"]) for item in named if isinstance(item, dict) and item.get("name")]
    if turn["role"] == "assistant" and isinstance(text := turn.get("content"), str) and "({" in text:
        names += _WRITTEN_CALL.findall(text)
    return names


def _record_view(record: Any) -> View:
    view = View()
    texts: dict[str, list[str]] = {}
    for path, value in islice(_leaves(record, "", view.marks), _MAX_LEAVES):
        if isinstance(value, str):
            texts.setdefault(path, []).append(_clipped(value, _MAIN_CHARACTERS))
        if len(shown := str(value)) <= _MAX_MARK:
            view.marks.append(f"{path}={shown}")
        if isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e300:
            size = math.copysign(math.log2(1 + abs(value)), value)
            view.marks += [f"{path}~{step}:{math.floor(size * step)}" for step in (0.25, 1, 4)]
    joined = {path: " ".join(values) for path, values in texts.items()}
    view.main = view.gist = _clipped("\n".join(joined.values()), _MAIN_CHARACTERS)
    if len(joined) > 1:
        share = max(_MAIN_CHARACTERS // len(joined), _MAX_MARK)
        view.sides = {path: _clipped(text, share) for path, text in joined.items()}
    return view


def _leaves(value: Any, path: str, marks: list[str], depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Scalars by path, whatever the order of keys. The shapes of the lists on the way go into `marks`."""
    if depth > _MAX_DEPTH:
        return
    if _is_conversation(value):
        inner = _conversation_view(value)
        marks += [f"{path} {mark}" for mark in inner.marks]
        yield path, inner.main
        yield from ((f"{path} {name}", text) for name, text in inner.sides.items())
    elif isinstance(value, dict):
        for key in sorted(value, key=str):
            yield from _leaves(value[key], f"{path}/{key}", marks, depth + 1)
    elif isinstance(value, list | tuple):
        marks.append(f"{path} length: {len(value).bit_length()}")
        for item in value[-_MAX_LEAVES // 10 :]:
            yield from _leaves(item, path, marks, depth + 1)
    else:
        yield path, value

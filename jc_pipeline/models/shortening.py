"""Making a state shorter, with a mark where something was left out."""

from typing import Any

from jc_pipeline.core.questions import State
from jc_pipeline.models.wire.validation import as_text, member

GAP = "[left out]"


def shortened(state: State, characters: int) -> State:
    """About so many characters: a conversation's latest turns, both ends of a text, every key of a record."""
    if len(as_text(state)) <= characters:
        return state
    if isinstance(state, str):
        kept = max(0, characters - len(GAP))
        return state[: kept // 4] + GAP + state[len(state) - (kept - kept // 4) :]
    if isinstance(state, list):
        return _latest(state, characters)
    if isinstance(state, dict):
        return _evened(state, characters)
    return state


def _latest(turns: list[Any], characters: int) -> list[Any]:
    gap = {"role": "user", "content": GAP} if member(turns, -1, "role") else GAP
    room = characters - len(as_text(gap)) - 3
    kept: list[Any] = []
    for turn in reversed(turns):
        size = len(as_text(turn)) + 3
        if size > room:
            if not kept:
                kept.append(shortened(turn, room))
            break
        kept.append(turn)
        room -= size
    return [gap, *reversed(kept)] if len(kept) < len(turns) else kept[::-1]


def _evened(record: dict[str, Any], characters: int) -> dict[str, Any]:
    """Short values stay whole, and the long ones share what is left."""
    room = characters - sum(len(str(key)) + 6 for key in record)
    result = dict(record)
    by_size = sorted(record, key=lambda key: len(as_text(record[key])))
    for done, key in enumerate(by_size):
        result[key] = shortened(record[key], max(room // (len(record) - done), 2 * len(GAP)))
        room -= len(as_text(result[key]))
    return result

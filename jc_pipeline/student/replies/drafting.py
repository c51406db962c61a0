"""Drafts the few likeliest replies to a request, each with the signals that its confidence is learnt from."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec
import numpy as np

from jc_pipeline.core.agreement import JSON, TEXT, call_key
from jc_pipeline.core.calls import ChatRequest, Message, ToolCall
from jc_pipeline.core.dialects.values import as_text
from jc_pipeline.core.digest import digest
from jc_pipeline.student.replies.context import context_of
from jc_pipeline.student.replies.schemas import enum_at, is_valid
from jc_pipeline.student.replies.scorers import Floats, Linear, sigmoid
from jc_pipeline.student.replies.slots import ELSEWHERE, LEFT_OUT, Option, Slot, features_of, options_for
from jc_pipeline.student.replies.turns import View

MOST_TOOLS, MOST_CALLS, LEAST_CHANCE = 3, 12, 0.04
PREFERENCE = 0.15  # how much confidence is given up for a reply that leaves the main model nothing to add
NOT_ALLOWED = "the main model would probably write, and that tool's arguments are not the student's to fill"
NOT_FOUND = "the reply needs words or values that the student cannot find"


class Action(msgspec.Struct):
    """A tool, or one of the two kinds of reply that call none."""

    name: str
    style: str  # how it is written: "call", "inline" (Action: name[...]), "below" (Action Input: ...) or "body"
    slots: list[Slot] | None  # None for a write whose arguments are not allowed


class Repertoire(msgspec.Struct):
    actions: list[Action]
    look_ups: list[str]
    writes_allowed: list[str]
    fixed_lines: list[int]
    common_marks: list[int]  # a request without these is given no remembered value
    floors: dict[str, float] | None = None  # the least confidence for each tool. One that is left out is never called


class Draft(NamedTuple):
    reply: Message
    signals: list[float]
    preference: float


class _Filled(NamedTuple):
    call: ToolCall
    chosen: list[Option]
    chances: list[tuple[float, float, float]]  # of each value: the very next, agreeing, and that none would


def schema_of(name: str, request: ChatRequest) -> dict[str, Any] | None:
    if name == JSON:
        return request.response_schema
    return next((tool.parameters for tool in request.tools if tool.name == name), None)


def is_offered(action: Action, request: ChatRequest) -> bool:
    choice = request.tool_choice or "auto"
    if action.style != "call":
        return choice in ("auto", "none") and (request.response_schema is None or action.name == JSON)
    is_listed = not request.tools or any(tool.name == action.name for tool in request.tools)
    return is_listed and choice in ("auto", "required", action.name)


@dataclass
class Drafter:
    repertoire: Repertoire
    tools: Linear  # for each action: whether it agrees, then whether it is next; last, whether several calls are
    values: Linear  # whether a value is the next, and whether it agrees

    def drafts(self, view: View) -> tuple[list[Draft], str]:
        """Also gives the reason, should there be none."""
        actions, marks = self.repertoire.actions, self.repertoire.common_marks
        view.is_stranger = bool(marks) and not view.marks.issuperset(marks)
        features, weights = context_of(view)
        chances = sigmoid(weights @ self.tools.rows(features))
        agreeing, following, several = chances[: len(actions)], chances[len(actions) : -1], float(chances[-1])
        ranked = [int(at) for at in np.argsort(-agreeing, kind="stable") if is_offered(actions[at], view.request)]
        drafts, together = [], []
        for at in ranked[:MOST_TOOLS]:
            if agreeing[at] < LEAST_CHANCE or not (filled := list(self._fill(actions[at], view))):
                continue
            drafts.append(self._draft(view, [at], filled[:1], chances))
            if following[at] > 0.5 and actions[at].style == "call":
                together.append((at, filled))
            if len(filled) > 1 and several > 0.1 and actions[at].style == "call":
                drafts.append(self._draft(view, [at], filled, chances))
        if len(together) > 1 and several > 0.3:
            calls = [one for _, filled in sorted(together, key=lambda pair: pair[0]) for one in filled]
            drafts.append(self._draft(view, [at for at, _ in together], calls, chances))
        return drafts, NOT_ALLOWED if ranked and actions[ranked[0]].slots is None else NOT_FOUND

    def _fill(self, action: Action, view: View) -> Iterator[_Filled]:
        """The likeliest call, then one for each other value of its first argument that would probably agree."""
        if action.slots is None:
            return
        schema = schema_of(action.name, view.request)
        starts = self._ranked(action.slots[0], view, schema, []) if action.slots else []
        others = [start for start in starts[1:MOST_CALLS] if start[1][1] > 0.5 and start[0].value is not LEFT_OUT]
        for picks in [starts[:1], *([start] for start in others)]:
            for slot in action.slots[len(picks) :]:
                if not (ranked := self._ranked(slot, view, schema, [option for option, _ in picks])):
                    return
                picks.append(ranked[0])
            call = ToolCall(action.name, _arguments(action.slots, [option for option, _ in picks]))
            if not is_valid(call.arguments, schema) or (action.name == JSON and self._hides_write(call.arguments)):
                return
            yield _Filled(call, [option for option, _ in picks], [chance for _, chance in picks])

    def _hides_write(self, body: Any) -> bool:
        """Some agents have their tool calls written as JSON text."""
        if type(body) is not dict:
            return False
        free = [*self.repertoire.look_ups, *self.repertoire.writes_allowed]
        names = [body[key] for key in NAME_KEYS if type(body.get(key)) is str]
        is_call = any(map(body.get, ARGUMENT_KEYS)) and any(name not in free for name in names)
        return is_call or any(map(self._hides_write, body.values()))

    def _ranked(
        self, slot: Slot, view: View, schema: dict[str, Any] | None, chosen: list[Option]
    ) -> list[tuple[Option, tuple[float, float, float]]]:
        options = list(options_for(slot, view, enum_at(slot.path, schema), chosen).values())
        rows = features_of(slot, view, options, chosen)
        starts = np.cumsum([0, *map(len, rows[:-1])])
        scores = np.add.reduceat(self.values.rows(np.concatenate(rows)), starts)
        following = np.exp(scores[:, 0] - scores[:, 0].max())
        following /= following.sum()
        agreeing = sigmoid(scores[:, 1])
        return [
            (options[at], (float(following[at]), float(agreeing[at]), float(following[0])))
            for at in np.argsort(-following - agreeing, kind="stable")[: MOST_CALLS + 1]
            if options[at].value is not ELSEWHERE
        ]

    def _draft(self, view: View, places: list[int], filled: list[_Filled], chances: Floats) -> Draft:
        actions, look_ups = self.repertoire.actions, self.repertoire.look_ups
        action, count, several = actions[places[0]], len(actions), float(chances[-1])
        agreeing, following = float(chances[places].min()), float(chances[count:][places].min())
        rival = max((float(chances[count + at]) for at in range(count) if at not in places), default=0)
        each = np.array([np.prod([(1, 1, 0), *one.chances], axis=0) for one in filled])
        next_value, sure_value = float(each[:, 0].sum()), float(each[:, 1].min())
        keys = {call_key(one.call) for one in filled}
        options = [option for one in filled for option in one.chosen]
        signals = [
            _odds(agreeing * max(min(next_value, 1), sure_value)),
            *map(_odds, (agreeing, following, rival, next_value, sure_value, agreeing * sure_value, several)),
            _odds(max((chance[2] for one in filled for chance in one.chances), default=0)),
            _odds(sum(float(chances[at]) for at in range(count) if actions[at].name in look_ups)),
            len(filled) > 1,
            len(filled[0].chosen) > 1,
            action.name in look_ups,
            view.turns[-1].origin == "user",
            view.turns[-1].origin == f"result {action.name}",
            any(turn.key in keys for turn in view.calls),
            any(turn.key in keys for turn in view.since_write(look_ups)),
            min(len(view.asked), 8) / 4,
            min(len(view.calls), 16) / 8,
            min((option.fit for option in options), default=0),
            *(bool(options) and all(trait in option.traits for option in options) for trait in _TELLING),
            *(at in places for at in range(count)),
        ]
        calls = [one.call for one in filled]
        preference = (following * min(next_value, 1) + several * (len(calls) > 1)) * PREFERENCE
        return Draft(_message(calls, action.style, view), signals, preference)


NAME_KEYS = ("action", "tool", "tool_name", "function", "command", "name")
ARGUMENT_KEYS = ("action_input", "tool_input", "input", "arguments", "args", "parameters", "params")
_TELLING = ("just now", "alone", "said 2", "just said 2", "new", "fixed", "usual shape")


def _odds(chance: float) -> float:
    chance = min(max(chance, 1e-3), 1 - 1e-3)
    return float(np.log(chance / (1 - chance))) / 3


def _arguments(slots: list[Slot], chosen: list[Option]) -> Any:
    arguments: dict[str, Any] = {}
    for slot, option in zip(slots, chosen, strict=True):
        if option.value is not LEFT_OUT:
            if not slot.path:
                return option.value
            within = arguments
            for key in slot.path[:-1]:
                within = within.setdefault(key, {})
            within[slot.path[-1]] = option.value
    return arguments


def _message(calls: list[ToolCall], style: str, view: View) -> Message:
    if style == "call":
        place = len(view.request.messages), view.turns[-1].text
        calls = [ToolCall(call.name, call.arguments, f"call_{digest(place, call)[:24]}") for call in calls]
        return Message("assistant", tool_calls=calls)
    name, text = calls[0].name, as_text(calls[0].arguments)
    text = "" if text == "{}" and name != JSON and (style == "inline" or name == TEXT) else text
    forms = {"inline": f"Action: {name}[{text}]", "below": f"Action: {name}\nAction Input: {text}"}
    return Message("assistant", forms.get(style, text))

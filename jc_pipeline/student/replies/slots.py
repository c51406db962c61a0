"""The values that could fill one argument, each with its features."""

import re
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np

from jc_pipeline.core.agreement import value_key
from jc_pipeline.core.dialects.values import as_text
from jc_pipeline.student.replies.context import Hashes, crossed, facts_of, hashed, plain, words_of
from jc_pipeline.student.replies.turns import Path, View, quotations, stem
from jc_pipeline.student.replies.values import TOKEN, Found, formed, shape

MOST_TURNS, MOST_FINDS, MOST_OPTIONS = 6, 60, 200
LEFT_OUT, ELSEWHERE = object(), object()  # no such argument; a value that the student cannot find


class Source(msgspec.Struct, frozen=True, order=True, array_like=True):
    """Where an argument's values have been found, and how they were rewritten."""

    origin: str
    family: str
    kind: str
    form: str
    count: str = ""  # for a list: "one" value in it, or "all" that a turn has
    prefix: str = ""
    suffix: str = ""

    def written(self, value: Any) -> Any:
        value = formed(self.form, value)
        return f"{self.prefix}{value}{self.suffix}" if value is not None and (self.prefix or self.suffix) else value


class Slot(msgspec.Struct):
    tool: str
    path: Path
    sources: list[Source]
    constants: list[Any]
    listed: tuple[tuple[int, int], ...]  # values from the instructions, kept only as lengths and hashes
    shapes: list[str]  # of the values that it usually has
    optional: bool


@dataclass(slots=True)
class Option:
    value: Any
    traits: list[str] = field(default_factory=list)  # mean the same in any argument
    details: list[str] = field(default_factory=list)
    label: str = ""  # for a value that is on offer whatever the conversation holds
    found: Found | None = None
    fit: float = 0  # how much of the object around it the user has named


def options_for(slot: Slot, view: View, enum: list[Any], chosen: list[Option]) -> dict[Hashable, Option]:
    """`chosen` are the values of the call's earlier arguments."""
    options: dict[Hashable, Option] = {ELSEWHERE: Option(ELSEWHERE, ["elsewhere"], label="elsewhere")}
    if slot.optional:
        options[LEFT_OUT] = Option(LEFT_OUT, ["left out"], label="left out")
    for value in enum or [*([] if view.is_stranger else slot.constants), *quotations(view.instructions, slot.listed)]:
        options[value_key(value)] = Option(value, ["fixed"], [f"is {value}"], f"is {value}")
    for source in slot.sources:
        if view.is_stranger and (source.prefix or source.suffix):
            continue
        for value, found, traits in _offers(slot, source, view):
            key = value_key(value)
            if key not in options and not enum and len(options) < MOST_OPTIONS:
                options[key] = Option(value)
            if option := options.get(key):
                name = "/".join((source.origin, source.kind, source.form, source.count, source.prefix, source.suffix))
                option.details += [name, *(f"{name} {trait}" for trait in traits)]
                option.traits += traits
                _describe_place(option, found, view, chosen)
    best = max(option.fit for option in options.values())
    for key, option in options.items():
        if key is not ELSEWHERE and key is not LEFT_OUT:
            option.traits += _traits(slot, view, option.value, chosen)
            if best:
                option.traits.append(f"fit {round(option.fit * 2)} {option.fit == best}")
    # That nothing fits depends on what there is to choose from.
    on_offer = sorted({trait for option in options.values() for trait in option.traits if "unused" in trait})
    for key in (ELSEWHERE, LEFT_OUT) if slot.optional else (ELSEWHERE,):
        name = options[key].traits[0]
        options[key].details += [f"{name} {note}" for note in (*on_offer, f"fit {round(best * 2)}")]
    return options


def _offers(slot: Slot, source: Source, view: View) -> Iterator[tuple[Any, Found, list[str]]]:
    age = 0
    for turn in reversed(view.by_origin.get(source.origin, ())[-4 * MOST_TURNS :]):
        finds = turn.finds(source.family).get(source.kind, [])[:MOST_FINDS]
        offered = [(value, found) for found in finds if (value := source.written(found.value)) is not None]
        if not offered:
            continue
        when = "just now" if turn is view.turns[-1] else f"age {min(age, 2)}"
        if source.count == "all":
            yield list(dict.fromkeys(value for value, _ in offered)), offered[0][1], [when]
        else:
            unused = 0
            for place, (value, found) in enumerate(offered):
                traits = [when, f"place {min(place, 3)}" if len(offered) > 1 else "alone"]
                if place and place == len(offered) - 1:
                    traits.append("last")
                if (slot.tool, slot.path) not in view.used.get(value, ()):
                    traits.append(f"unused {min(unused, 2)} {when}")
                    unused += 1
                yield [value] if source.count else value, found, traits
        if (age := age + 1) == MOST_TURNS:
            break


def _describe_place(option: Option, found: Found, view: View, chosen: list[Option]) -> None:
    holder, before = found.holder, chosen[-1].found if chosen else None
    option.found = option.found or found
    if type(holder) is str:
        left = [plain(word) for word in _WORD.findall(holder[max(found.start - 40, 0) : found.start].lower())[-3:]]
        right = [plain(word) for word in _WORD.findall(holder[found.end : found.end + 30].lower())[:2]]
        option.details += [f"after {left[-1:]}", f"after {left[-2:]}", f"before {right[:1]}", f"before {right}"]
        option.details += [f"near {word}" for word in left]
        if before and before.holder is holder:
            gap = found.start - before.end
            option.traits.append("precedes" if gap < 0 else "adjoins" if gap < 2 else "follows")
    elif type(holder) is dict:
        if before and before.holder is holder:
            option.traits.append("same object")
        for key, value in list(holder.items())[:16]:
            if value is found.value or type(value) not in (str, bool):
                continue
            if type(value) is bool or (len(value) < 16 and value.isalpha()):
                option.details.append(f"beside {key}={value}")
            if type(value) is str and 2 < len(value) < 60 and (share := _share(value, view.said)):
                share += _share(value, view.asked[-1].stems) / 2
                option.details.append(f"named {key} {round(share * 2)}")
                option.fit = max(option.fit, share)


_WORD = re.compile(rf"{TOKEN.pattern}|[^\w\s]")


def _share(text: str, stems: frozenset[str]) -> float:
    words = text.lower().split()
    return sum(stem(word) in stems for word in words) / max(len(words), 1)


def first_of(value: Any) -> Any:
    return value[0] if type(value) is list and value else value


def _traits(slot: Slot, view: View, value: Any, chosen: list[Option]) -> list[str]:
    one = first_of(value)
    text, uses = as_text(one)[:80], view.used.get(value_key(one), set())
    spoken = text if any(map(str.isdigit, text)) else text.replace("_", " ")
    traits = [f"shape {shape(text)}", "repeated" if (slot.tool, slot.path) in uses else "known" if uses else "new"]
    traits.append("usual shape" if shape(text) in slot.shapes else "odd shape")
    traits += [f"was {tool} {path}" for tool, path in sorted(uses)[:4]]
    traits += [
        f"said {round(_share(spoken, view.said) * 2)}",
        f"just said {round(_share(spoken, view.asked[-1].stems) * 2)}",
    ]
    if view.turns[-1].body is None:
        traits.append(f"just seen {round(_share(spoken, view.turns[-1].stems) * 2)}")
    if text.replace(" ", "").isalpha():
        traits.append(f"word {text.lower()}")
    if any(option.value == value for option in chosen):
        traits.append("taken")
    return traits


def features_of(slot: Slot, view: View, options: list[Option], chosen: list[Option]) -> list[Hashes]:
    name, last = f"{slot.tool} {slot.path}", view.turns[-1]
    fixed = [f"with {at} {option.label}" for at, option in enumerate(chosen)]
    around = [words_of(view.asked[-1])[:64]]
    if last is not view.asked[-1]:
        around.append(facts_of(last)[:32])
    if len(view.asked) > 2:
        around.append(words_of(view.asked[1])[:48])
    context = np.concatenate(around)
    rows = []
    for option in options:
        traits = list(dict.fromkeys(option.traits))
        own = [f"{name} {feature}" for feature in (*traits, *dict.fromkeys(option.details))]
        own += [f"{name} {option.label or option.details[0]} {other}" for other in (last.origin, *fixed)]
        row = hashed([*traits, *own])
        if option.label:
            row = np.concatenate([row, crossed(context, f"{name} {option.label}")])
        rows.append(row)
    return rows

"""Learns from the examples which tools there are, and where each argument's values come from."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from msgspec.structs import replace

from jc_pipeline.core.agreement import JSON, TEXT, calls_in, value_key
from jc_pipeline.core.calls import Message
from jc_pipeline.core.dialects.values import as_text
from jc_pipeline.student.replies.drafting import Action, Repertoire
from jc_pipeline.student.replies.examples import Example
from jc_pipeline.student.replies.privacy import Customers
from jc_pipeline.student.replies.slots import Slot, Source, first_of
from jc_pipeline.student.replies.turns import Path, Turn, View, arguments_of, line_hash
from jc_pipeline.student.replies.values import FORMS, formed, loose, shape

MOST_ACTIONS, MOST_SLOTS, MOST_SOURCES, MOST_CONSTANTS, MOST_SEARCHED = 100, 12, 10, 160, 1500


def views_of(examples: Sequence[Example], fixed: Collection[int]) -> Iterator[tuple[Example, View]]:
    """The calls of one task share their turns, so each is parsed once."""
    lines, task = frozenset(fixed), None
    known: dict[Hashable, Turn] = {}
    for example in examples:
        if example.task_id != task:
            task, known = example.task_id, {}
        yield example, View(example.request, lines, known)


@dataclass
class _Seen:
    """What one argument has held."""

    tasks: list[str] = field(default_factory=list)
    sources: dict[Source, set[int]] = field(default_factory=lambda: defaultdict(set))  # as places in `tasks`
    shapes: Counter[str] = field(default_factory=Counter)
    values: dict[Hashable, Any] = field(default_factory=dict)
    unprompted: dict[Hashable, set[str]] = field(default_factory=lambda: defaultdict(set))
    instructed: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))

    def add(self, value: Any, task: str, view: View) -> None:
        if len(self.tasks) < MOST_SEARCHED:
            for source in _sources(value, view):
                self.sources[source].add(len(self.tasks))
        self.tasks.append(task)
        self.shapes[shape(as_text(first_of(value)))] += 1
        text, key = as_text(value), value_key(value)
        if (
            type(value) is str
            and text
            and text in view.instructions
            and re.search(rf"(?<!\w){re.escape(text)}", view.instructions)
        ):
            self.instructed[text].add(task)
        # What the conversation had is copied from there, never remembered.
        elif type(value) is bool or len(text) < 3 or not any(text in turn.text for turn in view.turns):
            self.values[key] = value
            self.unprompted[key].add(task)

    def slot(self, tool: str, path: Path, calls: int, customers: Customers) -> Slot:
        def tasks_of(places: set[int]) -> set[str]:
            return {self.tasks[at] for at in places}

        def commonest(tasks: dict[Any, set[str]]) -> list[Any]:
            return sorted(tasks, key=lambda key: -len(tasks[key]))[:MOST_CONSTANTS]

        usable = {
            source: places
            for source, places in sorted(self.sources.items())
            if len(tasks := tasks_of(places)) > 1
            and (not (affix := f"{source.prefix} {source.suffix}".strip()) or customers.share(affix, tasks))
        }
        sources: list[Source] = []
        covered: set[int] = set()
        searched = min(len(self.tasks), MOST_SEARCHED)
        while usable and len(sources) < MOST_SOURCES:
            best = max(usable, key=lambda source: (len(usable[source] - covered), len(usable[source])))
            places = usable.pop(best)
            if len(places - covered) > max(1, searched / 100) or (best.form == "same" and len(places) > searched / 3):
                sources.append(best)
                covered |= places
        constants = [
            key for key in commonest(self.unprompted) if customers.share(self.values[key], self.unprompted[key])
        ]
        listed = tuple(
            (len(text), line_hash(text)) for text in commonest(self.instructed) if len(self.instructed[text]) > 1
        )
        shapes = [form for form, count in self.shapes.most_common(20) if count > 2]
        values = [self.values[key] for key in constants]
        return Slot(tool, path, sources, values, listed, shapes, optional=len(self.tasks) < calls)


def survey(
    examples: Sequence[Example], look_ups: Collection[str], writes_allowed: Collection[str], withheld: Collection[str]
) -> Repertoire:
    fixed, customers = _fixed_lines(examples), Customers()
    free = {*look_ups, *writes_allowed, TEXT, JSON} - {*withheld}
    styles: dict[str, Counter[str]] = defaultdict(Counter)
    seen: dict[str, dict[Path, _Seen]] = defaultdict(lambda: defaultdict(_Seen))
    barred = set(withheld)
    for example, view in views_of(examples, fixed):
        customers.note(example, view)
        for call in calls_in(example.reply):
            styles[call.name][_style(example.reply, call.name)] += 1
            for path, value in arguments_of(call).items():
                if call.name in free:
                    seen[call.name][path].add(value, example.task_id, view)
                else:
                    barred.add(call.name)
    actions = []
    for name in sorted(styles, key=lambda name: -styles[name].total())[:MOST_ACTIONS]:
        calls, arguments = styles[name].total(), seen[name]
        # A key can be a customer's value too.
        paths = [
            path
            for path, held in arguments.items()
            if (name != JSON and len(held.tasks) == calls and len(path) < 2)
            or customers.share(path, set(held.tasks), 2)
        ]
        paths = [path for path in paths if not any(path == other[: len(path)] for other in paths if other != path)]
        kept = sorted(paths, key=lambda path: -len(arguments[path].tasks))[:MOST_SLOTS]
        slots = [arguments[path].slot(name, path, calls, customers) for path in paths if path in kept]
        actions.append(Action(name, styles[name].most_common(1)[0][0], None if name in barred else slots))
    return Repertoire(actions, sorted(look_ups), sorted(writes_allowed), fixed, customers.in_every_task())


def _style(reply: Message, name: str) -> str:
    if reply.tool_calls:
        return "call"
    return "body" if name in (TEXT, JSON) else "inline" if f"{name}[" in reply.content else "below"


def _fixed_lines(examples: Sequence[Example]) -> list[int]:
    """The lines of the instructions that a third of all tasks have."""
    openings = {example.task_id: example.request.messages[:4] for example in examples}
    texts = Counter("\n".join(one.content for one in opening if one.role == "system") for opening in openings.values())
    lines: Counter[int] = Counter()
    for text, count in texts.items():
        lines.update(dict.fromkeys(map(line_hash, text.splitlines()), count))
    return sorted(line for line, count in lines.items() if count > max(len(openings) / 3, 1))


def _sources(value: Any, view: View) -> set[Source]:
    if type(value) is list:
        ones = _copies(value[0], view, _PLAIN) if value else set()
        alls = {replace(source, count="all") for source in ones if _gives_all(source, value, view)}
        return alls | {replace(source, count="one") for source in ones if len(value) == 1}
    if found := _copies(value, view, _PLAIN) or _copies(value, view, ("phrase",)):
        return found
    # Part of it may have been found, with fixed text around that.
    pieces = list(re.finditer(r"[^\W_]+", value)) if type(value) is str and len(value) < 60 else []
    if len(pieces) <= 7 and value != " ".join(piece[0] for piece in pieces):
        spans = [(one.start(), other.end()) for at, one in enumerate(pieces) for other in pieces[at:]]
        for _, (start, end) in pairwise([(0, 0), *sorted(spans, key=lambda span: span[0] - span[1])]):
            if end - start > 2 and (found := _copies(value[start:end], view, _PLAIN)):
                return {replace(source, prefix=value[:start], suffix=value[end:]) for source in found}
    return set()


_PLAIN = ("leaf", "word", "span", "date")


def _gives_all(source: Source, values: list[Any], view: View) -> bool:
    lists = (turn.finds(source.family).get(source.kind, ()) for turn in view.by_origin[source.origin])
    return any(list(dict.fromkeys(source.written(found.value) for found in finds)) == values for finds in lists)


def _copies(value: Any, view: View, families: tuple[str, ...]) -> set[Source]:
    sources = set()
    wanted = loose(value)
    for turn in view.turns if wanted and type(value) in (str, int, float) else ():
        for family in families:
            if (turn.body is not None and family in ("word", "span")) or (
                family == "phrase" and turn.origin == "assistant"
            ):
                continue
            if family not in turn.features:
                turn.features[family] = index = defaultdict(set)
                for kind, finds in turn.finds(family).items():
                    for found in finds:
                        index[loose(found.value)].add((kind, found.value))
            for kind, found in turn.features[family].get(wanted, ()):
                if form := next((form for form in FORMS if formed(form, found) == value), None):
                    sources.add(Source(turn.origin, family, kind, form))
    return sources

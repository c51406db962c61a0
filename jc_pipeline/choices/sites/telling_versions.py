"""Tells a site's versions apart in a sample of its calls, and says how one differs from another.

A part of the request makes a version if it came or went at some time, or if it takes only a few forms side by side.
Anything else that varies is input.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from itertools import pairwise

from jc_pipeline.choices.sites.learning_templates import learn_template, nearly_all, sentences, share_admitted
from jc_pipeline.choices.sites.sample import Call
from jc_pipeline.core.templates import Template, is_same_model, later_system_turns, settings_of, system_and_turns
from jc_pipeline.core.variables import MARK, masked

ENOUGH_TASKS = 12  # no swap is in reach with fewer, and their inputs could pass for versions
_SHORTEST_SPELL = 5  # tasks in a row
_MOST_SIDE_BY_SIDE = 4
_FREQUENT = 0.1
_MOST_VERSIONS = 12
_ENDS = 300  # words at each end of a long line
_NEW_PAIRS = 3  # of words, that an added sentence has
_SHOWN = 3
_LABELLED_VALUE = re.compile(r"^\W*(?:[\w-]+ ){0,2}[\w-]+\W?: *(?:\S+ ){0,2}\S+$", re.MULTILINE)
_WORD = re.compile(r"\w+")

Marks = list[frozenset[Hashable]]  # for each call
Version = tuple[Template, list[Call]]


def tell_versions(calls: list[Call], variables: Sequence[str]) -> list[Version]:
    """`calls` are in order of time. The versions come with their calls, the strictest template first."""
    parts = [calls]
    if _tasks(calls) >= ENOUGH_TASKS:
        for marks_of in (_models, _spells, _settings, _sentences, _frequent_sentences, _frequent_words):
            parts = [piece for part in parts for piece in _grouped(part, marks_of(part, variables) or [frozenset()])]
    parts = sorted((part for part in parts if _tasks(part) > 1), key=len, reverse=True)[:_MOST_VERSIONS] or [calls]
    versions: list[Version] = []
    for part in parts:
        version = learn_template(part, variables), part
        for place, known in enumerate(versions):
            if _covers(known, version) or (_tasks(part) >= ENOUGH_TASKS and _covers(version, known)):
                joined = known[1] + part
                versions[place] = learn_template(joined, variables), joined
                break
        else:
            versions.append(version)

    def looseness(version: Version) -> float:
        return sum(share_admitted(version[0], other[1]) for other in versions if other is not version)

    return sorted(versions, key=looseness)


def _tasks(calls: Sequence[Call]) -> int:
    return len({call.task_id for call in calls})


def _grouped(calls: list[Call], marks: Marks) -> list[list[Call]]:
    if len(set(marks)) == 1:
        return [calls]
    groups = defaultdict(list)
    for call, mark in zip(calls, marks, strict=True):
        groups[mark].append(call)
    return list(groups.values())


def _covers(wide: Version, narrow: Version) -> bool:
    """Whether the second is just some of the first's inputs, and not a sentence added where input may stand."""
    if share_admitted(wide[0], narrow[1]) < 0.9:
        return False
    known = set(pairwise(_WORD.findall(" ".join(_fixed_text(wide[0])))))
    added = (set(pairwise(_WORD.findall(each))) - known for each in sentences("\n".join(_fixed_text(narrow[0]))))
    return _tasks(narrow[1]) < _SHORTEST_SPELL or all(len(pairs) < _NEW_PAIRS for pairs in added)


def _fixed_text(template: Template) -> list[str]:
    rests = (template.system_rest, template.first_rest, template.last_rest)
    wordings = (*(rest.words for rest in rests), *template.later_system)
    return [template.wording, *(piece for wording in wordings for piece in wording.pieces)]


def _models(calls: list[Call], _variables: Sequence[str]) -> Marks:
    """A call that names no model, or no snapshot, goes with the last one that it could have been."""
    names = [call.request.model for call in calls]
    exact = [
        name
        for name in dict.fromkeys(reversed(names))
        if name
        and not any(is_same_model(name, (other,)) > is_same_model(other, (name,)) for other in {*names} if other)
    ]
    meant = {name: next((other for other in exact if is_same_model(name, (other,))), name) for name in {*names}}
    return [frozenset([meant[name]]) for name in names]


def _system_text(call: Call) -> str:
    system, turns = system_and_turns(call.request)
    return "\n".join([system, *later_system_turns(turns)])


def _turn_text(call: Call) -> str:
    turns = system_and_turns(call.request)[1]
    return "\n".join(text for role, text in (*turns[:1], *turns[1:][-1:]) if role in ("user", "system"))


def _varying_lines(texts: list[str], variables: Sequence[str]) -> list[list[str]]:
    """Each text's lines, less those that all have. Variables are made alike."""
    lines = {text: text.splitlines() for text in set(texts)}
    common = set.intersection(*map(set, lines.values()))
    varying = {}
    for text, own in lines.items():
        rest = masked("\n".join(line for line in own if line not in common))
        for variable in variables:
            rest = rest.replace(variable, "")
        varying[text] = rest.splitlines()
    return [varying[text] for text in texts]


def _word_pairs(lines: list[str]) -> frozenset[Hashable]:
    """Less those with a variable: a counter looks like an id only once it is long enough, and that is no change."""
    rows = (["", *line.split(), ""] for line in lines)
    pairs = (pair for words in rows for end in (words[:_ENDS], words[-_ENDS:]) for pair in pairwise(end))
    return frozenset(pair for pair in pairs if MARK not in pair[0] and MARK not in pair[1])


def _spells(calls: list[Call], variables: Sequence[str]) -> Marks:
    """What every task had for a while, and none before or after."""
    system = _varying_lines(list(map(_system_text, calls)), variables)
    turns = _varying_lines(list(map(_turn_text, calls)), variables)
    tasks: dict[str, set[Hashable]] = {}
    replies: dict[str, object] = {}
    for call, system_lines, turn_lines in zip(calls, system, turns, strict=True):
        marks = tasks.setdefault(call.task_id, set())
        marks.update(settings_of(call.request).items(), _word_pairs(system_lines))
        marks.update(("turn", pair) for pair in _word_pairs(turn_lines))
        replies.setdefault(call.task_id, call.said)
    places = defaultdict(list)
    for place, marks in enumerate(tasks.values()):
        for mark in marks:
            places[mark].append(place)
    said = list(replies.values())
    spells = {
        mark
        for mark, seen in places.items()
        if _SHORTEST_SPELL <= len(seen) < len(tasks) - 1
        and nearly_all(len(seen), seen[-1] - seen[0] + 1)
        # In a log that is sorted by its answers, what users write comes in spells too.
        and not (isinstance(mark, tuple) and mark[0] == "turn" and len({said[place] for place in seen}) == 1)
    }
    found = [frozenset(spells & tasks[call.task_id]) for call in calls]
    return found if len(set(found)) <= _MOST_VERSIONS else []  # more is a rolling context, such as recent events


def _side_by_side(calls: list[Call], marks: Marks) -> Marks:
    """The marks, if they put nearly all calls into a few groups and a task stays in one. Otherwise none."""
    tasks = defaultdict(set)
    for call, mark in zip(calls, marks, strict=True):
        tasks[mark].add(call.task_id)
    sizes = sorted(map(len, tasks.values()), reverse=True)
    in_few = sum(size for size in sizes[:_MOST_SIDE_BY_SIDE] if size > 1) >= 0.95 * sum(sizes)
    crossing = sum(sizes) - _tasks(calls)
    return marks if in_few and crossing <= 1 else []


def _settings(calls: list[Call], _variables: Sequence[str]) -> Marks:
    return _side_by_side(calls, [frozenset(settings_of(call.request).items()) for call in calls])


def _in_system(units: Callable[[list[str]], frozenset[Hashable]], least: float) -> Callable[..., Marks]:
    def marks_of(calls: list[Call], variables: Sequence[str]) -> Marks:
        # `Plan: gold` is a fact about the customer, however few plans there are.
        texts = [_LABELLED_VALUE.sub("", _system_text(call)) for call in calls]
        marks = list(map(units, _varying_lines(texts, variables)))
        counts = Counter(unit for mark in marks for unit in mark)
        kept = {unit for unit, count in counts.items() if count >= least * len(calls)}
        return _side_by_side(calls, [mark & kept for mark in marks])

    return marks_of


def _sentence_set(lines: list[str]) -> frozenset[Hashable]:
    return frozenset(sentence for sentence in sentences("\n".join(lines)) if MARK not in sentence)


_sentences = _in_system(_sentence_set, 0)
_frequent_sentences = _in_system(_sentence_set, _FREQUENT)
_frequent_words = _in_system(_word_pairs, _FREQUENT)


def difference(old: Template, new: Template) -> str:
    """In words, for the report. It quotes the prompts' fixed wording."""
    changes = []
    if old.models and new.models and not set(old.models) <= set(new.models):
        changes.append(f"the main model is {max(new.models, key=len)}, not {max(old.models, key=len)}")
    before, after = (sentences("\n".join(_fixed_text(template))) for template in (old, new))
    for verb, own, other in (("says", after, before), ("no longer says", before, after)):
        if quoted := [f'"{sentence[:200]}"' for sentence in dict.fromkeys(own) if sentence not in other]:
            changes.append(f"the prompt {verb} {_few(quoted)}")
    was, now = old.settings or {}, new.settings or {}
    if keys := [key for key in was | now if was.get(key) != now.get(key)]:
        changes.append(f"the request differs in {_few(keys)}")
    return "; ".join(changes) or "the prompt has another form"


def _few(texts: list[str]) -> str:
    return ", ".join(texts[:_SHOWN]) + (f" and {len(texts) - _SHOWN} more" if len(texts) > _SHOWN else "")

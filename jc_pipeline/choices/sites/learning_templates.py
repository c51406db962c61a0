"""Learns what the requests of one version of a site have in common."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from functools import partial

from jc_pipeline.choices.sites.sample import Call
from jc_pipeline.core.dialects.requests import UNLOGGED_SCHEMA
from jc_pipeline.core.templates import (
    ABSENT,
    ANY,
    SENTENCE,
    Rest,
    Template,
    Turns,
    Wording,
    later_system_turns,
    lines_in,
    settings_of,
    split,
    system_and_turns,
)
from jc_pipeline.core.variables import masked

STRAYS = 0.02  # the share of prompts that a template may fail to fit
_ENOUGH_TASKS = 3  # with fewer, what the users wrote can pass for fixed wording
_ENOUGH_FOR_WORDS = 12  # single words are shared by chance more easily than sentences
_ENOUGH_FOR_LINES = 50  # calls
_SHORTEST_INNER = 40  # shorter text between two inputs is a label, which the state needs
_SHORTEST_WORDS = 8
_LONGEST_VALUE = 40  # words. More than this is a document, whose length tells nothing
_FEW_TEXTS = 8
_USUALLY_NEW = 0.1
_WORD = re.compile(r"\w+|[^\w\s]")
_LABEL_LINE = re.compile(r"(?:^|\n)[^\n.!?:]{1,40}:$")


def learn_template(calls: Sequence[Call], variables: Sequence[str] = ()) -> Template:
    """`variables` are texts that the reviewer says will vary, though they may not have yet."""
    prompts = [prompt for call in calls if (prompt := system_and_turns(call.request))[1]]
    if not prompts:
        return Template()

    def as_wording(texts: Sequence[str]) -> list[str]:
        return _with_variables_apart(texts, variables)

    systems = as_wording([system for system, _turns in prompts])
    system = common_wording(systems)
    conversations = [turns for _system, turns in prompts]
    inputs = len({(text, *turns) for text, turns in zip(systems, conversations, strict=True)})
    tasks = min(inputs, len({call.task_id for call in calls}))
    examples: Turns = []
    first, last = (Wording(), Rest()), (Wording(), Rest())
    if tasks >= _ENOUGH_TASKS:
        examples = common_opening(conversations)
        conversations = [turns[len(examples) :] for turns in conversations if len(turns) > len(examples)]
        openings = as_wording([turns[0][1] for turns in conversations])
        first = _turn_wording(openings, systems, tasks)
        endings = [turns[-1][1] for turns in conversations if len(turns) > 1]
        if len(endings) >= _ENOUGH_TASKS and all(turns[-1][0] in ("user", "system") for turns in conversations):
            last = _turn_wording(as_wording(endings), openings, tasks)
    several = 1 + (bool(last[0].pieces) and all(not last[0].remainder(turns[-1][1]) for turns in conversations))
    rests = [rest for text in systems if (rest := system.remainder(text)) is not None]
    closed = nearly_all(rests.count(""), len(systems))
    lengths = set(map(len, conversations))
    later, closed_later = _later_system(
        as_wording([text for _, turns in prompts for text in later_system_turns(turns)])
    )
    return Template(
        system=system,
        closed_system=closed,
        examples=tuple(examples),
        first=first[0],
        last=last[0],
        conversation=max(lengths) > several,
        system_rest=Rest() if closed or tasks < _ENOUGH_TASKS else _bounded(rests),
        first_rest=first[1],
        last_rest=last[1],
        fewest_turns=min(*lengths, 2),
        most_turns=max(lengths) if len(lengths) == 1 and tasks >= _ENOUGH_FOR_WORDS else None,
        later_system=later,
        closed_later_system=closed_later,
        models=tuple(sorted({name for call in calls for name in (call.request.model, call.asked_for) if name})),
        settings=_settings(calls),
    )


def share_admitted(template: Template, calls: Sequence[Call]) -> float:
    return sum(split(template, call.request) is not None for call in calls) / max(len(calls), 1)


def sentences(text: str) -> list[str]:
    return [sentence.rstrip() for sentence in SENTENCE.findall(text)]


def _with_variables_apart(texts: Sequence[str], variables: Sequence[str]) -> list[str]:
    """Dates and ids are made alike. The reviewer's variables are made to differ, so that no wording holds them."""
    masks = {text: masked(text) for text in set(texts)}
    if not variables:
        return [masks[text] for text in texts]
    marked = re.compile("|".join(re.escape(masked(text)) for text in sorted(variables, key=len, reverse=True)))
    return [
        marked.sub(partial(_unique_words, "".join(chr(0x4E00 + int(digit)) for digit in str(number))), masks[text])
        for number, text in enumerate(texts, 1000)
    ]


def _unique_words(word: str, variable: re.Match[str]) -> str:
    return " ".join([word] * (len(variable[0].split()) + 1))


def common_wording(texts: Sequence[str], unit: re.Pattern[str] = SENTENCE) -> Wording:
    """The sentences, or other units, that nearly all of the texts share, joined into runs."""
    counts = Counter(texts)
    usual, repeats = counts.most_common(1)[0]
    if nearly_all(repeats, len(texts)):
        return Wording(start=usual)

    def shared(piece: str) -> bool:
        missing = 0
        for text, count in counts.items():
            missing += count * (piece not in text)
            if missing > STRAYS * len(texts):
                return False
        return True

    def ends_run(text: str, start: int, span: tuple[int, int]) -> bool:
        return not shared(text[start : span[1]])

    def runs_in(text: str) -> list[tuple[int, int]]:
        spans = [(match.start(), match.start() + len(match[0].rstrip())) for match in unit.finditer(text)]
        runs, index = [], 0
        while index < len(spans):
            start = spans[index][0]
            if shared(text[start : spans[index][1]]):
                index = bisect_left(spans, True, lo=index, key=partial(ends_run, text, start)) - 1
                runs.append((start, spans[index][1]))
            index += 1
        return runs

    # The text that is read first may be one of the strays.
    wordings = [_wording(text, runs_in(text), texts, unit is SENTENCE) for text in list(counts)[:3] if text]
    return max(wordings, key=lambda wording: sum(map(len, wording.pieces)), default=Wording())


def _wording(text: str, runs: list[tuple[int, int]], texts: Sequence[str], of_sentences: bool) -> Wording:
    def fits(wording: Wording) -> bool:
        return nearly_all(sum(wording.remainder(other) is not None for other in texts), len(texts))

    runs = [(start, end) for start, end in runs if of_sentences or end - start >= _SHORTEST_WORDS]
    pieces = [text[start:end] for start, end in runs]
    start = end = ""
    if runs and runs[0][0] == 0 and fits(Wording(start=pieces[0])):
        start = pieces.pop(0)
    if pieces and runs[-1][1] == len(text) and fits(Wording(start, (), pieces[-1])):
        end = pieces.pop()
    if of_sentences and any(piece.endswith(":") for piece in pieces):  # several inputs: each keeps its label
        start, pieces = _unlabelled(start), [_unlabelled(piece) for piece in pieces]
    inner: tuple[str, ...] = ()
    for piece in pieces:
        if (len(piece) >= _SHORTEST_INNER or not of_sentences) and fits(Wording(start, (*inner, piece), end)):
            inner = (*inner, piece)
    return Wording(start, inner, end)


def _unlabelled(piece: str) -> str:
    return _LABEL_LINE.sub("", piece).rstrip()


def _turn_wording(texts: list[str], elsewhere: list[str], tasks: int) -> tuple[Wording, Rest]:
    """A turn that never changes is wording only if the input is elsewhere. JSON is left whole."""
    if all(text.startswith("{") and text.endswith("}") for text in texts):
        return Wording(), Rest()
    if len(set(texts)) < _ENOUGH_TASKS and len(set(elsewhere)) < _ENOUGH_TASKS:
        return Wording(), Rest()
    wording = common_wording(texts)
    rests = [rest for text in texts if (rest := wording.remainder(text)) is not None]
    if nearly_all(rests.count(""), len(texts)):
        return wording, Rest(most_words=0)
    return wording, _free_text(rests) if min(tasks, len(set(rests))) >= _ENOUGH_FOR_WORDS else Rest()


def _free_text(rests: list[str]) -> Rest:
    """Where most inputs have as many lines as any has, a further line is something that the agent added."""
    lines = list(map(lines_in, rests))
    has_ceiling = len(rests) >= _ENOUGH_FOR_LINES and lines.count(max(lines)) > len(lines) / 2
    return Rest(common_wording(rests, _WORD), most_lines=max(lines) if has_ceiling else None)


def _bounded(rests: list[str]) -> Rest:
    """A short value has little room to grow, so that a rule added after it is not taken for part of it."""
    free = _free_text(rests)
    longest = max(len((free.words.remainder(rest) or "").split()) for rest in rests)
    if longest > _LONGEST_VALUE:
        return free
    return Rest(free.words, longest + max(2, longest // 2), max(len(SENTENCE.findall(rest)) for rest in rests))


def _later_system(texts: list[str]) -> tuple[tuple[Wording, ...], bool]:
    """A few fixed reminders, or else turns that vary around what they share."""
    distinct = sorted(set(texts))
    if len(distinct) <= min(_FEW_TEXTS, len(texts) / 2):
        return tuple(map(Wording, distinct)), True
    return (common_wording(texts, _WORD) if len(distinct) >= _ENOUGH_FOR_WORDS else Wording(),), False


def _settings(calls: Sequence[Call]) -> dict[str, tuple[str, ...]]:
    """Each setting may be what it was seen to be, or anything where it is usually new or was not logged."""
    given = [settings_of(call.request) for call in calls]
    users: dict[str, dict[str, set[str]]] = {}
    for call, settings in zip(calls, given, strict=True):
        for key, value in settings.items():
            users.setdefault(key, {}).setdefault(value, set()).add(call.task_id)
    tools = {tool.name: tool for call in calls for tool in call.request.tools}
    named_only = tuple(f" {name}" for name, tool in tools.items() if not tool.description and tool.parameters is None)
    if any(call.request.response_schema == UNLOGGED_SCHEMA for call in calls):
        named_only += ("the schema",)
    rare = max(_ENOUGH_TASKS, _USUALLY_NEW * len({call.task_id for call in calls}))
    allowed = {}
    for key, values in sorted(users.items()):
        is_open = key.endswith(named_only) or sum(len(tasks) == 1 for tasks in values.values()) >= rare
        optional = (ABSENT,) if any(key not in settings for settings in given) else ()
        allowed[key] = (*((ANY,) if is_open else sorted(values)), *optional)
    novel = {task for values in users.values() if len(used := set.union(*values.values())) == 1 for task in used}
    unlogged = not tools and any(call.reply and call.reply.tool_calls for call in calls)
    if unlogged or len(novel) >= rare:
        return {"the schema": (ABSENT,), **allowed, ANY: (ANY, ABSENT)}
    return allowed


def common_opening(conversations: list[Turns]) -> Turns:
    """Worked examples: turns that every conversation starts with, up to an answer."""
    opening: Turns = []
    for turns in zip(*(conversation[:-1] for conversation in conversations), strict=False):
        if len(set(turns)) > 1:
            break
        opening.append(turns[0])
    while opening and opening[-1][0] != "assistant":
        opening.pop()
    return opening


def nearly_all(count: int, total: int) -> bool:
    return total - count <= STRAYS * total

"""Learns what a site's prompts have in common."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from functools import partial

from jc_pipeline.core.calls import ChatRequest
from jc_pipeline.core.replies.declared import offer_of
from jc_pipeline.core.templates import Template, Wording, split, system_and_turns

STRAYS = 0.02  # the share of prompts that a template may fail to fit
_ENOUGH_TASKS = 3  # with fewer, what the users wrote can pass for fixed wording
_SHORTEST_INNER = 40  # shorter text between two inputs is a label, which the state needs
_SENTENCE = re.compile(r"\S.*?(?:[.!?:](?=\s)|[\u3002\uff1a]|$)", re.MULTILINE)
_LABEL_LINE = re.compile(r"(?:^|\n)[^\n.!?:]{1,40}:$")

Turns = list[tuple[str, str]]


def learn_template(requests: Sequence[ChatRequest], tasks: int) -> Template:
    """`tasks` is the number of tasks that the requests came from."""
    prompts = [prompt for prompt in map(system_and_turns, requests) if prompt[1]]
    if not prompts:
        return Template()
    systems = [system for system, _turns in prompts]
    system = common_wording(systems)
    conversations = [turns for _system, turns in prompts]
    examples: Turns = []
    first = last = Wording()
    if min(tasks, len({(system, *turns) for system, turns in prompts})) >= _ENOUGH_TASKS:
        examples = _common_opening(conversations)
        conversations = [turns[len(examples) :] for turns in conversations if len(turns) > len(examples)]
        first = _turn_wording([turns[0][1] for turns in conversations], systems)
        endings = [turns[-1][1] for turns in conversations if len(turns) > 1]
        if len(endings) >= _ENOUGH_TASKS and all(turns[-1][0] in ("user", "system") for turns in conversations):
            last = _turn_wording(endings, [turns[0][1] for turns in conversations])
    several = 1 + (bool(last.pieces) and all(not last.remainder(turns[-1][1]) for turns in conversations))
    offers = Counter(map(offer_of, requests))
    offer = next(iter(offers))
    return Template(
        system=system,
        closed_system=_nearly_all(sum(system.remainder(text) == "" for text in systems), len(systems)),
        examples=tuple(examples),
        first=first,
        last=last,
        conversation=any(len(turns) > several for turns in conversations),
        offer=offer if len(offers) == 1 else (),
    )


def still_fits(template: Template, requests: Sequence[ChatRequest]) -> bool:
    return _nearly_all(sum(split(template, request) is not None for request in requests), len(requests))


def sentences(text: str) -> list[str]:
    return [sentence.rstrip() for sentence in _SENTENCE.findall(text)]


def common_wording(texts: Sequence[str]) -> Wording:
    """The sentences that nearly all of the texts share, joined into runs."""
    counts = Counter(texts)
    usual, repeats = counts.most_common(1)[0]
    if _nearly_all(repeats, len(texts)):
        return Wording(start=usual)

    def shared(piece: str) -> bool:
        missing = 0
        for text, count in counts.items():
            missing += count * (piece not in text)
            if missing > STRAYS * len(texts):
                return False
        return True

    def ends_run(rest: str, start: int, span: tuple[int, int]) -> bool:
        return not shared(rest[: span[1] - start])

    def runs_in(text: str) -> list[tuple[int, int]]:
        spans = [(match.start(), match.start() + len(match[0].rstrip())) for match in _SENTENCE.finditer(text)]
        runs, index = [], 0
        while index < len(spans):
            start = spans[index][0]
            if shared(text[start : spans[index][1]]):
                index = bisect_left(spans, True, lo=index, key=partial(ends_run, text[start:], start)) - 1
                runs.append((start, spans[index][1]))
            index += 1
        return runs

    # The text that is read first may be one of the strays.
    wordings = [_wording(text, runs_in(text), texts) for text in list(counts)[:3] if text]
    return max(wordings, key=lambda wording: sum(map(len, wording.pieces)), default=Wording())


def _wording(text: str, runs: list[tuple[int, int]], texts: Sequence[str]) -> Wording:
    def fits(wording: Wording) -> bool:
        return _nearly_all(sum(wording.remainder(other) is not None for other in texts), len(texts))

    pieces = [text[start:end] for start, end in runs]
    start = end = ""
    if runs and runs[0][0] == 0 and fits(Wording(start=pieces[0])):
        start = pieces.pop(0)
    if pieces and runs[-1][1] == len(text) and fits(Wording(start, (), pieces[-1])):
        end = pieces.pop()
    if any(piece.endswith(":") for piece in pieces):  # several inputs: each keeps its label
        start, pieces = _unlabelled(start), [_unlabelled(piece) for piece in pieces]
    inner: tuple[str, ...] = ()
    for piece in pieces:
        if len(piece) >= _SHORTEST_INNER and fits(Wording(start, (*inner, piece), end)):
            inner = (*inner, piece)
    return Wording(start, inner, end)


def _unlabelled(piece: str) -> str:
    return _LABEL_LINE.sub("", piece).rstrip()


def _turn_wording(texts: list[str], elsewhere: list[str]) -> Wording:
    """A turn that never changes is wording only if the input is elsewhere. JSON is left whole."""
    if all(text.startswith("{") and text.endswith("}") for text in texts):
        return Wording()
    wording = common_wording(texts)
    if len(set(texts)) < _ENOUGH_TASKS and len(set(elsewhere)) < _ENOUGH_TASKS:
        return Wording()
    return wording


def _common_opening(conversations: list[Turns]) -> Turns:
    """Worked examples: turns that every conversation starts with, up to an answer."""
    opening: Turns = []
    for turns in zip(*(conversation[:-1] for conversation in conversations), strict=False):
        if len(set(turns)) > 1:
            break
        opening.append(turns[0])
    while opening and opening[-1][0] != "assistant":
        opening.pop()
    return opening


def _nearly_all(count: int, total: int) -> bool:
    return total - count <= STRAYS * total

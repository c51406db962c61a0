"""Finds the list in a site's prompts that its replies pick from."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from jc_pipeline.choices.extraction import read_field
from jc_pipeline.choices.labels import ABSENT, REPLY, folded
from jc_pipeline.choices.menus import MAX_OPTIONS, Menu, locator, menu_after, menus_in
from jc_pipeline.choices.replies import FIRST, LAST, TEXT, TEXT_FIELDS, name_of
from jc_pipeline.choices.sample import Call

_PROMPTS_READ = 4
_ENDS = 8_000  # characters read at each end of a long prompt

_CUE = re.compile(
    r"\bone (?:\w+ ){0,3}(?:of|from)\b|\b(?:choose|select|pick|classif|categor|label|verdict|option|rout|decid|either"
    r"|available|allowed|valid|possible|intent|sentiment|whether|which|rate\b|rating|scor|scale|grade)"
    r"|\b(?:respond|reply|answer|return|output|say|print|start|begin|end|finish|conclude)\w*"
    r"(?: (?:\w+ ){0,4}(?:with|only|exactly|just)\b|:?\s*[\"'`]?$)|\b(?:must|should|can) be\b"
    r"|\b(?:elig|respond[ea]|clasific|r[ée]pond|choisi|antwort|w[äa]hle|klassifi|rispond|scegli|escolh)"
    r"|选择|分类|回答|選択|分類|выбер|ответь",
    re.IGNORECASE,
)
_OPEN_ENDED = re.compile(r"\b(?:e\.g\.?|for example|for instance|such as|examples?|like)\W*$", re.IGNORECASE)
_MARKER_CUE = re.compile(r"\b(?:letter|number|index|option|choice|choose|select|pick|which|id)s?\b", re.IGNORECASE)


class Match(NamedTuple):
    field: str
    menu: Menu
    covered: float
    lead: str | None = None  # set where each prompt has a list of its own


cached_menus = lru_cache(maxsize=256)(menus_in)


def match_menu(field: str, calls: Sequence[Call], wording: str, about: str = "") -> Match | None:
    """`wording` is what all the prompts say, and `about` what a schema says of the field."""
    fixed = [best for text in (about, wording) if text and (best := _best(field, calls, text, fixed=True))]
    best = max(fixed, key=lambda match: match.covered, default=None)
    if best and best.covered >= 0.9:
        return best
    for call in _prompts_to_read(field, calls):
        text = call.prompt if len(call.prompt) <= 2 * _ENDS else f"{call.prompt[:_ENDS]}\n\n{call.prompt[-_ENDS:]}"
        own = _best(field, [call], text, fixed=False) if text != wording else None
        general = own and _across_calls(own, calls)
        if general and (best is None or general.covered > best.covered):
            best = general
            break
    return best


def own_menu(field: str, call: Call) -> Match | None:
    return _best(field, [call], call.prompt[-2 * _ENDS :], fixed=False)


def _prompts_to_read(field: str, calls: Sequence[Call]) -> list[Call]:
    """Prompts that name the field come first: a log may hold the instructions in only some of them."""
    names = name_of(field).split(".") if field not in TEXT_FIELDS else []
    ordered = sorted(calls, key=lambda call: -sum(name in call.prompt for name in names))
    return list({call.prompt: call for call in ordered[: 4 * _PROMPTS_READ]}.values())[:_PROMPTS_READ]


def _across_calls(own: Match, calls: Sequence[Call]) -> Match | None:
    """A list found in one prompt either holds for all of them, or each has its own in the same place."""
    lead = locator(own.menu)
    offered = [menu_after(lead, call.prompt) for call in calls] if lead and not own.menu.scattered else []
    if len({frozenset(options) for options in offered if options}) > 1:
        hits = (_picks(own.field, call, options) for call, options in zip(calls, offered, strict=True) if options)
        usual = Counter(option for options in offered for option in options).most_common(MAX_OPTIONS)
        menu = Menu(tuple(option for option, _count in usual), own.menu.lead)
        match = Match(own.field, menu, sum(hits) / len(calls), lead)
    else:
        covered = sum(_picks(own.field, call, own.menu.options) for call in calls) / len(calls)
        match = Match(own.field, own.menu._replace(descriptions={}), covered)
    return match if match.covered >= 0.8 else None


def _best(field: str, calls: Sequence[Call], text: str, *, fixed: bool) -> Match | None:
    said = _said(field, calls)
    menus = [menu for menu in cached_menus(text) if any(folded(option) in said for option in menu.options)]
    scored = []
    for menu in _without_repeats(menus):
        named, cued = _names(menu, field), _cued(menu, text)
        for form in (TEXT, FIRST, LAST) if field in TEXT_FIELDS else (field,):
            probe = [read_field(form, call.parts, menu.options) for call in calls]
            picked = [reading for reading in probe if reading and reading.known]
            covered = len(picked) / len(calls)
            explained = sum(reading.more for reading in picked) > len(picked) / 2
            varied = fixed and len(calls) >= 5 and len({reading.said for reading in picked}) > 1 and not explained
            if (covered >= 0.6 and (cued or named)) or (covered >= 0.8 and varied):
                size = len(menu.options) * (-1 if menu.scattered and field not in TEXT_FIELDS else 1)
                rank = (round(covered * 10), named, cued, not menu.scattered, size)
                scored.append((rank, Match(FIRST if form == TEXT and explained else form, menu, covered)))
                if covered >= 0.95:
                    break
    if not scored:
        return None
    top = max(rank for rank, _match in scored)
    # Of the ways to read one list, the likeliest comes first, and a later one must explain more replies.
    best = max((match for rank, match in scored if rank == top), key=lambda match: match.covered)
    meanings = {option: about for menu in menus for option, about in menu.descriptions.items()}
    described = {option: meanings[option] for option in best.menu.options if option in meanings}
    return best._replace(menu=best.menu._replace(descriptions=described))


def _said(field: str, calls: Sequence[Call]) -> str:
    """Enough of the replies to rule out most lists without reading each reply against each."""
    if field in TEXT_FIELDS:
        texts = {f"{call.parts.text[:120]} | {call.parts.text[-120:]}" for call in calls}
    else:
        texts = {str(value)[:120] for call in calls for value in call.parts.values.get(field, ())}
    said = folded(" | ".join(texts))
    return said + (" yes no" if "true" in said or "false" in said else "")


def _without_repeats(menus: list[Menu]) -> list[Menu]:
    return list({(menu.options, menu.lead, menu.scattered): menu for menu in reversed(menus)}.values())[::-1]


def _picks(field: str, call: Call, options: tuple[str, ...]) -> bool:
    reading = read_field(field, call.parts, options)
    return bool(reading and reading.known and reading.said not in {ABSENT, REPLY} - set(options))


def _names(menu: Menu, field: str) -> bool:
    """Whether the list comes right after the field's name."""
    name = folded(name_of(field).removesuffix(".answer").rpartition(".")[2])
    return field not in TEXT_FIELDS and name in folded(_introduction(menu)) and not _OPEN_ENDED.search(menu.lead)


def _introduction(menu: Menu) -> str:
    """The sentence that leads into a list."""
    return re.split(r"(?<=[.?!;])\s+|\n|\",\s", menu.lead.rstrip(" \t\n.?!"))[-1]


def _cued(menu: Menu, text: str) -> bool:
    """Whether the prompt asks for a pick from this list, rather than just holding a list."""
    if _OPEN_ENDED.search(menu.lead):
        return False
    if menu.numbered:
        return bool(_MARKER_CUE.search(text))
    return bool(_CUE.search(_introduction(menu)))

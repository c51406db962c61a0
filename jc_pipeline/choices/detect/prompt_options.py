"""Finds the list in a site's prompts that its replies pick from."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from jc_pipeline.choices.detect.menu_cues import Signs, asks_for_label_first, follows_name, is_no_offer, is_ordered
from jc_pipeline.choices.detect.misreads import misreading
from jc_pipeline.choices.sites.sample import Call
from jc_pipeline.core.menus.finding import locator, menu_after, menus_in
from jc_pipeline.core.menus.menu import Menu
from jc_pipeline.core.options import ABSENT, REPLY, folded
from jc_pipeline.core.questions import MAX_OPTIONS
from jc_pipeline.core.replies.fields import FIRST, LAST, TEXT, TEXT_FIELDS, name_of
from jc_pipeline.core.replies.reading import read_field

_PROMPTS_READ = 4
_ENDS = 8_000  # characters read at each end of a long prompt

_ENOUGH_CALLS = 5
_TRIED_FIRST = 10
_MENUS_AT_EACH_END = 100


class Match(NamedTuple):
    field: str
    menu: Menu
    covered: float
    ordered: bool  # the prompt says to pick from it
    lead: str | None = None  # set where each prompt has a list of its own


cached_menus = lru_cache(maxsize=256)(menus_in)


def match_menu(field: str, calls: Sequence[Call], wording: str, about: str = "") -> Match | None:
    """`wording` is what all the prompts say, and `about` what a schema says of the field."""
    texts = (f"{name_of(field)}: {about}" if about else "", wording)
    fixed = [best for text in texts if text and (best := _best(field, calls, text, fixed=True))]
    best = max(fixed, key=lambda match: match.covered, default=None)
    if best and best.covered >= 0.9 and (best.ordered or len(calls) >= _ENOUGH_CALLS):
        return best
    backed = len({call.task_id for call in calls}) >= _ENOUGH_CALLS
    for call in _prompts_to_read(field, calls):
        own = own_menu(field, call, backed=backed)
        general = own and _across_calls(own, calls)
        if general and (best is None or (general.covered, general.ordered) > (best.covered, best.ordered)):
            return general
    return best


def own_menu(field: str, call: Call, *, backed: bool = False) -> Match | None:
    """The list in one call's prompt that its reply picks from. `backed` means that other calls will bear it out."""
    text = call.prompt if len(call.prompt) <= 2 * _ENDS else f"{call.prompt[:_ENDS]}\n\n{call.prompt[-_ENDS:]}"
    return _best(field, [call], text, fixed=False, backed=backed)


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
        match = Match(own.field, menu, sum(hits) / len(calls), own.ordered, lead)
    else:
        covered = sum(_picks(own.field, call, own.menu.options) for call in calls) / len(calls)
        match = Match(own.field, own.menu._replace(descriptions={}), covered, own.ordered)
    return match if match.covered >= 0.8 else None


def _best(field: str, calls: Sequence[Call], text: str, *, fixed: bool, backed: bool = False) -> Match | None:
    menus = cached_menus(text)
    forms = (TEXT, *([FIRST] if asks_for_label_first(text) else []), LAST) if field in TEXT_FIELDS else (field,)
    scored = []
    for menu in _near(menus, field, calls[:_TRIED_FIRST]):
        for form in forms:
            if not any(_picks(form, call, menu.options) for call in calls[:_TRIED_FIRST]):
                continue
            if is_no_offer(menu, text):
                break
            readings = (read_field(form, call.parts, menu.options) for call in calls)
            picked = [reading for reading in readings if reading and reading.known]
            covered = len(picked) / len(calls)
            explained = sum(reading.more for reading in picked) > len(picked) / 2
            varied = len({reading.said for reading in picked}) > 1
            borne_out = fixed and len(calls) >= _ENOUGH_CALLS and varied
            signs = Signs(is_ordered(menu, text, field), follows_name(menu, field), fixed, backed, borne_out)
            sound = signs.fit_explained(menu, form, text) if explained else signs.fit_bare(menu, form, text)
            if sound and covered >= (0.6 if signs.ordered else 0.85):
                size = len(menu.options) * (-1 if menu.scattered and field not in TEXT_FIELDS else 1)
                faithful = not misreading(form, [(call, menu.options) for call in calls], text)
                bare = round(4 * sum(not reading.more for reading in picked) / len(calls))
                fit = (faithful, round(covered * 10), varied, bare)
                rank = (*fit, signs.named, signs.ordered, not menu.scattered, size)
                scored.append(
                    (rank, Match(FIRST if form == TEXT and explained else form, menu, covered, signs.ordered))
                )
                if covered >= 0.95 and faithful and (varied or not explained):
                    break
    if not scored:
        return None
    top = max(rank for rank, _match in scored)
    # Of the ways to read one list, the likeliest comes first, and a later one must explain more replies.
    best = max((match for rank, match in scored if rank == top), key=lambda match: match.covered)
    meanings = {option: about for menu in menus for option, about in menu.descriptions.items()}
    described = {option: meanings[option] for option in best.menu.options if option in meanings}
    return best._replace(menu=best.menu._replace(descriptions=described))


def _near(menus: list[Menu], field: str, calls: Sequence[Call]) -> list[Menu]:
    """Rules out most lists without reading each reply against each."""
    if field in TEXT_FIELDS:
        texts = {f"{call.parts.text[:120]} | {call.parts.text[-120:]}" for call in calls}
    else:
        texts = {str(value)[:120] for call in calls for value in call.parts.values.get(field, ())}
    said = folded(" | ".join(texts))
    said += " yes no" if "true" in said or "false" in said else ""
    near = [menu for menu in menus if any(option in said for option in _folded_options(menu.options))]
    return near if len(near) <= 2 * _MENUS_AT_EACH_END else near[:_MENUS_AT_EACH_END] + near[-_MENUS_AT_EACH_END:]


@lru_cache(maxsize=4096)
def _folded_options(options: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(map(folded, options))


def _picks(field: str, call: Call, options: tuple[str, ...]) -> bool:
    reading = read_field(field, call.parts, options)
    return bool(reading and reading.known and reading.said not in {ABSENT, REPLY} - set(options))

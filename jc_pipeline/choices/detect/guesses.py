"""Likely choices at a site with too few calls to show a closed set. Names and familiar verdicts stand in for data."""

import re
from collections.abc import Sequence

from jc_pipeline.choices.detect.look_ups import name_words
from jc_pipeline.choices.detect.observed import FEWEST_PROMPTS, is_action, is_free_text, is_label, labels_in
from jc_pipeline.choices.detect.prompt_options import cached_menus
from jc_pipeline.choices.sites.sample import Call
from jc_pipeline.core.options import folded, matcher
from jc_pipeline.core.replies.fields import FIRST, TEXT, name_of

GUESS = "a guess"  # opens the evidence of each
OTHER = "(other)"  # stands for the answers that have not been seen yet

_PAIRS = """
    pass/fail passed/failed approve/reject approved/rejected accept/reject accepted/rejected allow/block allow/deny
    allowed/blocked safe/unsafe valid/invalid correct/incorrect relevant/irrelevant sufficient/insufficient
    supported/unsupported grounded/ungrounded complete/incomplete compliant/noncompliant eligible/ineligible
    """.split()  # noqa: SIM905
_OPPOSITE = {word: other for pair in (pair.split("/") for pair in _PAIRS[::-1]) for word, other in (pair, pair[::-1])}
_DECIDING_SITE = re.compile(r"\b(?:rout(?:e|er|ing)|classif\w+|triage|intent|dispatch\w*|supervisor|decide|decision)\b")
_DECIDING_KEY = re.compile(
    r"(?:route|intent|action|decision|verdict|label|choice|category|tool"
    r"|next(?: (?:step|agent|node|action|speaker|tool))?|tool name)"
)
_ANSWER_KEY = re.compile(r"result|answer|output|destination|agent|type")


def guess(field: str, calls: Sequence[Call], site: str) -> tuple[str, tuple[str, ...]] | None:
    """The field as it should be read, and its options."""
    if field.startswith("argument:") or len({call.prompt or call.step_id for call in calls}) >= FEWEST_PROMPTS:
        return None
    if any(call.parts.itemised for call in calls):
        return None
    for form in (TEXT, FIRST) if field == TEXT else (field,):
        seen = tuple({folded(label): label for call in calls for label in labels_in(form, call)}.values())
        if not seen or not all(map(is_label, seen)):
            continue
        if is_action(field) and len(seen) == 1:  # a tool by itself, with nothing to choose between
            return None
        is_verdict = all(folded(label) in _OPPOSITE for label in seen)
        if is_verdict or (form != FIRST and _is_named_as_a_decision(form, site)):
            options = _listed_with(seen, calls) or (_with_opposite(seen) if is_verdict else seen)
            return form, options if len(options) > 1 else (*options, OTHER)
    return None


def _is_named_as_a_decision(field: str, site: str) -> bool:
    decides = bool(_DECIDING_SITE.search(" ".join(name_words(site))))
    if field == TEXT:
        return decides
    path = name_of(field)
    key = " ".join(name_words(path))
    return bool(_DECIDING_KEY.fullmatch(key) or (decides and _ANSWER_KEY.fullmatch(key))) and not is_free_text(field)


def _listed_with(seen: tuple[str, ...], calls: Sequence[Call]) -> tuple[str, ...]:
    """A list in the prompt that has every answer, though nothing says to pick from it."""
    menus = (menu for menu in cached_menus(calls[0].prompt[-8000:]) if menu.alternatives and not menu.scattered)
    return next((menu.options for menu in menus if all(map(matcher(menu.options).whole, seen))), ())


def _with_opposite(seen: tuple[str, ...]) -> tuple[str, ...]:
    if len(seen) > 1:
        return seen
    word, other = seen[0], _OPPOSITE[folded(seen[0])]
    return word, other.upper() if word.isupper() else other.title() if word.istitle() else other

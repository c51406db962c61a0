"""Tells a list that a prompt offers as options from one that it merely holds, such as data or examples."""

import re
from functools import lru_cache
from typing import NamedTuple

from jc_pipeline.choices.detect.observed import is_identifier
from jc_pipeline.core.menus.menu import Menu
from jc_pipeline.core.options import folded
from jc_pipeline.core.replies.fields import LAST, TEXT, TEXT_FIELDS, name_of

_ORDER = re.compile(
    r"\bone (?:\w+ ){0,3}(?:of|from)\b|\b(?:choose|select|pick|classify|categori[sz]e|label|route|decide|assign|tag"
    r"|rate|score|grade|vote)\b|\b(?:scale|rating|verdict|options|choices|labels|categories|classes|intents|routes)\b"
    r"|\b(?:write|give|put|state) (?:only|exactly|just|either)\b|\b(?:put|write|state)\s*[\"'`]?$"
    r"|\b(?:respond|reply|answer|return|output|say|print|start|begin|end|finish|conclude)\w*"
    r"(?: (?:\w+ ){0,4}(?:with|only|exactly|just|either|word)\b(?! a (?:short|brief))|(?: an?)?:?\s*[\"'`]?$)"
    r"|\b(?:must|should) (?:be|read|say)(?: either)?\W*$"
    r"|\b(?:who|which \w+) should\b|\b(?:allowed|valid|possible) (?:values|answers|responses|outputs)"
    r"|\b(?:elig[ea]|respond[ea]\b|clasifi|classifiq|classez|r[ée]pond|choisi|antwort|w[äa]hle|klassifi|rispond|scegli)"
    r"|选择|分类|回答|選択|分類|выбер|ответь",
    re.IGNORECASE,
)
_HINT = re.compile(
    r"\b(?:available|allowed|valid|possible|whether|which|either|candidates|following"
    r"|is (?:it|this))\b",
    re.IGNORECASE,
)
_EXAMPLES = re.compile(
    r"\b(?:e\.g\.?|eg|for example|for instance|such as|examples?(?: are| include)?|like)"
    r"\W*(?:(?:[\w'\"`-]+ ?){1,3},\s*){0,2}$",
    re.IGNORECASE,
)
_AND_MORE = re.compile(r"[\"'`]?,? ?(?:etc\b|and so on|and others|or similar)", re.IGNORECASE)
_STATE = re.compile(
    r"\b(?:state|context|memory|scratchpad|variables|record|data)(?: is)?[\s\":=`]*(?:json\s*)?(?:\{[^{}]*)?$",
    re.IGNORECASE,
)
_BY_NUMBER = re.compile(
    r"\b(?:letter|digit|index|options?|choices?|choose|select|pick|number of the|(?:its|the \w+'s) number)\b"
    r"|\b(?:the|a) (?:score|rating|grade)\b|\b(?:category|label|class|intent|passage|document) (?:number|id)\b",
    re.IGNORECASE,
)
_LAYOUT = re.compile(
    r"\b(?:sections|headings|parts|fields|keys|columns|rules|steps|guidelines|instructions|criteria)\W*$", re.IGNORECASE
)
_AT_THE_START = re.compile(r"\b(?:(?:start|begin)\w* (?:\w+ ){0,2}with|first word|followed by)\b", re.IGNORECASE)
_AT_THE_END = re.compile(r"\b(?:end|last|final\w*|finish|conclu\w+|then|after)\b", re.IGNORECASE)


class Signs(NamedTuple):
    ordered: bool  # the prompt says to pick from the list
    named: bool  # the list follows the field's name
    fixed: bool  # it is in every prompt
    backed: bool  # other calls will be checked against it
    borne_out: bool  # it is fixed, and several replies pick different items

    def fit_bare(self, menu: Menu, form: str, text: str) -> bool:
        """For replies that are an item of the list and nothing more."""
        if self.ordered or menu.numbered:
            return self.ordered
        if not self.borne_out and any(map(is_identifier, menu.options)):
            return False
        if menu.scattered and not menu.alternatives:  # words that the prompt merely quotes
            return self.borne_out
        listed = self.fixed and menu.alternatives and not menu.scattered and form == TEXT
        shown = self.named and (self.fixed or menu.alternatives)
        defined = (menu.repeated or len(menu.descriptions) == len(menu.options)) and gives_an_order(text)
        return listed or shown or defined or self.borne_out or (_is_hinted(menu) and (self.fixed or self.backed))

    def fit_explained(self, menu: Menu, form: str, text: str) -> bool:
        """Prose often starts or ends with a word that some list has, so this takes more."""
        if menu.numbered or not (form != LAST or self.borne_out or _AT_THE_END.search(text)):
            return False
        at_the_end = form == LAST and self.borne_out and menu.alternatives and bool(_AT_THE_END.search(text))
        return self.ordered or (self.named and self.fixed) or at_the_end


def is_no_offer(menu: Menu, text: str) -> bool:
    """Examples leave the answer open, and the keys of a program's state are not put up for a pick."""
    if _EXAMPLES.search(menu.lead[-120:]) or _AND_MORE.match(_after(menu, text)):
        return True
    return bool(_STATE.search(menu.lead)) and any(f"{menu.options[0]}{quote}:" in text for quote in "\"'")


def _after(menu: Menu, text: str) -> str:
    return text[text.find(menu.lead) + len(menu.lead) :].partition(menu.options[-1])[2]


def gives_an_order(sentence: str) -> bool:
    return bool(_ORDER.search(sentence))


@lru_cache(maxsize=64)
def asks_for_label_first(text: str) -> bool:
    return bool(_AT_THE_START.search(text))


def _is_hinted(menu: Menu) -> bool:
    return bool(_HINT.search(_introduction(menu)))


def follows_name(menu: Menu, field: str) -> bool:
    if field in TEXT_FIELDS or menu.numbered:
        return False
    name = folded(name_of(field).removesuffix(".answer").rpartition(".")[2])
    return len(name) > 2 and bool(re.search(rf"\b{re.escape(name)}", folded(_introduction(menu)[-60:])))


def _introduction(menu: Menu) -> str:
    """The sentence that leads into a list."""
    return re.split(r"(?<=[.?!;])\s+|\n|\",\s", menu.lead.rstrip(" \t\n.?!"))[-1]


def is_ordered(menu: Menu, text: str, field: str) -> bool:
    """Whether the prompt asks for a pick from this list, rather than just holding a list."""
    if _LAYOUT.search(menu.lead):
        return False
    if menu.lead.rstrip().endswith('"enum":'):
        return True
    if menu.numbered:
        # A policy is full of numbered lists, and a tool's arguments of small numbers.
        cue = f"{_introduction(menu)} {folded(name_of(field))}" if field.startswith("argument:") else text
        return bool(_BY_NUMBER.search(cue))
    # "Is it a, b or c? Reply with one word."
    after = _after(menu, text) if menu.alternatives else ""
    following = re.match(r"\W*[?.]\s+([^.\n]{,60})", after)
    return gives_an_order(_introduction(menu)) or bool(following and gives_an_order(following[1]))

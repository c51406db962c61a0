"""Lists written in a row, inside a sentence."""

import re
from collections.abc import Iterator

from jc_pipeline.core.menus.menu import QUOTED, Menu, is_label, lead_at
from jc_pipeline.core.options import undressed

_COMMA = re.compile(r"[,;\u3001\uff0c]\s*(?:(?:or|and|oder|ou)\s)?|\s(?:or|oder|ou)\s|或", re.IGNORECASE)
_SEPARATOR = re.compile(rf"{_COMMA.pattern}|\||(?<!\d)/|/(?!\d)", re.IGNORECASE)
_BRACKETED = re.compile(r"[(\[{<]([^()\[\]{}<>]{3,})[)\]}>]")
_ASIDE = re.compile(r" ?\((?!\w\))[^()]*\)")  # a single letter or digit is part of a name
_CLAUSE_END = re.compile(r"[:\uff1a](?!\S*/)|[.?!\u3002](?:\s|$)|(?<!,)\n|\s[-\u2013\u2014]\s")
_LEAD_IN = re.compile(
    r".*\b(?:one of|either|with|as|into|from|between|among|is|are|be|to|only|exactly|answer|reply|respond|return|output"
    r"|say|put|write|word|label|options?|categories|it|this|choose|pick|select)\s+(?=\S)",
    re.IGNORECASE,
)
_ORDERS = re.compile(r"\s*(?:one of|either|exactly|only|must|reply |respond |answer |choose |pick )", re.IGNORECASE)
_TRAIL_OFF = re.compile(
    r"\s(?:only|here|and|then|based|depending|according|followed|as|to|if|for|on|in|with|without|\S+ing)\b.*",
    re.IGNORECASE,
)
_NOT_AN_OPTION = re.compile(r"(?:and |then |followed by |with |no other |nothing |do not |etc\b)", re.IGNORECASE)
_QUESTION = re.compile(r"(?:which|what|who)\b.* (?:is it|is this|better|best|one)", re.IGNORECASE)  # before a comma
_WORD = re.compile(r"\S+(?: [(\[]\w[)\]])?")
_QUOTES_APART = re.compile(r"[\"'`”](?:,|,? or) [\"'`“]")
_ALTERNATIVES = re.compile(r"\bor\b|[|/\"'`]")


def in_rows(text: str) -> Iterator[Menu]:
    """Options in a row: `a, b or c`, `[a, b]`, `a | b`."""
    for match in _BRACKETED.finditer(text):
        if ":" not in match[1]:
            menus = _row(match[1], lead_at(text, match.start()), delimited=True)
            yield from (menu._replace(alternatives=True) for menu in menus)
    start = 0
    for end in (*_CLAUSE_END.finditer(text), None):
        clause = text[start : end.start() if end else None]
        if end and end[0] == ":" and clause.endswith('"'):
            clause = clause.rpartition(",")[0]  # the next key of a JSON object
        if _SEPARATOR.search(clause):
            yield from _row(_ASIDE.sub("", clause), lead_at(text, start), delimited=text[:start].rstrip().endswith(":"))
        start = end.end() if end else start


def _row(clause: str, lead: str, *, delimited: bool) -> Iterator[Menu]:
    items = _items(clause)
    if len(items) < 2:
        return
    # The sentence runs on before the first item and after the last, and no mark says where they start and end.
    while len(items) > 2 and (_NOT_AN_OPTION.match(items[-1]) or not is_label(_TRAIL_OFF.sub("", items[-1]))):
        items.pop()
    for first in range(min(3, len(items) - 1)):
        head, *middle, tail = items[first:]
        if _QUESTION.fullmatch(head) or not all(is_label(undressed(item)) for item in middle):
            continue
        usual = max((item.count(" ") for item in middle), default=0)
        heads = [_after_lead_in(head), head, _WORD.findall(head)[-1]]
        tails = [_TRAIL_OFF.sub("", tail), tail, _WORD.findall(tail)[0]]
        if delimited and first == 0 and not _ORDERS.match(head):
            heads.insert(0, head)
        elif not QUOTED.fullmatch(heads[0]) and heads[0].count(" ") > max(usual, tails[0].count(" ")):
            heads.insert(0, heads[2])
        if tail.count(" ") <= max(usual, heads[0].count(" ")):
            tails.insert(0, tail)
        for short_head in dict.fromkeys(heads):
            before = lead + ", ".join((*items[:first], head.removesuffix(short_head)))
            for short_tail in dict.fromkeys(tails):
                options = tuple(dict.fromkeys(undressed(item) for item in (short_head, *middle, short_tail)))
                if all(map(is_label, options)):
                    yield Menu(options, before, alternatives=bool(_ALTERNATIVES.search(clause)))


def _after_lead_in(head: str) -> str:
    if quoted := next((found[0] for found in QUOTED.finditer(head) if found.end() == len(head)), None):
        return quoted
    lead_in = _LEAD_IN.match(head)
    return head[lead_in.end() :] if lead_in else head


def _items(clause: str) -> list[str]:
    """Where bars or quotes mark the items, a comma beyond them belongs to the sentence."""
    if "|" in clause:
        head, *middle, tail = clause.split("|")
        items = [head.rpartition(",")[2], *middle, tail.partition(",")[0]]
    else:
        # In a row that has commas, a slash is part of a name.
        clause = (
            QUOTED.sub(lambda quoted: quoted[0].replace(", ", "\0"), clause) if _QUOTES_APART.search(clause) else clause
        )
        items = (_COMMA if "," in clause else _SEPARATOR).split(clause)
        quoted = [index for index, item in enumerate(items) if index and QUOTED.match(item.strip())]
        if quoted and QUOTED.search(items[quoted[0] - 1]):
            items = items[quoted[0] - 1 : quoted[-1] + 1]
    return [item.strip().replace("\0", ", ") for item in items if item.strip()]

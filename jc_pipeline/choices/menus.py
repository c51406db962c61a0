"""Lists in a prompt's own wording that could be its options. The replies decide which of them is."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from jc_pipeline.calls import ChatRequest
from jc_pipeline.choices.declared import MAX_LEVELS
from jc_pipeline.choices.labels import MAX_LABEL, undressed

MAX_OPTIONS = 255
_MAX_WORDS = 6
_MENU_REACH = 12_000

_QUOTED = re.compile(
    r"(?<!\w)(?:\"([^\"\n]{1,80})\"|'([^'\n]{1,80})'|`([^`\n]{1,80})`|“([^”\n]{1,80})”|\[\[(\w{1,20})]])(?!\w)"
)
_CAPITALS = re.compile(r"\b[A-Z][A-Z0-9_-]+\b")
_BULLET = re.compile(r"[ \t]*(?:[-*•+][ \t]+|[(\[]?(\d{1,3}|[A-Za-z])[.)\]:][ \t]+|\[([\w-]{1,30})][ \t:]+)?(\S.*)")
_DEFINITION = re.compile(r"[:=](?:\s|$)|\s[-\u2013\u2014=]+>?\s|\s?\u2192\s?|\s\(|\(|\s+(?=(?:if|when|for)\s)")
_SEPARATOR = re.compile(
    r"\s*(?:[,;|\u3001\uff0c]|(?<!\d)/|/(?!\d))\s*(?:(?:or|and|oder|ou)\s+)?|\s+(?:or|oder|ou)\s+|或", re.IGNORECASE
)
_BRACKETED = re.compile(r"[(\[{<]([^()\[\]{}<>]{3,})[)\]}>]")
_ASIDE = re.compile(r"\s*\([^()]*\)")
_CLAUSE_END = re.compile(r"[:\uff1a](?!\S*/)|[.?!\u3002](?:\s|$)|\n|\s[-\u2013\u2014]\s")
_LEAD_IN = re.compile(
    r".*\b(?:one of|either|with|as|into|from|between|among|is|are|be|to|only|exactly|answer|reply|respond|return|output"
    r"|say|word|label|options?|categories|it|this|choose|pick|select)\s+(?=\S)",
    re.IGNORECASE,
)
_ORDERS = re.compile(r"\s*(?:one of|either|exactly|only|must|reply |respond |answer |choose |pick )", re.IGNORECASE)
_TRAIL_OFF = re.compile(
    r"\s+(?:only|and|then|based|depending|according|followed|as|to|if|for|on|in|with|without|\S+ing)\b.*", re.IGNORECASE
)
_NOT_AN_OPTION = re.compile(r"(?:and |then |with |no other |nothing |do not |etc\b)", re.IGNORECASE)
_TORN = re.compile(r'["“”{}\[\]]|\([^)]*\(|\be\.g$|^(?:if|then|can|and|but|which|that|when|so|unless|because) \S+ ')
_ALTERNATIVES = re.compile(r"\bor\b|[|/\"'`]")
_UPON_CONDITION = re.compile(
    r"\b(?:reply|respond|answer|return|output|say|print|write)(?: with| only| just)* (?!only|it\b)(\w[\w.-]*)"
    r"(?= if\b| when\b| otherwise\b|[,;]|(?<=\.)(?:\s|$)|\n|$)"
    r"|(?:\band|\bor|,|\belse|\botherwise,?) (\w[\w.-]*)(?= if (?:not|it|the)\b| otherwise\b|(?<=\d\.)(?:\s|$))",
    re.IGNORECASE,
)
_RANGE = re.compile(
    r"(?<![\w.-])(-?\d{1,2})(?:\s*\([^()]{1,60}\))?(?:\s*[-\u2013]\s*|\s+(?:to|and|through)\s+|\.\.)\+?(\d{1,2})(?!\.?\d|-)"
    r"(?!\s+(?:words|sentences|lines|paragraphs|items|bullet|days|hours))|\bout of (5|10)\b"
)


class Menu(NamedTuple):
    options: tuple[str, ...]
    lead: str  # the text just before it
    descriptions: dict[str, str] = {}
    scale: bool = False
    numbered: bool = False  # its options are the numbers or letters of a list's items
    alternatives: bool = False  # written as `a or b`, `a | b` or `[a, b]`, where a plain row could be data
    scattered: bool = False  # gathered from all over the text, rather than written as one list


def prompt_text(request: ChatRequest) -> str:
    """The part of a prompt that can give instructions: system text, and the user's first and last turns."""
    asked = [message.content for message in request.messages if message.role == "user"]
    system = [message.content for message in request.messages if message.role == "system"]
    others = [message.content for message in request.messages[-1:] if not asked and message.role != "system"]
    return "\n\n".join((*system, *asked[:1], *asked[1:][-1:], *others))


def menus_in(text: str) -> list[Menu]:
    found = (*_listed(text), *_inline(text), *_keyed(text), *_marked(text), *_conditional(text), *_scales(text))
    distinct: dict[object, Menu] = {}
    for menu in found:
        distinct.setdefault((menu.options, menu.lead, menu.scattered), menu)
    return [
        menu
        for menu in distinct.values()
        if 2 <= len(menu.options) <= MAX_OPTIONS and not any(map(_is_torn, menu.options))
    ]


def locator(menu: Menu) -> str:
    """What finds the same list again in another prompt: the last words before it."""
    last_line = menu.lead.rstrip().rpartition("\n")[2]
    return re.split(r"(?<=[.?!])\s", last_line)[-1][-30:].lstrip()


def menu_after(lead: str, text: str) -> tuple[str, ...]:
    start = text.rfind(lead)
    menus = menus_in(text[start : start + _MENU_REACH]) if start >= 0 else []
    return next((menu.options for menu in menus if not menu.scattered and locator(menu) == lead), ())


def _is_label(text: str) -> bool:
    return 0 < len(text) <= MAX_LABEL and text.count(" ") < _MAX_WORDS


def _is_torn(option: str) -> bool:
    """A piece of a sentence that a comma happened to cut out."""
    return bool(_TORN.search(option))


def _lead(text: str, position: int) -> str:
    return text[max(0, position - 200) : position]


def _listed(text: str) -> Iterator[Menu]:
    """One option a line: bullets, numbers, letters or `name: meaning`."""
    for start, rows in _line_blocks(text):
        names, markers = {}, {}
        for marker, body in rows:
            quoted = _QUOTED.match(body)
            name, *meaning = _DEFINITION.split(body.replace("**", ""), maxsplit=1)
            name = quoted[0] if quoted else name
            about = body[len(name) :].lstrip(" :=-\u2013\u2014") if quoted or "(" in body[len(name) :][:2] else ""
            if _is_label(undressed(name)):
                names[undressed(name)] = about.strip() or "".join(meaning).strip()
            if marker:
                markers[marker] = body
        for meanings in (names, markers):
            if len(meanings) >= 0.7 * len(rows):
                described = {option: about for option, about in meanings.items() if about}
                yield Menu(tuple(meanings), _lead(text, start), described, numbered=meanings is markers)


def _line_blocks(text: str) -> Iterator[tuple[int, list[tuple[str | None, str]]]]:
    """Runs of lines written in one style. Blank lines and deeper lines between them do not end a run."""
    rows: list[tuple[str | None, str]] = []
    start, style, indent, after_blank = 0, "", 0, False
    for line in re.finditer(r"^.*$", text, re.MULTILINE):
        match = _BULLET.match(line[0])
        if not match:
            after_blank = True
            continue
        depth = len(line[0]) - len(line[0].lstrip())
        body = match[3].strip()
        own = _style(match, body, depth)
        if len(rows) > 0 and style != "bare" and depth > indent and own != style:
            continue
        if own != style or (after_blank and style in ("bare", "defined") and len(rows) > 1):
            if style and len(rows) > 1:
                yield start, rows
            start, style, indent, rows = line.start(), own, depth, []
        if own:
            rows.append((match[1] or match[2], body))
        after_blank = False
    if style and len(rows) > 1:
        yield start, rows


def _style(match: re.Match[str], body: str, depth: int) -> str:
    if match.start(3) > depth:
        return "marked" if match[1] or match[2] else "bullet"
    if body.endswith(":"):
        return ""
    mark = _DEFINITION.search(body)
    if mark and mark[0].strip() and body.count(" ", 0, mark.start()) < 3 and _is_label(body[: mark.start()]):
        return "defined"
    return "bare" if _is_label(body) and not body.endswith((".", "?")) else ""


def _inline(text: str) -> Iterator[Menu]:
    """Options in a row: `a, b or c`, `[a, b]`, `a | b`."""
    for match in _BRACKETED.finditer(text):
        if ":" not in match[1]:
            menus = _row(match[1], _lead(text, match.start()), delimited=True)
            yield from (menu._replace(alternatives=True) for menu in menus)
    start = 0
    for end in (*_CLAUSE_END.finditer(text), None):
        clause = text[start : end.start() if end else None]
        if _SEPARATOR.search(clause):
            yield from _row(_ASIDE.sub("", clause), _lead(text, start), delimited=text[:start].rstrip().endswith(":"))
        start = end.end() if end else start


def _row(clause: str, lead: str, *, delimited: bool) -> Iterator[Menu]:
    items = _items(clause)
    if len(items) < 2:
        return
    # The sentence runs on before the first item and after the last, and no mark says where they start and end.
    while len(items) > 2 and (_NOT_AN_OPTION.match(items[-1]) or not _is_label(_TRAIL_OFF.sub("", items[-1]))):
        items.pop()
    for first in range(min(3, len(items) - 1)):
        head, *middle, tail = items[first:]
        if not all(_is_label(undressed(item)) for item in middle):
            continue
        usual = max((item.count(" ") for item in middle), default=0)
        heads = [_LEAD_IN.sub("", head, count=1), head, head.split()[-1]]
        tails = [_TRAIL_OFF.sub("", tail), tail, tail.split()[0]]
        if delimited and first == 0 and not _ORDERS.match(head):
            heads.insert(0, head)
        elif heads[0].count(" ") > max(usual, tails[0].count(" ")):
            heads.insert(0, heads[2])
        if tail.count(" ") <= max(usual, heads[0].count(" ")):
            tails.insert(0, tail)
        for short_head in dict.fromkeys(heads):
            before = lead + ", ".join((*items[:first], head.removesuffix(short_head)))
            for short_tail in dict.fromkeys(tails):
                options = tuple(dict.fromkeys(undressed(item) for item in (short_head, *middle, short_tail)))
                if all(map(_is_label, options)):
                    yield Menu(options, before, alternatives=bool(_ALTERNATIVES.search(clause)))


def _items(clause: str) -> list[str]:
    """Where bars or quotes mark the items, a comma beyond them belongs to the sentence."""
    if "|" in clause:
        head, *middle, tail = clause.split("|")
        items = [head.rpartition(",")[2], *middle, tail.partition(",")[0]]
    else:
        items = _SEPARATOR.split(clause)
        quoted = [index for index, item in enumerate(items) if index and _QUOTED.match(item.strip())]
        if quoted and _QUOTED.search(items[quoted[0] - 1]):
            items = items[quoted[0] - 1 : quoted[-1] + 1]
    return [item.strip() for item in items if item.strip()]


def _keyed(text: str) -> Iterator[Menu]:
    """A JSON object from each option to its meaning."""
    for match in re.finditer(r"\{[^{}]+\}", text):
        pairs = re.findall(r"[\"']([^\"'\n]{1,80})[\"']\s*:\s*[\"']([^\"\n]*)[\"']", match[0])
        yield Menu(tuple(dict(pairs)), _lead(text, match.start()), dict(pairs))


def _conditional(text: str) -> Iterator[Menu]:
    """`Return 1 if ..., otherwise 0.`"""
    if matches := list(_UPON_CONDITION.finditer(text)):
        options = tuple(dict.fromkeys(undressed(match[1] or match[2]) for match in matches))
        yield Menu(options, _lead(text, matches[0].start(matches[0].lastindex or 0)), scattered=True)


def _marked(text: str) -> Iterator[Menu]:
    """Options that stand out by quotes or capitals, as in `Say SAFE if ..., and UNSAFE otherwise.`"""
    paragraphs = [match.span() for match in re.finditer(r"(?:.+\n?)+", text)]
    lines = [match.span() for match in re.finditer(r".+", text)]
    for pattern in (_QUOTED, _CAPITALS):
        for start, end in dict.fromkeys((*lines, *paragraphs, (0, len(text)))):
            matches = [match for match in pattern.finditer(text, start, end) if not _is_emphasis(match)]
            options = tuple(dict.fromkeys(filter(_is_label, (undressed(match[0]) for match in matches))))
            if len(options) > 1:
                yield Menu(options, _lead(text, matches[0].start()), alternatives=True, scattered=True)


_EMPHASIS = frozenset(
    """
    ONLY ONE EXACTLY MUST NOT DO ALWAYS NEVER IMPORTANT CRITICAL NOTE JSON XML WORD FIRST LAST SINGLE OR AND IF THE
    AI API LLM ID URL ANY
    """.split()  # noqa: SIM905
)


def _is_emphasis(match: re.Match[str]) -> bool:
    """Capitals for stress, and the quoted keys of a JSON example, are not options."""
    return match[0] in _EMPHASIS or (match[0].endswith('"') and match.string.startswith(":", match.end()))


def _scales(text: str) -> Iterator[Menu]:
    for match in _RANGE.finditer(text):
        low, high = (int(match[3] == "5"), int(match[3])) if match[3] else (int(match[1]), int(match[2]))
        if 1 < high - low < MAX_LEVELS and low <= 1:
            yield Menu(tuple(map(str, range(low, high + 1))), _lead(text, match.start()), scale=True, alternatives=True)

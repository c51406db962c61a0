"""Options that stand out from running text: by quotes, capitals, letters, conditions or a range."""

import re
from collections.abc import Iterator

from jc_pipeline.core.menus.menu import QUOTED, Menu, is_label, lead_at
from jc_pipeline.core.options import undressed
from jc_pipeline.core.replies.declared import MAX_LEVELS

_CAPITALS = re.compile(r"\b[A-Z][A-Z0-9_-]+\b")
_EMPHASIS = frozenset(
    """
    ONLY ONE EXACTLY MUST NOT DO ALWAYS NEVER IMPORTANT CRITICAL NOTE JSON XML WORD FIRST LAST SINGLE OR AND IF THE
    AI API LLM ID URL ANY
    """.split()  # noqa: SIM905
)
_UPON_CONDITION = re.compile(
    r"\b(?:reply|respond|answer|return|output|say|print|write)(?: with| only| just)* (?!only|it\b)(\w[\w.-]*)"
    r"(?= if\b| when\b| otherwise\b|[,;]|(?<=\.)(?:\s|$)|\n|$)"
    r"|(?:\band|\bor|,|\belse|\botherwise,?) (\w[\w.-]*)(?= if (?:not|it|the)\b| otherwise\b|(?<=\d\.)(?:\s|$))",
    re.IGNORECASE,
)
_CONTRAST = re.compile(r"\b(?:or|if|when|otherwise|else|unless|means)\b|[|/=]|[\"'`A-Z](?:,| -) |\n\W*[-*]")
_PLACEHOLDER = re.compile(r"\$[A-Z]{2}|: *<\w+>")
_MARKER = re.compile(r"(?<![\w.])\(?([A-Za-z\d])(?:\)| ?=|:) ")
_RANGE = re.compile(
    r"(?<![\w.-])(-?\d{1,2})(?:\s*\([^()]{1,60}\))?(?:\s*[-\u2013]\s*|\s+(?:to|and|through)\s+|\.\.)\+?(\d{1,2})(?!\.?\d|-)"
    r"(?!\s+(?!stars|points)(?:bullet|[a-z]{3,}s\b))"
    r"|\bout of (5|10)\b|(?<![\w.])([01]) ?(?:=|means|is) [^\d\n]{1,60}(\d{1,2}) ?(?:=|means|is) (?![^.\n]*\d)"
)


def marked(text: str) -> Iterator[Menu]:
    """Options that stand out by quotes or capitals, as in `Say SAFE if ..., and UNSAFE otherwise.`"""
    paragraphs = [match.span() for match in re.finditer(r"(?:.+\n?)+", text)]
    lines = [match.span() for match in re.finditer(r".+", text)]
    for pattern in (QUOTED, _CAPITALS):
        for start, end in dict.fromkeys((*lines, *paragraphs, (0, len(text)))):
            matches = [match for match in pattern.finditer(text, start, end) if not _is_emphasis(match)]
            options = tuple(dict.fromkeys(filter(is_label, (undressed(match[0]) for match in matches))))
            if len(options) > 1:
                contrasted = bool(_CONTRAST.search(text, matches[0].end(), matches[-1].end() + 12))
                yield Menu(options, lead_at(text, matches[0].start()), alternatives=contrasted, scattered=True)


def _is_emphasis(match: re.Match[str]) -> bool:
    """Capitals for stress, and the keys and values of a JSON example, are not options."""
    in_json = match.string.startswith(":", match.end()) or match.string.endswith(('":', '": '), 0, match.start())
    is_heading = match[0].isupper() and match.string.startswith(":", match.end())
    return (
        match[0] in _EMPHASIS
        or bool(_PLACEHOLDER.search(match[0]))
        or is_heading
        or (match[0].endswith('"') and in_json)
    )


def conditional(text: str) -> Iterator[Menu]:
    """`Return 1 if ..., otherwise 0.`"""
    if matches := list(_UPON_CONDITION.finditer(text)):
        options = tuple(dict.fromkeys(undressed(match[1] or match[2]) for match in matches))
        yield Menu(options, lead_at(text, matches[0].start(matches[0].lastindex or 0)), scattered=True)


def in_sequence(text: str) -> Iterator[Menu]:
    """`A) this B) that`, or `0 = this, 1 = that`."""
    runs: list[list[re.Match[str]]] = []
    for match in _MARKER.finditer(text):
        if runs and ord(match[1]) == ord(runs[-1][-1][1]) + 1:
            runs[-1].append(match)
        elif match[1] in "Aa01":
            runs.append([match])
    for run in runs:
        yield Menu(tuple(match[1] for match in run), lead_at(text, run[0].start()), numbered=True)


def scales(text: str) -> Iterator[Menu]:
    for match in _RANGE.finditer(text):
        low, high = map(int, (match[3] == "5", match[3]) if match[3] else filter(None, match.groups()))
        if 1 < high - low < MAX_LEVELS and low <= 1:
            yield Menu(
                tuple(map(str, range(low, high + 1))), lead_at(text, match.start()), scale=True, alternatives=True
            )

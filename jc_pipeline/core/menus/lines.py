"""Lists with one option to a line, or to a tag, heading or key."""

import re
from collections.abc import Iterator

from jc_pipeline.core.menus.menu import QUOTED, Menu, is_label, lead_at
from jc_pipeline.core.options import undressed

_BULLET = re.compile(r"[ \t]*(?:[-*•+][ \t]+|[(\[]?(\d{1,3}|[A-Za-z])[.)\]:][ \t]+|\[([\w-]{1,30})][ \t:]+)?(\S.*)")
_DEFINITION = re.compile(r"[:=](?:\s|$)|\s[-\u2013\u2014=]+>?\s|\s?\u2192\s?|\s\(|[(\[]|\s(?=(?:if|when|for)\s)")
_REPEATED = (
    re.compile(r"<([\w-]{1,30})>([^<\n]{1,80})</\1>()"),
    re.compile(r"^(#{2,4}) +(.{1,80})\n+([^#\n].*)?", re.MULTILINE),
    re.compile(r"^(\|) *(?![-: ])([^|\n]{1,80})\|([^|\n]*).*$(?!\n\|[-: |]+$)", re.MULTILINE),
    re.compile(r"^[ \t*-]{0,8}((?:\w+ )?(?:name|id|label|category)): +(.{1,80})$()", re.MULTILINE | re.IGNORECASE),
    re.compile(r'"(name|id|label)": ?"([^"\n]{1,80})"()'),
)


def listed(text: str) -> Iterator[Menu]:
    """One option a line: bullets, numbers, letters or `name: meaning`."""
    for start, rows in _line_blocks(text):
        names, markers = {}, {}
        for marker, body in rows:
            quoted = QUOTED.match(body)
            name, *meaning = _DEFINITION.split(body.replace("**", ""), maxsplit=1)
            name = quoted[0] if quoted else name
            about = body[len(name) :].lstrip(" :=-\u2013\u2014") if quoted or "(" in body[len(name) :][:2] else ""
            if is_label(undressed(name)):
                names[undressed(name)] = about.strip() or "".join(meaning).strip()
            if marker:
                markers[marker] = body
        for meanings in (names, markers):
            if len(meanings) >= 0.7 * len(rows):
                described = {option: about for option, about in meanings.items() if about}
                yield Menu(tuple(meanings), lead_at(text, start), described, numbered=meanings is markers)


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
    if mark and mark[0].strip() and body.count(" ", 0, mark.start()) < 3 and is_label(body[: mark.start()]):
        return "defined"
    return "bare" if is_label(body) and not body.endswith((".", "?")) else ""


def repeated(text: str) -> Iterator[Menu]:
    """One option in each of several like places: tags, headings, table rows, or lines with the same key."""
    for pattern in _REPEATED:
        places: dict[str, list[re.Match[str]]] = {}
        for match in pattern.finditer(text):
            places.setdefault(match[1], []).append(match)
        for matches in places.values():
            meanings = {undressed(match[2]): (match[3] or "").strip() for match in matches}
            if all(map(is_label, meanings)):
                described = {option: about for option, about in meanings.items() if about}
                yield Menu(tuple(meanings), lead_at(text, matches[0].start(2)), described, repeated=True)


def keyed(text: str) -> Iterator[Menu]:
    """A JSON object from each option to its meaning."""
    for match in re.finditer(r"\{[^{}]+\}", text):
        pairs = re.findall(r"[\"']([^\"'\n]{1,80})[\"']\s*:\s*[\"']([^\"\n]*)[\"']", match[0])
        yield Menu(tuple(dict(pairs)), lead_at(text, match.start()), dict(pairs))

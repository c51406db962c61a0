"""Finds the values in a text or in JSON, and the forms in which an argument may repeat them."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import date, timedelta
from functools import lru_cache
from typing import Any, NamedTuple

from xxhash import xxh3_64_hexdigest

MOST_LEAVES, MOST_DEPTH = 3000, 8
TOKEN = re.compile(r"[#$]?\w+(?:[-.@+/:]\w+)*")
_SPANS = {
    "quoted": re.compile(r"(?<!\w)['\"\u201c\u2018`]((?:[^'\"\u201d\u2019`\n]|(?<=\w)['\u2019](?=\w)){1,300})"),
    "name": re.compile(r"\b([A-Z][\w'-]*(?: (?:(?:of|the|de) )?[A-Z][\w'-]*)+)"),
    "field": re.compile(r": +([^\n,;]{0,99}[^\s,;.])"),
    "line": re.compile(r"^(?:[\w ]{1,30}: +)?(\S.*)", re.M),
    "number": re.compile(r"(\d+(?:[.,]\d+)*)"),
    "digits": re.compile(r"(\+?\(?\d[\d() .-]{5,20}\d)"),
}
_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()  # noqa: SIM905
_WEEKDAYS = ("mon", "tues", "wednes", "thurs", "fri", "satur", "sun")
_NEAR = {"yesterday": -1, "today": 0, "tomorrow": 1}
_MONTH, _DAY = rf"(?:{'|'.join(_MONTHS)})[a-z]{{0,6}}", r"(?:st|nd|rd|th)?\b"
_DATE = re.compile(
    rf"\b(?:(?P<iso>\d{{4}}-\d\d-\d\d)|(?P<a>\d\d?)[/.](?P<b>\d\d?)[/.](?P<y>\d{{4}})"
    rf"|(?P<near>{'|'.join(_NEAR)})|(?P<weekday>{'|'.join(_WEEKDAYS)})day|(?P<count>\d{{1,3}}) (?P<unit>day|week)"
    rf"|(?:(?P<m1>{_MONTH})\.? (?P<d1>\d\d?){_DAY}|(?P<d2>\d\d?){_DAY} (?:of )?(?P<m2>{_MONTH}))"
    r"(?:,? (?P<year>\d{4}))?)",
    re.I,
)
_DATE_FORMS = ("%Y-%m-%d", "%m/%d/%Y", "%d/%m/%Y", "%d.%m.%Y", "%Y%m%d")
_ISO_DAY = re.compile(r"(?<![\w-])20[2-9]\d(?:-\d\d){0,2}(?![\d-])")
_IDENTIFYING = re.compile(
    r"\w@|\d{4}|\d{3}\D\d{3}|(?:[^\W\d_]\w*\d|\d\w*[^\W\d_])(?<=[^\W_]{5})|\d\d(?<=[^\W\d][\w-]\d\d)"
)
_SHAPES = ((re.compile(r"[^\W\dA-Z_]+"), "a"), (re.compile("[A-Z]{2,}"), "AA"), (re.compile("[B-Z]"), "A"))


class Found(NamedTuple):
    value: Any
    holder: Any  # the text that it stands in, or the nearest object around it
    start: int = 0
    end: int = 0


Finds = dict[str, list[Found]]  # by kind: a shape of word, or the hash of a path


def _number(value: Any) -> int | float:
    text = str(value).lstrip("$#").replace(",", "")
    return float(text) if re.fullmatch(r"-?\d{1,15}\.\d+", text) else int(text)


FORMS: dict[str, Callable[[Any], Any]] = {
    "same": lambda value: value,
    "text": str,
    "number": _number,
    "lower": str.lower,
    "title": str.title,
    "upper": str.upper,
    "snake": lambda text: re.sub(r"[\s-]+", "_", text).lower(),
    "bare": lambda text: re.sub(r"[\W_]", "", text),
}


def formed(form: str, value: Any) -> Any:
    """None where the value has no such form."""
    try:
        return FORMS[form](value)
    except (TypeError, ValueError):
        return None


def loose(value: Any) -> str:
    """The same for a value in all its forms."""
    text = re.sub(r"\.0+$", "", str(value)[:400])
    return re.sub(r"[\W_]", "", text).casefold()


def identifies(text: str) -> bool:
    """Whether it looks like an id, an address or a phone number. A date does not."""
    return bool(_IDENTIFYING.search(_ISO_DAY.sub("", text[:400])))


def shape(text: str) -> str:
    text = text[:40]
    for pattern, letter in _SHAPES:
        text = pattern.sub(letter, text)
    return "@" if "@" in text else re.sub(r"\d", "9", text)[:16]


def words_in(text: str) -> Finds:
    finds: Finds = defaultdict(list)
    for match in TOKEN.finditer(text):
        word = match[0]
        if word.isalpha():
            kind = "lower" if word.islower() else "capital"
        else:
            kind = "mail" if "@" in word else "figure" if word.isdigit() else "code"
        finds[kind].append(Found(word, text, *match.span()))
    return finds


def phrases_in(text: str) -> Finds:
    spans = [match.span() for match in TOKEN.finditer(text)]
    finds: Finds = defaultdict(list)
    for size in (2, 3, 4):
        for (start, _), (_, end) in zip(spans, spans[size - 1 :], strict=False):
            if text.count(" ", start, end) == size - 1 and not re.search(r"[,.?!\n]\s", text[start:end]):
                finds[str(size)].append(Found(text[start:end], text, start, end))
    return finds


def spans_in(text: str) -> Finds:
    finds = {kind: [Found(m[1], text, *m.span(1)) for m in pattern.finditer(text)] for kind, pattern in _SPANS.items()}
    return finds | {"whole": [Found(text.strip(), text, 0, len(text))]}


def dates_in(text: str, today: date | None) -> Finds:
    finds: Finds = defaultdict(list)
    for match in _DATE.finditer(text):
        for kind, day in _readings(match, today):
            for form in ("%m-%d",) if kind == "yearless" else _DATE_FORMS:
                finds[kind + form].append(Found(day.strftime(form), text, *match.span()))
    return finds


def first_date(text: str) -> date | None:
    """The first that is written in full. In instructions, that is usually today's."""
    for year in re.finditer(r"20\d\d", text):
        for match in _DATE.finditer(text[max(year.start() - 24, 0) : year.end() + 6]):
            for kind, day in _readings(match, None):
                if not kind:
                    return day
    return None


def _readings(match: re.Match[str], today: date | None) -> Iterator[tuple[str, date]]:
    if match["y"]:
        for kind, month, day in (("month first", "a", "b"), ("day first", "b", "a")):
            with suppress(ValueError):
                yield kind, date(int(match["y"]), int(match[month]), int(match[day]))
        return
    with suppress(ValueError, KeyError, OverflowError):
        if match["iso"]:
            yield "", date.fromisoformat(match["iso"])
        elif match["m1"] or match["m2"]:
            year = int(match["year"] or (today.year if today else 0))
            number = _MONTHS.index((match["m1"] or match["m2"])[:3].lower()) + 1
            yield "" if year else "yearless", date(year or 2000, number, int(match["d1"] or match["d2"]))
        elif today and match["near"]:
            yield "", today + timedelta(_NEAR[match["near"].lower()])
        elif today and match["weekday"]:
            ahead = (_WEEKDAYS.index(match["weekday"].lower()) - today.weekday()) % 7
            yield from (("coming", today + timedelta(ahead or 7)), ("past", today + timedelta(ahead - 7)))
        elif today:
            span = timedelta(int(match["count"]) * (7 if match["unit"].lower() == "week" else 1))
            yield from (("coming", today + span), ("past", today - span))


def leaves_in(body: Any) -> Finds:
    """By path. The keys of an object that is indexed by id are values too, and are no part of a path."""
    finds: Finds = defaultdict(list)
    level: list[tuple[str, Any, Any]] = [("", body, None)]
    room = MOST_LEAVES
    for _ in range(MOST_DEPTH):
        below: list[tuple[str, Any, Any]] = []
        for path, value, holder in level[:room]:
            if type(value) is dict:
                for key, item in value.items():
                    step, is_id = _step(path, key)
                    below.append((step, item, value))
                    if is_id:
                        finds[step + "key"].append(Found(key, item))
            elif type(value) is list:
                step = _step(path, "[]")[0]
                below += [(step, item, None) for item in value]
            else:
                finds[path].append(Found(value, holder))
        level, room = below, max(room - len(level), 0)
    return finds


@lru_cache(maxsize=4096)
def _step(path: str, key: str) -> tuple[str, bool]:
    """A path is kept as a hash, since a key can be a customer's name."""
    is_id = identifies(key) or key[:1].isdigit()
    return xxh3_64_hexdigest(f"{path}.{'*' if is_id else key}".encode(errors="replace"))[:8], is_id

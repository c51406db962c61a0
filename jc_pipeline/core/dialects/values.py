"""Reading single values, which exports write in many ways."""

import math
import re
from collections.abc import Callable
from datetime import datetime, timedelta, timezone
from functools import lru_cache
from typing import Any

import msgspec

Record = dict[str, Any]

decode = msgspec.json.Decoder().decode
encode = msgspec.json.Encoder(enc_hook=str).encode

NOTHING: Record = {}
MOST_TOKENS = 2**40
_EPOCH = datetime(1970, 1, 1)
_EPOCH_UTC = _EPOCH.replace(tzinfo=timezone.utc)
_MICROSECOND = timedelta(microseconds=1)
_LAST_MICROSECOND = 253_402_300_799_000_000
_GROUPED_DIGITS = re.compile(r"[1-9]\d{0,2}([,. '\u00a0\u202f])\d{3}(\1\d{3})*")


class Unreadable(ValueError):
    """A record, or one value of it, cannot be used. The message says why."""


def unpacked(value: Any) -> Any:
    """The object or array inside a JSON string, however often it was encoded. Anything else is unchanged."""
    while type(value) is str and value[:1] in '{["':
        try:
            value = decode(value)
        except msgspec.DecodeError:
            break
    return value


def mapping(value: Any) -> Record:
    if type(value) is str:
        value = unpacked(value)
    return value if type(value) is dict else NOTHING


def listed(value: Any) -> list[Any]:
    if type(value) is str:
        value = unpacked(value)
    return value if type(value) is list else []


def as_text(value: Any) -> str:
    return value if type(value) is str else "" if value is None else encode(value).decode()


def label(value: Any) -> str | None:
    """An id or a name. Empty is missing."""
    if type(value) is str:
        return value.strip() or None
    return None if value is None else as_text(value)


def first(record: Record, keys: tuple[str, ...]) -> Any:
    for key in keys:
        if key in record and (value := record[key]) is not None and value != "":
            return value
    return None


def holds(value: Any, test: Callable[[Record], bool], depth: int = 4) -> bool:
    """Whether an object that passes the test is somewhere near the top of a value."""
    if type(value) is dict:
        return test(value) or (depth > 0 and any(holds(inner, test, depth - 1) for inner in value.values()))
    return type(value) is list and depth > 0 and any(holds(inner, test, depth - 1) for inner in value[:3])


@lru_cache(maxsize=4096)
def plain_key(key: str) -> str:
    """The same for traceId, trace_id and TRACE-ID."""
    return re.sub(r"[\W_]+", "", key).lower()


def plain_keys(record: Record) -> Record:
    return dict(zip(_plain_names(tuple(record)), record.values(), strict=False))


@lru_cache(maxsize=1024)
def _plain_names(keys: tuple[str, ...]) -> list[str]:
    return [plain_key(key) for key in keys]


def count(value: Any) -> int | None:
    if type(value) is int and 0 <= value < MOST_TOKENS:
        return value
    if value is None:
        return None
    if type(value) is str and _GROUPED_DIGITS.fullmatch(value.strip()):
        value = re.sub(r"\D", "", value)  # a count has no fraction, so these separate thousands
    amount = number(value)
    return round(amount) if amount is not None and 0 <= amount < MOST_TOKENS else None


def number(value: Any) -> float | None:
    if value is None:
        return None
    if type(value) is str:
        value = value.strip().strip("$").replace("\u2212", "-")
        if "," in value:
            value = _without_commas(value)
    try:
        amount = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return amount if math.isfinite(amount) else None


def _without_commas(text: str) -> str:
    if _GROUPED_DIGITS.fullmatch(text) and text.count(",") == 1:
        return ""  # 1,234 may be either of two numbers
    if text.count(",") > 1 or text.rfind(".") > text.rfind(","):
        return text.replace(",", "")
    return re.sub(r"[.\s]", "", text).replace(",", ".")


def microseconds(value: Any) -> int | None:
    """A time as microseconds since 1970, or None if it is missing, unreadable or ambiguous. No zone means UTC."""
    if type(value) is str:
        if value.isdigit() and value.isascii() and 8 < len(value) < 21:
            return _from_epoch(int(value))
        try:
            value = datetime.fromisoformat(value)
        except ValueError:
            value = number(value) or _spelled_time(value)
    if type(value) is int or type(value) is float:
        return _from_epoch(value)
    if isinstance(value, datetime):
        return (value - (_EPOCH if value.tzinfo is None else _EPOCH_UTC)) // _MICROSECOND
    if type(value) is list and len(value) == 2 and all(type(part) is int for part in value):
        return _from_epoch(value[0] * 10**9 + value[1])
    return None


def _from_epoch(value: float) -> int | None:
    """Seconds, milliseconds, microseconds and nanoseconds differ a thousandfold, so the size gives the unit."""
    if 20_000 < value < 80_000:  # days since 1899-12-30, as a spreadsheet writes a date
        return round((value - 25_569) * 86_400) * 1_000_000
    if value >= 1e17:
        micros = value // 1000
    else:
        micros = value * (1 if value >= 1e14 else 1000 if value >= 1e11 else 1_000_000)
    return round(micros) if 0 < micros < _LAST_MICROSECOND else None


def _spelled_time(text: str) -> datetime | None:
    from dateutil import parser

    if len(text) > 64:
        return None
    year_first = text.strip()[:4].isdigit()
    try:
        # Two readings agree only if the day and month cannot be swapped, and neither was left out.
        one = parser.parse(text, default=datetime(2000, 1, 1), tzinfos=_known_zone)
        other = parser.parse(text, default=datetime(2004, 3, 3), dayfirst=not year_first, tzinfos=_known_zone)
    except (ValueError, OverflowError):
        return None
    return one if one == other else None


def _known_zone(name: str | None, offset: int | None) -> int | None:
    if name and offset is None:
        raise ValueError(name)
    return offset

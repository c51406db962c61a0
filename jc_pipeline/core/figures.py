"""Numbers as people read them. Unknown is never shown as zero."""

import math

UNKNOWN = "unknown"


def percent(share: float | None, places: int = 1) -> str:
    """Rounding never turns "nearly all" into 100%, or "a few" into 0%."""
    if share is None:
        return UNKNOWN
    step = 10.0**-places
    value = 100 * share
    if 0 < value < step / 2:
        return f"<{step:g}%"
    if 100 - step / 2 <= value < 100:
        return f">{100 - step:g}%"
    return f"{round(value, places):g}%"


def usd(amount: float | None) -> str:
    if amount is None:
        return UNKNOWN
    size = abs(amount)
    places = 0 if size >= 100 or size == 0 else 2 if size >= 0.1 else min(8, 1 - math.floor(math.log10(size)))
    return f"{'-' if amount < 0 else ''}${size:,.{places}f}"


def number(value: float | None) -> str:
    if value is None:
        return UNKNOWN
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def duration(milliseconds: float | None) -> str:
    if milliseconds is None:
        return UNKNOWN
    for unit, size, starts_at in (("h", 3_600_000, 2), ("min", 60_000, 2), ("s", 1000, 1)):
        if abs(milliseconds) >= size * starts_at:
            return f"{number(milliseconds / size)} {unit}"
    return f"{number(milliseconds)} ms"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def threshold(confidence: float | None) -> str:
    """Rounded up, so that whoever copies it routes nothing that was not proven."""
    if confidence is None:
        return UNKNOWN
    places = 3 if confidence <= 0.999 else 6
    return f"{math.ceil(round(confidence * 10**places, 6)) / 10**places:g}"

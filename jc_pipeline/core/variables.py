"""Dates, clocks and ids. They are never a prompt's wording, and never what makes one task differ from another."""

import re
from collections.abc import Sequence

MARK = "<varies>"

_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sept?(?:ember)?|oct(?:ober)?"
    r"|nov(?:ember)?|dec(?:ember)?)\.?"
)
_WEEKDAY = (
    r"(?:(?:mon|tue|tues|wed|wednes|thu|thurs|fri|sat|satur|sun)(?:day)?"
    r"|(?:mon|diens|donners|frei|sams|sonn)tag|mittwoch|(?:lun|mar|mercre|jeu|vendre|same)di|dimanche"
    r"|lunes|martes|miércoles|jueves|viernes|sábado|domingo)"
)
_DAY = r"[0-9]{1,2}(?:st|nd|rd|th)?"
_DATE = (
    rf"(?:{_WEEKDAY},? )?(?:[0-9]{{4}}[-/.][0-9]{{1,2}}[-/.][0-9]{{1,2}}|[0-9]{{1,2}}[-/.][0-9]{{1,2}}[-/.][0-9]{{2,4}}"
    r"|[0-9]{4}[年년] ?[0-9]{1,2}[月월] ?[0-9]{1,2}"
    r"|(?:den )?[0-9]{1,2}(?:\.|er)? (?:de )?[^ \n0-9]{3,11} (?:de )?20[2-9][0-9]"  # a month in any language
    rf"|{_DAY}[ -](?:of )?{_MONTH}(?:,?[ -][0-9]{{4}})?|{_MONTH} +(?:[0-9]{{4}}|{_DAY}(?:,? [0-9]{{4}})?))"
    rf"(?: \({_WEEKDAY}\))?"
)
_TIME = (
    r"[0-9]{1,2}:[0-9]{2}(?::[0-9]{2}(?:[.,][0-9]+)?)?(?: ?[ap]m)?"
    r"(?:z| ?[+-][0-9]{2}:?[0-9]{2}| (?:utc|gmt|bst|ist|jst|ces?t|[ecmp][sd]t))?"
)
_TOKEN = r"[a-z0-9_-]*[0-9][a-z0-9_-]*"
_OF_A_REQUEST = (
    rf"{_DATE}(?:(?:t|,? |,? at ){_TIME}(?: [0-9]{{4}})?)?",
    _TIME,
    rf"(?:today is|day:|week:) {_WEEKDAY}(?:,? {_DATE})?",
    r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}",
    r"[0-9a-f]{8,}(?:\.[0-9]+)?",
    rf"(?:[a-z]+_|request|trace|session|user)?id(?: is |[\"':=# ]+){_TOKEN}",
    rf"(?:request|req|trace|session|correlation|nonce)[:=# _-]+{_TOKEN}",
    r"[a-z]{2,10}_[a-z]*[0-9][a-z0-9]{5,}",
    r"[a-z0-9]{0,12}[0-9][a-z0-9]{19,}|[a-z0-9]{12,}[0-9][a-z0-9]{7,}",  # a long token with a digit, such as a ULID
)
_OF_A_CUSTOMER = (
    r"(?P<label>(?:account|order|customer|user|ticket|case|ref)(?: number| no\.?)?[:=# _-]+)[a-z]?-?(?P<number>[0-9]+)"
)
_FEWEST_DIGITS = 4  # "ask the user 3 questions" holds no id
# What tells no two tasks apart. Polars reads it, so it has no look-around, and Unicode's word boundaries are slow.
CLOCKS_AND_IDS = rf"(?i)(?-u:\b)(?:{'|'.join(_OF_A_REQUEST)})(?-u:\b)"

_VARIABLE = re.compile(rf"\b(?:{'|'.join(_OF_A_REQUEST)}|{_OF_A_CUSTOMER})\b|{MARK}", re.ASCII | re.IGNORECASE)
# The pattern is slow, and most lines of a prompt hold no digit.
_LINE_TO_READ = re.compile(rf"^.*?(?:[0-9]|day|{MARK}).*", re.MULTILINE)


def masked(text: str, found: list[str] | None = None, wording: Sequence[str] = ()) -> str:
    """The text with `MARK` for each date, clock and id. These are added to `found`, in order.

    A short number is an id only after a label that has one in `wording`.
    """

    def mark(variable: re.Match[str]) -> str:
        label = variable["label"] or ""
        if label and len(variable["number"]) < _FEWEST_DIGITS and not any(label + MARK in piece for piece in wording):
            return variable[0]
        if found is not None:
            found.append(variable[0].removeprefix(label))
        return label + MARK

    return _LINE_TO_READ.sub(lambda line: _VARIABLE.sub(mark, line[0]), text)

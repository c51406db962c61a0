"""Matching what a model wrote to an option, whatever its case, quotes or full stop."""

import re
import unicodedata
from functools import cached_property, lru_cache
from typing import Any

import msgspec

REPLY = "reply"  # no tool was called
ABSENT = "(none)"  # the reply has the usual shape, and leaves this field out or empty
UNREADABLE = "(unreadable)"
JOINER = " + "  # between options that were picked at once

MAX_LABEL = 80

_DRESSING = " \t\r\n\"'`*_.,;:!()[]{}<>“”‘’«»「」。！"  # noqa: RUF001
_BEFORE_LABEL = " \t\r\n\"'`*#>[(“"
_AFTER_LABEL = " \t\r\n\"'`*.!])”"
_OUT_OF = re.compile(r"(?<=\d)(?:/| out of )\d+$")
_GAPS = re.compile(r"(?<=\w)[\s_-]+(?=\w)")
_SYNONYMS = {"yes": "true", "no": "false", "true": "yes", "false": "no"}
_DIGITS = {"1": "true", "1.0": "true", "0": "false", "0.0": "false"}
_BREAK = re.compile(
    r"[*`\"'\])]*(?:\s*$|[ \t]*[\n.,;:!(\[|/\u2013\u2014\u3002\uff0c]|\s+-|\s+(?:because|since|out of)\b)"
)


def label_of(value: Any) -> str:
    return value.strip() if isinstance(value, str) else msgspec.json.encode(value).decode()


def undressed(text: str) -> str:
    return text.strip(_DRESSING)


def folded(text: str) -> str:
    return _GAPS.sub(" ", undressed(text if text.isascii() else unicodedata.normalize("NFC", text))).casefold()


def joined(labels: list[str]) -> str:
    return JOINER.join(sorted(set(labels)))


class Matcher:
    def __init__(self, options: tuple[str, ...]) -> None:
        self._exact = set(options)
        self._folded = {folded(option): option for option in reversed(options)}
        self._ambiguous = {word for option in options if self._folded[word := folded(option)] != option}
        self._digits = _DIGITS if self._folded.keys() in ({"true", "false"}, {"yes", "no"}) else {}
        for word, synonym in _SYNONYMS.items():
            if synonym in self._folded:
                self._folded.setdefault(word, self._folded[synonym])
        self._folded.pop("", None)
        self._reach = max(map(len, options), default=0) + 20
        self._openings = tuple(option.partition(" ")[0] for option in self._folded)
        self._endings = tuple(option.rpartition(" ")[2] for option in self._folded)

    # Detection tries hundreds of lists that no reply comes near, so patterns are compiled only when needed.
    @cached_property
    def _either(self) -> str:
        longest_first = sorted(self._folded, key=len, reverse=True)
        return "|".join(r"[\s_-]+".join(map(re.escape, option.split(" "))) for option in longest_first)

    @cached_property
    def _first(self) -> re.Pattern[str]:
        return re.compile(rf"({self._either})(?![\w+#-]?\w|[.,]\d)", re.IGNORECASE)

    @cached_property
    def _last(self) -> re.Pattern[str]:
        return re.compile(rf"(?<![\w/-])(?<!\d\.)(?<!not )({self._either})$", re.IGNORECASE)

    def whole(self, value: Any) -> str | None:
        """The one option that a label, number or boolean stands for. For yes or no, 1 and 0 do too."""
        text = label_of(value)
        if text in self._exact:
            return text
        if type(value) in (int, float):  # JSON does not tell 1 from 1.0
            text = text.removesuffix(".0") if text.endswith(".0") else f"{text}.0"
        if len(text) > self._reach or (word := folded(text)) in self._ambiguous:
            return None
        return self._folded.get(self._digits.get(word, word))

    def first(self, text: str, *, set_off: bool) -> tuple[str, str] | None:
        """The option that the text starts with, and the text after it. `set_off` wants a break between them."""
        text = text.lstrip(_BEFORE_LABEL)
        match = self._first.match(text) if text[: self._reach].casefold().startswith(self._openings) else None
        if not match or (set_off and not _BREAK.match(text, match.end())):
            return None
        option = self._folded.get(folded(match[1]))
        return None if option is None else (option, text[match.end() :])

    def last(self, text: str) -> tuple[str, str] | None:
        """The option that the text ends with, and the text before it."""
        text = text.rstrip(_AFTER_LABEL)
        if text[-1:].isdigit():
            text = text[:-20] + _OUT_OF.sub("", text[-20:])
        start = max(0, len(text) - self._reach)
        match = self._last.search(text, start) if text[start:].casefold().endswith(self._endings) else None
        option = self._folded.get(folded(match[1])) if match else None
        return (option, text[: match.start()]) if match and option is not None else None


@lru_cache(maxsize=512)
def matcher(options: tuple[str, ...]) -> Matcher:
    return Matcher(options)

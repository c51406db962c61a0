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
_SENTENCE_END = re.compile(r"[.!?][*\"')\]]*\s+|\n")
_CONCLUDES = re.compile(
    r"^\W*(?:therefore|thus|so|hence|overall|finally|on balance|in (?:conclusion|summary|short))\b"
    r"|\b(?:(?:answer|verdict|decision|choice|category|label|winner|grade)(?: is|:)|is (?:the )?(?:better|best)|wins"
    r"|I(?: would|'d| will)? (?:choose|pick|select|prefer|classify|say))",
    re.IGNORECASE,
)
_TURNED = re.compile(
    r"\b(?:not|no|never|cannot|neither|nor|worse|worst|less|least|weaker|wrong|incorrect|inferior|than|rather|instead"
    r"|but|unless|if|whether|or|fails?|lacks?|too)\b|n['\u2019]t\b|\?",
    re.IGNORECASE,
)
_PASSED_OVER = re.compile(
    r"(?:\b(?:than|over|instead of|not|or|nor)|n['\u2019]t)(?: an?| the| be)?[ *\"'`(\[]+$", re.IGNORECASE
)
_BREAK = re.compile(
    r"[*`\"'\])]*(?:\s*$|[ \t]*[\n.,;:!(\[|/\u2013\u2014\u3002\uff0c]|\s+-|\s+(?:because|since|out of)\b)"
)


def label_of(value: Any) -> str:
    return value.strip() if isinstance(value, str) else msgspec.json.encode(value).decode()


def undressed(text: str) -> str:
    """Without the marks around it. A bracket stays if its partner is inside the label, as in `Draft (a)`."""
    bare = text.strip(_DRESSING)
    if len(bare) < len(text):
        before, _bare, after = text.partition(bare) if bare else ("", "", "")
        for opening, closing in ("()", "[]"):
            if bare.rfind(opening) > bare.rfind(closing) and closing in after:
                bare += closing
            if closing in bare.partition(opening)[0] and opening in before:
                bare = opening + bare
    return bare


def folded(text: str) -> str:
    return _GAPS.sub(" ", (text if text.isascii() else unicodedata.normalize("NFC", text)).strip(_DRESSING)).casefold()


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

    @cached_property
    def _inside(self) -> re.Pattern[str]:
        return re.compile(rf"(?<![\w/-])({self._either})(?![\w/-]|[.,]\d)", re.IGNORECASE)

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
        if not match or option is None or _PASSED_OVER.search(text, max(0, match.start() - 24), match.start()):
            return None
        return option, text[: match.start()]

    def concluded(self, text: str) -> tuple[str, str] | None:
        """The one option in a last sentence that concludes, with no word to turn its sense, and the text around it."""
        sentence = _SENTENCE_END.split(text.rstrip()[-400:])[-1]
        if not any(word in sentence.casefold() for word in self._openings) or not _CONCLUDES.search(sentence):
            return None
        # In running text, `a`, `no` and `2` are just words.
        named = [found for found in self._inside.finditer(sentence) if len(found[1]) > 2 or found[1].isupper()]
        options = {self._folded.get(folded(found[1])) for found in named if found.start() or len(found[1]) > 1}
        if len(options) != 1 or _TURNED.search(self._inside.sub(_unless_short, sentence)):
            return None
        option = options.pop()
        return None if option is None else (option, text.replace(named[0][1], ""))


def _unless_short(found: re.Match[str]) -> str:
    return found[0] if len(found[1]) <= 2 and not found[1].isupper() else ""


@lru_cache(maxsize=512)
def matcher(options: tuple[str, ...]) -> Matcher:
    return Matcher(options)

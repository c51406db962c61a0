"""Finds keys, tokens, passwords and headers, and takes them out. One rule for all that stores or routes a call."""

import re
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from typing import Any, TypeVar

import msgspec

from jc_pipeline.core.dialects.values import decode, encode, plain_key
from jc_pipeline.core.questions import Question

REMOVED = "[secret removed]"

_NAME = (
    r"(?:api|access|secret|private|subscription|master|account)[_-]?key|authorization|secret|passw(?:or)?d|cookie"
    r"|(?:access|auth|authorization|api|refresh|session|security|bearer|oauth|bot|[_-]ad|github|hf)[_-]?token"
)
_KEY = (
    r"sk-[\w-]{20,}|[sr]k_(?:live|test)_\w{16,}|AIza[\w-]{30,}|A[KS]IA[A-Z0-9]{16}|gh[opsu]_\w{30,}|github_pat_\w{30,}"
    r"|xox[abp]-[\w-]{16,}|hf_[A-Za-z0-9]{30,}|gsk_\w{30,}|xai-\w{30,}|lsv2_\w{30,}|ya29\.[\w.-]{20,}"
)
_QUOTE = r"\\*[\x22']"
_HAS_A_DIGIT = r"(?=[\w.~+/=-]{0,200}\d)"
# In each, the group is the secret.
_IN_TEXT = (
    rf"(?:(?<![\w-])|(?<=\\[nrt]))({_KEY}|eyJ[\w-]{{8,}}\.eyJ[\w-]{{8,}}\.[\w-]{{8,}})",
    r"[?&](?i:key|token|sig|signature|x-amz-signature|x-goog-signature)=([\w.~%+/=-]{6,})",
    rf"(?i:(?:{_NAME})=(?:(?<=[?&]password=)|(?=[\w.~%+/=-]{{0,200}}[\d-])))([\w.~%+/=-]{{6,}})(?![\w.(\[])",
    rf"(?i:api[ _-]?key(?: provided)?|authorization): {_HAS_A_DIGIT}([\w.~+/=-]{{8,}})",
    rf"\b(?:Bearer {_HAS_A_DIGIT}|[Aa]uthorization: (?:Bearer|Basic) )([\w.~+/=-]{{8,}})",
    r"://[^\s/:@\"'\\]{0,80}:([^\s/@\"'\\]{3,200})@",
    r"PRIVATE KEY-----((?:[\w+/=\s]|\\+n){40,})",
)
_QUOTED_MEMBER = rf"(?i:{_NAME})(?:{_QUOTE})?(?:: ?| ?= ?)(?:SecretStr\()?{_QUOTE}([^\"'\\\n]{{6,}}){_QUOTE}"
_HEADERS = rf"[Hh]eaders(?:{_QUOTE})?(?:: ?|=)(?:Headers\()?\{{([^{{}}]{{1,4000}})(?=\}})"
_HEADER = re.compile(rf"(?i)(?:\bx-|auth|token|key)[\w-]{{0,80}}{_QUOTE}: ?{_QUOTE}([^\"'\\]+)")
_IS_SECRET_NAME = re.compile(rf"(?i)(?:{_NAME})$")
_PLAIN_WORDS = re.compile(r"(?!Bearer|Basic)[A-Za-z][a-z]{0,14}(?:[ _][a-z]+)*\.?|[A-Z_]+")
_SAID = frozenset(("content", "parts", "arguments", "args", "properties"))  # by or to the model, unlike settings

# Text with no sign has nothing to take out. Rust's regex engine reads these two, so they have no look-around.
SIGNS = "|".join(
    (
        rf"(?i-u:(?:{_NAME}|api key|key provided)(?:{_QUOTE})? ?[:=] ?(?:SecretStr\()?)"
        rf"(?:{_QUOTE}(?:[^\x22'\\\[]|\[[^s])|(?-u:[\w.~%+/-]{{5}}))",
        rf"eaders(?:{_QUOTE})?[:=] ?(?:Headers\()?\{{[^{{}}]*{_QUOTE}: ?{_QUOTE}[^\[]",
        r"(?i-u:[?&](?:key|token|sig|[a-z-]*signature)=)|Bearer |KEY-----|\x22token\x22: ?\x22[^\x22 ]{20}",
        r"://[^ /:@\x22]*:[^ /@\x22\[][^ /@\x22]*@",
        rf"(?-u:(?:\b|\\[nrt])(?:{_KEY}|eyJ[\w-]{{8,}}\.eyJ|eyJ[\w-]{{200}}))",
    )
)
# A first sieve, five times as fast because each branch opens with a few fixed letters.
_NAME_ENDS = "key|Key|KEY|oken|OKEN|ecret|ECRET|assword|asswd|ASSW[A-Z]+|ookie|OOKIE|orization|ORIZATION|rovided"
_OPENINGS = (
    r"eaders[\\\x22']*[:=]|sig=|ature=|Bearer |KEY-----|://[^ /:@\x22]*:[^ /@\x22]+@|eyJ"
    r"|k_live_|k_test_|AIza|AKIA|ASIA|gh[opsu]_|b_pat_|xox|hf_|gsk_|xai-|lsv2_|ya29"
)
HINTS = rf"(?:{_NAME_ENDS})[\\\x22' ]*[:=] ?(?:[\\\x22']|[0-9A-Za-z_.~%+/-]{{5}})|(?:(?-u:\b)|\\[nrt])sk-|{_OPENINGS}"
# Python's own engine takes 0.3 ms for each kB, so it reads only the stretches in which a sign begins.
_STRETCH, _LONGEST_SIGN = 256, 320

Value = TypeVar("Value")


def without_secrets(value: Value) -> Value:
    """Of a JSON value or a msgspec struct. It is the same object if it has none, and is never changed."""
    logged = encode(value)
    cleared = json_without_secrets(logged)
    return value if cleared is logged else msgspec.json.decode(cleared, type=type(value))


def json_without_secrets(logged: bytes, found: set[str] | None = None) -> bytes:
    """The same object if it has none. What was taken out is added to `found`."""
    if not has_a_sign(logged):
        return logged
    for clear in (_without_named, _without_written):
        taken: set[str] = set()
        try:
            cleared = encode(clear(decode(logged), taken))
        except RecursionError:
            cleared = text_without_secrets(logged.decode(), taken).encode()
        if taken:
            logged = cleared
            if found is not None:
                found |= taken
            if not has_a_sign(logged):  # searching each text is the slow part
                break
    return logged


def question_without_secrets(question: Question) -> Question:
    """An option may well be called `password`, and its description is no secret."""
    if not has_a_sign(encode(question)):
        return question
    descriptions = {option: without_secrets(about) for option, about in question.descriptions.items()}
    return Question(question.type, without_secrets(question.instructions), question.options, descriptions)


def member_without_secrets(name: str, text: str) -> str:
    return REMOVED if _is_secret(_kind_of(name), name, text) else text_without_secrets(text)


def text_without_secrets(text: str, found: set[str] | None = None) -> str:
    """JSON inside the text stays valid."""
    if len(text) < 12 or not has_a_sign(text.encode(errors="replace")):
        return text
    kept, done = list[str](), 0
    for start, end in sorted(_places_of_secrets(text)):
        if found is not None and text[start:end] != REMOVED:
            found.add(text[start:end])
        if start >= done:
            kept += (text[done:start], REMOVED)
        done = max(done, end)
    return "".join([*kept, text[done:]])


def has_a_sign(text: bytes) -> bool:
    """The text is valid UTF-8."""
    return _finder(HINTS)(text) and _finder(SIGNS)(text)


def may_hold_a_secret(packed: bytes) -> bool:
    """For binary data, in which any byte may stand beside a name or a text."""
    return _finder(f"(?:{_NAME_ENDS})[^a-z]|sk-|{_OPENINGS}")(packed.decode("latin-1"))


@cache
def _finder(pattern: str) -> Callable[[bytes | str], bool]:
    """Pydantic carries Rust's regex engine, and is in an agent's environment where Polars is not."""
    from pydantic_core import SchemaValidator, core_schema

    return SchemaValidator(core_schema.str_schema(pattern=pattern, regex_engine="rust-regex")).isinstance_python


def _places_of_secrets(text: str) -> Iterator[tuple[int, int]]:
    plain = text.encode("ascii", "replace")  # a byte for each character
    starts = [at for at in range(0, len(plain), _STRETCH) if has_a_sign(plain[at : at + _STRETCH + _LONGEST_SIGN])]
    for headers in _matches(_HEADERS, text, starts):
        yield from (header.span(1) for header in _HEADER.finditer(text, *headers.span(2)))
    for member in _matches(_QUOTED_MEMBER, text, starts):
        if _is_secret("secret", text[member.start(1) : member.start(2)], member[2]):
            yield member.span(2)
    for pattern in _IN_TEXT:
        yield from (match.span(2) for match in _matches(pattern, text, starts))


def _matches(pattern: str, text: str, starts: list[int]) -> Iterator[re.Match[str]]:
    """Those that begin in these stretches, however far they go on. Group 1 is the whole, and group 2 its own group."""
    at = 0
    for start in starts:
        while (at := max(at, start)) < start + _STRETCH and (match := _beginning_near(pattern).match(text, at)):
            yield match
            at = match.end()


@cache
def _beginning_near(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?s:.){{0,{_STRETCH}}}?({pattern})", re.ASCII)


def _without_named(value: Any, found: set[str], said: bool = False) -> Any:
    """Less what its keys name as secret. It changes the value."""
    if type(value) is list:
        return [_without_named(item, found, said) for item in value]
    if type(value) is not dict:
        return value
    for key, inner in value.items():
        if type(inner) is str:
            if (kind := _kind_of(key)) and _is_secret(kind, key, inner):
                value[key] = _removed(inner, found)
        elif type(inner) is dict and not said and _kind_of(key) == "headers":
            value[key] = {name: _removed(text, found) for name, text in inner.items()}
        elif type(inner) is dict or type(inner) is list:
            value[key] = _without_named(inner, found, said or key in _SAID)
    return value


def _without_written(value: Any, found: set[str]) -> Any:
    if type(value) is list:
        return [_without_written(item, found) for item in value]
    if type(value) is not dict:
        return text_without_secrets(value, found) if type(value) is str else value
    return {key: _without_written(inner, found) for key, inner in value.items()}


@lru_cache(maxsize=4096)
def _kind_of(key: str) -> str | None:
    if _IS_SECRET_NAME.search(key):
        return "secret"
    return "headers" if plain_key(key).endswith("headers") else "token" if key == "token" else None


def _is_secret(kind: str | None, name: str, value: str) -> bool:
    """A model may be asked whether an `authorization` is `granted`."""
    if kind != "secret":
        return kind == "token" and len(value) >= 20 and " " not in value
    return len(value) > 3 and (bool(re.search("(?i)passw|key", name)) or not _PLAIN_WORDS.fullmatch(value))


def _removed(value: Any, found: set[str]) -> str:
    if type(value) is str and value != REMOVED:
        found.add(value)
    return REMOVED

"""Finds keys, tokens, passwords and headers in what was logged, and takes them out."""

import re
from functools import lru_cache
from typing import Any

from jc_pipeline.core.dialects.values import plain_key

REMOVED = "[secret removed]"

_NAME = (
    r"(?:api|access|secret|private|subscription|master|account)[_-]?key|authorization|secret|passw(?:or)?d|cookie"
    r"|(?:access|auth|authorization|api|refresh|session|security|bearer|oauth|bot|[_-]ad|github|hf)[_-]?token"
)
_KEY = (
    r"sk-[\w-]{20,}|[sr]k_(?:live|test)_\w{16,}|AIza[\w-]{30,}|A[KS]IA[A-Z0-9]{16}|gh[opsu]_\w{30,}|github_pat_\w{30,}"
    r"|xox[abp]-[\w-]{16,}|hf_[A-Za-z0-9]{30,}|gsk_\w{30,}|xai-\w{30,}|lsv2_\w{30,}|ya29\.[\w.-]{20,}"
    r"|eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{8,}"
)
_HAS_A_DIGIT = r"(?=[\w.~+/=-]*\d)"
# In each, the last group is the secret.
_IN_TEXT = [
    re.compile(pattern, re.ASCII)
    for pattern in (
        rf"(?:(?<![\w-])|(?<=\\[nt]))(?=\S{{0,200}}?[\dA-Z])({_KEY})",
        r"(?i)[?&](?:key|token|sig|signature|x-amz-signature|x-goog-signature)=([\w.~%+/=-]{6,})",
        rf"(?i)(?:{_NAME})=(?:(?<=[?&]password=)|(?=[\w.~%+/=-]*[\d-]))([\w.~%+/=-]{{6,}})(?![\w.(\[])",
        rf"""(?i)(?:{_NAME})(?:\\*["'])?(?:: ?| ?= ?)(?:SecretStr\()?\\*["']([^"'\\\n]{{6,}})\\*["']""",
        rf"(?i)(?:api[_-]?key(?: provided)?|authorization): {_HAS_A_DIGIT}([\w.~+/=-]{{8,}})",
        rf"\b(?:Bearer {_HAS_A_DIGIT}|[Aa]uthorization: (?:Bearer|Basic) )([\w.~+/=-]{{8,}})",
        r"://[^\s/:@\"'\\]{0,80}:([^\s/@\"'\\]{3,200})@",
        r"PRIVATE KEY-----((?:[\w+/=\s]|\\+n){40,})",
    )
]
_HEADERS_IN_TEXT = re.compile(r"""([Hh]eaders(?:\\*["'])?(?:: ?|=)(?:Headers\()?\{)([^{}]{1,4000})(?=\})""")
_HEADER = re.compile(r"""([\w-]+)\\*["']: ?\\*["']([^"'\\]+)""")
_IS_SECRET_NAME = re.compile(rf"(?i)(?:{_NAME})$")
_PLAIN_HEADER = re.compile(r"(?i)accept(?:-.*)?|content-.*|user-agent|host|connection|date|anthropic-(?:version|beta)")
_SCHEMA_WORDS = frozenset(("type", "description", "title", "$ref", "anyOf"))

# Text without any of these has nothing to take out. Each starts with fixed letters, which Polars finds at the speed of
# memory; searching whatever the case would take as long as parsing.
SIGNS = "|".join(
    (
        r"(?:[_-][kK]ey|[isetnr]Key|pikey|[_-]KEY|PIKEY|[_-][tT]oken|[shnirt]Token|[_-]TOKEN)[\\\x22'=: ]",
        r"(?:orization|ORIZATION|ecret|ECRET|ssword|sswd|SSWORD|ookie|eaders)(?:\\*[\x22'] ?[:=]| ?=|: )",
        r"[?&](?:key|token|sig|signature)=|ignature=|Bearer |KEY-----|key provided|\x22token\x22:\x22[^\x22]{20}",
        r"://[^ /:@\x22]*:[^ /@\x22]+@",
        _KEY.replace(r"\w-", "0-9A-Za-z_-").replace(r"[\w.", "[0-9A-Za-z_.").replace(r"\w", "[0-9A-Za-z_]"),
    )
)
_has_a_sign = re.compile(SIGNS).search


def without_secrets(value: Any, found: set[str]) -> Any:
    """A copy of a JSON value. What was taken out is added to `found`."""
    if type(value) is str:
        return text_without_secrets(value, found)
    if type(value) is list:
        return [without_secrets(item, found) for item in value]
    if type(value) is not dict:
        return value
    return {key: _member(key, inner, found) for key, inner in value.items()}


def _member(key: str, value: Any, found: set[str]) -> Any:
    kind = _kind_of(key)
    if type(value) is str and (kind == "secret" or (kind == "token" and len(value) >= 20 and " " not in value)):
        return _removed(value, found) if len(value) > 3 and _could_be_one(key, value) else value
    if kind == "headers" and type(value) is dict and _SCHEMA_WORDS.isdisjoint(value):
        return {name: text if _PLAIN_HEADER.fullmatch(name) else _removed(text, found) for name, text in value.items()}
    return without_secrets(value, found)


@lru_cache(maxsize=4096)
def _kind_of(key: str) -> str | None:
    if _IS_SECRET_NAME.search(key):
        return "secret"
    return "headers" if plain_key(key).endswith("headers") else "token" if key == "token" else None


def _could_be_one(name: str, value: str) -> bool:
    """A model may be asked whether an `authorization` is `granted`."""
    return "passw" in name.lower() or not re.fullmatch(
        r"(?!Bearer|Basic)[A-Za-z][a-z]{0,14}(?:[ _][a-z]+)*\.?|[A-Z_]+", value
    )


def _removed(value: Any, found: set[str]) -> str:
    if type(value) is str and value != REMOVED:
        found.add(value)
    return REMOVED


def text_without_secrets(text: str, found: set[str]) -> str:
    """JSON inside the text stays valid."""
    if not _has_a_sign(text):
        return text

    def cleared(match: re.Match[str]) -> str:
        (start, end), whole = match.span(match.re.groups), match.string
        name, secret = whole[match.start() : start], whole[start:end]
        if _PLAIN_HEADER.fullmatch(name.rstrip("\\\"': ")) or (
            match.re is _IN_TEXT[3] and not _could_be_one(name, secret)
        ):
            return match[0]
        return name + _removed(secret, found) + whole[end : match.end()]

    def cleared_headers(match: re.Match[str]) -> str:
        is_schema = any(name in _SCHEMA_WORDS for name, _value in _HEADER.findall(match[2]))
        return match[0] if is_schema else match[1] + _HEADER.sub(cleared, match[2])

    text = _HEADERS_IN_TEXT.sub(cleared_headers, text)
    for pattern in _IN_TEXT:
        text = pattern.sub(cleared, text)
    return text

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
# In each, the group is the secret.
_IN_TEXT = [
    re.compile(pattern, re.ASCII)
    for pattern in (
        rf"(?:(?<![\w-])|(?<=\\[nt]))({_KEY})",
        r"(?i)[?&](?:key|token|sig|signature|x-amz-signature|x-goog-signature)=([\w.~%+/=-]{6,})",
        rf"(?i)(?:{_NAME})=(?:(?<=[?&]password=)|(?=[\w.~%+/=-]*[\d-]))([\w.~%+/=-]{{6,}})(?![\w.(\[])",
        rf"(?i)(?:api[ _-]?key(?: provided)?|authorization): {_HAS_A_DIGIT}([\w.~+/=-]{{8,}})",
        rf"\b(?:Bearer {_HAS_A_DIGIT}|[Aa]uthorization: (?:Bearer|Basic) )([\w.~+/=-]{{8,}})",
        r"://[^\s/:@\"'\\]{0,80}:([^\s/@\"'\\]{3,200})@",
        r"PRIVATE KEY-----((?:[\w+/=\s]|\\+n){40,})",
    )
]
_QUOTED_MEMBER = re.compile(
    rf"""(?i)(?:{_NAME})(?:\\*["'])?(?:: ?| ?= ?)(?:SecretStr\()?\\*["']([^"'\\\n]{{6,}})\\*["']"""
)
_HEADERS_IN_TEXT = re.compile(r"""([Hh]eaders(?:\\*["'])?(?:: ?|=)(?:Headers\()?\{)([^{}]{1,4000})(?=\})""")
_HEADER = re.compile(r"""(?i)(?:\bx-[\w-]+|[\w-]*(?:auth|token|key)[\w-]*)\\*["']: ?\\*["']([^"'\\]+)""")
_IS_SECRET_NAME = re.compile(rf"(?i)(?:{_NAME})$")
_PLAIN_WORDS = re.compile(r"(?!Bearer|Basic)[A-Za-z][a-z]{0,14}(?:[ _][a-z]+)*\.?|[A-Z_]+")
_SAID = frozenset(("content", "parts", "arguments", "args", "properties"))  # by or to the model, unlike settings

# Text in which Polars finds no sign has nothing to take out. The hints are a first sieve, five times as fast.
_QUOTE = r"\\*[\x22']"
SIGNS = "|".join(
    (
        rf"(?i-u:(?:{_NAME}|api key|key provided)(?:{_QUOTE})? ?[:=] ?(?:SecretStr\()?"
        rf"(?:{_QUOTE}[\w.~%+/!@#$^&*-]|[\w.~%+/-]{{5}}))",
        rf"eaders(?:{_QUOTE})?[:=] ?(?:Headers\()?\{{[^{{}}]*{_QUOTE}: ?{_QUOTE}[^\[]",
        r"(?i-u:[?&](?:key|token|sig|[a-z-]*signature)=)|Bearer |KEY-----|\x22token\x22:\x22[^\x22 ]{20}",
        r"://[^ /:@\x22]*:[^ /@\x22\[][^ /@\x22]*@",
        rf"(?-u:(?:\b|\\[nt])(?:{_KEY}))",
    )
)
HINTS = (
    r"_key|-key|ikey|key=|Key|KEY|key pr|I key|i key|oken[\x22'\\=:]|oken =|TOKEN"
    r"|orization|ORIZ|ecret|ECRET|assw|ASSW|ookie|eaders"
    r"|sig=|ature=|Bearer|://[^ /:@\x22]*:|sk-|k_live|k_test|AIza|AKIA|ASIA"
    r"|gh[opsu]_|b_pat|xox|hf_|gsk_|xai-|lsv2|ya29|\.eyJ"
)
_has_a_hint = re.compile(HINTS).search


def without_secret_members(value: Any, found: set[str], said: bool = False) -> Any:
    """A JSON value without what its keys name as secret. What was taken out is added to `found`."""
    if type(value) is list:
        return [without_secret_members(item, found, said) for item in value]
    if type(value) is not dict:
        return value
    for key, inner in value.items():
        if type(inner) is str:
            if (kind := _kind_of(key)) and _is_secret(kind, key, inner):
                value[key] = _removed(inner, found)
        elif type(inner) is dict and not said and _kind_of(key) == "headers":
            value[key] = {name: _removed(text, found) for name, text in inner.items()}
        elif type(inner) is dict or type(inner) is list:
            value[key] = without_secret_members(inner, found, said or key in _SAID)
    return value


def without_secret_texts(value: Any, found: set[str]) -> Any:
    if type(value) is list:
        return [without_secret_texts(item, found) for item in value]
    if type(value) is not dict:
        return text_without_secrets(value, found) if type(value) is str else value
    return {key: without_secret_texts(inner, found) for key, inner in value.items()}


def clear_message(message: Any) -> None:
    """Takes the secrets out of an OTLP message in protobuf. Parts with no hint of one are not searched."""
    for field, value in message.ListFields():
        if type(value) is str:
            setattr(message, field.name, text_without_secrets(value, set()))
        elif field.message_type:
            for part in [value] if hasattr(value, "ListFields") else value:
                if part.DESCRIPTOR.name == "KeyValue" and (text := part.value.string_value):
                    named = without_secret_members({part.key: text}, set())[part.key]
                    part.value.string_value = text_without_secrets(named, set())
                elif part.DESCRIPTOR.name.startswith(("Resource", "Scope")) or _has_a_hint(
                    part.SerializeToString().decode("latin-1")
                ):
                    clear_message(part)


@lru_cache(maxsize=4096)
def _kind_of(key: str) -> str | None:
    if _IS_SECRET_NAME.search(key):
        return "secret"
    return "headers" if plain_key(key).endswith("headers") else "token" if key == "token" else None


def _is_secret(kind: str, name: str, value: str) -> bool:
    """A model may be asked whether an `authorization` is `granted`."""
    if kind != "secret":
        return kind == "token" and len(value) >= 20 and " " not in value
    return len(value) > 3 and (bool(re.search("(?i)passw|key", name)) or not _PLAIN_WORDS.fullmatch(value))


def _removed(value: Any, found: set[str]) -> str:
    if type(value) is str and value != REMOVED:
        found.add(value)
    return REMOVED


def text_without_secrets(text: str, found: set[str]) -> str:
    """JSON inside the text stays valid."""
    if len(text) < 12 or not _has_a_hint(text):
        return text

    def cleared(match: re.Match[str]) -> str:
        name, secret = text[match.start() : match.start(1)], match[1]
        if match.re is _QUOTED_MEMBER and not _is_secret("secret", name, secret):
            return match[0]
        return name + _removed(secret, found) + text[match.end(1) : match.end()]

    for headers in reversed(list(_HEADERS_IN_TEXT.finditer(text))):
        for header in reversed(list(_HEADER.finditer(text, *headers.span(2)))):
            text = text[: header.start()] + cleared(header) + text[header.end() :]
    for pattern in (_QUOTED_MEMBER, *_IN_TEXT):
        text = pattern.sub(cleared, text)
    return text

"""Reading a menu answer from a chat reply: from the label's logprobs where they are sound, else from the text."""

import math
import re
from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple

import msgspec

from jc_pipeline.core.questions import Answer
from jc_pipeline.models.wire.validation import member

MIN_LABEL_MASS = 0.5

# What surrounds a label in a token or a reply: spacing, tokenizers' marks for it, Markdown and punctuation.
_TRIM = " \t\r\n▁ĠĊ*_`\"'()[]{}.:,"
_THOUGHT = re.compile(r"\A.*(?:</think>|</thinking>|<\|channel\|>final<\|message\|>)", re.DOTALL)
_THINKING = re.compile(r"\s*<(think|\|channel)")
_LEAD_IN = re.compile(
    r"\A(?:the )?(?:best |correct |final )?(?:answer|letter|option|choice)\W*(?:is\b)?", re.IGNORECASE
)
_LABELLED = re.compile(r"([A-Z])(?:[*_`\"']*[.):\]\n]|\s+[-\u2013(]|\s+(?=\w))(.*)", re.DOTALL)


class _Alternative(msgspec.Struct, gc=False):
    token: str
    logprob: Annotated[float, msgspec.Meta(le=1e-3)]  # NaN fails this too


class _Token(msgspec.Struct, gc=False):
    top_logprobs: list[_Alternative]


class Reading(NamedTuple):
    answer: Answer
    label_mass: float | None = None  # the probability of any label at all, before renormalising


def is_thinking(text: str) -> bool:
    return bool(_THINKING.match(text))


def read(menu: Mapping[str, str], text: str, entries: Any, cut: bool = False) -> Reading:
    """`menu` maps labels to options. `entries` is logprobs.content as it came. `cut` text was stopped at its limit."""
    said = text if text in menu else _THOUGHT.sub("", text)
    label = text if text in menu else _label_in(menu, said, cut)
    if label is None:
        return Reading(Answer(error="invalid reply: it names no option"), _label_mass(menu, entries))
    # After reasoning or a lead-in, the label only repeats a decision that was made earlier.
    reasoned = said != text and re.sub(r"<[^<>]*>", "", text.removesuffix(said)).strip()
    first = None if reasoned else _first_word(entries)
    if first is None or not first.get("top_logprobs") or first["token"].strip(_TRIM) != label:
        return Reading(Answer(menu[label]))
    tokens = _alternatives(first)
    if tokens is None:
        return Reading(Answer(menu[label], held_back="odd logprobs"))
    shares = _label_shares(menu, tokens)
    mass = sum(shares.values())
    if mass < MIN_LABEL_MASS:
        return Reading(Answer(menu[label], held_back="little probability on the menu"), mass)
    floor = 0.0
    if unlisted := len(menu) - len(shares):
        # A label that was not listed is not impossible: it has up to the smallest share shown, of what is left over.
        listed = [share for _, share in tokens]
        floor = min(*listed, max(0.0, 1 - sum(listed)) / unlisted)
    total = mass + floor * unlisted
    return Reading(Answer.most_probable({name: shares.get(key, floor) / total for key, name in menu.items()}), mass)


def _label_in(menu: Mapping[str, str], text: str, cut: bool) -> str | None:
    if is_thinking(text):
        return None
    names = {label: option.strip(_TRIM).lower() for label, option in menu.items()}
    whole = text.strip(_TRIM)
    for said in (whole, _LEAD_IN.sub("", whole).strip(_TRIM)):
        if said in menu:
            return said
        named = [label for label, name in names.items() if name == said.lower()]
        unfinished = cut and sum(name.startswith(said.lower()) for name in names.values()) > 1
        if len(named) == 1 and said and not unfinished:
            return named[0]
        if said.upper() in menu:
            return said.upper()
        if (found := _LABELLED.fullmatch(said)) and found[1] in menu:
            name, rest = names[found[1]], found[2].strip(_TRIM).lower()
            # "A good question" and "I think" are English, not labels.
            is_word = said[1] == " " and said[2:].lstrip()[0].isalnum()
            if name.startswith(rest) or rest.startswith(name) or not (is_word or rest in names.values()):
                return found[1]
    return None


def _first_word(entries: Any) -> dict[str, Any] | None:
    """The first token that is more than spacing, markup or an empty thought."""
    for entry in entries if isinstance(entries, list) else ():
        token = member(entry, "token")
        if not isinstance(token, str):
            return None
        if token.strip(_TRIM) not in ("", "<think>", "</think>"):
            return dict(entry)
    return None


def _alternatives(entry: dict[str, Any]) -> list[tuple[str, float]] | None:
    """Tokens with their probabilities, or None if they cannot be a distribution that the token was taken from."""
    try:
        listed = msgspec.convert(entry, _Token).top_logprobs
    except (ValueError, OverflowError):
        return None
    tokens = [(item.token, math.exp(item.logprob)) for item in listed]
    # A lone certainty is what servers report after greedy sampling, whatever the model thought.
    if sum([share for _, share in tokens]) > 1.02 or tokens == [(entry["token"], 1.0)]:
        return None
    return tokens if any(share for token, share in tokens if token == entry["token"]) else None


def _label_shares(menu: Mapping[str, str], tokens: list[tuple[str, float]]) -> dict[str, float]:
    """Variants of a label add up. Lower case does not count, because "a" is a word."""
    shares: dict[str, float] = {}
    for token, share in tokens:
        if (label := token.strip(_TRIM)) in menu:
            shares[label] = shares.get(label, 0.0) + share
    return shares


def _label_mass(menu: Mapping[str, str], entries: Any) -> float | None:
    first = _first_word(entries)
    tokens = first and _alternatives(first)
    return sum(_label_shares(menu, tokens).values()) if tokens else None

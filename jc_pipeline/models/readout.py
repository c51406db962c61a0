"""Reading a menu answer from a chat reply: from the label's logprobs where they are sound, else from the text."""

import math
import re
from collections.abc import Sequence
from string import ascii_uppercase as LABELS
from typing import Any, NamedTuple

from jc_pipeline.models.wire.validation import is_number, member
from jc_pipeline.questions import Answer

MIN_LABEL_MASS = 0.5

# What surrounds a label in a token or a reply: spacing, tokenizers' marks for it, Markdown and punctuation.
_TRIM = " \t\r\n▁ĠĊ*_`\"'()[]{}.:,"
_THOUGHT = re.compile(r"\A.*(?:</think>|</thinking>|<\|channel\|>final<\|message\|>)", re.DOTALL)
_THINKING = re.compile(r"\s*<(think|\|channel)")
_LEAD_IN = re.compile(
    r"\A(?:the )?(?:best |correct |final )?(?:answer|letter|option|choice)\W*(?:is\b)?", re.IGNORECASE
)
_LABELLED = re.compile(r"([A-Z])(?:[*_`\"']*[.):\]\n]|\s+[-\u2013(]|\s+(?=\w))(.*)", re.DOTALL)


class Reading(NamedTuple):
    answer: Answer
    label_mass: float | None = None  # the probability of any label at all, before renormalising


def is_thinking(text: str) -> bool:
    return bool(_THINKING.match(text))


def read(options: Sequence[str], text: str, entries: Any, cut: bool = False) -> Reading:
    """`entries` is the reply's logprobs.content, in whatever shape it came. `cut` text was stopped at its limit."""
    said = _THOUGHT.sub("", text)
    position = None if is_thinking(said) else _position_in_text(options, said, cut)
    if position is None:
        return Reading(Answer(error="invalid reply: it names no option"), _label_mass(options, entries))
    plain = Answer(options[position])
    # After reasoning or a lead-in, the label only repeats a decision that was made earlier.
    reasoned = re.sub(r"<[^<>]*>", "", text.removesuffix(said)).strip()
    first = None if reasoned else _first_word(entries)
    if first is None or not first.get("top_logprobs") or first["token"].strip(_TRIM) != LABELS[position]:
        return Reading(plain)
    tokens = _alternatives(first)
    if tokens is None:
        return Reading(Answer(plain.answer, held_back="odd logprobs"))
    shares = _label_shares(options, tokens)
    mass = sum(shares.values())
    if mass < MIN_LABEL_MASS:
        return Reading(Answer(plain.answer, held_back="little probability on the menu"), mass)
    # A label that was not listed is not impossible: it has up to the smallest share shown, of what is left over.
    unlisted = len(options) - len(shares)
    left_over = max(0.0, 1 - sum(share for _, share in tokens))
    floor = min(min(share for _, share in tokens), left_over / unlisted) if unlisted else 0.0
    total = mass + floor * unlisted
    return Reading(Answer.most_probable({option: shares.get(option, floor) / total for option in options}), mass)


def _position_in_text(options: Sequence[str], text: str, cut: bool) -> int | None:
    whole = text.strip(_TRIM)
    for said in (whole, _LEAD_IN.sub("", whole).strip(_TRIM)):
        if len(said) == 1 and said in LABELS[: len(options)]:
            return LABELS.index(said)
        named = [position for position, option in enumerate(options) if option.strip(_TRIM).lower() == said.lower()]
        unfinished = cut and sum(option.lower().startswith(said.lower()) for option in options) > 1
        if len(named) == 1 and said and not unfinished:
            return named[0]
        if len(said) == 1 and said.upper() in LABELS[: len(options)]:
            return LABELS.index(said.upper())
        if (found := _LABELLED.fullmatch(said)) and found[1] in LABELS[: len(options)]:
            position, rest = LABELS.index(found[1]), found[2].strip(_TRIM).lower()
            option = options[position].lower()
            # "A good question" and "I think" are English, not labels.
            is_word = said[1] == " " and said[2:].lstrip()[0].isalnum()
            if option.startswith(rest) or rest.startswith(option) or not (is_word or rest in map(str.lower, options)):
                return position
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
    listed = entry.get("top_logprobs")
    tokens = []
    for item in listed if isinstance(listed, list) else ():
        token, logprob = member(item, "token"), member(item, "logprob")
        if not isinstance(token, str) or not (logprob == -math.inf or (is_number(logprob) and logprob < 1e-3)):
            return None
        tokens.append((token, math.exp(min(logprob, 0.0))))
    taken = [share for token, share in tokens if token == entry["token"]]
    # A lone certainty is what servers report after greedy sampling, whatever the model thought.
    if not taken or not max(taken) or sum(share for _, share in tokens) > 1.02 or tokens == [(entry["token"], 1.0)]:
        return None
    return tokens


def _label_shares(options: Sequence[str], tokens: list[tuple[str, float]]) -> dict[str, float]:
    """Variants of a label add up. Lower case does not count, because "a" is a word."""
    by_label = dict(zip(LABELS, options, strict=False))
    shares: dict[str, float] = {}
    for token, share in tokens:
        if (option := by_label.get(token.strip(_TRIM))) is not None:
            shares[option] = shares.get(option, 0.0) + share
    return shares


def _label_mass(options: Sequence[str], entries: Any) -> float | None:
    first = _first_word(entries)
    tokens = first and _alternatives(first)
    return sum(_label_shares(options, tokens).values()) if tokens else None

"""A label, as suites, records and headers write it, as one of its question's options."""

from typing import Any

from jc_pipeline.core.questions import Question

_NOUL_WORDS = {"true": "true", "yes": "true", "1": "true", "false": "false", "no": "false", "0": "false"}


def truth_of(label: Any, question: Question) -> str | None:
    """None if the label names no option. A label is a key, number, boolean, or {selected, distribution}."""
    selected = label.get("selected") if isinstance(label, dict) else label
    if isinstance(selected, float) and selected.is_integer():
        selected = int(selected)
    if not isinstance(selected, str | int):
        return None
    text = str(selected).lower() if isinstance(selected, bool) else str(selected)
    if text in question.options:
        return text
    folded = text.strip().casefold()
    if question.type == "noul":
        return _NOUL_WORDS.get(folded)
    matches = [option for option in question.options if folded in _spellings(option, question)]
    return matches[0] if len(matches) == 1 else None


def soft_truth_of(label: Any, question: Question) -> dict[str, float] | None:
    distribution = label.get("distribution") if isinstance(label, dict) else None
    if not isinstance(distribution, dict):
        return None
    shares = ((truth_of(key, question), share) for key, share in distribution.items())
    return {option: share for option, share in shares if option and isinstance(share, int | float)} or None


def _spellings(option: str, question: Question) -> tuple[str, ...]:
    level_name = question.descriptions.get(option) if question.type == "score" else None
    return tuple(text.casefold() for text in (option, level_name) if isinstance(text, str))

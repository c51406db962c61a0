"""A label, as suites, records and headers write it, as one of its question's options."""

from typing import Any

from jc_pipeline.core.options import matcher
from jc_pipeline.core.questions import Question


def truth_of(label: Any, question: Question) -> str | None:
    """None if the label names no option. A label is a key, number, boolean, or {selected, distribution}."""
    selected = label.get("selected") if isinstance(label, dict) else label
    if not isinstance(selected, str | int | float):
        return None
    option = matcher(question.options).whole(selected)
    if option is None and question.type == "score":  # a level also goes by its description
        levels = {text: level for level, text in question.descriptions.items() if isinstance(text, str)}
        return levels.get(matcher(tuple(levels)).whole(selected) or "")
    return option


def soft_truth_of(label: Any, question: Question) -> dict[str, float] | None:
    distribution = label.get("distribution") if isinstance(label, dict) else None
    if not isinstance(distribution, dict):
        return None
    shares = ((truth_of(key, question), share) for key, share in distribution.items())
    return {option: share for option, share in shares if option and isinstance(share, int | float)} or None

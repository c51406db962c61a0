"""How good a harness's output is."""

from collections.abc import Callable
from typing import Any

from jc_pipeline.harness.worker.meter import as_text
from jc_pipeline.study.settings.harness import HarnessSettings


def score_of(
    task: dict[str, Any], output: Any, own: Callable[[Any, Any], Any] | None, settings: HarnessSettings
) -> float | None:
    """From 0 to 1, or None where nothing says what is right."""
    if own is not None and settings.scorer == "harness":
        given = own(task, output)
        if given is None:
            return None
        if isinstance(given, str) or not 0 <= float(given) <= 1:
            raise ValueError(f"score() returned {given!r}, which is neither a bool nor a number from 0 to 1")
        return float(given)
    expected = task.get(settings.expected_field)
    if expected is None:
        return None
    if settings.scorer == "contains":
        parts = expected if isinstance(expected, list) else [expected]
        return float(all(_comparable(part) in _comparable(output) for part in parts))
    return float(_comparable(expected) == _comparable(output))


def _comparable(value: Any) -> str:
    whole = int(value) if isinstance(value, float) and value.is_integer() else value
    return " ".join(as_text(whole, sort=True).casefold().split())

"""What a scan found in an entry, and how answers become scores."""

from collections.abc import Sequence
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

import msgspec

from jc_pipeline.questions import Answer, Response, Usage
from jc_pipeline.scan.config import Config
from jc_pipeline.scan.selection import Entry

_SHORTENED = "the model saw only part of the entry and guidance"


class FieldResult(msgspec.Struct, gc=False):
    path: str
    value: Any
    label: str | None
    probabilities: dict[str, float] | None = None
    confidence: float | None = None
    score: float | None = None
    warning: bool | None = None
    error: str | None = None

    @property
    def rank(self) -> float:
        """Where it stands in a queue, even if the model gave no probabilities or failed."""
        if self.score is not None:
            return self.score
        return -1.0 if self.warning is None else float(self.warning)


class Result(msgspec.Struct, gc=False):
    """An entry takes the label, score and confidence of its highest-scoring field.

    One that could not be read has an `error` and no fields. `warning` is None where a failure leaves it unknown.
    """

    id: str
    source: str | None = None
    line: int | None = None
    label: str | None = None
    score: float | None = None
    confidence: float | None = None
    warning: bool | None = None
    fields: list[FieldResult] = []
    absent: Sequence[str] = ()
    model: str | None = None
    assessed_at: str | None = None
    request_hash: str | None = None
    cached: bool = False
    usage: Usage = Usage()
    entry: Any = None
    error: str | None = None
    held_back: str | None = None  # why the answers should not be relied on, although they could be read

    def to_dict(self) -> dict[str, Any]:
        row: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(self))
        return row


def worst(fields: Sequence[FieldResult]) -> FieldResult:
    return max(fields, key=lambda field: field.rank)


def field_result(path: str, value: Any, answer: Answer, config: Config) -> FieldResult:
    label, probabilities = answer.answer, answer.probabilities
    if label is None:
        return FieldResult(path, value, None, error=answer.error)
    if not probabilities:
        return FieldResult(path, value, label, warning=label == config.anomaly_label)
    score = probabilities[config.anomaly_label]
    return FieldResult(path, value, label, probabilities, probabilities[label], score, score >= config.threshold)


@lru_cache(1024)
def _timestamp(seconds: int) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat()


def unread(entry: Entry) -> Result:
    return Result(entry.id, entry.source, entry.line, error=entry.error)


def result_of(entry: Entry, response: Response, key: str, config: Config) -> Result:
    answers = response.answers
    fields = [
        field_result(path, value, answers[f"field_{place}"], config)
        for place, (path, value) in enumerate(entry.values.items())
    ]
    top = worst(fields)
    error = next((field.error for field in fields if field.label is None), None)
    return Result(
        entry.id,
        entry.source,
        entry.line,
        top.label,
        top.score,
        top.confidence,
        None if error and not top.warning else top.warning,
        fields,
        entry.absent,
        response.version,
        None if response.answered_at is None else _timestamp(int(response.answered_at)),
        key,
        response.cached,
        response.usage,
        entry.data,
        error,
        _SHORTENED if response.shortened else next((a.held_back for a in answers.values() if a.held_back), None),
    )

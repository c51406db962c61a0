"""Telling an SDK's retry from a new request, so that one decision is recorded once."""

import uuid
from collections import OrderedDict
from dataclasses import dataclass, field

import xxhash

from jc_pipeline.proxy.messages import Exchange

_REMEMBERED = 20_000
_MAX_RETRY_DELAY_S = 900


@dataclass(slots=True)
class _Request:
    failed: list[str] = field(default_factory=list)  # ids of attempts that a retry may yet complete
    answered_at: float | None = None
    answered_on_retry: bool = False


class Retries:
    def __init__(self) -> None:
        self._recent: OrderedDict[tuple[int, str | None], _Request] = OrderedDict()

    def record_id(self, exchange: Exchange) -> str | None:
        """The id to record it under, which a retry takes over from its failed attempt. None if there is no news."""
        key = (xxhash.xxh3_64_intdigest(exchange.request.content), exchange.task)
        seen = self._recent[key] = self._recent.pop(key, _Request())
        if len(self._recent) > _REMEMBERED:
            self._recent.popitem(last=False)

        if exchange.retry and seen.failed:
            if exchange.error:
                return None
            record_id = seen.failed.pop()
        elif self._already_answered(exchange, seen):
            return None
        else:
            record_id = uuid.uuid4().hex
        if exchange.error:
            seen.failed = [*seen.failed[-63:], record_id]
        else:
            seen.answered_at, seen.answered_on_retry = exchange.at, exchange.retry
        return record_id

    @staticmethod
    def _already_answered(exchange: Exchange, seen: _Request) -> bool:
        if seen.answered_at is None:
            return False
        if exchange.retry:
            return exchange.at - seen.answered_at < _MAX_RETRY_DELAY_S
        overtaken = seen.answered_on_retry and exchange.at < seen.answered_at
        seen.answered_on_retry = False
        return overtaken

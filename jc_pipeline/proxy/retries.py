"""Telling an SDK's retry from a new request, so that one decision is recorded once."""

import uuid
from dataclasses import dataclass, field

import xxhash

from jc_pipeline.proxy.messages import Exchange
from jc_pipeline.router.recent import MIB, Recent

_MEMORY_BYTES = 7 * MIB  # some 20,000 requests
_MAX_RETRY_DELAY_S = 900


@dataclass(slots=True)
class _Request:
    failed: list[str] = field(default_factory=list)  # ids of attempts that a retry may yet complete
    answered_at: float | None = None
    answered_on_retry: bool = False


class Retries:
    def __init__(self) -> None:
        self._recent: Recent[tuple[int, str | None], _Request] = Recent(
            _MEMORY_BYTES, lambda key, _: 180 + len(key[1] or "")
        )

    def record_id(self, exchange: Exchange) -> str | None:
        """The id to record it under, which a retry takes over from its failed attempt. None if there is no news."""
        key = (xxhash.xxh3_64_intdigest(exchange.request.content), exchange.task)
        seen = self._recent.get(key) or self._recent.put(key, _Request())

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

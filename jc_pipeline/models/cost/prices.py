"""The one place that turns tokens into USD."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timezone
from functools import lru_cache
from typing import Any

import msgspec

from jc_pipeline.models.settings import CHAT_APIS, ModelSettings


class Price(msgspec.Struct, frozen=True):
    """USD per million tokens. A cache rate that is None is the input rate."""

    input: float | None
    output: float | None
    cached: float | None = None
    cache_write: float | None = None
    tiers: tuple[tuple[int, "Price"], ...] = ()  # past so many input tokens, the whole call has another price

    @property
    def free(self) -> bool:
        return self.input == 0 and self.output == 0

    def scaled_to(self, price_in: float | None) -> "Price":
        """With that input rate, cache rates that keep their proportion to it, and no tiers."""
        if price_in is None or not self.input:
            return Price(price_in, self.output)
        cached, written = (rate and rate * price_in / self.input for rate in (self.cached, self.cache_write))
        return Price(price_in, self.output, cached, written)

    def cost(
        self,
        input_tokens: int | None,
        output_tokens: int | None,
        cached_tokens: int | None = None,
        cache_write_tokens: int | None = None,
    ) -> float | None:
        """`input_tokens` includes both kinds of cache token. None if a count or rate that matters is unknown."""
        for start, tier in reversed(self.tiers):
            if (input_tokens or 0) > start:
                return tier.cost(input_tokens, output_tokens, cached_tokens, cache_write_tokens)
        read = min(cached_tokens or 0, input_tokens or 0)
        written = min(cache_write_tokens or 0, (input_tokens or 0) - read)
        total = 0.0
        for count, rate in (
            (None if input_tokens is None else input_tokens - read - written, self.input),
            (read, self.input if self.cached is None else self.cached),
            (written, self.input if self.cache_write is None else self.cache_write),
            (output_tokens, self.output),
        ):
            if count == 0 or rate == 0:
                continue
            if count is None or rate is None:
                return None
            total += count * rate
        return total / 1e6


def estimated_tokens(characters: int) -> int:
    """A rule of thumb for English and JSON. Whatever shows the result calls it an estimate."""
    return (characters + 3) // 4


def stated_price(settings: ModelSettings) -> Price | None:
    """The price in the settings. Output is free unless it is priced, except from a chat model that charges."""
    if settings.price_in is None and settings.price_out is None:
        return None
    unstated = None if settings.api in CHAT_APIS and settings.price_in != 0 else 0.0
    output = unstated if settings.price_out is None else settings.price_out
    return Price(settings.price_in, output, settings.price_cached)


@lru_cache(maxsize=4096)
def listed_price(
    model: str, url: str | None = None, provider: str | None = None, tier: str | None = None
) -> Price | None:
    """Today's published price, from the table that genai-prices ships. Nothing is fetched."""
    from genai_prices.data_snapshot import get_snapshot

    # A fixed hour, because some providers are cheaper at night and a study must not depend on when it ran.
    today = datetime.now(timezone.utc).replace(hour=12, minute=0)
    for name, provider_id, provider_url in _lookups(model, url, provider):
        with suppress(LookupError):
            _, found = get_snapshot().find_provider_model(name, None, provider_id, provider_url)
            return _price_of(found.get_prices(today, {"service_tier": tier, "processing": tier} if tier else None))
    return None


def _lookups(model: str, url: str | None, provider: str | None) -> Iterator[tuple[str, str | None, str | None]]:
    bare = re.sub(r"^\w+:(?=[a-z])", "", model.rpartition("/")[2])
    if provider:
        yield model, provider, None
    if url:
        yield model, None, url
    yield bare, None, None
    if re.match(r"([a-z]+\.)?(anthropic|amazon|meta|mistral|cohere)\.", bare):
        yield bare, "aws", None


def _price_of(listed: Any) -> Price | None:
    rates = [listed.input_mtok, listed.output_mtok, listed.cache_read_mtok, listed.cache_write_mtok]
    if rates[0] is None:
        return None

    def past(start: int) -> Price:
        given, written, cached, cache_write = (_rate_past(rate, start) for rate in rates)
        return Price(given, written or 0.0, cached, cache_write)

    starts = sorted({tier.start for rate in rates for tier in getattr(rate, "tiers", ())})
    return msgspec.structs.replace(past(0), tiers=tuple((start, past(start)) for start in starts))


def _rate_past(rate: Any, start: int) -> float | None:
    if hasattr(rate, "tiers"):
        rate = next((tier.price for tier in reversed(rate.tiers) if tier.start <= start), rate.base)
    return None if rate is None else float(rate)

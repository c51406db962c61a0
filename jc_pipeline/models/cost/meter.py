"""One model's calls, priced and paid for."""

from functools import cached_property

from msgspec.structs import replace

from jc_pipeline.core.errors import InputError
from jc_pipeline.core.questions import Usage
from jc_pipeline.models.cost.prices import Price, listed_price, stated_price
from jc_pipeline.models.cost.wallet import Wallet
from jc_pipeline.models.http.hosted import is_self_hosted
from jc_pipeline.models.settings import ModelSettings

WAIT_S = 0.01


def price_of(settings: ModelSettings) -> Price | None:
    """The stated price, else the published one. A server of the user's own has none, whatever it calls its model."""
    if (stated := stated_price(settings)) or settings.api == "python":
        return stated
    if settings.api in ("student", "local"):
        return Price(0.0, 0.0)
    if not settings.model or (settings.url and is_self_hosted(settings.url)):
        return None
    return listed_price(settings.model, settings.url, "openai-decisions" if settings.api == "decisions" else None)


class Meter:
    def __init__(self, name: str, settings: ModelSettings, wallet: Wallet | None) -> None:
        self._name = name
        self._settings = settings
        self._stated = stated_price(settings)
        self._hosting = (settings.hosting_per_1000 or 0.0) / 1000
        self._wallet = wallet
        self._highest_overrun: float | None = None
        self._in_flight = 0

    @cached_property
    def price(self) -> Price | None:
        return self._stated or price_of(self._settings)

    @property
    def limited(self) -> bool:
        """Whether max_cost applies. What a user's own Python spends is its own affair, unless it is given a price."""
        if self._wallet is None or self._wallet.max_cost is None:
            return False
        return not self.price.free if self.price else self._settings.api != "python"

    def hold(self, request_bytes: int, output_tokens: int) -> float | None:
        """Set aside the most that a call can cost, at a token a byte. None means: wait for the calls in flight."""
        if self._wallet is None:
            return 0.0
        most = 0.0
        if self.limited:
            bound = self.price.cost(request_bytes, output_tokens) if self.price else None
            if bound is None:
                raise InputError(
                    f"max_cost is set, but the price of {self._name} is unknown, so nothing was sent. "
                    "Give it price_in and price_out in study.yaml: 0 if it is free."
                )
            # The first call goes alone, to show whether the server bills for more than it was sent.
            if self._highest_overrun is None and self._in_flight:
                return None
            most = max(bound, self._highest_overrun or 0.0)
        if not self._wallet.hold(most):
            return None
        self._in_flight += 1
        return most

    def settle(self, held: float, usage: Usage | None) -> Usage:
        """Pay for a call, and return its usage with its cost. No usage means that the call cannot have been billed."""
        billed = usage.cost_usd if usage else None
        if usage and (billed is None or self._stated) and self.price:
            cost = self._cost(self.price, usage)
            usage = replace(usage, cost_usd=billed if cost is None else cost)
        if self._wallet is not None:
            paid = 0.0 if usage is None else held if usage.cost_usd is None else max(usage.cost_usd, billed or 0.0)
            if usage is not None and usage.latency_ms is not None:
                self._highest_overrun = max(self._highest_overrun or 0.0, paid if paid > held else 0.0)
            self._in_flight -= 1
            self._wallet.settle(held, paid)
        return usage or Usage()

    def reported(self, usage: Usage) -> Usage:
        """A call's usage at today's stated price, with its share of hosting."""
        if not self._stated and not self._hosting:
            return usage
        cost = self._stated and self._cost(self._stated, usage)
        if cost is None:
            cost = usage.cost_usd
        if self._hosting and (cost is not None or not self._stated):
            cost = (cost or 0.0) + self._hosting
        return replace(usage, cost_usd=cost)

    def _cost(self, price: Price, usage: Usage) -> float | None:
        if usage.cache_write_tokens and price is self._stated and self._settings.model:
            # No setting states the rate of a cache write, so it keeps the proportion that it has in the list.
            listed = listed_price(self._settings.model, self._settings.url)
            price = replace(price, cache_write=listed and listed.scaled_to(price.input).cache_write)
        return price.cost(usage.input_tokens, usage.output_tokens, usage.cached_tokens, usage.cache_write_tokens)

    def close(self) -> None:
        if self._wallet is not None:
            self._wallet.close()

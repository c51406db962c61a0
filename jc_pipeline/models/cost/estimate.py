"""What a run will take, worked out with no key and no call."""

from collections.abc import Iterable
from typing import Any

import msgspec

from jc_pipeline.core.figures import counted, usd
from jc_pipeline.core.questions import total
from jc_pipeline.models.cost.prices import Price, estimated_tokens
from jc_pipeline.models.wire.validation import as_text

# The lengths that replies usually have, in tokens.
MENU_REPLY = 2
WRITTEN_REPLY = 200


class Estimate(msgspec.Struct, frozen=True):
    """`cached` counts requests that need no call. The cost is None where the price is unknown."""

    calls: int
    cached: int
    input_tokens: int
    output_tokens: int
    cost_usd: float | None

    def __str__(self) -> str:
        cost = "price unknown" if self.cost_usd is None else f"about {usd(self.cost_usd)}"
        cached = f"; {self.cached:,} already answered" if self.cached else ""
        return f"{counted(self.calls, 'call')}, about {self.input_tokens:,} input tokens, {cost}{cached}"


def estimate_of(plans: Iterable[tuple[list[dict[str, Any]], int]], price: Price | None) -> Estimate:
    """A plan is the bodies that one request would send, none if it is cached, and the usual length of a reply."""
    calls = cached = input_tokens = output_tokens = 0
    cost: float | None = 0.0
    for bodies, reply_tokens in plans:
        cached += not bodies
        for body in bodies:
            prompt = [body["messages"], body.get("tools")] if "messages" in body and "system" not in body else body
            given = estimated_tokens(len(as_text(prompt)))
            written = min(reply_tokens, body.get("max_tokens") or reply_tokens)
            calls, input_tokens, output_tokens = calls + 1, input_tokens + given, output_tokens + written
            cost = total((cost, price.cost(given, written) if price else None))
    return Estimate(calls, cached, input_tokens, output_tokens, cost)

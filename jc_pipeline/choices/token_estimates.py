"""Token counts for calls that were logged without them. Whatever shows the result calls it an estimate."""

import msgspec
import polars as pl

from jc_pipeline.core.calls import ChatRequest, Message
from jc_pipeline.core.templates import turn_text
from jc_pipeline.models.cost.prices import estimated_tokens
from jc_pipeline.traces.joining.costs import with_costs


def estimated_usage(request: ChatRequest, reply: Message | None) -> tuple[int | None, int | None]:
    """Input and output. What was not logged stays unknown."""
    given = _characters(request.messages)
    given += sum(len(msgspec.json.encode(part)) for part in (request.tools, request.response_schema) if part)
    written = estimated_tokens(len(turn_text(reply))) if reply else None
    return estimated_tokens(given) if request.messages else None, written


_counted: list[tuple[list[Message], int]] = [([], 0)]


def _characters(messages: list[Message]) -> int:
    """A conversation's calls come one after another, so the last one's count is carried on."""
    known, count = _counted[0]
    if messages[: len(known)] != known:
        known, count = [], 0
    count += sum(len(turn_text(message)) for message in messages[len(known) :])
    _counted[0] = messages[:], count
    return count


def costs_of(calls: pl.DataFrame, price_in: float | None, price_out: float | None) -> pl.Series:
    """From `model` and the three token columns, at these prices or else at the model's list price."""
    unpriced = calls.with_columns(
        pl.col("model").cast(pl.Categorical),
        cost_usd=pl.lit(None, pl.Float64),
        cache_write_tokens=pl.lit(None, pl.Int64),
    )
    return with_costs(unpriced, price_in, price_out)["cost_usd"]

"""What each call cost: as logged, else at the study's prices, else at list prices."""

import polars as pl
from msgspec.structs import replace

from jc_pipeline.models.cost.prices import Price, listed_price
from jc_pipeline.traces.joining.tree import text
from jc_pipeline.traces.joining.wrappers import USAGE

_PRICED_BY = ["model", "service_tier"]
_UNITS = {"fresh": (1, 0, 0, 0), "received": (0, 1, 0, 0), "cached": (1, 0, 1, 0), "written": (1, 0, 0, 1)}


def with_costs(steps: pl.DataFrame, price_in: float | None, price_out: float | None) -> pl.DataFrame:
    """Adds `cost_from`."""
    if "service_tier" not in steps.columns:
        steps = steps.with_columns(service_tier=pl.lit(None, pl.Categorical))
    unpriced = steps.select(_PRICED_BY).filter(steps["cost_usd"].is_null() & steps["input_tokens"].is_not_null())
    prices = {
        key: price for key in unpriced.unique().iter_rows() if (price := _price(key[0], key[1], price_in, price_out))
    }
    worked_out = pl.lit(_costs(steps.select(*_PRICED_BY, *USAGE), prices) if prices else None, pl.Float64)
    origin = "list" if price_in is None and price_out is None else "study"
    return steps.with_columns(
        cost_usd=pl.coalesce("cost_usd", worked_out),
        cost_from=pl.when(pl.col("cost_usd").is_not_null()).then(text("log")).when(worked_out >= 0).then(text(origin)),
    )


def _price(model: str | None, tier: str | None, price_in: float | None, price_out: float | None) -> Price | None:
    listed = listed_price(model, tier=tier) if model else None
    if price_in is None and price_out is None:
        return listed
    if listed is None or not listed.input:
        return Price(price_in, price_out)
    # The study states no cache rates, so they keep the proportion that they have in the list.
    price = listed.scaled_to(listed.input if price_in is None else price_in)
    return price if price_out is None else replace(price, output=price_out)


def _costs(usage: pl.DataFrame, prices: dict[tuple[str | None, ...], Price]) -> pl.Series:
    """Each count times the cost of one such token. Calls long enough for a dearer tier are priced one by one."""
    known = pl.DataFrame(list(prices), dict.fromkeys(_PRICED_BY, pl.Categorical), orient="row").with_row_index("place")
    places = usage.select(_PRICED_BY).join(known, _PRICED_BY, "left", nulls_equal=True, maintain_order="left")["place"]

    def each(values: list[float | None]) -> pl.Series:
        return pl.Series(values, dtype=pl.Float64).gather(places)

    rate = {name: each([price.cost(*unit) for price in prices.values()]) for name, unit in _UNITS.items()}
    cached, written = usage["cached_tokens"].fill_null(0), usage["cache_write_tokens"].fill_null(0)
    costs = (usage["input_tokens"] - cached - written) * rate["fresh"] + usage["output_tokens"] * rate["received"]
    costs += cached * rate["cached"] + written * rate["written"]
    tiers = each([float(price.tiers[0][0]) if price.tiers else None for price in prices.values()])
    long = (usage["input_tokens"] > tiers).arg_true()
    exact = [prices[model, tier].cost(*tokens) for model, tier, *tokens in usage[long].iter_rows()]
    return costs.scatter(long, pl.Series(exact, dtype=pl.Float64))

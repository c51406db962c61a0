"""What each call cost: as logged, else at the study's prices, else at list prices."""

import polars as pl

from jc_pipeline.models.prices import Price, listed_price
from jc_pipeline.traces.joining.wrappers import USAGE

_RATES = {"model": pl.String, **dict.fromkeys(("fresh", "received", "cached", "written", "tier"), pl.Float64)}


def with_costs(steps: pl.DataFrame, price_in: float | None, price_out: float | None) -> pl.DataFrame:
    """A logged cost of 0 is taken as unknown: exporters write it when they have no price for the model."""
    calls = steps.filter(pl.col("cost_usd").is_null() & pl.col("input_tokens").is_not_null())
    stated = price_in is not None or price_out is not None
    prices = {model: _price(model, price_in, price_out) for model in calls["model"].unique()}
    known = {model: price for model, price in prices.items() if price}
    worked_out = pl.lit(None, pl.Float64)
    if known:
        rates = pl.DataFrame([(model, *_rates(price)) for model, price in known.items()], _RATES, orient="row")
        usage = steps.select("model", *USAGE).join(
            rates, on="model", how="left", nulls_equal=True, maintain_order="left"
        )
        worked_out = pl.lit(_costs(usage, known))
    origin = pl.when(pl.col("cost_usd").is_not_null()).then(pl.lit("log"))
    return steps.with_columns(
        cost_usd=pl.coalesce("cost_usd", worked_out),
        cost_from=origin.when(worked_out.is_not_null()).then(pl.lit("study" if stated else "list")),
    )


def _price(model: str | None, price_in: float | None, price_out: float | None) -> Price | None:
    listed = listed_price(model) if model else None
    if price_in is None and price_out is None:
        return listed
    if listed is None or not listed.input:
        return Price(price_in, price_out)
    # The study states no cache rates, so they keep the proportion that they have in the list.
    price_in = listed.input if price_in is None else price_in
    cached, written = (rate and rate * price_in / listed.input for rate in (listed.cached, listed.cache_write))
    return Price(price_in, listed.output if price_out is None else price_out, cached, written)


def _rates(price: Price) -> list[float | None]:
    """The cost of one token of each kind, and the input size at which those stop applying."""
    units = ((1, 0, 0, 0), (0, 1, 0, 0), (1, 0, 1, 0), (1, 0, 0, 1))
    return [*(price.cost(*unit) for unit in units), price.tiers[0][0] if price.tiers else None]


def _costs(usage: pl.DataFrame, prices: dict[str | None, Price]) -> pl.Series:
    cached, written = pl.col("cached_tokens").fill_null(0), pl.col("cache_write_tokens").fill_null(0)
    costs = usage.select(
        (pl.col("input_tokens") - cached - written) * pl.col("fresh")
        + cached * pl.col("cached")
        + written * pl.col("written")
        + pl.col("output_tokens") * pl.col("received")
    ).to_series()
    long = usage.with_row_index().filter(pl.col("input_tokens") > pl.col("tier"))
    exact = [prices[model].cost(*tokens) for model, *tokens in long.select("model", *USAGE).iter_rows()]
    return costs.scatter(long["index"], pl.Series(exact, dtype=pl.Float64))

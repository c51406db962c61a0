"""What `jcp trace` prints."""

from collections.abc import Callable, Iterator

from jc_pipeline.choices.projection import Projection
from jc_pipeline.core.figures import UNKNOWN, duration, number, percent, usd

_WORTH_CACHING = 0.2
_MEASURES: dict[str, tuple[str, Callable[[float | None], str]]] = {
    "calls": ("Main-model calls", number),
    "input_tokens": ("Input tokens", number),
    "output_tokens": ("Output tokens", number),
    "seconds": ("Time in model calls", lambda seconds: duration(seconds and seconds * 1000)),
    "cost_usd": ("Cost", usd),
}


def total_rows(projection: Projection) -> Iterator[tuple[str, ...]]:
    for name, (heading, shown) in _MEASURES.items():
        now, best = getattr(projection.now, name), getattr(projection.at_best, name)
        mark = " (estimated)" if name in projection.estimated else ""
        yield heading + mark, shown(now), shown(best), _share_saved(now, best)


def site_rows(projection: Projection) -> list[tuple[str, ...]]:
    return [
        (
            site.site,
            str(len(site.choices)),
            number(site.now.calls),
            usd(site.now.cost_usd),
            number(site.now.calls - site.at_best.calls),
            usd(site.now.cost_usd and site.now.cost_usd - (site.at_best.cost_usd or 0)),
        )
        for site in projection.sites
    ]


def remarks(projection: Projection) -> Iterator[str]:
    now, best, further = projection.now, projection.at_best, projection.if_rest_unused
    if best.calls < now.calls:
        yield (
            "At best is a ceiling: a free, instant model takes every call whose reply holds nothing but choices, "
            "or look-ups and JSON whose values are already in the conversation."
        )
    elif any(site.choices for site in projection.sites):
        yield "No call would be saved: each reply with a choice also holds arguments or text that must be written."
    else:
        yield "No choice was found, so no call would be saved."
    if further.calls < best.calls:
        cost = f" and the cost to {usd(further.cost_usd)}" if further.cost_usd is not None else ""
        yield f"If the app ignores the text beside its choices, calls fall to {number(further.calls)}{cost}."
    if (projection.uncached or 0) >= _WORTH_CACHING:
        yield (
            f"About {percent(projection.uncached, 0)} of input tokens repeat the start of an earlier prompt, and the "
            "log shows none of them cached. If your provider's prompt caching is off, turning it on may save more."
        )
    if projection.estimated:
        yield "Estimates fill gaps in the log: four characters a token, list prices, or the mean of the other calls."
    if now.cost_usd is None:
        yield "For the cost, add --price-in and --price-out."
    if any(site.choices for site in projection.sites):
        yield "`jcp run` tests how much a smaller model can really take."


def _share_saved(now: float | None, best: float | None) -> str:
    if now is None or best is None:
        return UNKNOWN
    return percent(1 - best / now if now else 0)

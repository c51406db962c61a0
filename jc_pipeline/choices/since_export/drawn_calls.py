"""A router's log lacks the names of nodes and spans by which the study's traces told their sites apart."""

from collections.abc import Mapping
from dataclasses import replace

import polars as pl

from jc_pipeline.choices.inventory import Site
from jc_pipeline.choices.sites.call_table import CallReader
from jc_pipeline.choices.sites.grouping import Group
from jc_pipeline.core.routing_marks import FAIR
from jc_pipeline.core.templates import split

_READ = 10


def with_drawn_calls_joined(groups: list[Group], known: Mapping[str, Site], read: CallReader) -> list[Group]:
    """A group of nothing but such calls joins the known site that its first calls are of."""
    is_drawn = [group.calls["trace_id"].str.starts_with(FAIR).all() for group in groups]
    if not any(is_drawn):
        return groups
    kept = {number: group for number, group in enumerate(groups) if not is_drawn[number]}
    homes = {
        name: number
        for number, group in kept.items()
        for name, site in known.items()
        if group.calls["step_id"].is_in(site.witnesses[:1]).any()
    }
    for number in (number for number, drawn in enumerate(is_drawn) if drawn):
        if (home := homes.get(_site_of(groups[number], known, homes, read))) is None:
            kept[number] = groups[number]
        else:
            kept[home] = replace(kept[home], calls=pl.concat([kept[home].calls, groups[number].calls]))
    return [kept[number] for number in sorted(kept)]


def _site_of(group: Group, known: Mapping[str, Site], homes: Mapping[str, int], read: CallReader) -> str:
    """As the router finds it: by the name that it was given, or else by the one strictest template. It may be ""."""
    calls, fits = read(group.calls.bottom_k(_READ, by="when")), dict[str, int]()
    for name, site in known.items():
        for template in (site.template, *site.earlier) if (place := site.beside or name) in homes else ():
            admitted = sum(split(template, call.request) is not None for call in calls)
            if 2 * admitted > len(calls) and (template.has_marks or place == group.hint):
                fits[place] = max(fits.get(place, 0), template.strictness)
    best = [place for place, strictness in fits.items() if strictness == max(fits.values())]
    return group.hint if group.hint in fits else best[0] if len(best) == 1 else ""

"""Traffic that is shown to go worse than the rest. The rest then says nothing of it, so it must pass alone."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from jc_pipeline.stats.collapse import kept_alone, seen_within, worst_span
from jc_pipeline.stats.promise import Promise
from jc_pipeline.stats.tally import Flags, Floats, Ints

HEAVY_USER = 0.05  # of the cases
_LATEST = (0.02, 0.05, 0.1, 0.25, 0.5)  # shares of the cases
_LEVELS = (0.2, 0.4, 0.6, 0.8)  # of confidence, as quantiles
_FEWEST_WRONG = 3


class Cases(NamedTuple):
    confidence: Floats
    wrong: Flags


class UnlikeTraffic:
    def __init__(self, traffic: pl.DataFrame) -> None:
        self._since_a_change: list[Cases] = []
        self._changed_options: list[Cases] = []
        self._lighter_users: list[Cases] = []
        traffic = traffic.drop_nulls("usable")
        if traffic["call_differs"].sum() >= _FEWEST_WRONG:
            self._find_changes(traffic)
            for name in ("user_id", "slice"):
                self._find_lighter_users(traffic, traffic[name].cast(pl.String))

    def allowed(self, thresholds: Floats, promise: Promise) -> Iterator[tuple[str, Flags]]:
        """For each such part: the kind of collapse, and the thresholds at which it passes."""
        for cases in self._since_a_change:
            yield "latest_traffic", kept_alone(thresholds, *cases, promise) | (thresholds > cases.confidence.max())
        for cases in self._changed_options:
            yield "latest_traffic", thresholds > cases.confidence[cases.wrong].max()
        for cases in self._lighter_users:
            # They may be too few for a proof, and then stay with the main model unless they are well within the budget.
            well_within = seen_within(thresholds, *cases, promise.budget / 2, promise.budget_of == "routed")
            yield "some_users", well_within | kept_alone(thresholds, *cases, promise)

    def _find_changes(self, traffic: pl.DataFrame) -> None:
        """Cases are compared with earlier ones of like confidence, so that a run of hard inputs is no change.

        Each option is also compared with itself, since a change to one of many hardly moves the whole.
        """
        confidence, spans = traffic["usable"].to_numpy(), latest_spans(traffic)
        if (number := _worst(traffic, spans, np.digitize(confidence, np.quantile(confidence, _LEVELS)))) is not None:
            self._since_a_change.append(_cases(traffic, spans[number]))
        erring = traffic.filter(pl.col("call_differs").sum().over("reference") >= _FEWEST_WRONG)
        for own in (options := erring.partition_by("reference")):
            if (number := _worst(own, spans := latest_spans(own), tries=len(options))) is not None:
                self._changed_options.append(_cases(own, spans[number]))

    def _find_lighter_users(self, traffic: pl.DataFrame, users: pl.Series) -> None:
        """All but the busiest, or the two busiest, and so on. One user's easy cases can pad everyone's proof."""
        counts = users.drop_nulls().value_counts(name="cases").filter(pl.col("cases") >= HEAVY_USER * len(traffic))
        busiest = counts.sort("cases", users.name, descending=True)[users.name].to_list()
        spans = [~users.is_in(busiest[: last + 1]).fill_null(False).to_numpy() for last in range(len(busiest))]
        if (number := _worst(traffic, spans)) is not None:
            self._lighter_users.append(_cases(traffic, spans[number]))


def latest_spans(traffic: pl.DataFrame) -> list[Flags]:
    return [traffic["lateness"].to_numpy() > 1 - share for share in _LATEST]


def _worst(traffic: pl.DataFrame, spans: list[Flags], kind: Ints | None = None, tries: int = 1) -> int | None:
    kind = np.zeros(len(traffic), np.int64) if kind is None else kind
    return worst_span(spans, kind, traffic["call_differs"].to_numpy(), traffic["unit"].to_numpy(), tries)


def _cases(traffic: pl.DataFrame, span: Flags) -> Cases:
    return Cases(traffic["usable"].to_numpy()[span], traffic["call_differs"].to_numpy()[span])

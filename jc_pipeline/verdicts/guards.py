"""What a proven threshold must also show: no option mostly lost, no late traffic or users far over budget."""

import json
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from jc_pipeline.stats.collapse import Parts, beats_a_constant
from jc_pipeline.stats.promise import Promise
from jc_pipeline.stats.tally import Flags, Floats, Ints
from jc_pipeline.study.schemas.table import Row
from jc_pipeline.verdicts.unlike_traffic import HEAVY_USER, UnlikeTraffic, latest_spans

_MOSTLY, _FEW = 0.5, 0.1  # shares of an option's cases
_TRAFFIC = ("usable", "call_differs", "unit", "lateness", "user_id", "slice", "reference")


class Collapse(NamedTuple):
    kind: str  # a reason of the verdicts table
    option: str | None = None


class Guards:
    def __init__(self, members: Sequence[Row], rows: pl.DataFrame, pilot: pl.DataFrame | None) -> None:
        """`pilot` has a student's out-of-fold answers, which show a collapse as well as any."""
        self._members, self._rows = members, rows
        self._calls = rows.filter("leads")
        traffic = [self._calls.select(_TRAFFIC), *([] if pilot is None else [pilot.select(_TRAFFIC)])]
        self._traffic = pl.concat(traffic, how="vertical_relaxed")
        self._unlike = UnlikeTraffic(self._traffic)
        self._parts: dict[float, list[tuple[Parts, Sequence[Collapse]]]] = {}

    def passed(self, thresholds: Floats, proven: Flags, promise: Promise) -> tuple[Flags, Collapse | None]:
        """The proven thresholds that are left, and what ruled out the loosest, if anything did."""
        budget, left, first = promise.budget, proven, None
        constant = ("no_better_than_a_constant", self._beats_a_constant(thresholds, budget))
        for kind, allowed in (constant, *self._unlike.allowed(thresholds, promise)):
            before, left = left, left & allowed
            if before.any() and not left[np.flatnonzero(before)[-1]]:
                first = first or Collapse(kind)
        while left.any() and (found := self._collapse(thresholds[left][-1], budget)):
            parts, part, collapse = found
            left &= parts.cleared(part, thresholds)
            first = first or collapse
        return left, first

    def _beats_a_constant(self, thresholds: Floats, budget: float) -> Flags | bool:
        """It matters only where a constant would keep the budget, and the reviewer has not said what may be missed."""
        if any(member["whole_call"] or member["miss_budgets"] for member in self._members):
            return True
        usual = pl.col("reference").eq_missing(pl.col("reference").mode().sort().first().over("entrant"))
        rows = self._rows.select("call", "leads", unusual=~usual)
        if len(self._calls) < len(rows):
            rows = rows.with_columns(pl.col("unusual").any().over("call"))
        unusual = rows.filter("leads")["unusual"].to_numpy()
        if unusual.mean() > budget:
            return True
        confidence, wrong = (self._calls[name].to_numpy() for name in ("usable", "call_differs"))
        return beats_a_constant(thresholds, confidence, unusual, wrong)

    def _collapse(self, threshold: float, budget: float) -> tuple[Parts, int, Collapse] | None:
        if budget not in self._parts:
            self._parts[budget] = [*self._options(budget), *self._answers(budget), *self._groups(budget)]
        for parts, names in self._parts[budget]:
            if (part := parts.collapsed(threshold)) is not None:
                return parts, part, names[min(part, len(names) - 1)]
        return None

    def _options(self, budget: float) -> Iterator[tuple[Parts, Sequence[Collapse]]]:
        for member in self._members:
            rows = self._rows.filter(entrant=member["entrant"]) if len(self._members) > 1 else self._rows
            lost = (rows["disagreed"] & rows["answer"].ne_missing(rows["reference"])).to_numpy()
            cases = rows["usable"].to_numpy(), lost, rows["unit"].to_numpy()
            spoken_for, confirmed = json.loads(member["miss_budgets"] or "{}"), member["never_route"] or []
            others = [option for option in member["options"] or () if option not in (*spoken_for, *confirmed)]
            # Whoever keeps an answer for the main model does not want it missed, so that needs no showing.
            for options, far, usual, tail in (
                (others, _MOSTLY, min(2 * budget, _MOSTLY), 0.05),
                ([option for option in confirmed if option not in spoken_for], _FEW, -1, 0.5),
            ):
                if options:
                    parts = Parts(_numbers(rows["reference"], options), *cases, False, far, usual, _FEW, tail)
                    yield parts, [Collapse("option_lost", option) for option in options]

    def _answers(self, budget: float) -> Iterator[tuple[Parts, Sequence[Collapse]]]:
        """One threshold serves all of a site's tools, so a rare one could be far over budget unseen."""
        if self._members[0]["whole_call"] and (answers := self._calls["answer"].drop_nulls()).len():
            names = answers.cast(pl.String).unique().sort().to_list()
            cases = (self._calls[name].to_numpy() for name in _TRAFFIC[:3])
            usual = 2 * budget
            parts = Parts(_numbers(self._calls["answer"], names), *cases, True, 2 * usual, usual, usual, 0.05)  # type: ignore[call-arg,arg-type]
            yield parts, [Collapse("answer_wrong", name) for name in names]

    def _groups(self, budget: float) -> Iterator[tuple[Parts, Sequence[Collapse]]]:
        traffic, of_routed = self._traffic, self._members[0]["budget_of"] == "routed"
        cases = tuple(traffic[name].to_numpy() for name in _TRAFFIC[:3])

        def groups(part: Ints, kind: str) -> tuple[Parts, Sequence[Collapse]]:
            return Parts(part, *cases, of_routed, 2 * budget, budget, budget / 2, 0.01), [Collapse(kind)]  # type: ignore[arg-type,call-arg]

        for span in latest_spans(traffic):
            yield groups(span - 1, "latest_traffic")
        for name in ("user_id", "slice"):
            if traffic[name].count():
                heavy = (pl.len().over(name) >= HEAVY_USER * len(traffic)) & pl.col(name).is_not_null()
                yield groups(-traffic.select(heavy).to_series().to_numpy().astype(np.int64), "some_users")
                yield groups(
                    _numbers(traffic[name], traffic[name].drop_nulls().unique().sort().to_list()), "some_users"
                )


def _numbers(values: pl.Series, names: Sequence[str]) -> Ints:
    numbers: Ints = (
        values.cast(pl.String).cast(pl.Enum(names), strict=False).to_physical().cast(pl.Int64).fill_null(-1).to_numpy()
    )
    return numbers

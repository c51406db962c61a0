"""Shares with intervals, for groups of rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.sparse import coo_array

from jc_pipeline.stats.rates import Moments, rate_interval
from jc_pipeline.stats.tally import Floats, Ints


@dataclass(frozen=True)
class TaskTotals:
    """An entry for each task within each group."""

    group: Ints
    hits: Floats
    trials: Floats


class Groups:
    """Rows grouped once, for several rates. Rows of one `unit` count as one task."""

    def __init__(self, rows: pl.DataFrame, keys: Sequence[str]) -> None:
        self._rows = rows
        self.keys = rows.select(keys).unique().sort(keys)
        numbered = rows.select(keys).join(self.keys.with_row_index("group"), on=keys, maintain_order="left")
        self._group = numbered["group"].to_numpy()

    def totals(self, hit: pl.Expr, weight: pl.Expr) -> TaskTotals:
        hits, trials, unit = self._rows.select(hit=hit.cast(pl.Float64), weight=weight, unit="unit")
        # A sparse matrix adds up duplicates in linear time. The imaginary part carries the second sum.
        both = (hits.to_numpy() + 1j) * trials.to_numpy()
        shape = (len(unit) and int(unit.to_numpy().max()) + 1, self.keys.height)
        cells = coo_array((both, (unit.to_numpy(), self._group)), shape=shape).tocsr()
        return TaskTotals(cells.indices.astype(np.int64), cells.data.real.copy(), cells.data.imag.copy())

    def rates(self, hit: pl.Expr, level: float, weight: pl.Expr | None = None) -> pl.DataFrame:
        """For each group: the sum of weights as `cases`, and the `rate` of hits with its `low` and `high`."""
        tasks = self.totals(hit, pl.lit(1.0) if weight is None else weight)
        hits, trials = tasks.hits, tasks.trials
        terms = (hits, trials, hits * hits, hits * trials, trials * trials)
        sums = Moments(*(np.bincount(tasks.group, term, self.keys.height).astype(float) for term in terms))
        low, high = rate_interval(sums, (1 - level) / 2)
        rate = pl.Series(sums.hits) / pl.Series(sums.trials)
        table = self.keys.with_columns(rate=rate, low=low, high=high).fill_nan(None)
        return table.with_columns(cases=np.rint(sums.trials).astype(np.int64))

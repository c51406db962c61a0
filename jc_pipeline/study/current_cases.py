"""The cases that are evidence. Those of a site's earlier versions are asked of no model."""

from collections.abc import Iterator
from itertools import accumulate, groupby

import polars as pl

from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.choices import CASES

IN_USE = pl.col("current").fill_null(True)
FAIR_STEP = pl.col("while_routing").fill_null(False).not_() & pl.col("since_export").is_null()
_READ_TOGETHER = 10_000  # cases


def current_cases(study: Study, part: str = "*") -> pl.LazyFrame:
    return study.tables.scan(CASES, part).filter(IN_USE)


def by_choice(cases: pl.LazyFrame, choice_ids: list[str]) -> Iterator[tuple[str, pl.LazyFrame]]:
    """Each choice's rows. Small choices share one pass over the table, and a large one stays on disk."""
    counts = dict(cases.group_by("choice_id").len().collect(engine="streaming").rows())
    ends = dict(zip(choice_ids, accumulate(counts.get(name, 0) for name in choice_ids), strict=True))
    for _, group in groupby(choice_ids, lambda name: ends[name] // _READ_TOGETHER):
        names = list(group)
        small = [name for name in names if counts.get(name, 0) < _READ_TOGETHER]
        read = cases.filter(pl.col("choice_id").is_in(small)).collect(engine="streaming")
        held = read.partition_by("choice_id", as_dict=True)
        for name in names:
            yield name, held[name,].lazy() if (name,) in held else cases.filter(choice_id=name)

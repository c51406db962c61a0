"""From the routers' ledgers to one row per task."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

import msgspec
import polars as pl

from jc_pipeline.core.journal import Journal
from jc_pipeline.router.live.trial import Entry
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.answers import BASELINE
from jc_pipeline.study.schemas.runs import ATTACHED_SCORES
from jc_pipeline.study.trial_folders import trial_folders
from jc_pipeline.traces.joining.costs import with_costs
from jc_pipeline.traces.joining.wrappers import USAGE

_BATCH = 50_000
_TYPES = {
    **dict.fromkeys(("task_id", "trial", "site", "reason", "reply_id", "model", "service_tier"), pl.String()),
    **dict.fromkeys(("at", "score", "ms", "candidate_usd", "cost_usd"), pl.Float64()),
    **dict.fromkeys(("held_out", "estimated"), pl.Boolean()),
    **dict.fromkeys(USAGE, pl.Int64()),
}
_SCHEMA = pl.Schema({name: _TYPES[name] for name in Entry.__struct_fields__})


def read_ledgers(study: Study) -> pl.DataFrame:
    """Calls and outcomes, in order of time."""
    rows, frames = _rows(study), [pl.DataFrame(schema=_SCHEMA)]
    while batch := list(islice(rows, _BATCH)):
        frames.append(pl.DataFrame(batch, _SCHEMA, orient="row"))
    return pl.concat(frames).sort("at").with_columns(at=(pl.col("at") * 1e6).cast(pl.Int64).cast(pl.Datetime("us")))


def tasks_of(study: Study, entries: pl.DataFrame) -> pl.DataFrame:
    """A task is in the trial and the arm of its first call."""
    calls = entries.drop_nulls("trial").cast({"model": pl.Categorical, "service_tier": pl.Categorical})
    calls = with_costs(calls, study.settings.price_in, study.settings.price_out)
    spared = pl.col("reason") == "routed"
    usd = pl.when(spared).then(0.0).otherwise("cost_usd") + pl.col("candidate_usd").fill_null(0)
    tasks = calls.group_by("task_id", maintain_order=True).agg(
        pl.col("trial", "held_out").first(),
        started_at=pl.col("at").first(),
        main_calls=(~spared).sum(),
        spared_calls=spared.sum(),
        cost_usd=pl.when(usd.null_count() == 0).then(usd.sum()),
        estimated=(pl.col("estimated") | pl.col("cost_from").eq_missing("list")).any(),
        duration_ms=pl.col("ms").sum(),
    )
    attached = study.tables.read(ATTACHED_SCORES).filter(arm=BASELINE)
    scores = pl.concat(each.select(named="task_id", score="score") for each in (entries.drop_nulls("score"), attached))
    replies = calls.select(named="reply_id", task_id="task_id").drop_nulls().unique("named", keep="none")
    scores = scores.join(replies, on="named", how="left", maintain_order="left")
    scores = scores.select(pl.coalesce("task_id", "named"), "score").unique("task_id", keep="last")
    return tasks.join(scores, on="task_id", how="left", maintain_order="left")


def _rows(study: Study) -> Iterator[tuple[object, ...]]:
    decode = msgspec.json.Decoder(Entry).decode
    for folder in trial_folders(study):
        for line in Journal(folder.ledger).lines():
            with suppress(msgspec.DecodeError):
                yield msgspec.structs.astuple(decode(line))

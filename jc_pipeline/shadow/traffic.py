"""How each model served whole requests: availability, latency, cost and the app's actions."""

import polars as pl

from jc_pipeline.shadow.recorded import recorded_answers
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.answers import BASELINE
from jc_pipeline.study.schemas.shadow import ACTIONS


def traffic_of(study: Study, answers: pl.DataFrame) -> pl.DataFrame:
    """`answers` has one row per case and model, with hashed ids."""
    cost = pl.col("cost_usd")
    requests = answers.group_by("model", "step_id").agg(
        pl.first("model_version"),
        pl.max("latency_ms"),
        answered=pl.col("answer").is_not_null().all(),
        dropped=pl.any("dropped"),
        cost_usd=pl.when(cost.is_not_null().all()).then(cost.sum()),
    )
    refused = (
        recorded_answers(study)
        .filter(pl.col("model") == BASELINE, pl.col("error").is_not_null())
        .select(pl.col("model").cast(pl.Categorical), step_id=pl.col("record_id").hash(), answered=False, dropped=False)
        .unique()
        .collect()
        .join(requests, on=["model", "step_id"], how="anti")
    )
    actions = study.tables.read(ACTIONS).select(
        pl.col("model", "model_version").cast(pl.Categorical),
        pl.col("step_id").hash(),
        "changed",
        "as_expected",
        compared=pl.col("reference_action").is_not_null() | pl.col("changed").is_not_null(),
    )
    answered, compared = pl.col("answered"), pl.col("compared") & (pl.col("model") != BASELINE)
    acted, latency = compared.sum() > 0, pl.col("latency_ms").filter(answered)
    return (
        pl.concat([requests, refused], how="diagonal")
        .join(actions, on=["step_id", "model", "model_version"], how="left")
        .group_by("model")
        .agg(
            requests=pl.len(),
            answered=answered.sum(),
            failed=(~answered & ~pl.col("dropped")).sum(),
            dropped=pl.col("dropped").sum(),
            availability=answered.mean(),
            p50_ms=latency.quantile(0.5, "equiprobable"),
            p95_ms=latency.quantile(0.95, "equiprobable"),
            cost_per_1000=1000 * cost.filter(answered).mean(),
            actions=pl.when(acted).then(compared.sum()),
            changed_actions=pl.when(acted).then(pl.col("changed").sum()),
            action_agreement=pl.when(acted).then(
                (answered & pl.col("changed").eq_missing(False)).sum() / compared.sum()
            ),
            action_accuracy=pl.col("as_expected").mean(),
        )
        .sort("model")
    )

"""Who is judged: each version of each model on each choice."""

import polars as pl

from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.answers import BASELINE, CHECKPOINTS

CANDIDATE = ["choice_id", "model"]
VERSION = [*CANDIDATE, "model_version"]


def entrants_of(study: Study, choices: pl.DataFrame, answers: pl.DataFrame) -> pl.DataFrame:
    """A row per version, numbered by `entrant`. Those that are `standing` get a verdict.

    The others (earlier versions, candidates since removed, the baseline) are kept for comparison.
    """
    recorded = _checkpoints(study)
    answered = answers.select(VERSION).unique(keep="last", maintain_order=True)
    tried = pl.concat(
        [recorded, answered.join(recorded, on=VERSION, how="anti", nulls_equal=True, maintain_order="left")],
        how="diagonal",
    ).with_columns(tried=True)
    everyone = pl.concat([tried, _silent(study, choices, tried)], how="diagonal")

    # Marked current by a checkpoint, the last such if several are; failing that, the one that answered last.
    position = pl.int_range(pl.len()).over(CANDIDATE)
    claim = pl.col("current").fill_null(False).cast(pl.Int64) * pl.len() + position
    removed = pl.col("tested").all().over(CANDIDATE) & ~pl.col("model").is_in(list(study.settings.tested))
    unfitted = [name for name, model in study.settings.tested.items() if not model.fitted]
    return (
        everyone.join(choices, on="choice_id", maintain_order="left")
        .with_columns(pl.col("tested", "tried").fill_null(False), claim=claim, number=position + 1)
        .with_columns(current=pl.col("claim") == pl.col("claim").max().over(CANDIDATE))
        .with_columns(rival=pl.col("tried") & (pl.col("model") != BASELINE))
        .with_columns(
            standing=pl.col("current") & ~removed & (pl.col("model") != BASELINE),
            compared=pl.col("rival").sum().over("choice_id"),
            may_gate=pl.col("may_gate") & pl.col("model").is_in(unfitted),
            gate=pl.lit(None, pl.String),
            chain=pl.lit(None, pl.List(pl.String)),
        )
        .drop("claim", "rival", "tested", "tried")
        .sort(*CANDIDATE, "number")
        .with_row_index("entrant")
    )


def _silent(study: Study, choices: pl.DataFrame, tried: pl.DataFrame) -> pl.DataFrame:
    """Candidates that were due to answer and have not. The default one is not due where others were recorded."""
    due = choices.filter(pl.col("origin").ne_missing("scan")).select("choice_id")
    if not study.settings.candidates:
        due = due.join(tried.filter(pl.col("model") != BASELINE), on="choice_id", how="anti")
    due = due.join(pl.DataFrame({"model": list(study.settings.tested)}), how="cross")
    return due.join(tried, on=CANDIDATE, how="anti")


def _checkpoints(study: Study) -> pl.DataFrame:
    """Oldest first. Those that the study itself `tested` come after recorded ones, and so overrule them."""
    parts = [
        study.tables.read(CHECKPOINTS, path.stem).with_columns(tested=path.stem == "all")
        for path in study.tables.files(CHECKPOINTS)
    ] or [study.tables.read(CHECKPOINTS).with_columns(tested=False)]
    return (
        pl.concat(parts)
        .sort("tested", "number", maintain_order=True)
        .with_columns(pl.col("tested").all().over(VERSION))
        .unique(VERSION, keep="last", maintain_order=True)
        .select(*VERSION, "current", "tested")
    )

"""Drawing cases for a person to label, so that a few rulings estimate accuracy without bias."""

import csv
from collections.abc import Collection
from pathlib import Path

import polars as pl

from jc_pipeline.core.atomic import replacing
from jc_pipeline.core.errors import InputError
from jc_pipeline.inputs.sheets import inert
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.choices import CASES, CHOICES
from jc_pipeline.study.schemas.verdicts import LABEL_SAMPLE, ROUTES, RULINGS
from jc_pipeline.verdicts.accuracy import STRATUM

_CELL_CHARS = 30_000  # spreadsheets hold 32,767
_DISAGREEMENT_INTEREST = 2


def draw_sheet(study: Study, path: Path, size: int, choice_ids: Collection[str] = ()) -> int:
    """Write a sheet of `size` unruled cases for each choice, and count its rows. Earlier draws come first."""
    if path.exists():
        raise InputError(f"{path} exists and may hold rulings. Read it with `jcp label {path}`, or give another --out.")
    sample = _with_new_cases(study)
    available = set(sample["choice_id"])
    if not available:
        raise InputError("No candidate has answered a case whose state was logged. Do `jcp run` first.")
    if unknown := sorted(set(choice_ids) - available):
        raise InputError(f"{unknown[0]} has no answered cases. These choices do: {', '.join(sorted(available))}.")

    rulings = study.tables.read(RULINGS)
    wanted = sample.filter(pl.col("choice_id").is_in(list(choice_ids or available)))
    picked = _in_drawing_order(wanted).join(rulings, on="case_id", how="anti", maintain_order="left")
    picked = picked.filter(pl.int_range(pl.len()).over("choice_id") < size)
    if picked.is_empty():
        raise InputError("Every answered case already has a ruling.")
    drawn = pl.col("drawn") | pl.col("case_id").is_in(picked["case_id"].implode())
    study.tables.write(LABEL_SAMPLE, sample.with_columns(drawn=drawn))
    _write(study, path, picked)
    return picked.height


def _with_new_cases(study: Study) -> pl.DataFrame:
    """Strata are set by the recommended candidate's answers when a case is first seen, and then stay."""
    known = study.tables.read(LABEL_SAMPLE)
    readable = study.tables.scan(CASES).filter(pl.col("state").is_not_null()).select("case_id").collect()
    new = study.tables.read(ROUTES).join(readable, on="case_id", how="semi").join(known, on="case_id", how="anti")
    new = new.select(
        "case_id",
        "choice_id",
        draw=pl.lit(known["draw"].max() or 0, pl.Int64) + 1,
        stratum=pl.format(
            "{}, {}",
            pl.when("disagreed").then(pl.lit("disagreed")).otherwise(pl.lit("agreed")),
            pl.when("routed").then(pl.lit("routed")).otherwise(pl.lit("not routed")),
        ),
        drawn=False,
    )
    return pl.concat([known.join(readable, on="case_id", how="semi"), new]).sort("case_id")


def _in_drawing_order(sample: pl.DataFrame) -> pl.DataFrame:
    """One of each stratum first, then each in step with the square root of its size; at random within a stratum."""
    shuffled = sample.sample(fraction=1, shuffle=True, seed=0).sort("drawn", descending=True, maintain_order=True)
    interest = pl.when(pl.col("stratum").str.starts_with("disagreed")).then(_DISAGREEMENT_INTEREST).otherwise(1)
    turn = pl.int_range(pl.len()).over(STRATUM) / (pl.len().over(STRATUM).sqrt() * interest)
    return shuffled.sort(~pl.col("drawn"), turn, *STRATUM)


def _write(study: Study, path: Path, picked: pl.DataFrame) -> None:
    """No model's answer is shown, and the order tells nothing, so a ruling cannot lean towards either model."""
    choices = study.tables.read(CHOICES).select("choice_id", "question", usual="options")
    cases = study.tables.scan(CASES).filter(pl.col("case_id").is_in(picked["case_id"].implode()))
    rows = cases.collect(engine="streaming").join(choices, on="choice_id").sort("case_id")
    rows = rows.sample(fraction=1, shuffle=True, seed=1).sort("choice_id", maintain_order=True)
    rows = rows.select(
        "case_id",
        _fitted("question"),
        _fitted("state"),
        options=pl.coalesce("options", "usual").list.join(" | "),
        ruling=None,
    )
    # The byte order mark is how Excel knows UTF-8.
    with replacing(path) as draft, draft.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file).writerows([rows.columns, *(map(inert, row) for row in rows.iter_rows())])


def _fitted(column: str) -> pl.Expr:
    text = pl.col(column)
    cut = pl.format("{} [...] {}", text.str.head(_CELL_CHARS // 3), text.str.tail(_CELL_CHARS * 2 // 3))
    return pl.when(text.str.len_chars() > _CELL_CHARS).then(cut).otherwise(text).alias(column)

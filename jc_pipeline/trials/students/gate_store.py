"""The gates that a study has, and what goes when one does."""

from collections.abc import Collection

import msgspec
import polars as pl

from jc_pipeline.core.choice import ORIGIN
from jc_pipeline.core.digest import digest
from jc_pipeline.student.gate import Gate
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.student import FITTED_GATES, GATED_ANSWERS, PILOTS
from jc_pipeline.study.schemas.table import Row

MAY_GATE = (pl.col("origin") == ORIGIN) & pl.col("may_fit").fill_null(True)  # for rows of CHOICES
AS_ENTRANT = ("choice_id", "model", pl.col("gate").alias("model_version"))  # for rows of FITTED_GATES


def gate_of(row: Row) -> Gate:
    return msgspec.json.decode(row["definition"], type=Gate)


def stored_gate(study: Study, verdict: Row) -> tuple[Gate, str] | None:
    """The gate that a verdict rests on and its student's path, if there is one and the study still has it."""
    if not verdict["gate"]:
        return None
    rows = study.tables.read(FITTED_GATES).filter(choice_id=verdict["choice_id"], gate=verdict["gate"]).to_dicts()
    return (gate_of(rows[0]), rows[0]["student_path"]) if rows else None


def part_of(gate: Row) -> str:
    """Of GATED_ANSWERS."""
    return digest(gate["choice_id"], gate["gate"])[:16]


def keep_gates(study: Study, gates: pl.DataFrame) -> None:
    """Make these the study's gates. The answers and pilots of any others go."""
    earlier = study.tables.read(FITTED_GATES)
    if gates.equals(earlier):
        return
    study.tables.write(FITTED_GATES, gates)
    gone = earlier.join(gates, on=["choice_id", "gate"], how="anti").select(AS_ENTRANT)
    study.tables.write(PILOTS, study.tables.read(PILOTS).join(gone, on=gone.columns, how="anti"))
    kept = set(map(part_of, gates.iter_rows(named=True)))
    for path in study.tables.files(GATED_ANSWERS):
        if path.stem not in kept:
            path.unlink()


def discard_gated_answers(study: Study, choice_ids: Collection[str]) -> None:
    """For choices whose stored answers have changed. Their gates prove nothing until they are applied again."""
    for gate in (
        study.tables.read(FITTED_GATES).filter(pl.col("choice_id").is_in(list(choice_ids))).iter_rows(named=True)
    ):
        study.tables.remove(GATED_ANSWERS, part_of(gate))

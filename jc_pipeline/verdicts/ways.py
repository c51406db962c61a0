"""A candidate is tried by its own confidence and by its gate. The ledger counts both, and the better is its verdict."""

import polars as pl

from jc_pipeline.study.folder import Study
from jc_pipeline.verdicts import savings
from jc_pipeline.verdicts.judged import Judged, judged_gates
from jc_pipeline.verdicts.looks import Ledger
from jc_pipeline.verdicts.trials import Outcomes, hold_trials

_IS_SWAP = pl.col("verdict") == "swap"


def better_ways(study: Study, judged: Judged, ledger: Ledger) -> Outcomes:
    own = hold_trials(study, judged, ledger)
    if (gates := judged_gates(study, judged)) is None:
        return own
    gated = hold_trials(study, gates, ledger)
    versions = judged.entrants.select("entrant", "model_version")
    gated = gated._replace(verdicts=gated.verdicts.update(versions, on="entrant"))
    is_gated = pl.col("entrant").is_in(_won(_priced(study, own), _priced(study, gated)))
    both = zip(own, gated, strict=True)
    return Outcomes(*(pl.concat([a.filter(~is_gated), b.filter(is_gated).select(a.columns)]) for a, b in both))


def _priced(study: Study, outcomes: Outcomes) -> pl.DataFrame:
    verdicts = outcomes.verdicts.filter(budget=study.settings.budget)
    return savings.with_savings(verdicts, savings.routed_rows(outcomes.rows, verdicts))


def _won(own: pl.DataFrame, gated: pl.DataFrame) -> list[int]:
    """The entrants whose gates do better. Choices that are proven together change over together."""
    won: list[int] = []
    for _, team in gated.group_by("team"):
        members = pl.col("entrant").is_in(team["entrant"].implode())
        rivals = own.filter(members)
        if own.filter(_IS_SWAP, members.any().over("team"), ~members).is_empty():
            unpriced = pl.concat([each.filter(_IS_SWAP)["saving_per_1000"] for each in (team, rivals)]).has_nulls()
            if _merits(team, not unpriced) > _merits(rivals, not unpriced):
                won.extend(team["entrant"])
    return won


def _merits(verdicts: pl.DataFrame, is_priced: bool) -> tuple[float, ...]:
    """With no swap, a keep stands only if it is both ways' verdict."""
    swaps = verdicts.filter(_IS_SWAP)
    amounts = swaps.select(pl.col("saving_per_1000") * is_priced, "calls_saved", "coverage").sum().row(0)
    is_open = (verdicts["verdict"] != "keep").any()
    return (len(swaps) > 0, swaps["spares"].any(), *(round(amount, 9) for amount in amounts), is_open)

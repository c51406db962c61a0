"""From cases and answers to verdicts, recommendations and the tables that explain them."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import polars.selectors as cs

from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas import verdicts as tables
from jc_pipeline.study.schemas.table import Table
from jc_pipeline.verdicts import bills, diagnostics, savings
from jc_pipeline.verdicts.accuracy import accuracy
from jc_pipeline.verdicts.entrants import CANDIDATE
from jc_pipeline.verdicts.judged import Judged, judged_answers
from jc_pipeline.verdicts.looks import Ledger
from jc_pipeline.verdicts.terms import with_terms
from jc_pipeline.verdicts.ways import better_ways

_FROM_ROUTES = ("entrant", "case_id", "answer", "confidence", "disagreed", "routed")
# Sums made in parallel differ in their last bits, which would make an unchanged study's results differ.
_STEADY = (cs.float() - cs.by_name("threshold", "confidence", "share", require_all=False)).round_sig_figs(11)
_IS_SWAP = pl.col("verdict") == "swap"
_IS_JUDGED = ~pl.col("learnt")


def compute_verdicts(study: Study) -> dict[str, int]:
    """Rewrite every table of results, and count the verdicts."""
    settings, judged, ledger = study.settings, judged_answers(study), Ledger(study)
    found, curves, rows = better_ways(study, judged, ledger)
    together = pl.col("choice_id").implode().over("team", "budget")
    found = found.with_columns(together=pl.when("spares").then(together)).sort("entrant")

    def priced(verdicts: pl.DataFrame, routed: pl.DataFrame) -> pl.DataFrame:
        with_savings = savings.with_savings(verdicts, routed)
        return diagnostics.with_task_changes(with_savings, routed.filter(_IS_JUDGED), settings.level)

    own = found.filter(budget=settings.budget)
    routed = savings.routed_rows(rows, own)
    # These are mostly NumPy on one core, so they run beside the pricing.
    with ThreadPoolExecutor(1) as beside:
        diagnosed = beside.submit(_diagnosed, study, judged, routed.filter(_IS_JUDGED))
        verdicts = priced(own, routed)
        others = found.filter(pl.col("budget") != settings.budget).partition_by("budget")
        at_all_budgets = pl.concat([verdicts, *(priced(each, savings.routed_rows(rows, each)) for each in others)])
        today = bills.bills(study, judged)
        recommended = _with_earlier_swaps(study, bills.per_task(study, _best(verdicts), today))
        routes = routed.filter(_IS_JUDGED).join(recommended, on="entrant", how="semi", maintain_order="left")
        explained = {
            tables.ROUTES: routes.select(*_FROM_ROUTES, calls_saved=pl.col("routed") * pl.col("frees")),
            tables.THRESHOLDS: savings.with_curve_savings(curves, routed),
            **diagnosed.result(),
        }
    names = judged.entrants.select("entrant", *CANDIDATE)
    # The ledger comes first, so that no verdict is ever shown whose look could be taken again.
    results = {tables.LOOKS: (looks := ledger.table())}
    results |= {table: rows.join(names, on="entrant", maintain_order="left") for table, rows in explained.items()}
    results[tables.PERFORMANCE] = (
        diagnostics.performance(study, judged)
        .join(judged.entrants, on="entrant", maintain_order="left")
        .join(looks.group_by(CANDIDATE).agg(looks=pl.n_unique("look")), on=CANDIDATE, how="left", maintain_order="left")
    )
    results[tables.BUDGET_VERDICTS] = _with_best(study, at_all_budgets, today).sort("entrant", "budget")
    results[tables.SAVINGS] = bills.totals(recommended, today)
    results[tables.RECOMMENDATIONS] = recommended
    results[tables.VERDICTS] = verdicts
    results[tables.TERMS] = with_terms(study, recommended)
    # Nothing is written until everything is computed, so a failure leaves the last results whole.
    for table, frame in results.items():
        study.tables.write(table, frame.with_columns(_STEADY))
    counts = Counter(verdicts["verdict"])
    return {verdict: counts[verdict] for verdict in ("swap", "keep", "not proven")}


def _diagnosed(study: Study, judged: Judged, routed: pl.DataFrame) -> dict[Table, pl.DataFrame]:
    return {
        tables.CONFUSION: diagnostics.confusion(routed),
        tables.BREAKDOWNS: diagnostics.breakdowns(routed, study.settings.level),
        tables.CALIBRATION: diagnostics.calibration(routed, study.settings.level),
        tables.ACCURACY: accuracy(study, judged, routed),
    }


def _best(verdicts: pl.DataFrame) -> pl.DataFrame:
    """Per choice, the swap that saves most, or routes most if a price is unknown. Failing that, the closest.

    Choices that were proven together are recommended together or not at all.
    """
    all_priced = (pl.col("saving_per_1000").is_not_null() | ~_IS_SWAP).all().over("choice_id")
    merits = [
        _IS_SWAP,
        _IS_SWAP & pl.col("spares"),
        pl.when(all_priced).then(pl.col("saving_per_1000").sum().over("team").round(9)),
        pl.col("calls_saved").sum().over("team").round(9),
        pl.col("coverage"),
        pl.col("reason").is_in(["no_cases", "no_answers"]).not_(),
        pl.col("verdict") != "keep",
        pl.col("agreement"),
    ]
    ranked = verdicts.sort(merits, descending=True, nulls_last=True, maintain_order=True)
    chosen: dict[str, int] = {}
    for (_team,), members in ranked.filter(_IS_SWAP).group_by("team", maintain_order=True):
        if chosen.keys().isdisjoint(members["choice_id"]):
            chosen.update(members.select("choice_id", "entrant").iter_rows())
    is_chosen = pl.col("entrant").is_in(list(chosen.values()))
    # A swap whose team lost to another cannot stand alone.
    stands = is_chosen | ~_IS_SWAP
    best = ranked.sort(is_chosen, stands, descending=True, maintain_order=True).unique("choice_id", keep="first")
    claims = pl.col("threshold", "coverage", "disagreement", "calls_saved", "saving_per_1000", "seconds_per_1000")
    return best.sort("entrant").with_columns(
        pl.when(stands).then(claims),
        verdict=pl.when(stands).then("verdict").otherwise(pl.lit("not proven")),
        reason=pl.when(stands).then("reason").otherwise(pl.lit("routed_together")),
    )


def _with_best(study: Study, at_all_budgets: pl.DataFrame, today: pl.DataFrame) -> pl.DataFrame:
    """Marks the swaps that would be recommended at each budget, and gives what they would save for each task."""
    best = pl.concat(_best(each) for each in at_all_budgets.partition_by("budget") or [at_all_budgets])
    best = best.filter(_IS_SWAP).select("entrant", "budget", recommended=True)
    marked = at_all_budgets.join(best, on=["entrant", "budget"], how="left")
    return bills.per_task(study, marked.with_columns(pl.col("recommended").fill_null(False)), today)


def _with_earlier_swaps(study: Study, recommended: pl.DataFrame) -> pl.DataFrame:
    earlier = study.tables.read(tables.RECOMMENDATIONS).filter(_IS_SWAP | pl.col("was_swap"))["choice_id"]
    return recommended.with_columns(was_swap=~_IS_SWAP & pl.col("choice_id").is_in(earlier.implode()))

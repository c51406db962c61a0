"""From cases and answers to verdicts, recommendations and the tables that explain them."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import polars.selectors as cs

from jc_pipeline.stats.promise import Looks
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas import verdicts as tables
from jc_pipeline.study.schemas.table import Table
from jc_pipeline.verdicts import diagnostics, savings
from jc_pipeline.verdicts.accuracy import accuracy
from jc_pipeline.verdicts.entrants import CANDIDATE, VERSION
from jc_pipeline.verdicts.judged import Judged, judged_answers
from jc_pipeline.verdicts.terms import with_terms
from jc_pipeline.verdicts.together import over_budget_together, withdrawn
from jc_pipeline.verdicts.trials import hold_trials

_FROM_ROUTES = ("entrant", "case_id", "answer", "confidence", "disagreed", "routed")
# Sums made in parallel differ in their last bits, which would make an unchanged study's results differ.
_STEADY = (cs.float() - cs.by_name("threshold", "coverage", "confidence", require_all=False)).round_sig_figs(11)
_SAME_MODEL = pl.col("model").rank("dense")


def compute_verdicts(study: Study, looks: Looks | None = None) -> dict[str, int]:
    """Rewrite every table of results, and count the verdicts. `looks` overrides the study's setting."""
    settings, judged = study.settings, judged_answers(study)
    own, other_budgets, among_rivals, curves = hold_trials(study, judged, looks or settings.looks)

    def priced(verdicts: pl.DataFrame, routed: pl.DataFrame) -> pl.DataFrame:
        return diagnostics.with_task_changes(savings.with_savings(verdicts, routed), routed, settings.level)

    def each_alone(verdicts: pl.DataFrame) -> pl.DataFrame:
        return priced(verdicts, savings.routed_rows(judged.rows, verdicts, _SAME_MODEL))

    routed = savings.routed_rows(judged.rows, own, _SAME_MODEL)
    # These are mostly NumPy on one core, so they run beside the pricing.
    with ThreadPoolExecutor(1) as beside:
        diagnosed = beside.submit(_diagnosed, study, judged, routed)
        verdicts = priced(own, routed)
        at_all_budgets = pl.concat([verdicts, *map(each_alone, other_budgets.partition_by("budget"))])
        best = _best(verdicts if among_rivals.equals(own) else each_alone(among_rivals)).select(own.columns)
        routes = savings.routed_rows(judged.rows, best, pl.lit(0))
        while broken := over_budget_together(best, routes):
            best = withdrawn(best, broken)
            routes = savings.routed_rows(judged.rows, best, pl.lit(0))
        today = savings.bills(study, judged)
        recommended = savings.per_task(study, priced(best, routes), today)
        explained = {
            tables.ROUTES: routes.select(*_FROM_ROUTES, calls_saved=pl.col("routed") * pl.col("frees")),
            tables.THRESHOLDS: savings.with_curve_savings(curves, routed),
            **diagnosed.result(),
        }
    names = judged.entrants.select("entrant", *CANDIDATE)
    results = {table: rows.join(names, on="entrant", maintain_order="left") for table, rows in explained.items()}
    results[tables.LOOKS] = seen = _looks_so_far(study, verdicts)
    results[tables.PERFORMANCE] = (
        diagnostics.performance(study, judged)
        .join(judged.entrants, on="entrant", maintain_order="left")
        .join(seen.group_by(CANDIDATE).agg(looks=pl.len()), on=CANDIDATE, how="left", maintain_order="left")
    )
    results[tables.BUDGET_VERDICTS] = at_all_budgets.sort("entrant", "budget")
    results[tables.SAVINGS] = savings.totals(recommended, today, judged)
    results[tables.RECOMMENDATIONS] = recommended
    results[tables.VERDICTS] = verdicts
    results[tables.TERMS] = with_terms(study, recommended)
    # Nothing is written until everything is computed, so a failure leaves the last results whole.
    for table, rows in results.items():
        study.tables.write(table, rows.with_columns(_STEADY))
    counts = Counter(verdicts["verdict"])
    return {verdict: counts[verdict] for verdict in ("swap", "keep", "not proven")}


def _diagnosed(study: Study, judged: Judged, routed: pl.DataFrame) -> dict[Table, pl.DataFrame]:
    return {
        tables.CONFUSION: diagnostics.confusion(routed),
        tables.BREAKDOWNS: diagnostics.breakdowns(routed, study.settings.level),
        tables.CALIBRATION: diagnostics.calibration(routed, study.settings.level),
        tables.ACCURACY: accuracy(study, judged, routed),
    }


def refresh_verdicts(study: Study) -> None:
    """Compute them again for as many looks as they last allowed, so that no verdict changes on the same answers."""
    looks = study.tables.read(tables.VERDICTS)["looks"]
    compute_verdicts(study, "many" if len(looks) and (looks == "many").all() else None)


def _best(verdicts: pl.DataFrame) -> pl.DataFrame:
    """Per choice, the swap that saves most, or routes most if a price is unknown. Failing that, the closest."""
    is_swap = pl.col("verdict") == "swap"
    all_priced = (pl.col("saving_per_1000").is_not_null() | ~is_swap).all().over("choice_id")
    merits = [
        is_swap,
        pl.when(all_priced).then(pl.col("saving_per_1000").round(9)),
        pl.col("calls_saved").round(9),
        pl.col("coverage"),
        pl.col("reason") == "several_candidates",
        pl.col("cases") > 0,
        pl.col("verdict") != "keep",
        pl.col("agreement"),
    ]
    ranked = verdicts.sort(merits, descending=True, nulls_last=True, maintain_order=True)
    return ranked.unique("choice_id", keep="first").sort("entrant")


def _looks_so_far(study: Study, verdicts: pl.DataFrame) -> pl.DataFrame:
    now = verdicts.filter(pl.col("cases") > 0).select(*VERSION, "cases")
    return pl.concat([study.tables.read(tables.LOOKS), now]).unique(maintain_order=True)

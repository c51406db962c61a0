"""The rules that the tables must obey, and what stands between a choice and a swap.

Those that guard a verdict stop the run before the report. An asset's checks share a step, as each step takes time.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import dagster as dg
import polars as pl

from jc_pipeline.choices.review.reviewed import approved_ids
from jc_pipeline.pipeline.import_assets import cases, steps
from jc_pipeline.pipeline.metadata import preview
from jc_pipeline.pipeline.resources import StudyFolder
from jc_pipeline.pipeline.result_assets import statistics
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.answers import ANSWERS
from jc_pipeline.study.schemas.choices import CASES
from jc_pipeline.study.schemas.student import SPLITS
from jc_pipeline.study.schemas.traces import PROBLEMS, STEPS
from jc_pipeline.study.schemas.verdicts import RECOMMENDATIONS, VERDICTS

# A check gives the rows that break it. Its name and docstring are what the UI shows.
Check = Callable[[Study], pl.LazyFrame]

_MOST_EXAMPLES = 20
_IS_SWAP = pl.col("verdict") == "swap"
_FEW_TASKS = pl.col("reason").is_in(["no_cases", "few_tasks", "repeated_tasks", "long_tasks", "near_budget"])
_FEW_ANSWERS = pl.col("reason").is_in(["no_answers", "few_routable"])
_COLLAPSED = pl.col("collapse").is_not_null()


def _repeated(rows: pl.LazyFrame, column: str) -> pl.LazyFrame:
    return rows.select(column).filter(pl.col(column).is_duplicated())


def step_ids_are_unique(study: Study) -> pl.LazyFrame:
    """Overlapping exports do not double a step."""
    return _repeated(study.tables.scan(STEPS), "step_id")


def nothing_was_skipped(study: Study) -> pl.LazyFrame:
    """Warns when the problems table has rows."""
    return study.tables.scan(PROBLEMS)


def cases_are_approved(study: Study) -> pl.LazyFrame:
    """Each case taken from traces belongs to a choice that choices.yaml approves."""
    present = study.tables.scan(CASES, "traces*").select("choice_id").unique()
    return present.filter(~pl.col("choice_id").is_in(list(approved_ids(study))))


def case_ids_are_unique(study: Study) -> pl.LazyFrame:
    """No case counts twice."""
    return _repeated(study.tables.scan(CASES), "case_id")


def no_case_both_fits_and_certifies(study: Study) -> pl.LazyFrame:
    """A student has answered no case of a task that it was fitted on."""
    names = [name for name, settings in study.settings.tested.items() if settings.fitted]
    answered = study.tables.scan(ANSWERS).filter(pl.col("model").is_in(names))
    fitted = study.tables.scan(SPLITS).filter(side="fit")
    judged = study.tables.scan(CASES).select("case_id", "choice_id", "task_id").join(answered, "case_id", "semi")
    return judged.join(fitted, ["choice_id", "task_id"], "semi")


def only_a_swap_claims_anything(study: Study) -> pl.LazyFrame:
    """A verdict other than swap has no threshold, coverage or saving."""
    claims = pl.any_horizontal(pl.col("threshold", "coverage", "saving_per_1000").is_not_null())
    return study.tables.scan(VERDICTS).filter(claims, ~_IS_SWAP)


def _held_back(study: Study, cause: pl.Expr, *shown: str) -> pl.LazyFrame:
    return study.tables.scan(RECOMMENDATIONS).filter(~_IS_SWAP, cause).select("choice_id", "model", "reason", *shown)


def there_are_enough_tasks(study: Study) -> pl.LazyFrame:
    """Warns of choices that need more independent tasks before a swap can be proven."""
    return _held_back(study, _FEW_TASKS & ~_COLLAPSED, "tasks", "more_cases")


def answers_can_be_routed(study: Study) -> pl.LazyFrame:
    """Warns of choices on which too many answers failed or were held back."""
    return _held_back(study, _FEW_ANSWERS & ~_COLLAPSED, "cases")


def no_average_hides_a_collapse(study: Study) -> pl.LazyFrame:
    """Warns of choices that keep the budget on average, but not for an option, the latest traffic or some users."""
    return _held_back(study, _COLLAPSED, "collapse", "lost_option")


def the_budget_is_kept(study: Study) -> pl.LazyFrame:
    """Warns of choices on which even the best candidate differs too often from the main model."""
    return _held_back(study, ~(_FEW_TASKS | _FEW_ANSWERS | _COLLAPSED), "verdict", "budget")


def swaps_spare_calls(study: Study) -> pl.LazyFrame:
    """Warns of swaps that save no call, or that `jcp export` leaves out."""
    idle = pl.col("left_out").is_not_null() | (pl.col("calls_saved") == 0)
    return study.tables.scan(RECOMMENDATIONS).filter(_IS_SWAP, idle).select("choice_id", "model", "left_out")


def _checks_of(asset: dg.AssetKey, blocks: Mapping[Check, bool]) -> dg.AssetChecksDefinition:
    specs = {
        check: dg.AssetCheckSpec(check.__name__, asset=asset, description=check.__doc__, blocking=blocking)
        for check, blocking in blocks.items()
    }

    @dg.multi_asset_check(name=f"{asset.to_python_identifier()}_checks", specs=[*specs.values()], can_subset=True)
    def checks(context: dg.AssetCheckExecutionContext, folder: StudyFolder) -> Iterator[dg.AssetCheckResult]:
        selected = context.selected_asset_check_keys
        with folder.working() as study:
            results = [_result(spec, check(study).collect()) for check, spec in specs.items() if spec.key in selected]
        yield from results

    return checks


def _result(spec: dg.AssetCheckSpec, rows: pl.DataFrame) -> dg.AssetCheckResult:
    examples: dict[str, Any] = {"examples": preview(rows.head(_MOST_EXAMPLES))} if rows.height else {}
    return dg.AssetCheckResult(
        check_name=spec.name,
        passed=rows.is_empty(),
        severity=dg.AssetCheckSeverity.ERROR if spec.blocking else dg.AssetCheckSeverity.WARN,
        metadata={"rows": rows.height, **examples},
    )


CHECKS = [
    _checks_of(steps.key, {step_ids_are_unique: True, nothing_was_skipped: False}),
    _checks_of(cases.key, {cases_are_approved: True, case_ids_are_unique: True}),
    _checks_of(
        statistics.key,
        {
            no_case_both_fits_and_certifies: True,
            only_a_swap_claims_anything: True,
            there_are_enough_tasks: False,
            answers_can_be_routed: False,
            no_average_hides_a_collapse: False,
            the_budget_is_kept: False,
            swaps_spare_calls: False,
        },
    ),
]

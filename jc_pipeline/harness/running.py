"""Bringing a harness's runs and tables up to date. The caller holds the study's lock."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager

from jc_pipeline.harness.attempt_journal import Ledger
from jc_pipeline.harness.cases import write_cases
from jc_pipeline.harness.plan import ORIGIN, Plan
from jc_pipeline.harness.scheduling import Runner
from jc_pipeline.harness.tables import write_runs
from jc_pipeline.models.failures import CostLimitReached
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.choices import CASES, CHOICES
from jc_pipeline.study.schemas.runs import RUN_STEPS, RUNS
from jc_pipeline.trials.students.fitting import fit_students

_STUDENT_PART = f"{ORIGIN}-students"


def run_arms(
    study: Study, task_ids: Collection[str] | None = None, redo: bool = False, keep_baseline: bool = False
) -> Counter[str]:
    """Run the baseline together with each arm that needs no fitting. What is done is skipped, unless `redo` is set."""
    if study.settings.harness is None:
        for table in (RUNS, RUN_STEPS, CHOICES, CASES):
            study.tables.remove(table, f"{ORIGIN}*")
        return Counter()
    plan = Plan(study, study.settings.harness)
    arms = plan.fixed_arms()

    def write(ledger: Ledger) -> None:
        write_runs(plan, ledger, arms, ORIGIN)
        write_cases(plan, ledger, arms)

    with recording(plan, write) as ledger:
        return Runner(plan, ledger, arms).run(task_ids, redo, keep_baseline)


def run_student_arms(study: Study, task_ids: Collection[str] | None = None) -> Counter[str]:
    """Students learn from the baseline's decisions, so they run after it. A redone baseline redoes them too."""
    if study.settings.harness is None:
        return Counter()
    fit_students(study)
    plan = Plan(study, study.settings.harness)
    arms = plan.student_arms()
    tasks = [task for task in plan.chosen if any(task.id in planned.task_ids for planned in arms)]
    with recording(plan, lambda ledger: write_runs(plan, ledger, arms, _STUDENT_PART)) as ledger:
        return Runner(plan, ledger, [plan.baseline(tasks), *arms]).run(task_ids, redo=False)


@contextmanager
def recording(plan: Plan, write: Callable[[Ledger], None]) -> Iterator[Ledger]:
    """Tables are written after a whole run, or one that max_cost stopped. A failed run leaves the last good ones."""
    with closing(Ledger(plan.study, plan.task_stamps)) as ledger:
        try:
            yield ledger
        except CostLimitReached:
            write(ledger)
            raise
        write(ledger)

"""The policy as an arm of the harness, on tasks that had no part in choosing it."""

from collections import Counter
from pathlib import Path

import polars as pl

from jc_pipeline.core.digest import digest
from jc_pipeline.core.progress import note
from jc_pipeline.harness.attempts import Arm
from jc_pipeline.harness.plan import ORIGIN, Plan, PlannedArm
from jc_pipeline.harness.running import recording
from jc_pipeline.harness.scheduling import Runner
from jc_pipeline.harness.stamps import harness_stamp
from jc_pipeline.harness.tables import write_runs
from jc_pipeline.harness.tasks import Task, all_tasks
from jc_pipeline.router.policy import Policy
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.choices import CASES
from jc_pipeline.study.schemas.runs import RUN_STEPS, RUNS
from jc_pipeline.study.schemas.student import SPLITS
from jc_pipeline.study.schemas.verdicts import RECOMMENDATIONS
from jc_pipeline.study.settings.harness import POLICY_ARM, HarnessSettings
from jc_pipeline.trials.students.splits import FIT

_HOLDOUT = 0.5
_PARTS = f"{ORIGIN}-{POLICY_ARM}"


def hold_tasks_back(study: Study, harness: HarnessSettings) -> None:
    """Unless the user has chosen a share, or n_tasks already leaves as many tasks as it takes."""
    if harness.holdout is None and not (harness.n_tasks and len(all_tasks(study)) >= 2 * harness.n_tasks):
        with study.editing_settings() as settings:
            settings["harness"]["holdout"] = _HOLDOUT
        note(
            "Half of the harness's tasks are now kept back to verify on. harness.holdout in study.yaml sets the share."
        )


def verify_in_harness(study: Study, harness: HarnessSettings, folder: Path) -> Counter[str]:
    plan, policy = Plan(study, harness), Policy.read(folder)
    tasks = _unused_tasks(plan, policy)
    if not tasks:
        note("Nothing was verified: every task was used to choose the policy. Add tasks, or raise harness.holdout.")
        return Counter()
    arm = Arm(POLICY_ARM, "policy", policy=str(folder))
    stamp = digest(sorted(rule.key for rule in policy.rules.values()))
    planned = PlannedArm(arm, stamp, frozenset(task.id for task in tasks))
    chosen = {task.id for task in plan.chosen}
    written = [plan.baseline(task for task in tasks if task.id not in chosen), planned]
    with recording(plan, lambda ledger: write_runs(plan, ledger, written, _current_part(study))) as ledger:
        return Runner(plan, ledger, [plan.baseline(tasks), planned]).run(None, redo=False)


def drop_outdated_verification(study: Study) -> None:
    """A verification speaks for one policy in one harness."""
    for table in (RUNS, RUN_STEPS):
        for path in study.tables.files(table, f"{_PARTS}-*"):
            if path.stem != _current_part(study):
                study.tables.remove(table, path.stem)


def _current_part(study: Study) -> str:
    terms = ("choice_id", "model", pl.coalesce("gate", "model_version"), "threshold", "cases_per_task", "never_route")
    swaps = study.tables.read(RECOMMENDATIONS).filter(verdict="swap").sort("choice_id").select(terms).rows()
    return f"{_PARTS}-{digest(swaps, harness_stamp(study))[:12]}"


def _unused_tasks(plan: Plan, policy: Policy) -> list[Task]:
    """Those kept back come first, because the baseline has yet to run them and so can take turns with the policy."""
    tables, chosen = plan.study.tables, {task.id for task in plan.chosen}
    evidence = (tables.scan(CASES), tables.scan(SPLITS).filter(side=FIT))
    used = {
        task_id
        for table in evidence
        for task_id in table.filter(pl.col("choice_id").is_in(list(policy.rules)))
        .select("task_id")
        .unique()
        .collect()["task_id"]
    }
    if any(rule.origin == ORIGIN for rule in policy.rules.values()):
        used |= chosen
    copies = {mark for task in plan.tasks if task.id in used for mark in (task.content, task.given_id)}
    unused = [task for task in plan.tasks if copies.isdisjoint((task.content, task.given_id))]
    return ([task for task in unused if task.id not in chosen] or unused)[: plan.harness.n_tasks]

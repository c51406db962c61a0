"""One partition per task or, past `task_partitions` tasks, a fixed number of buckets."""

import re
from collections.abc import Collection, Iterable

import dagster as dg

from jc_pipeline.core.digest import digest
from jc_pipeline.pipeline.tasks import all_tasks, has_work
from jc_pipeline.study.folder import Study

BUCKETS = 32
TASKS = dg.DynamicPartitionsDefinition(name="tasks")
# The only partition until there is work. Over many, the UI launches a backfill, which counts waiting as failure.
WAITING = "(approve a choice first)"

_PLAIN = re.compile(r"[\w:@/=+-]+(\.[\w:@/=+-]+)*")


def keys_by_task(task_ids: Collection[str], most: int) -> dict[str, str]:
    if len(task_ids) > most:
        return {task_id: f"bucket-{int(digest(task_id), 16) % BUCKETS:02}" for task_id in task_ids}
    return {task_id: _key(task_id) for task_id in task_ids}


def _key(task_id: str) -> str:
    """The id itself, unless it holds something that Dagster reserves in a key."""
    if len(task_id) <= 120 and _PLAIN.fullmatch(task_id):
        return task_id
    return re.sub(r"[^\w-]+", "_", task_id)[:60] + "-" + digest(task_id)[:12]


def register(instance: dg.DagsterInstance, keys: Iterable[str]) -> list[str]:
    """Make these the partitions. Returns them in Dagster's order, which is the order that a range follows."""
    wanted, known = set(keys), set(instance.get_dynamic_partitions("tasks"))
    for key in known - wanted:
        instance.delete_dynamic_partition("tasks", key)
    instance.add_dynamic_partitions("tasks", sorted(wanted - known))
    return list(instance.get_dynamic_partitions("tasks"))


def range_tags(first: str, last: str) -> dict[str, str]:
    return {"dagster/asset_partition_range_start": first, "dagster/asset_partition_range_end": last}


def all_partitions(study: Study, instance: dg.DagsterInstance) -> dict[str, str]:
    """Register the study's tasks, and return the tags that make one run cover them all. Empty if there are none."""
    most = study.settings.task_partitions
    keys = register(instance, keys_by_task(all_tasks(study), most).values() if has_work(study) else [WAITING])
    return range_tags(keys[0], keys[-1]) if keys else {}

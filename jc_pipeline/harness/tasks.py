"""A harness's tasks, read without running its code."""

import json
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from jc_pipeline.core.digest import digest
from jc_pipeline.core.errors import InputError
from jc_pipeline.core.paths import located
from jc_pipeline.inputs.files import json_objects
from jc_pipeline.study.folder import Study
from jc_pipeline.study.settings.harness import HarnessSettings


@dataclass(frozen=True, slots=True)
class Task:
    id: str
    text: str  # the JSON object, with an id
    given_id: str  # which repeats share
    content: str  # a digest of all but the id


def tasks_file(study: Study, harness: HarnessSettings) -> Path:
    if harness.tasks:
        return located(study.root, harness.tasks)
    return located(study.root, harness.path).with_name("tasks.jsonl")


def read_tasks(path: Path) -> list[Task]:
    if not path.exists():
        raise InputError(f"{path} does not exist. Put the tasks there, or name their file in harness.tasks.")
    tasks: list[Task] = []
    seen: Counter[str] = Counter()
    for _line, fields in json_objects(path):
        if fields.get("id") in (None, ""):
            fields["id"] = f"t{len(tasks) + 1:04}"
        task_id = given_id = str(fields["id"])
        while seen[task_id]:
            seen[given_id] += 1
            task_id = f"{given_id}#{seen[given_id]}"
        seen[task_id] = 1
        rest = {name: value for name, value in fields.items() if name != "id"}
        content = digest(json.dumps(rest or given_id, sort_keys=True))
        tasks.append(Task(task_id, json.dumps(fields), given_id, content))
    if not tasks:
        raise InputError(f"{path} holds no tasks. Add one JSON object a line.")
    return tasks


def all_tasks(study: Study) -> list[Task]:
    harness = study.settings.harness
    return read_tasks(tasks_file(study, harness)) if harness else []


def chosen_tasks(study: Study, tasks: list[Task]) -> list[Task]:
    """Those that the arms run, and whose decisions become cases."""
    harness = study.settings.harness
    if harness is None:
        return []
    # By content, so that copies of a task are on one side.
    return [task for task in tasks[: harness.n_tasks] if int(task.content, 16) / 2**128 >= (harness.holdout or 0)]


def harness_task_ids(study: Study) -> list[str]:
    return [task.id for task in chosen_tasks(study, all_tasks(study))]

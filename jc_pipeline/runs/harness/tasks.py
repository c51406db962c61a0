"""A harness's tasks, read without running its code."""

import json
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from jc_pipeline.errors import InputError
from jc_pipeline.study.digest import digest
from jc_pipeline.study.folder import Study
from jc_pipeline.study.settings.harness import HarnessSettings


@dataclass(frozen=True, slots=True)
class Task:
    id: str
    text: str  # the JSON object, with an id
    given_id: str  # which repeats share
    content: str  # a digest of all but the id


def located(study: Study, path: str) -> Path:
    return study.root / Path(path).expanduser()


def tasks_file(study: Study, harness: HarnessSettings) -> Path:
    return located(study, harness.tasks) if harness.tasks else located(study, harness.path).with_name("tasks.jsonl")


def read_tasks(path: Path) -> list[Task]:
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except FileNotFoundError:
        raise InputError(f"{path} does not exist. Put the tasks there, or name their file in harness.tasks.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    tasks: list[Task] = []
    seen: Counter[str] = Counter()
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            fields = json.loads(line)
        except (ValueError, RecursionError):
            fields = None
        if not isinstance(fields, dict):
            raise InputError.at(path, number, "not a JSON object. Give each task one line of its own.")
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

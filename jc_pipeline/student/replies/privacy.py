"""Tells what belongs to the agent from what belongs to a customer, which the student must not keep."""

from collections import Counter, defaultdict
from collections.abc import Collection
from typing import Any

from jc_pipeline.core.dialects.values import as_text
from jc_pipeline.student.replies.examples import Example
from jc_pipeline.student.replies.turns import View
from jc_pipeline.student.replies.values import TOKEN, identifies

LEAST_TASKS = 4


class Customers:
    """A log seldom says whose a task is, so tasks that share an id, an address or a name may be one customer's."""

    def __init__(self) -> None:
        self._marks: dict[str, set[int]] = defaultdict(set)
        self._said: dict[str, set[int]] = defaultdict(set)
        self._named: dict[str, str] = {}
        self._spread: Counter[int] = Counter()

    def note(self, example: Example, view: View) -> None:
        if example.customer is not None:
            self._named[example.task_id] = example.customer
        marks = self._marks[example.task_id]
        new = set().union(*(turn.marks for turn in view.turns if turn.origin != "assistant")) - marks
        marks |= new
        self._spread.update(new)
        self._said[example.task_id] |= view.marks

    def in_every_task(self) -> list[int]:
        """These may be the firm's own name, or else the whole log is one customer's."""
        return sorted(set.intersection(*self._said.values()))

    def share(self, value: Any, tasks: Collection[str], least: int = LEAST_TASKS) -> bool:
        """Whether enough of the tasks that had this value are left without those of any one customer."""
        if len(tasks) < least or any(map(identifies, TOKEN.findall(as_text(value)))):
            return False
        if len({self._named.get(task, (task,)) for task in tasks}) < least:
            return False
        common = Counter(mark for task in tasks for mark in self._marks[task])
        most = max((count for mark, count in common.items() if self._spread[mark] < len(self._marks)), default=1)
        return len(tasks) - most >= least - 1

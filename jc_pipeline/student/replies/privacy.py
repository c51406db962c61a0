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
        self._named: dict[str, str] = {}
        self._spread: Counter[int] = Counter()

    def note(self, example: Example, view: View) -> None:
        if example.customer is not None:
            self._named[example.task_id] = example.customer
        marks = self._marks[example.task_id]
        for turn in view.turns:
            if turn.origin != "assistant" and turn.features.setdefault("task", None) != example.task_id:
                turn.features["task"] = example.task_id
                found = [token for token in set(turn.tokens) if not token.isalpha() and identifies(token)]
                if turn.origin in ("user", "system"):
                    found += [name.value for name in turn.finds("span")["name"]]
                new = set(map(hash, found)) - marks
                marks |= new
                self._spread.update(new)

    def share(self, value: Any, tasks: Collection[str], least: int = LEAST_TASKS) -> bool:
        """Whether enough of the tasks that had this value are left without those of any one customer."""
        if len(tasks) < least or any(map(identifies, TOKEN.findall(as_text(value)))):
            return False
        if len({self._named.get(task, (task,)) for task in tasks}) < least:
            return False
        common = Counter(mark for task in tasks for mark in self._marks[task])
        # What every task has, such as the firm's own name, marks nobody.
        most = max((count for mark, count in common.items() if self._spread[mark] < len(self._marks)), default=1)
        return len(tasks) - most >= least - 1

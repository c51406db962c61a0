"""Every finished attempt, journalled as it ends, and which of them still count."""

import threading
from collections import defaultdict
from collections.abc import Collection, Mapping

import msgspec

from jc_pipeline.core.journal import Journal
from jc_pipeline.harness.attempts import Attempt
from jc_pipeline.study.folder import Study

_DECODER = msgspec.json.Decoder(Attempt)


def _journal(study: Study) -> Journal:
    return Journal(study.root / "attempts")


class Ledger:
    """Holds each task's latest round, among those that ran today's code on today's task with today's main model."""

    def __init__(self, study: Study, task_stamps: Mapping[str, str]) -> None:
        self._journal = _journal(study)
        self._lock = threading.Lock()
        self._rounds: defaultdict[str, dict[tuple[str, str], Attempt]] = defaultdict(dict)
        for line in self._journal.lines():
            attempt = _DECODER.decode(line)
            if task_stamps.get(attempt.task_id) == attempt.task_stamp:
                self._hold(attempt)

    def add(self, attempt: Attempt) -> None:
        with self._lock:
            self._journal.append(msgspec.json.encode(attempt))
            self._hold(attempt)

    def round_of(self, task_id: str) -> Mapping[tuple[str, str], Attempt]:
        """By arm and arm stamp."""
        return self._rounds[task_id]

    def close(self) -> None:
        self._journal.close()

    def _hold(self, attempt: Attempt) -> None:
        held = self._rounds[attempt.task_id]
        if any(other.round != attempt.round for other in held.values()):
            held.clear()
        held[attempt.arm, attempt.arm_stamp] = attempt


def forget_attempts(study: Study, task_ids: Collection[str]) -> None:
    forgotten = set(task_ids)
    _journal(study).keep_only(lambda line: _DECODER.decode(line).task_id not in forgotten)

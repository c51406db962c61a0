"""Every finished attempt, journalled as it ends, and which of them still count."""

import threading
from collections import defaultdict
from collections.abc import Collection, Mapping

import msgspec
from msgspec.structs import replace

from jc_pipeline.core.journal import Journal
from jc_pipeline.core.secrets import has_a_sign, question_without_secrets, text_without_secrets, without_secrets
from jc_pipeline.harness.attempts import Attempt, AttemptStep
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
        line = _without_secrets(msgspec.json.encode(attempt))
        with self._lock:
            self._journal.append(line)
            self._hold(_DECODER.decode(line))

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


def _without_secrets(line: bytes) -> bytes:
    if not has_a_sign(line):
        return line
    attempt = _DECODER.decode(line)
    steps = msgspec.Raw(msgspec.json.encode([_cleared(step) for step in attempt.steps()]))
    return msgspec.json.encode(replace(attempt, ending=without_secrets(attempt.ending), packed_steps=steps))


def _cleared(step: AttemptStep) -> AttemptStep:
    texts = {
        name: (text := getattr(step, name)) and text_without_secrets(text) for name in ("input", "output", "error")
    }
    return replace(step, **texts, question=step.question and question_without_secrets(step.question))


def clear_secrets_in_attempts(study: Study) -> None:
    _journal(study).rewrite(_without_secrets)


def forget_attempts(study: Study, task_ids: Collection[str]) -> None:
    forgotten = set(task_ids)
    _journal(study).keep_only(lambda line: _DECODER.decode(line).task_id not in forgotten)

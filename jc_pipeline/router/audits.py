"""The audit's memory and its log. Processes that share a folder pool their evidence, and a disk fault never raises."""

import logging
import threading
import time
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

import msgspec

from jc_pipeline.core.atomic import private_folder, write_atomically
from jc_pipeline.core.calls import ChatRequest, Message
from jc_pipeline.core.journal import Journal
from jc_pipeline.core.routing_marks import FAIR
from jc_pipeline.core.secrets import without_secrets
from jc_pipeline.router.comparing import is_whole_reply
from jc_pipeline.router.decisions import Proposal
from jc_pipeline.router.exchange import plain_call, wire_call, wire_message
from jc_pipeline.router.live.trial import TRIAL_FOLDER, Drift, TrialFolder
from jc_pipeline.router.policy import Policy, Rule
from jc_pipeline.stats.audit import Audit

log = logging.getLogger("jc_pipeline.router")

AUDIT_FOLDER = "audit"
HELD_OUT_FOLDER = "held-out"  # within it, the tasks of wrapped clients
_STATE_FOLDER = ".state"  # hidden, so that `jcp import` passes over it
_UNREAD_BEFORE_WARNING = 5
_LOOK_AGAIN_S = 1.0
_LOCK_PATIENCE_S = 1.0


class Audits:
    def __init__(self, folder: Path, policy: Policy, keep_log: bool, trial: TrialFolder) -> None:
        self._trial = trial
        self._folder = folder
        self._policy = policy
        self._keep_log = keep_log
        self._journal = Journal(folder)
        self._lock = threading.Lock()
        self._audits: dict[str, tuple[Audit, float]] = {}
        self._warned = False
        self._unread = 0

    def of(self, rule: Rule) -> Audit:
        audit, read_at = self._audits.get(rule.choice_id, (None, 0.0))
        if audit is not None and time.monotonic() - read_at < _LOOK_AGAIN_S:
            return audit
        with self._lock:
            return self._latest(rule)

    def rate(self, rule: Rule) -> float:
        return self.of(rule).rate(self._unread)

    def log_call(self, proposals: list[Proposal], answers: dict[str, str | None], reply: Message | None) -> None:
        """In the fullest form that the agent gave."""
        if reply is None:
            self._unread += 1
            if self._unread == _UNREAD_BEFORE_WARNING:
                log.warning("The audit cannot read what `main` returns. Have it return the whole reply, not a stream.")
            return
        if not proposals[0].logged:
            return
        whole: dict[str, ChatRequest] = {}
        for proposal in proposals:
            answer = answers[proposal.name]
            if proposal.request and is_whole_reply(self._policy, proposal, answer, reply):
                choice = self._policy.choices[proposal.choice_id]
                whole[choice.beside or choice.site] = proposal.request
            elif proposal.question and proposal.state is not None and (answer or len(proposals) == 1):
                call = plain_call(proposal.question, proposal.state)
                self._record(f"{proposal.choice_id} audit", proposal.task_id, call, answer or reply.content)
        for site, request in whole.items():
            self._record(
                site, proposals[0].task_id, {"model": request.model, **wire_call(request)}, wire_message(reply)
            )

    def observe(self, rule: Rule, disagreed: bool) -> None:
        from filelock import FileLock

        with self._lock:
            file, counted = self._file_of(rule), False
            with self._tolerating_faults():
                private_folder(self._folder)
                with FileLock(private_folder(file.parent) / "lock", timeout=_LOCK_PATIENCE_S, mode=0o600):
                    audit, counted = self._counted(rule, disagreed), True
                    write_atomically(file, msgspec.json.encode(audit.state))
            if not counted:
                self._counted(rule, disagreed)

    def close(self) -> None:
        with self._lock, self._tolerating_faults():
            self._journal.close()

    def _record(self, site: str, task_id: str | None, call: dict[str, Any], reply: Any) -> None:
        """One line of a call log."""
        if self._keep_log:
            task_id, now = task_id or uuid.uuid4().hex, datetime.now(timezone.utc)
            line = {"task_id": task_id, "trace_id": FAIR + task_id, "site": site, "timestamp": now}
            with self._lock, self._tolerating_faults():
                self._journal.append(msgspec.json.encode(line | without_secrets(call | {"output": reply})))

    def _counted(self, rule: Rule, disagreed: bool) -> Audit:
        audit = self._latest(rule)
        if not audit.broken and audit.observe(disagreed):
            log.warning(
                "Routing of %r is switched off: %d of %d audited cases differed from the main model, which shows "
                "its budget broken. Study recent traffic and export again.",
                *(rule.choice_id, audit.disagreed, audit.audited),
            )
            with self._tolerating_faults():
                self._trial.note(Drift(rule.key, rule.site, time.time(), audit.audited, audit.disagreed))
        return audit

    def _latest(self, rule: Rule) -> Audit:
        """Whichever knows more: this process, or the file that all of them write."""
        terms = rule.proof.budget, rule.proof.level
        audit = self._audits[rule.choice_id][0] if rule.choice_id in self._audits else Audit(*terms)
        with self._tolerating_faults(), suppress(FileNotFoundError):
            stored = Audit(*terms, msgspec.json.decode(self._file_of(rule).read_bytes(), type=list[float]))
            if len(stored.state) == len(audit.state):
                audit = max(audit, stored, key=lambda each: (each.broken, each.audited))
        self._audits[rule.choice_id] = audit, time.monotonic()
        return audit

    def _file_of(self, rule: Rule) -> Path:
        return self._folder / _STATE_FOLDER / f"{rule.key}.json"

    @contextmanager
    def _tolerating_faults(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:
            if not self._warned:
                self._warned = True
                log.warning(
                    "The audit cannot use %s (%s). It goes on in memory, which a restart clears. "
                    "Give Router an audit_folder that it can write.",
                    *(self._folder, type(error).__name__),
                )


def forget_audits(folder: Path, task_ids: Collection[str]) -> None:
    for calls in (folder, folder / HELD_OUT_FOLDER):
        Journal(calls).keep_only(lambda line: msgspec.json.decode(line)["task_id"] not in task_ids)
    TrialFolder(folder / TRIAL_FOLDER).forget(task_ids)

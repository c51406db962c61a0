"""The audit's memory and its log. Processes that share a folder pool their evidence, and a disk fault never raises."""

import logging
import threading
import time
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from jc_pipeline.core.atomic import private_folder, write_atomically
from jc_pipeline.core.calls import ChatRequest, Message
from jc_pipeline.core.journal import Journal
from jc_pipeline.core.replies.reading import extract
from jc_pipeline.router.decisions import Proposal
from jc_pipeline.router.exchange import plain_call, wire_call, wire_message
from jc_pipeline.router.policy import Policy, Rule
from jc_pipeline.router.whole_reply import replies_differ
from jc_pipeline.stats.audit import Audit

log = logging.getLogger("jc_pipeline.router")

AUDIT_FOLDER = "audit"
_STATE_FOLDER = ".state"  # hidden, so that `jcp import` passes over it
_LOOK_AGAIN_S = 1.0
_LOCK_PATIENCE_S = 1.0


class Audits:
    def __init__(self, folder: Path, policy: Policy, keep_log: bool) -> None:
        self._folder = folder
        self._policy = policy
        self._keep_log = keep_log
        self._journal = Journal(folder)
        self._lock = threading.Lock()
        self._audits: dict[str, tuple[Audit, float]] = {}
        self._warned = False

    def of(self, rule: Rule) -> Audit:
        audit, read_at = self._audits.get(rule.choice_id, (None, 0.0))
        if audit is not None and time.monotonic() - read_at < _LOOK_AGAIN_S:
            return audit
        with self._lock:
            return self._latest(rule)

    def compare(self, proposals: dict[str, Proposal], answers: dict[str, str | None], reply: Message | None) -> None:
        """Hold the main model's reply against the proposals, and log it in the fullest form that the agent gave."""
        whole: dict[str, ChatRequest] = {}
        for choice_id, proposal in proposals.items():
            choice, question, answer = self._policy.choices.get(choice_id), proposal.question, answers[choice_id]
            differed = answer != proposal.answer.answer
            if (
                choice
                and proposal.request
                and reply
                and question
                and extract(choice, reply, question.options) == answer
            ):
                whole[choice.site] = proposal.request
                if proposal.reply:
                    differed = replies_differ(
                        self._policy.at_site(choice.site), proposal.request, reply, proposal.reply
                    )
            elif reply and question and proposal.state is not None:
                call = plain_call(question, proposal.state)
                self._record(f"{choice_id} audit", proposal.task_id, call, answer or reply.content)
            self.observe(proposal, differed)
        task_id = next(iter(proposals.values())).task_id
        for site, request in whole.items():
            self._record(site, task_id, wire_call(request), reply and wire_message(reply))

    def observe(self, proposal: Proposal, differed: bool) -> None:
        from filelock import FileLock

        rule, disagreed = proposal.rule, differed and proposal.routable
        if not (rule and proposal.audit and (proposal.routable or rule.proof.budget_of == "all")):
            return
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
            line = {"task_id": task_id or uuid.uuid4().hex, "site": site, "timestamp": datetime.now(UTC)}
            with self._lock, self._tolerating_faults():
                self._journal.append(msgspec.json.encode(line | call | {"output": reply}))

    def _counted(self, rule: Rule, disagreed: bool) -> Audit:
        audit = self._latest(rule)
        if not audit.broken and audit.observe(disagreed):
            log.warning(
                "Routing of %r is switched off: %d of %d audited cases differed from the main model, which shows "
                "its budget broken. Study recent traffic and export again.",
                *(rule.choice_id, audit.disagreed, audit.audited),
            )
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
    Journal(folder).keep_only(lambda line: msgspec.json.decode(line)["task_id"] not in task_ids)

"""Audits of look-ups, which only the main model's later calls in the same task can settle."""

import threading
import time
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field

from jc_pipeline.core.agreement import call_key, calls_in
from jc_pipeline.core.calls import Message
from jc_pipeline.router.decisions import Proposal
from jc_pipeline.router.policy import Policy, Rule
from jc_pipeline.router.whole_reply import agreement

PATIENCE_S = 300


@dataclass
class _Audit:
    proposal: Proposal
    main: list[Message] = field(default_factory=list)
    agreed: bool | None = None
    heard_at: float = 0.0
    key: Hashable = None


class WaitingAudits:
    """The main model keeps a task for as long as one waits, since a routed call would make the look-up in its place.

    Outcomes are counted in the order of their draws, and a task that falls silent counts as differing, as it does in a
    study. Otherwise the quick outcomes would stand for the slow ones.
    """

    def __init__(self, policy: Policy, count: Callable[[Rule, bool], None]) -> None:
        self._policy, self._count = policy, count
        self._drawn: deque[_Audit] = deque()
        self._by_task: dict[Hashable, _Audit] = {}
        self._lock = threading.Lock()

    def follows(self, proposal: Proposal) -> bool:
        """Whether an audit of the proposal's task is waiting for this call's reply."""
        if not (self._by_task and proposal.request):
            return False
        waiting = self._by_task.get(_key(proposal, proposal.request.messages))
        return waiting is not None and time.monotonic() - waiting.heard_at < PATIENCE_S

    def begin(self, proposal: Proposal, reply: Message) -> None:
        with self._lock:
            self._drawn.append(audit := _Audit(proposal))
            self._hear(audit, reply)
            self._count_settled(PATIENCE_S)

    def go_on(self, proposal: Proposal, reply: Message | None) -> None:
        with self._lock:
            messages = proposal.request.messages if proposal.request else ()
            if (audit := self._by_task.pop(_key(proposal, messages), None)) and reply:
                self._hear(audit, reply)
            elif audit:
                audit.agreed = False
            self._count_settled(PATIENCE_S)

    def close(self) -> None:
        with self._lock:
            self._count_settled(0)

    def _hear(self, audit: _Audit, reply: Message) -> None:
        proposal = audit.proposal
        assert proposal.request and proposal.reply
        audit.main.append(reply)
        site = self._policy.at_site(self._policy.choices[proposal.choice_id].site)
        audit.agreed = agreement(site, proposal.request, proposal.reply, audit.main)
        if audit.agreed is None:
            audit.key, audit.heard_at = _key(proposal, [reply]), time.monotonic()
            self._by_task[audit.key] = audit

    def _count_settled(self, patience_s: float) -> None:
        while self._drawn:
            audit = self._drawn[0]
            if audit.agreed is None and time.monotonic() - audit.heard_at < patience_s:
                return
            self._drawn.popleft()
            if self._by_task.get(audit.key) is audit:
                del self._by_task[audit.key]
            assert audit.proposal.rule
            self._count(audit.proposal.rule, not audit.agreed)


def _key(proposal: Proposal, messages: Sequence[Message]) -> Hashable:
    """With no task id, a conversation is known by the main model's last reply in it."""
    if proposal.task_id is not None:
        return proposal.choice_id, proposal.task_id
    last = next((message for message in reversed(messages) if message.role == "assistant"), None)
    return proposal.choice_id, last and tuple((call.id, call_key(call)) for call in calls_in(last))

"""One HTTP call to a chat API, from its request to its reply. The proxy and `Router.wrap` only carry the bytes."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from jc_pipeline.core.calls import ChatRequest, Message
from jc_pipeline.core.dialects.replies import read_reply
from jc_pipeline.core.dialects.requests import Prompt
from jc_pipeline.core.dialects.values import Record, as_text
from jc_pipeline.core.digest import digest
from jc_pipeline.core.routing_marks import ROUTED
from jc_pipeline.models.cost.prices import estimated_tokens
from jc_pipeline.models.wire.chat import with_extras
from jc_pipeline.router.apis import WRITERS, ChatApi
from jc_pipeline.router.apis.chat import restore_signatures
from jc_pipeline.router.decisions import Decision, Proposal, Reason, answered_by, usage_of
from jc_pipeline.router.forms import Unwritable, meets, written
from jc_pipeline.router.live.keys import Keys
from jc_pipeline.router.live.records import as_prompt
from jc_pipeline.router.live.sites import Site
from jc_pipeline.router.live.stored_responses import Chains, new_token
from jc_pipeline.router.live.tasks import Conversations, Turn
from jc_pipeline.router.live.trial import Entry, Trial, TrialFolder, is_held_out
from jc_pipeline.router.recent import MIB, Recent

if TYPE_CHECKING:
    from jc_pipeline.router.deciding import Decider
    from jc_pipeline.router.router import Router

log = logging.getLogger("jc_pipeline.router")

TASK_HEADER, SITE_HEADER, ROUTED_HEADER = "X-Jcp-Task", "X-Jcp-Site", "X-Jcp-Routed"
_TASKS_BYTES = 5 * MIB  # some 20,000 tasks
_IDLE_TASKS = 100  # in a row with nothing to route, after which all are recorded


@dataclass(frozen=True, slots=True)
class Task:
    id: str
    kept: bool  # it stays with the main model and is recorded whole, as was settled before it began
    trial: str | None = None


@dataclass(slots=True)
class Call:
    api: ChatApi
    asked: Record  # as the client sent it
    sent: Record  # as the provider must get it
    whole: Record  # with the history of its chain
    rewritten: bool
    request: ChatRequest
    task: Task
    turn: Turn | None
    at: float
    size: int
    decider: "Decider | None" = None
    site: Site | None = None
    reason: Reason = "no_rule"  # "routed" while it may yet be
    proposals: list[Proposal] = field(default_factory=list)
    candidate_usd: float | None = None

    @property
    def audited(self) -> bool:
        return bool(self.proposals) and self.proposals[0].audit

    @property
    def is_stored(self) -> bool:
        return self.api == "responses" and self.asked.get("store") is not False


@dataclass(frozen=True, slots=True)
class LocalReply:
    id: str
    content: bytes
    headers: dict[str, str]


class LiveCalls:
    """`begin` each call. If its reason is `routed`, try to `answer` it. In any case, `end` it."""

    def __init__(self, router: "Router | None", folder: Path, holdout: float, may_store: bool) -> None:
        """With no router it only follows tasks and chains. `may_store` lets it keep prompts on disk."""
        self.keys = Keys()
        self.folder = TrialFolder(folder)
        self._router, self._holdout, self._may_store = router, holdout, may_store
        self._chains, self._conversations = Chains(folder), Conversations()
        self._tasks: Recent[str, Task] = Recent(_TASKS_BYTES, lambda task_id, _: 60 + len(task_id))
        self._lock = threading.Lock()
        self._idle_tasks = 0
        self._trials: dict[str, str] = {}
        self._faults: set[str] = set()
        self.faults = 0

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """No fault of ours may reach the agent."""
        try:
            yield
        except Exception as error:
            self.faults += 1
            if (kind := type(error).__name__) not in self._faults:  # its message might quote a request
                self._faults.add(kind)
                log.warning("Routing met a %s. The call goes to the main model, as will any like it.", kind)

    def begin(self, api: ChatApi, asked: Record, size: int, caller: bytes, task: str | None, site: str | None) -> Call:
        """It asks no model. `task` and `site` are the headers, if they were given."""
        sent = whole = asked
        if api == "responses":
            task = task or self._chains.task_of(asked)
            whole = self._chains.whole(sent := self._chains.for_provider(asked))
        rewritten = sent is not asked or (api == "chat" and restore_signatures(asked))
        prompt = Prompt(as_prompt(whole))
        request = prompt.request()
        turn = None if task else self._conversations.turn_of(request)
        decider = self._router.decider if self._router else None
        own = self._task(turn.task_id if turn else str(task), decider, request)
        call = Call(api, asked, sent, whole, rewritten, request, own, turn, time.time(), size, decider)
        if decider:
            with self.guarded():
                call.request = with_extras(request, prompt.settings)
                call.reason = self._reason(call, decider, caller, site)
        return call

    def answer(self, call: Call) -> LocalReply | None:
        """It blocks while the smaller model works."""
        assert call.decider and call.site
        call.reason, rules = "model_error", call.site.rules
        with self.guarded():
            asked = [rule.choice_id for rule in rules]
            call.proposals = call.decider.propose_call(asked, call.request, call.task.id)
            call.candidate_usd = usage_of(call.proposals).cost_usd
            decision = Decision.if_routed(asked, call.proposals)
            if not (decision and decision.spares_call):
                call.reason = next((each.reason for each in call.proposals if not each.routable), "audit")
                return None
            call.reason = "cannot_write"
            with suppress(Unwritable):
                return self._written(call, call.decider)
        return None

    def end(self, call: Call, local: LocalReply | None = None, failed: bool = False) -> Entry | None:
        """Count the call. If its task is in a trial, the result is its entry, less what the main model's reply adds."""
        if failed and call.turn:
            call.turn.site = 0  # so that a retry stays in its task
        if self._router is None:
            return None
        reason = "routed" if local else "model_error" if call.reason == "routed" else call.reason
        self._router.tally.add(call.site.rules if call.site else (), reason, spared=local is not None)
        if call.task.trial is None or failed:
            return None
        entry = Entry(call.task.id, round(call.at, 3), None, call.task.trial, call.task.kept, reason=reason)
        entry.site, entry.ms = call.site.name if call.site else None, round((time.time() - call.at) * 1000, 2)
        entry.candidate_usd = call.candidate_usd or None
        if local:
            entry.reply_id = local.id
        else:
            entry.model, entry.input_tokens = call.request.model, estimated_tokens(call.size)
        return entry

    def for_provider(self, content: bytes) -> bytes | None:
        """For a request that `may_name_replies`: its body with ours written out, or None if it needs no change."""
        if ROUTED.encode() in content:
            with self.guarded():
                sent = self._chains.for_provider(asked := msgspec.json.decode(content, type=dict))
                return None if sent is asked else msgspec.json.encode(sent)
        return None

    def decision_entry(self, task_id: str, at: float) -> Entry | None:
        """For a request to a decision API, with its task's arm. None while no such request could be routed."""
        decider = self._router.decider if self._router else None
        if not decider or decider.stopped or all(decider.is_switched_off([rule]) for rule in decider.decision_rules):
            return None
        held_out = is_held_out(task_id, self._holdout)
        with self._lock:
            return Entry(task_id, round(at, 3), None, self._trial(decider), held_out, reason="no_rule")

    def follow(self, call: Call, reply: Record) -> None:
        """Give it the provider's reply to a call that `is_stored`, before the agent can go on from it."""
        self._chains.remember(call.task.id, call.sent, reply)

    def audit(self, call: Call, reply: Record) -> None:
        """Give it the provider's reply to a call that was `audited`. It writes to disk."""
        if call.decider and (message := read_reply(reply)):
            call.decider.audit_call(call.proposals, message)

    def _task(self, task_id: str, decider: "Decider | None", request: ChatRequest) -> Task:
        with self._lock:
            if known := self._tasks.get(task_id):
                return known
            if decider is None:
                return Task(task_id, kept=True)
            self._idle_tasks += 1
            if self._idle_tasks == _IDLE_TASKS and decider.routes_calls:
                log.warning(
                    "No call of the last %d tasks was like those that the policy was proven on. "
                    "Every task is now recorded, so that the study can prove the agent as it is.",
                    _IDLE_TASKS,
                )
            if any(ROUTED in as_text(each.id) for turn in request.messages for each in turn.tool_calls):
                task = Task(task_id, kept=False)  # it began elsewhere, and cannot be a fair sample
                task = task if is_held_out(task_id, self._holdout) else Task(task_id, False, self._trial(decider))
            elif self._idle_tasks >= _IDLE_TASKS or not decider.routes_calls:
                task = Task(task_id, kept=True)
            else:
                task = Task(task_id, is_held_out(task_id, self._holdout), self._trial(decider))
            return self._tasks.put(task_id, task)

    def _trial(self, decider: "Decider") -> str:
        if decider.key not in self._trials:
            rules = (*(rule for site in decider.sites.routed for rule in site.rules), *decider.decision_rules)
            budgets = {rule.choice_id: rule.proof.budget for rule in rules}
            trial_id = self._trials[decider.key] = digest(decider.key, self._holdout)[:12]
            with suppress(OSError):  # whoever writes the ledger says so
                self.folder.note(Trial(trial_id, decider.key, self._holdout, budgets, decider.policy.promise))
        return self._trials[decider.key]

    def _reason(self, call: Call, decider: "Decider", caller: bytes, named: str | None) -> Reason:
        call.site, unlike = decider.sites.find(call.request, named)
        if not (call.site and call.site.rules):
            return "no_rule"
        if unlike:
            decider.tell_difference(call.site.name, unlike)
            return "input_changed"
        if decider.stopped:
            return "trial_worse"
        if decider.is_switched_off(call.site.rules):
            return "switched_off"
        self._idle_tasks = 0
        if call.task.kept:
            return "held_out"
        if not self.keys.accepted(caller):
            return "key_unchecked"
        if not WRITERS[call.api].can_take(call.asked, None) or (call.is_stored and not self._may_store):
            return "cannot_write"
        return "routed"

    def _written(self, call: Call, decider: "Decider") -> LocalReply:
        writer, reply = WRITERS[call.api], _reply_of(call, decider)
        if not (meets(call.request, reply) and writer.can_take(call.asked, reply)):
            raise Unwritable
        models = answered_by(call.proposals)
        token = new_token(call.task.id)
        body = writer.body(call.asked, reply, f"{ROUTED}-{models}", token)
        if call.is_stored:
            self._chains.store(token, call.task.id, call.sent, body)
        if call.turn:
            call.turn.answer(reply)
        if call.asked.get("stream"):
            content, media_type = writer.stream(call.asked, body), "text/event-stream"
        else:
            content, media_type = msgspec.json.encode(body), "application/json"
        id_header = "Request-Id" if call.api == "messages" else "X-Request-Id"
        return LocalReply(
            body["id"], content, {"Content-Type": media_type, ROUTED_HEADER: models, id_header: body["id"]}
        )


def _reply_of(call: Call, decider: "Decider") -> Message:
    if whole := next((each.reply for each in call.proposals if each.reply), None):
        return whole
    answers = [(decider.policy.choices[each.choice_id], each.answer.answer or "") for each in call.proposals]
    return written(decider.policy.forms[answers[0][0].site], answers, call.request)

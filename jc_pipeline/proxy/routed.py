"""--route on the decision APIs: answering a request locally when the policy certifies every question in it."""

import uuid
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import msgspec
from aiohttp import web

from jc_pipeline.core.dialects.values import label
from jc_pipeline.core.questions import Request, Response
from jc_pipeline.models.wire import decisions, systemone
from jc_pipeline.models.wire.validation import REFUSED
from jc_pipeline.proxy.bodies import document_of
from jc_pipeline.proxy.exchanges import CODECS, NOT_UNDERSTOOD
from jc_pipeline.proxy.messages import Exchange
from jc_pipeline.proxy.workers import Workers
from jc_pipeline.router.decisions import Proposal, Reason, answered_by, usage_of
from jc_pipeline.router.live.calls import ROUTED_HEADER
from jc_pipeline.router.policy import Rule
from jc_pipeline.router.router import Router
from jc_pipeline.router.tally import site_of

_MAX_ROUTED_BYTES = 1 << 20  # parsing more would hold up other replies
# Recording only the cases that escalate for these reasons would skew every later verdict towards hard cases.
_BY_THE_CASE = ("routed", "low_confidence", "held_back", "never_route", "task_cap", "needs_reply")


@dataclass(frozen=True)
class Attempt:
    asked: dict[str, Any]
    request: Request
    proposals: dict[str, Proposal]

    @property
    def audited(self) -> bool:
        return any(proposal.audit for proposal in self.proposals.values())

    @property
    def reason(self) -> Reason:
        reasons = (proposal.reason for proposal in self.proposals.values() if not proposal.routable)
        return next(reasons, "audit" if self.audited else "routed")

    @property
    def fair_to_record(self) -> bool:
        return self.audited or any(proposal.reason not in _BY_THE_CASE for proposal in self.proposals.values())

    def reply(self, api: str) -> web.Response:
        """It reports no tokens, since the upstream bills none."""
        versions = ",".join(dict.fromkeys(proposal.version or "" for proposal in self.proposals.values()))
        response = Response({name: proposal.answer for name, proposal in self.proposals.items()}, versions)
        if api == "decisions":
            body, id_header = decisions.encode_reply(response, self.request, self.asked), "X-Request-Id"
        else:
            body, id_header = systemone.encode_reply(response, self.request), "X-TypeSafe-Request-Id"
        headers = {ROUTED_HEADER: answered_by(self.proposals.values()), id_header: f"jcp-{uuid.uuid4().hex}"}
        return web.Response(body=msgspec.json.encode(body), content_type="application/json", headers=headers)


class LocalAnswers:
    def __init__(self, router: Router, workers: Workers) -> None:
        self._router, self._workers = router, workers

    async def attempt(self, exchange: Exchange, key_accepted: bool) -> Attempt | None:
        """None where the policy's model is not asked, or is keeping the app waiting."""
        if exchange.api not in CODECS:
            return None
        try:
            asked = document_of(exchange.request, _MAX_ROUTED_BYTES)
            request = CODECS[exchange.api].decode_request(asked)
        except NOT_UNDERSTOOD:
            return None
        model = label(asked.get("model"))
        found = (self._router.policy.rule_for(name, question, model) for name, question in request.questions.items())
        rules = [rule for rule in found if rule and rule.together]
        if not rules or len(rules) < len(request.questions):
            return None
        if (held_out := exchange.entry and exchange.entry.held_out) or not key_accepted:
            self._note(exchange, rules, "held_out" if held_out else "key_unchecked")
            return None
        proposals = await self._workers.in_time(partial(self._router.propose, request, exchange.task, model))
        if proposals is None:
            return None
        attempt = Attempt(asked, request, proposals)
        self._note(exchange, rules, attempt.reason)
        if exchange.entry:
            exchange.entry.candidate_usd = usage_of(proposals.values()).cost_usd or None
        return attempt

    def _note(self, exchange: Exchange, rules: list[Rule], reason: Reason) -> None:
        self._router.tally.add(rules, reason, spared=reason == "routed")
        if exchange.entry:
            exchange.entry.site, exchange.entry.reason = site_of(rules[0]), reason

    def audit(self, attempt: Attempt, exchange: Exchange) -> None:
        """After the reply, and in a thread, since the audit's state is written to disk."""
        if attempt.audited:
            self._workers.start(partial(self._compare, attempt, exchange))

    def _compare(self, attempt: Attempt, exchange: Exchange) -> None:
        if exchange.reply is None:
            return
        with suppress(*NOT_UNDERSTOOD):
            upstream = CODECS[exchange.api].decode_reply(document_of(exchange.reply), attempt.request).answers
            given = {name: answer for name, answer in upstream.items() if answer.error in (None, REFUSED)}
            self._router.observe(attempt.proposals.values(), given)

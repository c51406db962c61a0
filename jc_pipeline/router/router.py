"""The policy at work inside an agent."""

import asyncio
import inspect
import logging
import random
import threading
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from typing_extensions import Self

from jc_pipeline.core.calls import Message
from jc_pipeline.core.digest import file_stamp
from jc_pipeline.core.errors import InputError, JcpError
from jc_pipeline.core.questions import Answer, Request, State
from jc_pipeline.models.cost.wallet import Wallet
from jc_pipeline.router.audits import AUDIT_FOLDER
from jc_pipeline.router.deciding import Decider, Setup
from jc_pipeline.router.decisions import Decision, Proposal, as_one_call
from jc_pipeline.router.live.trial import TRIAL_FOLDER, USUAL_HOLDOUT, Trial, TrialFolder, outcome_entry
from jc_pipeline.router.policy import POLICY_FILE, Policy, folder_of
from jc_pipeline.router.tally import Tally, site_of

if TYPE_CHECKING:
    from jc_pipeline.router.live.wrapping import InProcess

log = logging.getLogger("jc_pipeline.router")

Client = TypeVar("Client")

_LOOK_AGAIN_S = 1.0
_RETIRED_TIMEOUTS = 3  # a replaced policy stays open for calls that are under way, which may ask a chain of models


class Status(NamedTuple):
    switched_off: bool
    audited: int
    disagreed: int
    site: str
    reasons: dict[str, int]
    """The site's calls since this router started, by `routed` or why the main model answered."""
    saved_usd: float | None
    """An estimate for the site: those spared, at what the study found such a call to cost."""


class Router:
    """Answers the choices that a policy covers with a small model, and hands everything else to the main model.

    Some decisions go to the main model anyway: `audit_rate` of them, or by default many at first and later 2%. So do
    `holdout` of a wrapped client's tasks. They are logged in `audit_folder` (the default is audit/ in the policy)
    unless `log_audits` is false. A new export is picked up within a second. One router serves many threads, or one
    event loop.
    """

    def __init__(
        self,
        policy: Path | str,
        *,
        audit_rate: float | None = None,
        audit_folder: Path | str | None = None,
        log_audits: bool = True,
        holdout: float = USUAL_HOLDOUT,
        timeout_s: float = 10.0,
        seed: int | None = None,
        wallet: Wallet | None = None,
        trial_folder: Path | None = None,
    ) -> None:
        for name, share in (("audit_rate", audit_rate), ("holdout", holdout)):
            if share is not None and not 0 <= share <= 1:
                raise InputError(f"{name} is a share from 0 to 1, such as 0.02, not {share}.")
        folder = folder_of(policy)
        audits = Path(audit_folder or folder / AUDIT_FOLDER).resolve()
        trial = TrialFolder(trial_folder or audits / TRIAL_FOLDER)
        # Forked workers would all repeat the draws of a generator with a state.
        dice = random.SystemRandom() if seed is None else random.Random(seed)
        self._setup = Setup(folder, audits, trial, audit_rate, log_audits, timeout_s, wallet, dice)
        self._holdout = holdout
        self._stamp, self._looked_at = self._policy_stamp(), time.monotonic()
        self._refreshing = threading.Lock()
        self._retired: list[tuple[float, Decider]] = []
        self.decider = Decider(self._setup)
        self.tally = Tally()

    @property
    def policy(self) -> Policy:
        return self.decider.policy

    @property
    def has_routed(self) -> bool:
        """If so, a policy that has since lost its swaps must not keep the agent from starting."""
        return bool(self._setup.trial.files_of(Trial))

    def wrap(self, client: Client) -> Client:
        """A copy of an OpenAI or Anthropic client, sync or async, that answers certified calls itself."""
        from jc_pipeline.router.live.wrapping import wrapped

        if self.policy.rules and not (self.decider.sites.routed or self.has_routed):
            raise InputError(f"{self._setup.folder} cannot answer a chat call: {self.policy.why_no_calls}")
        copy: Client = wrapped(client, self._in_process)
        return copy

    def outcome(self, task_id: object, score: float | bool) -> None:
        """Tell the live trial how a task went, from 0 to 1. The id of any reply in the task will do for its own."""
        self._in_process.enter(outcome_entry(task_id, score))

    def decide(
        self,
        choice: str | Sequence[str],
        *,
        main: Callable[[], Any],
        task_id: object,
        request: Any = None,
        state: State = None,
        options: Sequence[Any] | None = None,
    ) -> Decision:
        """Decide one choice, or several that one call makes. Only an error in `main` itself is raised.

        Give the `request` that the main model would be sent or, for a choice that did not come from traces, its
        `state` and any `options` of this case. `main` makes that call, and returns the reply or the option.
        `task_id` names the request or conversation; None says that this call is a task by itself.
        """
        asked = [choice] if isinstance(choice, str) else list(choice)
        self.refresh()
        decider = self.decider
        opened = decider.hold_out(decider.open(asked, task_id, request, state, options))
        proposals = as_one_call(asked, decider.settled(opened))
        decision = Decision.if_routed(asked, proposals) or decider.escalated(asked, proposals, main())
        return self._counted(proposals, decision)

    async def adecide(
        self,
        choice: str | Sequence[str],
        *,
        main: Callable[[], Awaitable[Any] | Any],
        task_id: object,
        request: Any = None,
        state: State = None,
        options: Sequence[Any] | None = None,
    ) -> Decision:
        """`decide` for an event loop."""
        asked = [choice] if isinstance(choice, str) else list(choice)
        await self.arefresh()
        decider = self.decider
        opened = decider.hold_out(decider.open(asked, task_id, request, state, options))
        proposals = as_one_call(asked, await decider.asettled(opened))
        if decision := Decision.if_routed(asked, proposals):
            return self._counted(proposals, decision)
        reply = main()
        if inspect.isawaitable(reply):
            reply = await reply
        if proposals[0].audit or proposals[0].logged:  # these write to disk
            return self._counted(proposals, await asyncio.to_thread(decider.escalated, asked, proposals, reply))
        return self._counted(proposals, decider.escalated(asked, proposals, reply))

    def propose(self, request: Request, task_id: object, model: str | None = None) -> dict[str, Proposal]:
        """The first half of a decision on typed questions for this main model. If `audit` is set, `observe` follows."""
        decider = self.decider
        proposals = decider.settled(decider.open_typed(request, task_id, model))
        return {each.name: each for each in as_one_call(list(request.questions), proposals)}

    def observe(self, proposals: Iterable[Proposal], main: Mapping[str, Answer], reply: Message | None = None) -> None:
        """Tell the audit what the main model answered, by each proposal's name. Only those drawn for it count."""
        self.decider.observe(proposals, main, reply)

    def status(self) -> dict[str, Status]:
        """By choice id."""
        decider, reasons, saved = self.decider, self.tally.reasons(), self.tally.saved_usd()
        found = {}
        for choice_id, rule in decider.policy.rules.items():
            audit, site = decider.audits.of(rule), site_of(rule)
            usd = saved.get(site, None if rule.proof.saving_per_1000 is None else 0.0)
            off = audit.broken or decider.stopped
            found[choice_id] = Status(off, audit.audited, audit.disagreed, site, reasons.get(site, {}), usd)
        return found

    def refresh(self) -> None:
        """Take up a new export, and the live trial's verdict. Other threads carry on meanwhile."""
        if self._is_due() and self._refreshing.acquire(blocking=False):
            try:
                self._reload()
                while self._has_long_retired():
                    self._retired.pop(0)[1].close()
            finally:
                self._refreshing.release()

    async def arefresh(self) -> None:
        if self._is_due() and self._refreshing.acquire(blocking=False):
            try:
                await asyncio.to_thread(self._reload)
                while self._has_long_retired():
                    await self._retired.pop(0)[1].aclose()
            finally:
                self._refreshing.release()

    def close(self) -> None:
        for decider in self._closing():
            decider.close()

    async def aclose(self) -> None:
        for decider in self._closing():
            await decider.aclose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_error: object) -> None:
        await self.aclose()

    @cached_property
    def _in_process(self) -> "InProcess":
        from jc_pipeline.router.live.wrapping import InProcess

        return InProcess(self, self._setup.audit_folder, self._holdout, self._setup.log_audits)

    def _closing(self) -> list[Decider]:
        if "_in_process" in vars(self):
            self._in_process.close()
        retired, self._retired = self._retired, []
        return [*(decider for _, decider in retired), self.decider]

    def _counted(self, proposals: list[Proposal], decision: Decision) -> Decision:
        self.tally.add([each.rule for each in proposals if each.rule], decision.reason, decision.spares_call)
        return decision

    def _is_due(self) -> bool:
        return time.monotonic() - self._looked_at >= _LOOK_AGAIN_S

    def _has_long_retired(self) -> bool:
        patience_s = _RETIRED_TIMEOUTS * self._setup.timeout_s
        return bool(self._retired) and time.monotonic() - self._retired[0][0] > patience_s

    def _policy_stamp(self) -> str | None:
        with suppress(OSError):
            return file_stamp([self._setup.folder / POLICY_FILE])
        return None

    def _reload(self) -> None:
        self._looked_at = time.monotonic()
        if (stamp := self._policy_stamp()) != self._stamp:
            self._stamp = stamp
            try:
                fresh = Decider(self._setup)
            except Exception as error:
                cause = str(error) if isinstance(error, JcpError) else type(error).__name__
                log.warning("The new policy cannot be used, so the earlier one stays. %s", cause)
            else:
                self._retired.append((time.monotonic(), self.decider))
                self.decider = fresh
        stopped = self._setup.trial.is_stopped(self.decider.key)
        if stopped and not self.decider.stopped:
            log.warning("Routing is stopped: in the live trial, routed tasks did worse than held-out ones.")
        self.decider.stopped = stopped

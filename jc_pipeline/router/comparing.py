"""Whether the main model differed from an audited proposal, by the measure that the swap was proven on."""

import logging
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from jc_pipeline.core.calls import Message
from jc_pipeline.core.errors import JcpError
from jc_pipeline.core.questions import Answer
from jc_pipeline.core.replies.reading import extract, options_of_call, read_call
from jc_pipeline.models.wire.systemone import encode_answer
from jc_pipeline.router.decisions import Proposal
from jc_pipeline.router.policy import Policy

if TYPE_CHECKING:
    from jc_pipeline.core.app_code.process import AppCode

log = logging.getLogger("jc_pipeline.router")

_ACTION_TIMEOUT_S = 5


def is_whole_reply(policy: Policy, proposal: Proposal, answer: str | None, reply: Message | None) -> bool:
    """Whether `main` gave the model's own reply, and not just the option."""
    choice, question = policy.choices.get(proposal.choice_id), proposal.question
    if not (choice and proposal.request and reply and question):
        return False
    return extract(choice, reply, question.options) == answer


class Comparer:
    def __init__(self, policy: Policy, folder: Path) -> None:
        self._policy, self._folder = policy, folder
        self._app: AppCode | None = None
        self._lock = threading.Lock()

    def differs(self, call: Sequence[Proposal], main: Mapping[str, Answer], reply: Message | None) -> bool:
        """`call` is the proposals that stand or fall together, and `main` has the main model's answers by choice id."""
        first = call[0]
        assert first.rule is not None
        if reply and first.request and is_whole_reply(self._policy, first, main[first.choice_id].answer, reply):
            site = self._policy.at_site(self._policy.choices[first.choice_id].site)
            if first.rule.together and read_call(site, reply, options_of_call(site, first.request)).rest:
                return True
        if first.rule.actions and (changed := self._action_changed(first.rule.actions, call, main)) is not None:
            return changed
        return any(main[each.choice_id].answer != each.answer.answer for each in call)

    def close(self) -> None:
        if self._app:
            self._app.close()

    def _action_changed(self, code: str, call: Sequence[Proposal], main: Mapping[str, Answer]) -> bool | None:
        """None where the app's code has no view, which leaves the options to be compared."""
        from jc_pipeline.core.app_code.process import AppCode, Job, action_changed

        def encoded(answers: Mapping[str, Answer]) -> str:
            named = {each.name: encode_answer(answers[each.choice_id], each.question) for each in call if each.question}
            return msgspec.json.encode(named).decode()

        sides = [encoded(main), encoded({each.choice_id: each.answer for each in call})]
        job = Job(str(self._folder / code), msgspec.json.encode(call[0].state).decode(), sides)
        with self._lock:
            self._app = self._app or AppCode(_ACTION_TIMEOUT_S)
            try:
                ((original, ours),) = self._app.run([job])
            except JcpError as error:
                log.warning("The audit compares answers, because it cannot compare actions. %s", error)
                self._app.close()
                return None
        return None if original.error else action_changed(original, ours)

"""Puts logged calls to the exported policy, to learn which of them it would have routed."""

import random
from collections.abc import Iterator

import msgspec
import polars as pl

from jc_pipeline.choices.since_export.last_export import TRIED, LastExport
from jc_pipeline.choices.sites.sample import before_decision
from jc_pipeline.core.calls import Message
from jc_pipeline.core.replies.reading import extract
from jc_pipeline.core.templates import split, turn_text
from jc_pipeline.models.cost.wallet import Wallet
from jc_pipeline.router.audits import AUDIT_FOLDER
from jc_pipeline.router.deciding import Decider, Setup
from jc_pipeline.router.decisions import Proposal
from jc_pipeline.router.forms import PLACEHOLDER
from jc_pipeline.router.live.trial import TRIAL_FOLDER, TrialFolder
from jc_pipeline.router.policy import Policy, Rule
from jc_pipeline.router.whole_reply import agreement, replies_differ
from jc_pipeline.study.folder import Study
from jc_pipeline.traces.payloads import logged_calls

_TIMEOUT_S = 60
_FEW_FAILURES = 0.1


def try_calls(study: Study, export: LastExport, policy: Policy, rule: Rule, calls: pl.DataFrame) -> None:
    """`calls` are of the rule's site. Unless the model fails on few of them, those are tried again next time."""
    calls = calls.join(export.tried(), on="step", how="anti")
    if calls.is_empty():
        return
    folder = export.policy_folder
    audits, wallet = folder / AUDIT_FOLDER, Wallet.of(study)
    setup = Setup(folder, audits, TrialFolder(audits / TRIAL_FOLDER), 0, False, _TIMEOUT_S, wallet, random.Random(0))
    own = {name: each for name, each in policy.rules.items() if name in (rule.choice_id, *rule.together)}
    decider = Decider(setup, msgspec.structs.replace(policy, rules=own), study.cache)
    try:
        tried = pl.DataFrame(list(_tried(study, decider, rule, calls)), TRIED, orient="row")
    finally:
        decider.close()
    has_few_failures = tried["routable"].null_count() <= _FEW_FAILURES * len(tried)
    export.add_tried(tried.fill_null(False) if has_few_failures else tried.drop_nulls())


def _tried(study: Study, decider: Decider, rule: Rule, calls: pl.DataFrame) -> Iterator[tuple[int | None, ...]]:
    facts = calls.select("step_id", "step", "model", "task_id", "run_id").rows_by_key("step_id", unique=True)
    template = decider.policy.choices[rule.choice_id].template
    for logged in logged_calls(study, list(facts)):
        (step, model, *run), reply = facts[logged.step_id], logged.reply
        logged.request.model = model or logged.request.model
        request = before_decision(logged.request, reply, template.logged_late)
        if split(template, request) is None:
            yield step, False, False, False, False, False
            continue
        proposals = decider.propose_call([rule.choice_id], request, str(run))
        reasons = {each.reason for each in proposals}
        like = reasons.isdisjoint(("input_changed", "no_rule"))
        routable = reasons == {"routed"} if reasons.isdisjoint(("model_error", "model_changed")) else None
        compared = _compared(decider.policy, proposals[: None if routable else 1], reply) if reply else (False, False)
        yield step, like, routable, *compared, reply is not None and PLACEHOLDER in turn_text(reply)


def _compared(policy: Policy, proposals: list[Proposal], logged: Message) -> tuple[bool, bool]:
    """Whether the logged reply is other than ours, and whether it disagrees. An early look-up is only the first."""
    first = proposals[0]
    if first.reply and first.request:
        site = policy.at_site(policy.choices[first.choice_id].site)
        agreed = agreement(site, first.request, first.reply, [logged])
        return replies_differ(site, first.request, logged, first.reply), agreed is False
    differs = any(
        extract(policy.choices[each.choice_id], logged, each.question.options) != each.answer.answer
        for each in proposals
        if each.question
    )
    return differs, differs

"""What a policy needs besides its rules, where nobody names a call's site and the router writes the reply."""

import msgspec
import polars as pl

from jc_pipeline.choices.inventory import load_inventory
from jc_pipeline.core.choice import ORIGIN
from jc_pipeline.core.templates import Template, split
from jc_pipeline.policy.reply_forms import learn_form
from jc_pipeline.router.policy import Policy, Promise
from jc_pipeline.study.current_cases import FAIR_STEP
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.traces import STEPS
from jc_pipeline.study.schemas.verdicts import SAVINGS
from jc_pipeline.traces.payloads import logged_calls


def for_live_calls(study: Study, policy: Policy) -> Policy:
    sparing = [rule for rule in policy.rules.values() if rule.origin == ORIGIN and rule.together and rule.site]
    written = sorted({str(rule.site) for rule in sparing if not rule.whole_call})
    savings = study.tables.read(SAVINGS).filter(origin=ORIGIN if sparing else "shadow").to_dicts()
    return msgspec.structs.replace(
        policy,
        forms={site: learn_form(study, policy.at_site(site)) for site in written},
        lookalikes=_lookalikes(study, policy, [policy.choices[rule.choice_id].template for rule in sparing]),
        promise=msgspec.convert(savings[0], Promise) if savings else None,
    )


def _lookalikes(study: Study, policy: Policy, routed: list[Template]) -> tuple[Template, ...]:
    """The sites that the policy does not have, and some of whose calls would pass for a routed site's."""
    own = {choice.site for choice in policy.choices.values()}
    # One whose calls are all set aside is a routed site under the name that another tracer gave it.
    named = set(study.tables.scan(STEPS).filter(FAIR_STEP).select(pl.col("site").unique()).collect().to_series()) - own
    others = [site for name, site in load_inventory(study).sites.items() if name in named] if routed else []
    return tuple(
        site.template
        for site in others
        if any(split(each, call.request) is not None for call in logged_calls(study, site.witnesses) for each in routed)
    )

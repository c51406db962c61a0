"""Logged requests, made ready to be sent again."""

from collections.abc import Collection, Iterator

import polars as pl
from msgspec.structs import replace

from jc_pipeline.choices.inventory import load_inventory
from jc_pipeline.choices.sites.sample import before_decision
from jc_pipeline.models.wire.chat import with_extras
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.traces import STEPS
from jc_pipeline.traces.payloads import LoggedCall, logged_calls


def sendable_calls(study: Study, step_ids: Collection[str]) -> Iterator[LoggedCall]:
    """Some apps log their messages with the reply already among them. No model may be shown that."""
    sites = [name for name, site in load_inventory(study).sites.items() if site.template.logged_late]
    late = set(study.tables.scan(STEPS).filter(pl.col("site").is_in(sites)).select("step_id").collect().to_series())
    for call in logged_calls(study, step_ids):
        request = before_decision(call.request, call.reply, call.step_id in late)
        yield replace(call, request=with_extras(request, call.body))

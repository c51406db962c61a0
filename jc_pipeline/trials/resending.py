"""Logged requests, made ready to be sent again."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import polars as pl
from msgspec.structs import replace

from jc_pipeline.choices.inventory import load_inventory
from jc_pipeline.choices.sites.sample import before_decision
from jc_pipeline.core.calls import ChatRequest, Message
from jc_pipeline.models.wire.chat import with_extras
from jc_pipeline.student.replies.examples import MOST_AHEAD
from jc_pipeline.student.replies.turns import in_view
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.traces import STEPS
from jc_pipeline.study.time_order import IN_TIME
from jc_pipeline.traces.payloads import LoggedCall, logged_calls


class Exchange(NamedTuple):
    request: ChatRequest
    replies: list[Message]  # the main model's, to this call and to those that followed it at its site


def exchanges(study: Study, step_ids: Collection[str], for_student: bool = False) -> dict[str, Exchange]:
    """By step id, each run's in order. A student is given just the turns that it reads."""
    steps = study.tables.scan(STEPS).filter(kind="llm").with_columns(wanted=pl.col("step_id").is_in(list(step_ids)))
    runs = (
        steps.select("step_id", "wanted", "error", "started_at", run=pl.struct("task_id", "run_id", "site").hash())
        .filter(pl.col("wanted").any().over("run"), pl.col("wanted") | pl.col("error").is_null())
        .sort(IN_TIME)
        .group_by("run", maintain_order=True)
        .agg("step_id")
        .collect()["step_id"]
        .to_list()
    )
    wanted, requests, replies, last = set(step_ids), {}, {}, ChatRequest()
    for call in sendable_calls(study, [step_id for run in runs for step_id in run]):
        replies[call.step_id] = call.reply or Message("assistant")
        if call.step_id in wanted:
            request = replace(call.request, messages=in_view(call.request.messages)) if for_student else call.request
            requests[call.step_id] = last = _sharing(request, last)
    return {
        step_id: Exchange(requests[step_id], [replies[later] for later in run[at : at + MOST_AHEAD]])
        for run in runs
        for at, step_id in enumerate(run)
        if step_id in requests
    }


def _sharing(request: ChatRequest, last: ChatRequest) -> ChatRequest:
    """A log repeats the tools and the conversation with every call. One copy in memory is enough."""
    known = {message.content: message for message in last.messages}
    messages = [same if (same := known.get(message.content)) == message else message for message in request.messages]
    return replace(request, messages=messages, tools=last.tools if last.tools == request.tools else request.tools)


def sendable_calls(study: Study, step_ids: Collection[str]) -> Iterator[LoggedCall]:
    """Some apps log their messages with the reply already among them. No model may be shown that."""
    sites = [name for name, site in load_inventory(study).sites.items() if site.template.logged_late]
    late = set(study.tables.scan(STEPS).filter(pl.col("site").is_in(sites)).select("step_id").collect().to_series())
    for call in logged_calls(study, step_ids):
        request = before_decision(call.request, call.reply, call.step_id in late)
        yield replace(call, request=with_extras(request, call.body))

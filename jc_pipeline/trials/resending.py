"""Sending logged requests to a chat model, as they were logged."""

from collections.abc import Callable, Collection, Iterator
from itertools import groupby
from operator import itemgetter

import polars as pl
from msgspec.structs import replace

from jc_pipeline.choices.inventory import load_inventory
from jc_pipeline.choices.sites.sample import before_decision
from jc_pipeline.core.progress import note, progress
from jc_pipeline.models.evaluator import Evaluator
from jc_pipeline.models.wire.chat import ChatResult
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.traces import STEPS
from jc_pipeline.traces.payloads import LoggedCall, logged_calls
from jc_pipeline.trials.assignments import in_random_order

Resent = list[tuple[LoggedCall, ChatResult]]

_STEPS_PER_BATCH = 10_000


def sendable_calls(study: Study, step_ids: Collection[str]) -> Iterator[LoggedCall]:
    """Some apps log their messages with the reply already among them. No model may be shown that."""
    sites = [name for name, site in load_inventory(study).sites.items() if site.template.logged_late]
    late = set(study.tables.scan(STEPS).filter(pl.col("site").is_in(sites)).select("step_id").collect().to_series())
    for call in logged_calls(study, step_ids):
        yield replace(call, request=before_decision(call.request, call.reply, call.step_id in late))


def resend(
    study: Study, evaluator: Evaluator, steps: pl.DataFrame, logprobs: bool, keep: Callable[[Resent], None]
) -> None:
    """`steps` has task_id and step_id. `keep` gets whole tasks in a random order, even if the run stops early."""
    if steps.is_empty():
        return
    if evaluator.settings.url:
        requests = (call.request for call in sendable_calls(study, steps["step_id"].to_list()))
        note(f"{evaluator.name}: {evaluator.estimate_chat(requests, logprobs)}")
    tasks = pl.DataFrame({"task_id": in_random_order(steps["task_id"].unique())})
    ordered = tasks.join(steps, on="task_id", maintain_order="left_right").with_row_index("batch")
    ordered = ordered.with_columns(pl.col("batch").min().over("task_id") // _STEPS_PER_BATCH)
    with progress(f"Sending logged calls to {evaluator.name}", steps.height) as advance:
        for batch in ordered.partition_by("batch"):
            calls = {call.step_id: call for call in sendable_calls(study, batch["step_id"].to_list())}
            results = evaluator.chat_all((calls[step_id].request for step_id in batch["step_id"]), logprobs)
            resent: Resent = []
            try:
                for _, task in groupby(batch.select("task_id", "step_id").iter_rows(), itemgetter(0)):
                    replies = [(calls[step_id], next(results)) for _, step_id in task]
                    resent += replies
                    advance(len(replies))
            finally:
                keep(resent)

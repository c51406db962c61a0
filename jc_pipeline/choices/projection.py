"""The most that handing over every choice could save, worked out from a log alone."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import polars as pl

from jc_pipeline.choices.detect.detection import detect_choices
from jc_pipeline.choices.review.reviewed import choices_by_site
from jc_pipeline.choices.token_estimates import costs_of, estimated_usage
from jc_pipeline.core.choice import Choice
from jc_pipeline.core.errors import InputError
from jc_pipeline.core.progress import progress
from jc_pipeline.core.replies.reading import options_of_call, read_call
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.traces import STEPS
from jc_pipeline.traces.importing import import_exports
from jc_pipeline.traces.payloads import LoggedCall, logged_calls

_AMOUNTS = ("input_tokens", "output_tokens", "duration_ms", "cost_usd")


class Load(msgspec.Struct):
    """What the main model takes for 1,000 tasks. Unknown is None."""

    calls: float
    input_tokens: float | None
    output_tokens: float | None
    seconds: float | None
    cost_usd: float | None


class SiteLoad(msgspec.Struct):
    site: str
    choices: list[str]
    now: Load
    at_best: Load


class Projection(msgspec.Struct):
    tasks: int
    calls: int
    now: Load
    at_best: Load  # without the calls whose replies hold nothing but choices
    if_rest_unused: Load  # nor those that write something beside a choice, tool arguments apart
    sites: list[SiteLoad]
    estimated: list[str]  # the amounts that are in part estimates
    problems: int
    notes: list[str]


def project(paths: Sequence[Path], price_in: float | None, price_out: float | None) -> Projection:
    """Given prices replace the log's own costs."""
    with TemporaryDirectory(prefix="jcp-trace-") as folder:
        study = Study.open(folder)
        imported = import_exports(study, paths)
        detect_choices(study)
        sites = choices_by_site(study)
        steps = study.tables.scan(STEPS).select(
            "step_id", "task_id", "kind", "site", "model", "error", "cached_tokens", "cost_from", *_AMOUNTS
        )
        calls = steps.filter(kind="llm").collect()
        if calls.is_empty():
            raise InputError(" ".join((f"{', '.join(map(str, paths))}: there are no model calls.", *imported.notes)))
        calls = calls.join(_read(study, calls, sites), on="step_id", how="left")
    calls, estimated = _completed(calls, price_in, price_out)

    def load(rows: pl.DataFrame, without: str | None = None) -> Load:
        rows = rows.filter(~pl.col(without).fill_null(False)) if without else rows
        scale = 1000 / imported.tasks
        sums = [float(rows[name].sum()) * scale if calls[name].count() else None for name in _AMOUNTS]
        return Load(len(rows) * scale, sums[0], sums[1], sums[2] and sums[2] / 1000, sums[3])

    by_site = [
        SiteLoad(site, [choice.id for choice in sites.get(site, ())], load(rows), load(rows, "saved"))
        for (site,), rows in calls.partition_by("site", as_dict=True).items()
    ]
    by_site.sort(
        key=lambda site: (
            (site.at_best.cost_usd or 0) - (site.now.cost_usd or 0),
            site.at_best.calls - site.now.calls,
            -site.now.calls,
            site.site,
        )
    )
    loads = load(calls), load(calls, "saved"), load(calls, "saved_if_unused")
    return Projection(imported.tasks, len(calls), *loads, by_site, estimated, imported.problems, imported.notes)


def _read(study: Study, calls: pl.DataFrame, sites: dict[str, list[Choice]]) -> pl.DataFrame:
    uncounted = pl.col("input_tokens").is_null() | pl.col("output_tokens").is_null()
    wanted = calls.with_columns(uncounted=uncounted).filter(pl.col("site").is_in(list(sites)) | uncounted)
    facts = {step_id: rest for step_id, *rest in wanted.select("step_id", "site", "uncounted").iter_rows()}
    rows = []
    with progress("Reading replies", len(facts)) as advance:
        for logged in logged_calls(study, facts.keys()):
            site, uncounted = facts[logged.step_id]
            usage = estimated_usage(logged.request, logged.reply) if uncounted else (None, None)
            rows.append((logged.step_id, *_savable(sites.get(site, []), logged), *usage))
            advance(1)
    schema = {"step_id": str, "saved": bool, "saved_if_unused": bool, "guessed_input": int, "guessed_output": int}
    return pl.DataFrame(rows, schema, orient="row")


def _savable(choices: list[Choice], logged: LoggedCall) -> tuple[bool, bool]:
    if not choices or logged.reply is None:
        return False, False
    call = read_call(choices, logged.reply, options_of_call(choices, logged.request))
    needs_writing = call.written or bool(logged.reply.tool_calls)
    return call.savable, (call if needs_writing else call._replace(rest=[])).savable


def _completed(calls: pl.DataFrame, price_in: float | None, price_out: float | None) -> tuple[pl.DataFrame, list[str]]:
    """Missing counts come from the text, and what is still missing is taken to be like the rest."""
    billed = pl.col("error").is_null()
    gaps = calls.select((pl.col(name).is_null() & billed).any() for name in _AMOUNTS).row(0, named=True)
    calls = calls.with_columns(
        input_tokens=pl.coalesce("input_tokens", pl.when(billed).then("guessed_input")),
        output_tokens=pl.coalesce("output_tokens", pl.when(billed).then("guessed_output")),
    )
    worked_out = costs_of(calls, price_in, price_out)
    if price_in is None and price_out is None:
        gaps["cost_usd"] |= bool((calls["cost_from"] == "list").any())
        calls = calls.with_columns(pl.coalesce("cost_usd", worked_out))
    else:
        gaps["cost_usd"] = gaps["input_tokens"] or gaps["output_tokens"]
        calls = calls.with_columns(worked_out)
    calls = calls.with_columns(pl.coalesce(name, pl.when(billed).then(pl.col(name).mean())) for name in _AMOUNTS)
    names = [name for name in _AMOUNTS if gaps[name] and calls[name].count()]
    return calls, [name.replace("duration_ms", "seconds") for name in names]

"""The most that handing over every choice could save, worked out from a log alone."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import polars as pl

from jc_pipeline.choices.detect.detection import detect_choices
from jc_pipeline.choices.inventory import load_inventory
from jc_pipeline.choices.review.reviewed import choices_by_site
from jc_pipeline.choices.token_estimates import costs_of, estimated_usage
from jc_pipeline.core.agreement import JSON, TEXT, calls_in
from jc_pipeline.core.calls import ChatRequest, Message
from jc_pipeline.core.choice import Choice
from jc_pipeline.core.errors import InputError
from jc_pipeline.core.options import label_of
from jc_pipeline.core.progress import progress
from jc_pipeline.core.replies.declared import declared_fields
from jc_pipeline.core.replies.reading import options_of_call, read_call
from jc_pipeline.core.templates import Template, turn_text
from jc_pipeline.models.cost.prices import estimated_tokens
from jc_pipeline.student.replies.turns import arguments_of, in_view
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.traces import STEPS
from jc_pipeline.study.time_order import IN_TIME
from jc_pipeline.traces.importing import import_exports
from jc_pipeline.traces.payloads import LoggedCall, logged_calls

_AMOUNTS = ("input_tokens", "output_tokens", "duration_ms", "cost_usd")
_SHORTEST_CACHED = 1024  # tokens. Neither OpenAI nor Anthropic caches a shorter prefix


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
    at_best: Load  # without the calls whose replies hold nothing but choices, and values that the request has
    if_rest_unused: Load  # nor those that write something beside a choice, tool arguments apart
    sites: list[SiteLoad]
    estimated: list[str]  # the amounts that are in part estimates
    problems: int
    notes: list[str]
    uncached: float | None = None  # the share of input tokens that repeat a prompt's start, where none was cached


def project(paths: Sequence[Path], price_in: float | None, price_out: float | None) -> Projection:
    """Given prices replace the log's own costs."""
    with TemporaryDirectory(prefix="jcp-trace-") as folder:
        study = Study.open(folder)
        imported = import_exports(study, paths)
        detect_choices(study)
        sites = choices_by_site(study)
        steps = study.tables.scan(STEPS).select(
            "step_id",
            "task_id",
            "run_id",
            "started_at",
            "kind",
            "site",
            "model",
            "error",
            "cached_tokens",
            "cost_from",
            *_AMOUNTS,
        )
        calls = steps.filter(kind="llm").collect()
        if calls.is_empty():
            raise InputError(" ".join((f"{', '.join(map(str, paths))}: there are no model calls.", *imported.notes)))
        calls = calls.join(_read(study, calls, sites), on="step_id", how="left", maintain_order="left")
        templates = {name: site.template for name, site in load_inventory(study).sites.items()}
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
    uncached = _uncached(calls, templates)
    return Projection(
        imported.tasks, len(calls), *loads, by_site, estimated, imported.problems, imported.notes, uncached
    )


def _uncached(calls: pl.DataFrame, templates: dict[str, Template]) -> float | None:
    """A conversation's call starts with the whole of the one before, and any call with its site's fixed opening."""
    if not (total := calls["input_tokens"].sum()):
        return None
    tokens, site = pl.col("input_tokens"), pl.col("site")
    openings = {name: estimated_tokens(len(template.system.start)) for name, template in templates.items()}
    before = tokens.shift().over("task_id", "run_id", "site")
    goes_on = site.is_in([name for name, template in templates.items() if template.conversation]) & (before < tokens)
    opening = pl.when(~site.is_first_distinct()).then(site.replace_strict(openings, default=0, return_dtype=pl.Int64))
    repeated = pl.when(goes_on).then(before).otherwise(opening).clip(upper_bound=tokens)
    missed = (repeated >= _SHORTEST_CACHED) & (pl.col("cached_tokens").fill_null(0) == 0)
    return float(calls.sort(IN_TIME).select(repeated.filter(missed).sum() / total).item())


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
    saved = call.savable or (not call.written and _is_copied(choices, logged.request, logged.reply))
    return saved, saved or (call if needs_writing else call._replace(rest=[])).savable


def _is_copied(choices: list[Choice], request: ChatRequest, reply: Message) -> bool:
    """Whether the student may write the reply, and finds each of its values in the request."""
    if not (lead := next((choice for choice in choices if "student" in choice.written_by), None)):
        return False
    texts = [turn_text(message).casefold() for message in in_view(request.messages)]
    listed = {option for choice in choices for option in choice.question.options}
    listed |= {option for declared in declared_fields(request).values() for option in declared.options}
    for call in calls_in(reply):
        given = arguments_of(call).values()
        if call.name == TEXT or (given and call.name not in (JSON, *lead.look_ups)):
            return False
        for value in (label_of(one) for held in given for one in (held if type(held) is list else [held])):
            if value not in listed and not any(value.lstrip("#").casefold() in text for text in texts):
                return False
    return True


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

"""Turns the calls of approved choices into cases. A call is read again only if it, or its choices, changed."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import polars as pl

from jc_pipeline.choices.detect.detection import detect_choices, is_behind
from jc_pipeline.choices.inventory import load_inventory
from jc_pipeline.choices.review.reviewed import choices_by_site
from jc_pipeline.choices.sites.recovered_tools import recovered_reply, with_recovered_tools
from jc_pipeline.choices.sites.sample import before_decision
from jc_pipeline.choices.token_estimates import costs_of, estimated_usage
from jc_pipeline.core.choice import ORIGIN, Choice
from jc_pipeline.core.digest import digest
from jc_pipeline.core.options import label_of, matcher
from jc_pipeline.core.progress import progress
from jc_pipeline.core.questions import state_to_columns
from jc_pipeline.core.replies.fields import TEXT_FIELDS, name_of
from jc_pipeline.core.replies.reading import options_of_call, read_call
from jc_pipeline.core.templates import Template, split
from jc_pipeline.study.folder import Study
from jc_pipeline.study.row_digests import row_digests
from jc_pipeline.study.schemas.choices import BARREN_CALLS, CASE_DRAFTS, CASES
from jc_pipeline.study.schemas.runs import ATTACHED_TRUTHS
from jc_pipeline.study.schemas.traces import STEPS
from jc_pipeline.study.store import conform, schema_of
from jc_pipeline.study.time_order import IN_TIME
from jc_pipeline.study.truths import with_attached_truth
from jc_pipeline.traces.payloads import LoggedCall, call_features, logged_calls

_FACTS = ("site", "prompt_complete", "recovered", "model", "current")
_BATCH_BYTES = 32_000_000
_CACHE_DISCOUNT, _OUTPUT_RATE = 0.9, 4
_READ = {
    **{
        name: schema_of(CASES)[name] for name in ("state", "step_id", "choice_id", "structured", "options", "reference")
    },
    **{name: schema_of(CASES)[name] for name in ("truth", "call_choices", "needs_rest")},
    **dict.fromkeys(("input_tokens", "output_tokens"), pl.Int64()),  # estimates, where the call has no cost
}


def build_cases(study: Study) -> int:
    """Returns how many cases the traces' approved choices have."""
    with study.locked():
        if is_behind(study):  # an approval may not hold for what was imported since
            detect_choices(study)
        sites = choices_by_site(study)
        sites = {site: choices for site, choices in sites.items() if any(choice.approved for choice in choices)}
        tables = study.tables
        tables.remove(CASE_DRAFTS)
        calls = _calls(study, sites)
        built = tables.scan(CASES, ORIGIN).select("built_from").collect().to_series()
        current = calls["built_from"].implode()
        barren = tables.read(BARREN_CALLS).to_series()
        todo = calls.filter(~pl.col("built_from").is_in(pl.concat([built, barren]).implode()))
        if todo.is_empty() and built.is_in(current, nulls_equal=True).all() and tables.files(CASES, ORIGIN):
            return len(built)

        with progress("Building cases", len(todo)) as advance:
            for number, rows in enumerate(_batches(study, sites, todo, advance)):
                tables.write(CASE_DRAFTS, with_attached_truth(tables, _framed(study, rows, todo)), f"{number:06}")
        kept = tables.scan(CASES, ORIGIN).filter(pl.col("built_from").is_in(current))
        tables.write(CASES, pl.concat([kept, tables.scan(CASE_DRAFTS)], parallel=False), ORIGIN)
        tables.remove(CASE_DRAFTS)
        built = tables.scan(CASES, ORIGIN).select("built_from").collect().to_series()
        tables.write(BARREN_CALLS, calls.filter(~pl.col("built_from").is_in(built.implode())))
        return len(built)


def _calls(study: Study, sites: dict[str, list[Choice]]) -> pl.DataFrame:
    """The calls of those sites, each with a number that changes with anything that its cases are made from."""
    steps = (
        study.tables.scan(STEPS)
        .filter(pl.col("kind") == "llm")
        .select(
            *("step_id", "trace_id", "task_id", "site", "started_at", "model", "cached_tokens", "cost_from"),
            *("run_id", "user_id", "current"),
            call_cost_usd="cost_usd",
            call_ms="duration_ms",
            call_input_tokens="input_tokens",
            call_output_tokens="output_tokens",
            cached_by_next=pl.col("cached_tokens").shift(-1).over("task_id", "run_id", "site", order_by=IN_TIME),
        )
    )
    if not sites or not study.tables.files(STEPS):
        return steps.clear().collect().with_columns(built_from=pl.lit(None, pl.Int64))
    features = call_features(study, "prompt_complete", "prompt_tail", "reply_head", "reply_tools", "tools", "truth")
    features = with_recovered_tools(study, features, pl.col("reply_head").is_not_null())
    content = row_digests(features).alias("content")
    shared = (study.tables.stamp(ATTACHED_TRUTHS), study.settings.price_in, study.settings.price_out)
    recipes = {site: digest([_recipe(choice) for choice in choices], shared) for site, choices in sites.items()}
    calls = (
        steps.collect()
        .with_columns(content, *features.select("prompt_complete", "recovered"))
        .filter(pl.col("site").is_in(list(sites)))
    )
    calls = calls.with_columns(recipe=pl.col("site").replace_strict(recipes, return_dtype=pl.String))
    return calls.with_columns(built_from=row_digests(calls))


def _recipe(choice: Choice) -> object:
    """Wording, budgets and the like do not change a case."""
    reading = (choice.field, choice.question.options, choice.options_vary, choice.menu_lead, choice.rest_unused)
    return choice.id, bool(choice.approved), choice.template, reading


def _batches(
    study: Study, sites: dict[str, list[Choice]], todo: pl.DataFrame, advance: Callable[[int], None]
) -> Iterator[list[tuple[Any, ...]]]:
    if todo.is_empty():
        return
    facts = dict(
        zip(
            todo["step_id"],
            todo.select(*_FACTS, pl.col("call_cost_usd").is_not_null()).iter_rows(),
            strict=True,
        )
    )
    rows: list[tuple[Any, ...]] = []
    size, known = 0, load_inventory(study).sites
    for logged in logged_calls(study, facts.keys()):
        site, complete, recovered, model, current, priced = facts[logged.step_id]
        logged.request.model = model or logged.request.model
        templates = known[site].earlier if current is False else (sites[site][0].template,)
        logged.reply = logged.reply or recovered_reply(recovered)
        for row in _rows(sites[site], templates if complete else (), logged, priced):
            rows.append(row)
            size += 500 + len(row[0] or "")
        advance(1)
        if size > _BATCH_BYTES:
            yield rows
            rows, size = [], 0
    if rows:
        yield rows


def _rows(
    choices: Sequence[Choice], templates: Sequence[Template], logged: LoggedCall, priced: bool
) -> Iterator[tuple[Any, ...]]:
    """A reply that is no option still makes a case: in production a candidate would be asked about it too."""
    if logged.reply is None:
        return
    request = before_decision(logged.request, logged.reply, choices[0].template.logged_late)
    offered = options_of_call(choices, request)
    call = read_call(choices, logged.reply, offered)
    made = [choice for choice in choices if choice.approved and choice.id in call.readings]
    if not made:
        return
    states = (split(template, request) for template in templates)
    state, structured = state_to_columns(next((state for state in states if state is not None), None))
    usage = (None, None) if priced or not templates else estimated_usage(request, logged.reply)
    for choice in made:
        options = offered[choice.id]
        own_options = None if options == choice.question.options else options
        truth = None if logged.truth is None else _truth(choice, logged.truth, options, len(call.readings) == 1)
        reference = call.readings[choice.id].said
        saving = (call.call_choices, bool(call.rest))
        yield (state, logged.step_id, choice.id, structured, own_options, reference, truth, *saving, *usage)


def _truth(choice: Choice, logged: Any, options: tuple[str, ...], only_choice: bool) -> str | None:
    """A log's right answer is one value, or a map by field or by choice."""
    if isinstance(logged, dict):
        keys = (choice.id, name_of(choice.field), *((choice.site,) if only_choice else ()))
        logged, only_choice = next((logged[key] for key in keys if key in logged), None), True
    if logged is None:
        return None
    option = matcher(options).whole(logged)
    if only_choice:
        return option or (label_of(logged) if choice.field in TEXT_FIELDS else None)
    return option if choice.question.type == "choice" else None


def _framed(study: Study, rows: list[tuple[Any, ...]], calls: pl.DataFrame) -> pl.DataFrame:
    columns = zip(_READ.items(), zip(*rows, strict=True), strict=True)
    frame = pl.DataFrame([pl.Series(name, values, kind) for (name, kind), values in columns])
    frame = frame.join(calls, on="step_id", maintain_order="left").with_columns(
        pl.coalesce(f"call_{name}", name).alias(name) for name in ("input_tokens", "output_tokens")
    )
    logged = pl.col("call_cost_usd")
    cost = (
        pl.coalesce(logged, costs_of(frame, study.settings.price_in, study.settings.price_out))
        if frame["call_cost_usd"].has_nulls()
        else logged
    )
    case_id = pl.format("{}@{}", "choice_id", "step_id")
    passed_on = cost * _share_passed_on(study, frame)
    is_exact = logged.is_not_null() & pl.col("cost_from").ne_missing("list") & (passed_on == 0)
    estimated = pl.when(cost.is_not_null()).then(~is_exact)
    frame = frame.with_columns(call_cost_usd=cost, call_estimated=estimated, call_passes_on_usd=passed_on)
    return conform(CASES, frame.with_columns(case_id=case_id))


def _share_passed_on(study: Study, calls: pl.DataFrame) -> pl.Expr:
    """The next call read this one's new tokens from the cache. Were this one spared, it would pay for them in full."""
    if not calls["cached_by_next"].max():
        return pl.lit(0.0)
    later = pl.min_horizontal(pl.col("cached_by_next").fill_null(0), "input_tokens")
    all_cached = calls.with_columns(cached_tokens=pl.max_horizontal("cached_tokens", later))
    now, least = (costs_of(each, study.settings.price_in, study.settings.price_out) for each in (calls, all_cached))
    # A logged cost with no known rates behind it is divided as most providers' rates would divide it.
    cached = pl.col("cached_tokens").fill_null(0)
    in_input_tokens = pl.col("input_tokens") - _CACHE_DISCOUNT * cached + _OUTPUT_RATE * pl.col("output_tokens")
    usual = _CACHE_DISCOUNT * (later - cached).clip(0) / in_input_tokens
    return pl.coalesce(pl.lit(1 - least / now), usual).fill_nan(0).fill_null(0)

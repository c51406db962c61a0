"""Sets aside the tasks that came after an export, unless their calls show that the agent was not routing."""

from collections import Counter
from collections.abc import Collection

import polars as pl

from jc_pipeline.choices.since_export.last_export import UNCHECKED, LastExport
from jc_pipeline.choices.since_export.stretches import ANSWERED, SKIPPED, Usual, routed_tasks
from jc_pipeline.core.choice import ORIGIN
from jc_pipeline.core.figures import counted, percent
from jc_pipeline.core.routing_marks import FAIR
from jc_pipeline.core.templates import split
from jc_pipeline.router.policy import Policy, Rule
from jc_pipeline.study.folder import Study
from jc_pipeline.study.row_digests import row_digests
from jc_pipeline.study.schemas.traces import STEPS
from jc_pipeline.study.time_order import IN_TIME
from jc_pipeline.study.trial_folders import routed_choices
from jc_pipeline.traces.payloads import logged_calls

_TRIED_ON_A_STUDENT, _TRIED_ON_A_SERVER = 3000, 400  # calls of one site, from one import
_READ_OF_A_NEW_SITE = 10
_LOCAL_MS = 20
_ADVICE = (
    "Verdicts rest on earlier tasks and on those that a router held out, which are in its policy's audit folder. "
    "If the agent was not routing, its traffic has changed: import these traces into a new study."
)


def set_routed_tasks_aside(study: Study) -> list[str]:
    """Fills `since_export` in the steps, whose sites must have been named. Returns what to tell the user."""
    if not (export := LastExport(study)).exists:
        return []
    policy = Policy.read(export.policy_folder)
    steps, notes = _steps(study, export, policy), []
    why = steps["settled_as"]
    for rule in _leading_rules(policy) if steps["new"].any() else ():
        if _is_student(policy, rule):
            _try(study, export, policy, rule, steps)
        tasks = _judged_tasks(steps, export, rule, rule.choice_id in routed_choices(study))
        aside = tasks.drop_nulls("why")
        found = steps.select("task", "new").join(aside, on="task", how="left", maintain_order="left")
        why = why.fill_null(found.select(pl.when("new").then("why")).to_series())
        notes += [_note(rule, each) for each in aside.partition_by("why")]
    if not why.equals(steps["since_export"]):
        columns = [study.tables.scan(STEPS).drop("since_export"), why.alias("since_export").to_frame().lazy()]
        study.tables.write(STEPS, pl.concat(columns, how="horizontal"))
    return notes


def try_unchecked_calls(study: Study, approved: Collection[str]) -> None:
    """An import asks no model but a student, so a run asks the others."""
    export = LastExport(study)
    if export.exists and study.tables.scan(STEPS).select((pl.col("since_export") == UNCHECKED).any()).collect().item():
        steps = _steps(study, export, policy := Policy.read(export.policy_folder))
        for rule in _leading_rules(policy):
            if rule.choice_id in approved:
                _try(study, export, policy, rule, steps)


def _try(study: Study, export: LastExport, policy: Policy, rule: Rule, steps: pl.DataFrame) -> None:
    from jc_pipeline.choices.since_export.trying import try_calls

    try_calls(study, export, policy, rule, steps.filter("new", "sampled", site=rule.site))


def _steps(study: Study, export: LastExport, policy: Policy) -> pl.DataFrame:
    """`new` steps came after the export, and nothing yet says whether they are a fair sample."""
    steps = study.tables.scan(STEPS).select(
        *("step_id", "task_id", "run_id", "started_at", "since_export", "input_tokens", "duration_ms"),
        pl.col("model").cast(pl.Categorical),
        site=pl.when(pl.col("kind") == "llm").then("site").cast(pl.Categorical),
        drawn=pl.col("trace_id").str.starts_with(FAIR),
        marked=pl.col("while_routing").fill_null(False),
    )
    rows = steps.collect(engine="streaming")
    settled = export.settled().select("step", settled_as="since_export", settled=True)
    rows = rows.with_columns(
        step=row_digests(rows.select("step_id")), task=row_digests(rows.select("task_id")), when=IN_TIME
    )
    rows = rows.join(settled.unique("step"), on="step", how="left", maintain_order="left")
    is_earlier = (pl.col("started_at") <= pl.lit(export.known_until, pl.Datetime("us"))).fill_null(False)
    rows = rows.with_columns(
        new=pl.col("settled").is_null() & ~(is_earlier | pl.col("drawn") | pl.col("marked")),
        usual=pl.col("settled").is_not_null() & pl.col("settled_as").is_null() & ~pl.col("marked"),
    )
    if names := _other_names(study, rows, policy):
        rows = rows.with_columns(pl.col("site").cast(pl.String).replace(names))
    return _with_sample(rows, export, policy)


def _other_names(study: Study, steps: pl.DataFrame, policy: Policy) -> dict[str, str]:
    """Another tracer may give an exported site another name. Its calls still fit the exported template."""
    calls = steps.drop_nulls("site").filter(pl.col("new") & ~pl.col("usual").any().over("site"))
    firsts = calls.group_by("site").head(_READ_OF_A_NEW_SITE)
    site_of, fits = dict(firsts.select("step_id", "site").rows()), Counter[tuple[str, str]]()
    choices = [policy.choices[rule.choice_id] for rule in _leading_rules(policy)]
    for call in logged_calls(study, list(site_of)) if site_of else ():
        fitting = (each for each in choices if each.template.has_marks and split(each.template, call.request))
        if choice := max(fitting, key=lambda each: each.template.strictness, default=None):
            fits[site_of[call.step_id], choice.site] += 1
    return dict(pair for pair, _count in reversed(fits.most_common()))


def _leading_rules(policy: Policy) -> list[Rule]:
    """For each site, the rule of the choice that most of its calls make."""
    rules = sorted(policy.rules.values(), key=lambda rule: (rule.proof.cases, rule.choice_id))
    return list({rule.site: rule for rule in rules if rule.origin == ORIGIN}.values())


def _is_student(policy: Policy, rule: Rule) -> bool:
    team = (policy.rules[name] for name in (rule.choice_id, *rule.together))
    return all(settings["api"] == "student" for each in team for settings in each.all_settings)


def _with_sample(steps: pl.DataFrame, export: LastExport, policy: Policy) -> pl.DataFrame:
    """Each import adds whole tasks to those `sampled`: some at random, and its latest, where routing shows first."""
    rules = _leading_rules(policy)
    fresh = steps.filter("new").join(export.sample(), on="task", how="anti")
    times = fresh.filter(pl.col("site").is_in([rule.site for rule in rules]))["when"].sort()
    most = sum(_TRIED_ON_A_STUDENT if _is_student(policy, rule) else _TRIED_ON_A_SERVER for rule in rules) // 2
    is_drawn = pl.col("task").first() / 2.0**63 <= most / max(len(times), 1)
    is_late = pl.col("when").min() >= (times[-most] if len(times) > most else 0)
    export.add_to_sample(fresh.group_by("task").agg(sampled=is_drawn | is_late))
    return steps.join(export.sample(), on="task", how="left", maintain_order="left")


def _judged_tasks(steps: pl.DataFrame, export: LastExport, rule: Rule, has_answered: bool) -> pl.DataFrame:
    """The new tasks, with `why` they are set aside. One that is not in the sample goes with the one before it."""
    tried, is_own = export.tried(), pl.col("site").eq_missing(rule.site)
    before = steps.filter("usual")
    own, others = before.filter(is_own), before.filter(~is_own)["task"].n_unique()
    is_billed, routable = pl.col("input_tokens").is_not_null(), pl.col("routable")
    tasks = (
        steps.filter("new")
        .join(tried, on="step", how="left")
        .group_by("task")
        .agg(
            pl.col("when").min(),
            pl.col("sampled").first(),
            pl.col("like", "routable").sum(),
            calls=is_own.sum(),
            tried=pl.col("like").count(),
            differ=(routable & pl.col("differs")).sum(),
            missed=(~routable & pl.col("differs")).sum(),
            billed=(routable & is_billed).sum(),
            answered=(routable & (is_billed | pl.col("not_ours"))).sum(),
            billed_hard=(pl.col("like") & ~routable & is_billed).sum(),
            ours=_looks_local(own).sum(),
            more=(~is_own).any().cast(pl.Int64),
        )
        .sort("when")
    )
    sample, is_tried = tasks.filter("sampled"), pl.col("tried") == pl.col("calls")
    usual = Usual(rule, len(own) / max(len(own) + others, 1), has_answered)
    known, unknown = sample.filter(is_tried), sample.filter(~is_tried).select("task", why=pl.lit(UNCHECKED))
    found = pl.concat([known.select("task", why=routed_tasks(known, usual).fill_null("")), unknown])
    tasks = tasks.join(found, on="task", how="left", maintain_order="left")
    return tasks.with_columns(pl.col("why").forward_fill().backward_fill().replace("", None))


def _looks_local(usual: pl.DataFrame) -> pl.Expr:
    """Beside the site's `usual` calls, a reply that we wrote takes no time."""
    signs = [pl.col("placeholder")]
    if (usual.select(pl.col("duration_ms").median()).item() or 0) > 10 * _LOCAL_MS:
        signs.append(pl.col("duration_ms").is_between(0, _LOCAL_MS, closed="none"))
    return pl.col("like") & pl.any_horizontal(signs)


def _note(rule: Rule, tasks: pl.DataFrame) -> str:
    opening, why = f"Tasks set aside: {len(tasks):,}, since the export of {rule.choice_id}.", tasks["why"][0]
    if why == SKIPPED:
        return (
            f"{opening} They lack most of the calls that its policy would route, as when an agent is routing: "
            f"{counted(int(tasks['routable'].sum()), 'such call')} among {int(tasks['tried'].sum()):,} tried, "
            f"where {percent(rule.proof.coverage)} were promised. {_ADVICE}"
        )
    if why == ANSWERED:
        return (
            f"{opening} Their replies seem to be the policy's own: they are what it would say, and nothing shows "
            f"that the main model gave them. {_ADVICE}"
        )
    return (
        f"{opening} The agent may have been routing, and the exported {rule.model} has not yet said which of their "
        "calls it would have taken. `jcp run` asks it. If that fails, `jcp export` again first."
    )

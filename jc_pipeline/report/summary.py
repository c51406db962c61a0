"""What a study found, as the first screen, the terminal, Markdown and JSON all tell it."""

from collections.abc import Collection, Iterator

import msgspec
import polars as pl

from jc_pipeline.core.figures import counted, percent
from jc_pipeline.policy.omissions import WORSE_LIVE
from jc_pipeline.report.explanations import agreement, finding, next_step
from jc_pipeline.report.headline import ORIGINS, Figure, headline_of
from jc_pipeline.report.live import LiveTrial, drift_findings, live_findings, live_trials, live_warnings
from jc_pipeline.report.one_step import OneStep, one_step
from jc_pipeline.report.traffic import changed_actions, observations, one_off_questions
from jc_pipeline.report.versions import changes_by_choice
from jc_pipeline.report.whole_calls import WholeCalls
from jc_pipeline.router.live.trial import LIVE_SHARE
from jc_pipeline.study.current_cases import IN_USE
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.answers import BASELINE
from jc_pipeline.study.schemas.choices import CASES, CHOICES
from jc_pipeline.study.schemas.live import LIVE_TRIALS
from jc_pipeline.study.schemas.runs import ARMS, COMPARISONS
from jc_pipeline.study.schemas.scan import SCANS
from jc_pipeline.study.schemas.shadow import AGREEMENTS, TRAFFIC
from jc_pipeline.study.schemas.student import STUDENTS
from jc_pipeline.study.schemas.table import Row
from jc_pipeline.study.schemas.traces import PROBLEMS
from jc_pipeline.study.schemas.verdicts import LOOKS, PERFORMANCE, RECOMMENDATIONS, SAVINGS, VERDICTS
from jc_pipeline.verdicts.edits import CHOICES_EDITED, DATA, edits
from jc_pipeline.verdicts.harm import Harm, harm_found
from jc_pipeline.verdicts.terms import outdated_choices

_OUTDATED = "These results are out of date."
_ORDER = {"swap": 0, "not proven": 1, "keep": 2}


class Advice(msgspec.Struct):
    """The recommendation for one choice."""

    choice_id: str
    model: str
    verdict: str
    finding: str
    agreement: str
    next_step: str
    lowers_score: bool
    standing: str  # the verdict, or else harmful or out of date
    may_write: bool


class Summary(msgspec.Struct):
    title: str
    synthetic: bool
    headline: str
    figures: list[Figure]
    other_savings: list[str]
    warnings: list[str]
    outdated: list[str]  # choices whose verdict is from before an edit
    observed: list[str]
    advice: list[Advice]
    one_step: OneStep | None
    notes: list[str]
    verdicts: list[Row]
    recommendations: list[Row]
    savings: list[Row]
    arms: list[Row]
    comparisons: list[Row]
    traffic: list[Row]
    agreements: list[Row]
    changed_actions: list[Row]
    live: list[LiveTrial]


def summarize(study: Study, redact: bool = False) -> Summary:
    tables = study.tables
    recommendations = sorted(
        tables.read(RECOMMENDATIONS).to_dicts(),
        key=lambda row: (_ORDER[row["verdict"]], -(row["usd_per_1000_tasks"] or 0), -row["cases"], row["choice_id"]),
    )
    savings, comparisons = tables.read(SAVINGS).to_dicts(), tables.read(COMPARISONS).to_dicts()
    arms = tables.read(ARMS).to_dicts()
    harm = harm_found(study, recommendations)
    recommendations.sort(key=lambda row: row["choice_id"] not in harm.sites)  # the headline is about those
    traffic, changes = tables.read(TRAFFIC).to_dicts(), [] if redact else changed_actions(study)
    agreements = tables.read(AGREEMENTS).filter(pl.col("scope") != "choice").to_dicts()
    one_offs = one_off_questions(study)
    whole = WholeCalls(study)
    advised = [row for row in recommendations if row["choice_id"] not in one_offs and not whole.is_part_of_another(row)]
    outdated = outdated_choices(study)
    observed = list(observations(traffic, agreements, changes))
    live = live_trials(study)
    observed += (*live_findings(live), *drift_findings(study))
    if one_offs:
        observed.append(f"{len(one_offs):,} questions were asked once or twice each, which is too few for a verdict.")
    headline = headline_of([] if outdated else savings)
    stale = [_outdated_warning(outdated)] if outdated else _edit_warnings(study)
    advice = list(_advice(study, advised, whole, harm, outdated, redact))
    closest = one_step(advised, [each.finding for each in advice], [each.next_step for each in advice])
    return Summary(
        title=study.settings.title or study.root.name,
        synthetic=study.settings.synthetic,
        headline=_OUTDATED if outdated else _headline(study, advised, harm),
        figures=[*headline.figures, *headline.monthly(study.settings.monthly_tasks)],
        other_savings=headline.others,
        warnings=[*stale, *harm.warnings, *live_warnings(live)],
        outdated=outdated,
        observed=observed,
        advice=advice,
        one_step=None if outdated else closest,
        notes=list(_notes(study, advised, savings, arms)),
        verdicts=tables.read(VERDICTS).to_dicts(),
        recommendations=recommendations,
        savings=savings,
        arms=arms,
        comparisons=comparisons,
        traffic=traffic,
        agreements=agreements,
        changed_actions=changes,
        live=live,
    )


def _outdated_warning(choice_ids: list[str]) -> str:
    named = ", ".join(choice_ids[:3]) + (f" and {len(choice_ids) - 3:,} more" if len(choice_ids) > 3 else "")
    return f"The approval, wording, budget or candidate of {named} has changed since it was tested. Run `jcp run`."


def _edit_warnings(study: Study) -> Iterator[str]:
    if edited := sorted(edits(study) - {DATA, CHOICES_EDITED}):
        yield f"These results are from before a change to {', '.join(edited)} in study.yaml. Run `jcp run`."


def _headline(study: Study, recommendations: list[Row], harm: Harm) -> str:
    swaps = [row for row in recommendations if row["verdict"] == "swap"]
    tested = counted(len(recommendations), "choice")
    if harm.sites:
        return (
            f"Hold on: {len(swaps)} of {tested} tested keep the budget, but {len(harm.sites)} lowered the task score."
        )
    if swaps and not any(swap["calls_per_1000_tasks"] for swap in swaps):
        return f"A smaller model can make {len(swaps)} of {tested} tested, but that saves no call yet."
    swaps = [swap for swap in swaps if swap["calls_per_1000_tasks"]]
    if swaps and all((swap["saving_per_1000"] or 0) < 0 for swap in swaps):
        return f"Another model can make {len(swaps)} of {tested} tested, but that would cost more."
    if swaps:
        return f"Hand over {len(swaps)} of {tested} tested."
    if recommendations and all(row["verdict"] == "keep" for row in recommendations):
        return f"Keep the main model for {'the choice' if len(recommendations) == 1 else f'all {tested}'} tested."
    if recommendations:
        return f"Nothing is proven yet for the {'choice' if len(recommendations) == 1 else tested} tested."
    if any(map(study.tables.count, (COMPARISONS, SCANS, TRAFFIC))):
        return "No choice has a verdict."
    return "Nothing has been tested yet."


def standing(verdict: Row, harmful: Collection[str], outdated: Collection[str]) -> str:
    """The word to show for a verdict. A swap that must not be adopted never reads as one."""
    if verdict["choice_id"] in outdated:
        return "out of date"
    is_harmful = verdict["choice_id"] in harmful or verdict.get("left_out") == WORSE_LIVE
    return "harmful" if is_harmful else str(verdict["verdict"])


def _advice(
    study: Study, recommendations: list[Row], whole: WholeCalls, harm: Harm, outdated: list[str], redact: bool
) -> Iterator[Advice]:
    def by_candidate(rows: pl.DataFrame) -> dict[tuple[str, str], Row]:
        return {(row["choice_id"], row["model"]): row for row in rows.iter_rows(named=True)}

    choices = _choice_facts(study, [row["choice_id"] for row in recommendations if row["verdict"] == "not proven"])
    changes = changes_by_choice(study, redact)
    live = set(study.tables.read(LIVE_TRIALS)["choices"].explode())
    students = by_candidate(study.tables.read(STUDENTS))
    performance = by_candidate(study.tables.read(PERFORMANCE).filter("current"))
    for row in recommendations:
        key = row["choice_id"], row["model"]
        student, measured = students.get(key), performance.get(key)
        facts = choices.get(key[0], {}) | whole.facts(row) | {"was_live": key[0] in live}
        step = next_step(row, facts, student is not None)
        if site := harm.sites.get(key[0], "").replace("`", "'"):
            step = f"Do not adopt it. Add {site} to `harness.keep` in study.yaml, then run `jcp run --verify`."
        if key[0] in outdated:
            step = "This verdict is out of date. The next run makes it again."
        told = changes.get(key[0]), finding(row, student["reason"] if student else None), whole.remarks(row, redact)
        found = " ".join(filter(None, told))
        if key[0] in outdated:
            found = f"Before the change: {found}"
        elif site:
            found = f"It lowered the task score, although it keeps the budget. {found}"
        word, may_write = standing(row, harm.sites, outdated), bool(facts.get("writes"))
        yield Advice(*key, row["verdict"], found, agreement(row, measured), step, bool(site), word, may_write)


def _choice_facts(study: Study, unproven: list[str]) -> dict[str, Row]:
    """Rows of CHOICES. The unproven ones also say what their cases are like, answered or not."""
    seen = (
        study.tables.scan(CASES)
        .filter(pl.col("choice_id").is_in(unproven), IN_USE)
        .group_by("choice_id")
        .agg(
            pl.col("needs_rest").mean(),
            stateless=pl.col("state").is_null().mean(),
            testable=pl.col("reference").count(),
            answers=pl.col("reference").n_unique(),
            tasks=pl.col("task_id").n_unique(),
        )
    )
    rows = study.tables.scan(CHOICES).join(seen, on="choice_id", how="left").collect()
    return {row["choice_id"]: row for row in rows.iter_rows(named=True)}


def _notes(study: Study, recommendations: list[Row], savings: list[Row], arms: list[Row]) -> Iterator[str]:
    if recommendations:
        yield from _limits_of_verdicts(study, recommendations, arms)
    for saving in savings:
        if saving["swaps"] and saving["task_change"] is not None:
            yield (
                f"In the test, these swaps changed an answer in {percent(saving['task_change'])} of "
                f"{ORIGINS[saving['origin']]} tasks. The true share could be up to "
                f"{percent(min(saving['task_change_high'], 1))}."
            )
    if any(saving["swaps"] and saving["estimated"] for saving in savings):
        yield "Money is an estimate: some calls have no logged cost, so list prices or estimated tokens stand in."
    features = set(study.tables.read(STUDENTS)["features"].drop_nulls())
    if "tfidf-encoder-unavailable" in features:
        yield "The student went by word counts (TF-IDF) alone, because its encoder could not be downloaded."
    if "tfidf-encoder-off" in features:
        yield "The student went by word counts (TF-IDF) alone, because its encoder is set to none."
    if waiting := study.tables.read(CHOICES).filter(pl.col("approved").is_null()).height:
        yield f"{counted(waiting, 'choice')} found in the traces still to review: `jcp approve`."
    if problems := study.tables.count(PROBLEMS):
        yield f'{counted(problems, "problem")} in the input: `jcp sql "FROM problems"`.'
    for scan in study.tables.read(SCANS).iter_rows(named=True):
        yield f"The scan {scan['scan']} warns on {scan['warnings']:,} of {scan['entries']:,} entries: see queue.html."


def _limits_of_verdicts(study: Study, recommendations: list[Row], arms: list[Row]) -> Iterator[str]:
    if any(arm["mode"] == "harness" and arm["arm"] != BASELINE for arm in arms):
        yield "Verdicts are about agreement on single choices. The harness runs show what whole tasks did."
    elif study.tables.read(LIVE_TRIALS)["verdict"].count():
        yield "Verdicts are about agreement on single choices. The live trial shows what whole tasks did."
    elif set(study.tables.read(CHOICES)["origin"]) == {"scan"}:
        yield "Verdicts measure how often the cheap model agrees with the scan's main model, not how often it is right."
    else:
        yield (
            "This is a replay of logged choices. It measures agreement with the main model, not accuracy, and cannot "
            "show what a different choice does later in a task. A harness or a live trial can."
        )
    if any(row["calls_per_1000_tasks"] for row in recommendations):
        checked = percent(1 - LIVE_SHARE, 0)
        yield f"Savings allow for the {checked} of calls that the audit and the live trial leave with the main model."
    if (looks := study.tables.read(LOOKS).select(pl.len().over("choice_id").max()).item() or 0) > 1:
        yield f"A choice has had up to {looks} tries at a swap, with new data or models. The verdicts allow for that."

"""What each arm is, and what a reader must know before trusting its figures."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from jc_pipeline.harness.plan import arm_settings
from jc_pipeline.stats.paired import Comparison
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.answers import BASELINE
from jc_pipeline.study.schemas.runs import ARM_CHOICES, REPLAYS
from jc_pipeline.study.schemas.verdicts import PERFORMANCE, RECOMMENDATIONS
from jc_pipeline.study.settings.harness import POLICY_ARM
from jc_pipeline.trials.replay_arms import RECOMMENDED_ARM

Pairs = pl.DataFrame  # an arm's RUNS, with the baseline's columns beside them as *_baseline

_STOPS = {
    "crash": "crashed",
    "timeout": "timed out",
    "side effect": "were stopped at a tool with side effects",
    "model error": "got no usable reply from the main model",
}
_HIGH_AGREEMENT = 0.9


def describe_baseline(study: Study, runs: pl.DataFrame) -> dict[str, Any]:
    mode = next(mode for mode in ("harness", "replay", "logged", "attached") if mode in runs["mode"])
    labels = {"harness": "The main model decides", "replay": "Sent again to the main model", "logged": "As logged"}
    concurrent, notes = None, list(_stops(runs))
    if mode == "harness":
        concurrent = _most(runs["concurrency"]) > 1
    elif mode == "replay":
        concurrent = bool(study.settings.baseline and (study.settings.baseline.concurrency or 1) > 1)
        notes += _replay_notes(study)
    if concurrent:
        notes.append("Calls were made concurrently, so times include waiting for one another.")
    return {
        "arm": BASELINE,
        "mode": mode,
        "label": labels.get(mode, "Scores from a file"),
        "kind": BASELINE,
        "tasks": runs.height,
        "stopped": runs["stopped"].count(),
        "concurrent": concurrent,
        "notes": notes,
    }


def describe_arm(study: Study, pairs: Pairs, score: Comparison | None) -> dict[str, Any]:
    name, mode = pairs["arm"][0], pairs["mode"][0]
    sums = pairs.select("decisions", "routed", "compared", "changed").sum().row(0, named=True)
    row = {
        "arm": name,
        "mode": mode,
        **_identity(study, name, mode),
        "tasks": pairs.height,
        "stopped": pairs["stopped"].count(),
        "coverage": sums["routed"] / sums["decisions"] if sums["decisions"] else None,
        "agreement": 1 - sums["changed"] / sums["compared"] if sums["compared"] else None,
    }
    notes = list(_quality_notes(study, pairs, score))
    if mode == "harness":
        first = (pairs["turn"] < pairs["turn_baseline"]).drop_nulls()
        row["alternated"] = first.n_unique() == 2 and len(first) == pairs.height
        row["concurrent"] = _most(pairs["concurrency"]) > 1
        row["new_tool_calls"] = pairs["new_tool_calls"].sum()
        notes += [*_stops(pairs), *_harness_notes(pairs, row), *(_unverified(study) if name == POLICY_ARM else ())]
    elif mode == "replay":
        model = study.settings.tested.get(row["model"] or "")
        row["concurrent"] = model and bool(model.url) and model.concurrency != 1
        notes.append(
            "This is a replay: later steps stay as logged, so it cannot show what a changed choice does to the task. "
            "Its time is worked out from the logged calls that remain and the smaller model's own"
            + (", which were made concurrently." if row["concurrent"] else ".")
        )
    return row | {"notes": notes}


def _identity(study: Study, name: str, mode: str) -> dict[str, str | None]:
    if mode == "attached":
        return {"kind": "attached", "model": None, "label": "Scores from a file"}
    if name == POLICY_ARM:
        return {"kind": "policy", "model": None, "label": "The policy, on tasks that were not used to choose it"}
    if mode == "replay" and name == RECOMMENDED_ARM:
        return {"kind": "hybrid", "model": None, "label": "The recommended swaps, at their thresholds"}
    if mode == "replay":
        model = name.removesuffix(" (replay)")
        return {"kind": "menu", "model": model, "label": f"{model} answers every case that it can, with no threshold"}
    arm = arm_settings(study).get(name)
    if arm is None or arm.kind == "baseline":
        return {"kind": BASELINE, "model": None, "label": (arm and arm.label) or "The main model decides, once more"}
    tau = f"{arm.tau:g}" + "".join(f", {tau:g} at {site}" for site, tau in arm.tau_by_site.items())
    label = f"{arm.decider} decides" + (f" at a confidence of {tau} or more" if arm.kind == "hybrid" else "")
    return {"kind": arm.kind, "model": arm.decider, "label": arm.label or label}


def _quality_notes(study: Study, pairs: Pairs, score: Comparison | None) -> Iterator[str]:
    if score is None:
        if pairs["mode"][0] == "harness":
            yield "Quality was not compared. Give the harness a score(), or its tasks an expected output."
        return
    if score.high is not None and score.high < 0 and pairs["mode"][0] == "harness":
        yield from _blame(study, pairs["arm"][0], score)
    if (score.baseline or 0) <= study.settings.margin:
        yield "The baseline itself scores next to nothing, so matching it proves nothing. Check the scoring."
    if score.tasks < (paired := pairs.drop_nulls(["score", "score_baseline"]).height) and pairs["same_as"].count():
        yield f"Some tasks are copies of others, so the {paired:,} that were scored count as {score.tasks:,}."


def _blame(study: Study, arm: str, score: Comparison) -> Iterator[str]:
    """The choice whose changes went with the most lost score."""
    choices = study.tables.read(ARM_CHOICES).filter(pl.col("score_change") < 0, arm=arm)
    for choice in choices.bottom_k(1, by=pl.col("score_change") * pl.col("changed_tasks")).to_dicts():
        own = choice["choice_id"].startswith("harness.")
        remedy = f"add {choice['site']} to harness.keep" if own else f"run jcp approve {choice['choice_id']} --reject"
        yield (
            f"At {choice['site']} it agrees with the main model {choice['agreement']:.0%} of the time and "
            f"{'still ' * (choice['agreement'] >= _HIGH_AGREEMENT)}hurts the task score, which falls from "
            f"{score.baseline:.2f} to {score.value:.2f}: the {choice['changed_tasks']:,} tasks where that answer "
            f"changed lose {-choice['score_change']:.2f} each on average. Agreement is not task quality. "
            f"To leave that choice to the main model, {remedy}."
        )


def _stops(runs: pl.DataFrame) -> Iterator[str]:
    """No error is quoted: it could hold a task's text, and notes also go into redacted reports."""
    for why, words in _STOPS.items():
        if (stopped := runs.filter(stopped=why)).height:
            yield f"{stopped.height:,} of {runs.height:,} tasks {words}, and score 0. The runs table has the errors."


def _harness_notes(pairs: Pairs, row: dict[str, Any]) -> Iterator[str]:
    if outages := pairs.filter(stopped_baseline="model error").height:
        yield f"{outages:,} tasks are left out because the baseline got no reply. The next run retries them."
    if row["kind"] == "hybrid" and row["coverage"] == 0:
        yield "Every choice went to the main model. The run_steps table says why, under escalated."
    if row["new_tool_calls"]:
        yield f"Tool calls that only this arm made, because it chose differently: {row['new_tool_calls']:,}."
    if row["concurrent"]:
        yield f"It ran with a concurrency of {_most(pairs['concurrency'])}, so times include waiting for other tasks."
    if pairs["turn"].null_count():
        yield "It ran at another time than the baseline, so a change in load would show as a difference in time."
    elif not row["alternated"] and pairs.height > 2:
        yield "The baseline always ran first, as tools with side effects require, so caches may favour this arm's time."


def _unverified(study: Study) -> Iterator[str]:
    swaps = set(study.tables.read(RECOMMENDATIONS).filter(verdict="swap")["choice_id"])
    if unused := swaps - set(study.tables.read(ARM_CHOICES).filter(pl.col("routed") > 0, arm=POLICY_ARM)["choice_id"]):
        yield f"These rules routed no decision of the harness, so it says nothing of them: {', '.join(sorted(unused))}."


def _replay_notes(study: Study) -> Iterator[str]:
    replays = study.tables.read(REPLAYS).group_by("outcome", "reason").agg(pl.col("steps").sum())
    resent = replays.filter(outcome="resent")["steps"].sum()
    yield f"{resent:,} model calls were sent again. Tools and scores stay as logged."
    for outcome, reason, steps in replays.filter(pl.col("outcome") != "resent").sort(pl.all()).rows():
        yield f"{outcome.capitalize()}: {steps:,} calls ({reason.rstrip('.')})."
    live = study.tables.read(PERFORMANCE).filter("current", pl.col("cases") > 0, model=BASELINE)
    if live.height:
        rates = live.select("choice_id", 1 - pl.col("agreement"), "cases").rows()
        listed = "; ".join(f"{rate:.1%} of {cases:,} at {choice_id}" for choice_id, rate, cases in rates)
        yield f"The main model differs from its own log in {listed}. No candidate can be expected to differ less."


def _most(values: pl.Series) -> int:
    return max(values.drop_nulls(), default=1)

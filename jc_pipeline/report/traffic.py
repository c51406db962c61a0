"""What was observed in recorded traffic and suites, in plain words."""

from collections.abc import Iterator

import polars as pl

from jc_pipeline.core.figures import counted, duration, percent, usd
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.answers import BASELINE
from jc_pipeline.study.schemas.choices import CHOICES
from jc_pipeline.study.schemas.shadow import ACTIONS
from jc_pipeline.study.schemas.table import Row

_MOST_CHANGES = 60
_CHANGES_IN_WORDS = 3
_RARE_CASES = 2
_MANY_RARE = 5


def changed_actions(study: Study) -> list[Row]:
    """The commonest first, each with a request where it happened."""
    changed = study.tables.scan(ACTIONS).filter("changed").group_by("model", "reference_action", "action", "error")
    changes = changed.agg(pl.col("step_id").min(), requests=pl.len()).sort("requests", "step_id", descending=True)
    return changes.head(_MOST_CHANGES).collect().to_dicts()


def one_off_questions(study: Study) -> set[str]:
    """Suites often word each item's question anew. A verdict on each would bury the pooled figures."""
    rare = study.tables.read(CHOICES, "shadow").filter(pl.col("cases") <= _RARE_CASES)
    return set(rare["choice_id"]) if rare.height > _MANY_RARE else set()


def observations(traffic: list[Row], agreements: list[Row], changes: list[Row]) -> Iterator[str]:
    pooled = {row["model"]: row for row in agreements if row["scope"] == "all"}
    has_upstream = any(row["model"] == BASELINE for row in traffic)
    for row in sorted(traffic, key=lambda row: row["model"] == BASELINE):
        own = [change for change in changes if change["model"] == row["model"]]
        yield " ".join((_service(row), *_quality(pooled.get(row["model"]), has_upstream), *_actions(row, own)))
    if traffic and not has_upstream:
        yield "No main model was asked. Verdicts take the suite's labels as its answers, and savings are nominal."


def _service(row: Row) -> str:
    name = "The main model" if row["model"] == BASELINE else row["model"]
    text = f"{name} answered {percent(row['availability'])} of {counted(row['requests'], 'request')}"
    if lost := [f"{row[kind]:,} {kind}" for kind in ("failed", "dropped") if row[kind]]:
        text += f" ({', '.join(lost)})"
    if row["p50_ms"] is not None:
        text += f", in {duration(row['p50_ms'])} at the median"
    if row["cost_per_1000"] is not None:
        text += f", at {usd(row['cost_per_1000'])} per 1,000"
    return text + "."


def _quality(row: Row | None, has_upstream: bool) -> Iterator[str]:
    if row and has_upstream and row["agreement"] is not None:
        yield f"It agrees with the main model on {percent(row['agreement'])} of {counted(row['cases'], 'case')}."
    if row and row["labelled"]:
        calibration = "" if row["brier"] is None else f" (Brier {row['brier']:.3f}, ECE {row['ece']:.3f})"
        yield f"Its accuracy is {percent(row['accuracy'])} on {counted(row['labelled'], 'label')}{calibration}."


def _actions(row: Row, changes: list[Row]) -> Iterator[str]:
    if row["actions"]:
        listed = "; ".join(f"{_change(change)} ({change['requests']:,})" for change in changes[:_CHANGES_IN_WORDS])
        text = f"The app would have acted differently on {row['changed_actions']:,} of {row['actions']:,}"
        yield f"{text}: {listed}." if listed else f"{text}."
    if row["action_accuracy"] is not None:
        yield f"It led to the expected action in {percent(row['action_accuracy'])} of the suite's cases."


def _change(change: Row) -> str:
    if change["error"]:
        return f"its code threw {change['error'][:60]}"
    return f"{(change['action'] or 'nothing')[:60]} in place of {(change['reference_action'] or 'nothing')[:60]}"

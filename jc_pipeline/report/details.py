"""What the page shows about each choice, within a size that does not grow with the study."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from jc_pipeline.core.questions import state_from_columns
from jc_pipeline.report.charts import reliability_chart, threshold_chart
from jc_pipeline.report.summary import standing
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas import verdicts
from jc_pipeline.study.schemas.answers import BASELINE
from jc_pipeline.study.schemas.choices import CASES, CHOICES
from jc_pipeline.study.schemas.table import Row, Table
from jc_pipeline.verdicts.harm import harm_found

MOST_CHOICES = 20
_MOST_CANDIDATES = 4
_MOST_EXAMPLES = 20
_MOST_OPTIONS = 12
_MOST_COLUMNS = 6  # that fit a phone
_FEWEST_POINTS = 3  # that make a chart
_MOST_CHARACTERS = 700
_LATEST_TURNS = 3
OTHER, NO_ANSWER = "(other)", "(no answer)"


@dataclass
class Confusion:
    """A matrix if it is narrow enough to be seen whole, and else a list."""

    answers: list[str]
    rows: list[tuple[str, list[int]]]  # a reference, and its cases by answer
    mix_ups: list[tuple[str, str, int]]
    rest: int  # cases of the mix-ups that are not listed
    unanswered: int  # cases that are left out of that list, since they would crowd it


def choice_details(
    study: Study, recommendations: Sequence[Row], outdated: Collection[str], redact: bool
) -> list[dict[str, Any]]:
    shown = recommendations[:MOST_CHOICES]
    ids = [row["choice_id"] for row in shown]

    def rows_of(table: Table) -> defaultdict[str, list[Row]]:
        rows = study.tables.scan(table).filter(pl.col("choice_id").is_in(ids)).collect()
        return defaultdict(list, rows.rows_by_key("choice_id", named=True, include_key=True))

    names = ("VERDICTS", "BUDGET_VERDICTS", "PERFORMANCE", "THRESHOLDS", "CONFUSION", "BREAKDOWNS", "CALIBRATION")
    tables = {name.lower(): rows_of(getattr(verdicts, name)) for name in (*names, "ACCURACY")}
    left_out = {(row["choice_id"], row["model"]): row["left_out"] for row in shown}
    for model in {row["model"] for rows in tables["verdicts"].values() for row in rows}:
        own_verdicts = [row for rows in tables["verdicts"].values() for row in rows if row["model"] == model]
        harmful = harm_found(study, own_verdicts).sites
        for row in own_verdicts:
            row["standing"] = standing(row | {"left_out": left_out.get((row["choice_id"], model))}, harmful, outdated)
    choices, examples = rows_of(CHOICES), _examples(study, ids)
    details = []
    for recommendation in shown:
        choice_id = recommendation["choice_id"]
        if not choices[choice_id]:
            continue
        choice, own = choices[choice_id][0], {name: rows[choice_id] for name, rows in tables.items()}
        candidates = sorted(own["verdicts"], key=lambda row: row["model"] != recommendation["model"])
        judged = [verdict for verdict in candidates if verdict["cases"]][:_MOST_CANDIDATES]
        details.append(
            {
                "choice": choice,
                "recommendation": recommendation,
                "versions": _versions(own),
                "candidates": [_candidate(choice, verdict, own, redact) for verdict in judged],
                "examples": [] if redact else examples[choice_id],
            }
        )
    return details


def _versions(own: dict[str, list[Row]]) -> list[Row]:
    """Every candidate and checkpoint. Only current ones have a verdict."""
    verdict_of = {row["model"]: row for row in own["verdicts"]}
    rows = [row for row in own["performance"] if row["cases"]]
    rows.sort(key=lambda row: (row["model"] == BASELINE, row["model"], -(row["number"] or 0)))
    return [{**row, "verdict": verdict_of.get(row["model"]) if row["current"] else None} for row in rows]


def _candidate(choice: Row, verdict: Row, own: dict[str, list[Row]], redact: bool) -> dict[str, Any]:
    rows = {name: [row for row in table if row["model"] == verdict["model"]] for name, table in own.items()}
    curve = sorted((row for row in rows["thresholds"] if row["routed"]), key=lambda row: -row["threshold"])
    curve = curve if len(curve) >= _FEWEST_POINTS else []
    budgets = sorted(rows["budget_verdicts"], key=lambda row: row["budget"])
    worth_comparing = verdict["standing"] == verdict["verdict"] and any(row["verdict"] == "swap" for row in budgets)
    bins = sorted(rows["calibration"], key=lambda row: row["bin"])
    chosen = [number for number, row in enumerate(curve) if row["threshold"] == verdict["threshold"]]
    return {
        "verdict": verdict,
        "standing": verdict["standing"],
        "performance": next((row for row in rows["performance"] if row["current"]), None),
        "budgets": budgets if worth_comparing else [],
        "curve": curve,
        "start": chosen[0] if chosen else len(curve) - 1,
        "curve_chart": threshold_chart(curve, verdict["budget"], verdict["on_actions"]) if curve else None,
        "reliability_chart": reliability_chart(bins, verdict["on_actions"]) if len(bins) >= _FEWEST_POINTS else None,
        "confusion": _confusion(rows["confusion"], choice["options"]),
        "breakdowns": _breakdowns(rows["breakdowns"], choice["options"], redact),
        "accuracy": rows["accuracy"],
    }


def _confusion(cells: list[Row], options: list[str]) -> Confusion:
    """Replies that are no option are trace text, so they are pooled."""
    counts: Counter[tuple[str, str]] = Counter()
    known = set(options)
    for cell in cells:
        reference, answer = (name if name in known else OTHER for name in (cell["reference"], cell["answer"]))
        counts[reference, NO_ANSWER if cell["answer"] is None else answer] += cell["cases"]
    said, given = {reference for reference, _ in counts}, {answer for _, answer in counts}
    answers = [name for name in (*options, OTHER, NO_ANSWER) if name in said or name in given]
    if len(answers) <= _MOST_COLUMNS:
        rows = [(name, [counts[name, answer] for answer in answers]) for name in answers if name in said]
        return Confusion(answers, rows, [], 0, 0)
    mix_ups = [(*pair, cases) for pair, cases in counts.items() if pair[1] not in (pair[0], NO_ANSWER)]
    mix_ups.sort(key=lambda mix_up: (-mix_up[2], mix_up))
    rest = sum(cases for _, _, cases in mix_ups[_MOST_OPTIONS:])
    return Confusion([], [], mix_ups[:_MOST_OPTIONS], rest, sum(counts[name, NO_ANSWER] for name in said))


def _breakdowns(rows: list[Row], options: list[str], redact: bool) -> list[Row]:
    """The worst few of each kind. Slices, and replies that are no option, are trace text."""
    shown = []
    for kind in ("reference", "slice", "period"):
        own = [
            row for row in rows if row["kind"] == kind and (not redact or kind == "period" or row["value"] in options)
        ]
        own.sort(key=lambda row: row["value"] if kind == "period" else (-(row["low"] or 0), -row["disagreement"]))
        shown += own[:_MOST_OPTIONS]
    return shown


def _examples(study: Study, choice_ids: list[str]) -> defaultdict[str, list[Row]]:
    """The most confident disagreements, which are the ones that a threshold lets through."""
    worst = (
        study.tables.scan(verdicts.ROUTES)
        .filter(pl.col("disagreed"), pl.col("answer").is_not_null(), pl.col("choice_id").is_in(choice_ids))
        .sort("routed", "confidence", "case_id", descending=True, nulls_last=True)
        .group_by("choice_id", maintain_order=True)
        .head(_MOST_EXAMPLES)
        .collect()
    )
    cases = study.tables.scan(CASES).filter(pl.col("case_id").is_in(worst["case_id"].implode()))
    states = cases.select("case_id", "task_id", "state", "structured", "reference", "truth").collect(engine="streaming")
    examples = defaultdict(list)
    for row in worst.join(states, on="case_id", maintain_order="left").iter_rows(named=True):
        examples[row["choice_id"]].append({**row, "state": _readable(row["state"], row["structured"])})
    return examples


def _readable(text: str | None, structured: bool | None) -> str:
    state = state_from_columns(text, structured)
    if state and isinstance(state, list) and all(isinstance(turn, dict) and "role" in turn for turn in state):
        turns = [f"{turn['role']}: {clipped(str(turn.get('content') or turn), 300)}" for turn in state[-_LATEST_TURNS:]]
        return "\n".join(["…", *turns] if len(state) > _LATEST_TURNS else turns)
    return clipped(text or "(not logged)")


def clipped(text: str, most: int = _MOST_CHARACTERS) -> str:
    return text if len(text) <= most else f"{text[: most // 2]} … {text[-most // 2 :]}"

"""A few tasks, step by step: as they ran, and with the smaller model. Tasks where something changed come first."""

from dataclasses import dataclass
from itertools import zip_longest

import polars as pl

from jc_pipeline.report.details import clipped
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.answers import ANSWERS, BASELINE
from jc_pipeline.study.schemas.choices import CASES
from jc_pipeline.study.schemas.runs import RUN_STEPS
from jc_pipeline.study.schemas.table import Row
from jc_pipeline.study.schemas.traces import STEPS
from jc_pipeline.study.schemas.verdicts import ROUTES

_TASKS = 6
_MOST_STEPS = 40


@dataclass
class WalkStep:
    name: str
    by: str
    result: str | None = None
    remark: str = ""
    duration_ms: float | None = None
    routed: bool = False
    changed: bool = False


@dataclass
class Walk:
    task_id: str
    arm: str
    steps: list[tuple[WalkStep | None, WalkStep | None]]


def walks(study: Study) -> list[Walk]:
    return _harness_walks(study) or _replay_walks(study)


def _harness_walks(study: Study) -> list[Walk]:
    steps = study.tables.scan(RUN_STEPS).filter(mode="harness")
    runs = steps.filter(pl.col("arm") != BASELINE).group_by("task_id", "arm").agg(pl.col("changed").any()).collect()
    runs = runs.sort("task_id", "arm").with_columns(rank=pl.int_range(pl.len()).over("arm", "changed"))
    picked = runs.sort(pl.col("rank"), ~pl.col("changed"), "arm").head(_TASKS)
    rows = steps.filter(pl.col("task_id").is_in(picked["task_id"].implode())).sort("position").collect()

    def side(task_id: str, arm: str) -> list[WalkStep]:
        return list(map(_harness_step, rows.filter(task_id=task_id, arm=arm).head(_MOST_STEPS).iter_rows(named=True)))

    return [
        Walk(task_id, arm, list(zip_longest(side(task_id, BASELINE), side(task_id, arm))))
        for task_id, arm in picked.select("task_id", "arm").iter_rows()
    ]


def _harness_step(row: Row) -> WalkStep:
    routed = row["kind"] == "decision" and row["source"] != "main"
    by = f"{row['source']} tool" if row["kind"] == "tool" else row["source"] if routed else "main model"
    remark = f"confidence {row['confidence']:.2f}" if row["confidence"] is not None else ""
    result = clipped(row["error"] or row["output"] or "", 160)
    return WalkStep(
        row["name"], by, result, row["escalated"] or remark, row["duration_ms"], routed, bool(row["changed"])
    )


def _replay_walks(study: Study) -> list[Walk]:
    cases = study.tables.scan(CASES).select("case_id", "trace_id", "step_id", "reference")
    routes = study.tables.scan(ROUTES).join(cases, on="case_id").collect()
    interest = routes.group_by("trace_id").agg(
        changed=(pl.col("routed") & pl.col("disagreed")).any(), routed=pl.col("routed").sum(), cases=pl.len()
    )
    logged = study.tables.scan(STEPS).filter(pl.col("kind") != "other")
    interest = interest.lazy().join(logged, on="trace_id", how="semi").collect()
    interest = interest.sort("routed", "cases", "trace_id", descending=True)
    picked = pl.concat([interest.filter("changed").head(_TASKS // 2), interest.filter(~pl.col("changed"))]).head(_TASKS)
    wanted = pl.col("trace_id").is_in(picked["trace_id"].implode())
    steps, routes = logged.filter(wanted).sort("position").collect(), routes.filter(wanted)
    timings = study.tables.scan(ANSWERS).join(routes.lazy(), on=["case_id", "model"], how="semi")
    latency = timings.group_by("case_id").agg(pl.col("latency_ms").last()).collect()
    decided = routes.join(latency, on="case_id", how="left").rows_by_key("step_id", named=True)
    return [
        Walk(
            trace["task_id"][0],
            "the recommendation",
            [
                _replayed(step, decided.get(step["step_id"], []))
                for step in trace.head(_MOST_STEPS).iter_rows(named=True)
            ],
        )
        for trace in (steps.filter(trace_id=trace_id) for trace_id in picked["trace_id"])
    ]


def _replayed(step: Row, cases: list[Row]) -> tuple[WalkStep, WalkStep]:
    name, by = (step["name"], "tool") if step["kind"] == "tool" else (step["site"], "main model")
    references = clipped(", ".join(str(case["reference"]) for case in cases), 160) or None
    original = WalkStep(name, by, references, duration_ms=step["duration_ms"])
    if not cases:
        return original, WalkStep(name, by, remark="as logged", duration_ms=step["duration_ms"])
    model, confidences = cases[0]["model"], [case["confidence"] for case in cases]
    sure = "" if None in confidences else f"confidence {min(confidences):.2f}"
    if not any(case["routed"] for case in cases):
        said = ", ".join(case["answer"] or "nothing" for case in cases)
        remark = ", ".join(filter(None, (f"not routed: {model} said {said}", sure)))
        return original, WalkStep(name, by, references, remark, step["duration_ms"])
    answers = ", ".join(str(case["answer"] if case["routed"] else case["reference"]) for case in cases)
    changed = any(case["routed"] and case["disagreed"] for case in cases)
    if not any(case["calls_saved"] for case in cases):
        return original, WalkStep(name, model, answers, "the main model still writes the rest", None, True, changed)
    return original, WalkStep(name, model, answers, sure, cases[0]["latency_ms"], True, changed)

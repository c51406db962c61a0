"""A few tasks, step by step: as they ran, and with the smaller model. Those that were harmed or changed come first."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher

import polars as pl

from jc_pipeline.report.details import clipped
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.answers import ANSWERS, BASELINE
from jc_pipeline.study.schemas.choices import CASES
from jc_pipeline.study.schemas.runs import RUN_STEPS, RUNS
from jc_pipeline.study.schemas.table import Row
from jc_pipeline.study.schemas.traces import STEPS
from jc_pipeline.study.schemas.verdicts import ROUTES

_TASKS = 6
_MOST_STEPS = 40
_LONG_RUN = 1000  # steps, past which matching every repeat of one would be slow


@dataclass
class WalkStep:
    name: str
    by: str
    result: str | None = None
    remark: str = ""
    duration_ms: float | None = None
    routed: bool = False
    changed: bool = False


Pair = tuple[WalkStep | None, WalkStep | None]


@dataclass
class Walk:
    task_id: str
    arm: str
    steps: list[Pair]
    start: int  # of the steps shown, among all
    length: int
    whole: list[str]  # the arguments of a command that shows all
    scores: tuple[float, float] | None = None  # the baseline's and the arm's
    stopped: str | None = None

    @property
    def harmed(self) -> bool:
        return bool(self.scores and self.scores[1] < self.scores[0])


def walks(study: Study) -> list[Walk]:
    return _harness_walks(study) or _replay_walks(study)


def _walk(task_id: str, arm: str, pairs: Sequence[Pair], whole: list[str]) -> Walk:
    """Of a long task, the part where it first changes is shown."""
    first = next((place for place, (old, new) in enumerate(pairs) if not (old and new) or new.changed), 0)
    start = 0 if first < _MOST_STEPS else min(first - _MOST_STEPS // 4, len(pairs) - _MOST_STEPS)
    return Walk(task_id, arm, list(pairs[start : start + _MOST_STEPS]), start, len(pairs), whole)


def _harness_walks(study: Study) -> list[Walk]:
    steps, runs = (study.tables.scan(table).filter(mode="harness") for table in (RUN_STEPS, RUNS))
    changes = steps.filter(pl.col("arm") != BASELINE).group_by("task_id", "arm").agg(pl.col("changed").any())
    picked = (
        changes.join(runs.select("task_id", "arm", "score", "stopped"), on=["task_id", "arm"])
        .join(runs.filter(arm=BASELINE).select("task_id", before="score"), on="task_id")
        .with_columns(harmed=(pl.col("score") < pl.col("before")).fill_null(False))
        .sort("task_id", "arm")
        .with_columns(rank=pl.int_range(pl.len()).over("arm", "harmed", "changed"))
        .sort(pl.col("rank") // (1 + pl.col("harmed")), ~pl.col("harmed"), ~pl.col("changed"), "arm", "task_id")
        .head(_TASKS)
        .sort(~pl.col("harmed"), maintain_order=True)
        .collect()
    )
    rows = steps.filter(pl.col("task_id").is_in(picked["task_id"].implode())).sort("position").collect()

    def walk(run: Row) -> Walk:
        task_id, arm = run["task_id"], run["arm"]
        pairs = _aligned(*(rows.filter(task_id=task_id, arm=side).to_dicts() for side in (BASELINE, arm)))
        quoted = task_id.replace("'", "''")
        query = f"SELECT arm, name, output FROM run_steps WHERE task_id = '{quoted}' ORDER BY arm, position"
        scores = None if None in (run["before"], run["score"]) else (run["before"], run["score"])
        return replace(_walk(task_id, arm, pairs, ["sql", query, "--json"]), scores=scores, stopped=run["stopped"])

    return list(map(walk, picked.to_dicts()))


def _aligned(old: list[Row], new: list[Row]) -> list[Pair]:
    """Steps with the same input are paired first, so that one skipped round of a loop does not shift the others."""

    def paired(old: list[Row], new: list[Row], keys: Sequence[tuple[str, ...]]) -> Iterator[Pair]:
        if not keys:
            yield from ((_harness_step(row), None) for row in old)
            yield from ((None, _harness_step(row)) for row in new)
            return
        one, other = ([tuple(row[column] for column in keys[0]) for row in side] for side in (old, new))
        matcher = SequenceMatcher(None, one, other, autojunk=len(other) > _LONG_RUN)
        for kind, start, end, new_start, new_end in matcher.get_opcodes():
            before, after = old[start:end], new[new_start:new_end]
            if kind == "equal":
                yield from zip(map(_harness_step, before), map(_harness_step, after), strict=True)
            else:
                yield from paired(before, after, keys[1:])

    return list(paired(old, new, [("kind", "name", "key", "input"), ("kind", "name", "key")]))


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
    if not routes["routed"].any():
        return []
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
        _walk(
            trace["task_id"][0],
            "the recommendation",
            [_replayed(step, decided.get(step["step_id"], [])) for step in trace.iter_rows(named=True)],
            ["show", "--", trace["trace_id"][0]],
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
        said = ", ".join(case["answer"] for case in cases if case["answer"])
        remark = f"not routed: {model} " + (f"said {said}{sure and f', {sure}'}" if said else "gave no answer")
        return original, WalkStep(name, by, references, remark, step["duration_ms"])
    answers = ", ".join(str(case["answer"] if case["routed"] else case["reference"]) for case in cases)
    changed = any(case["routed"] and case["disagreed"] for case in cases)
    if not any(case["calls_saved"] for case in cases):
        return original, WalkStep(name, model, answers, "the main model is still called", None, True, changed)
    return original, WalkStep(name, model, answers, sure, cases[0]["latency_ms"], True, changed)

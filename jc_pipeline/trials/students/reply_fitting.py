"""Fitting the student that writes a site's whole reply."""

from collections.abc import Sequence

import polars as pl

from jc_pipeline.core.agreement import TEXT, calls_in
from jc_pipeline.core.choice import Choice
from jc_pipeline.core.digest import digest
from jc_pipeline.core.errors import InputError
from jc_pipeline.router.whole_reply import as_used, holds_prose
from jc_pipeline.stats.looks import GROWTH
from jc_pipeline.stats.promise import Promise
from jc_pipeline.student.fitted import saved_version
from jc_pipeline.student.replies.examples import Example, look_ups_ahead
from jc_pipeline.study.current_cases import IN_USE
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.student import PILOTS
from jc_pipeline.study.schemas.table import Row
from jc_pipeline.study.store import conform
from jc_pipeline.trials.resending import exchanges
from jc_pipeline.trials.students.fitting_side import FittingSide, Lesson

FEATURES = "replies"
_MOST_COPIES = 3


def fit_reply_student(
    study: Study, name: str, choice_id: str, site: Sequence[Choice], side: FittingSide, earlier: Row | None
) -> tuple[Row, pl.DataFrame | None]:
    """Its row of STUDENTS and, unless the earlier student still serves or none could be fitted, its pilot."""
    choice = next(each for each in site if each.id == choice_id)
    budget = max(study.settings.budget, Promise().budget)
    marks = [(each.field, each.rest_unused, each.prose) for each in site if each.rest_unused or each.prose]
    settings = digest(FEATURES, sorted(choice.look_ups), sorted(choice.writes_allowed), marks, budget)
    cases = (
        side.cases.filter(IN_USE, pl.col("state").is_not_null())
        .select("case_id", "task_id", "step_id", "user_id", "reference")
        .collect(engine="streaming")
        .join(side.tasks.select("task_id", "merged_id", "draw", "cases"), on="task_id")
        .sort("draw", "task_id", "case_id")
    )
    if earlier and earlier["path"] and _still_serves(study, earlier, settings, cases, side.size):
        return earlier, None

    from jc_pipeline.student.replies.fitting import MOST_CALLS, fit, with_floors  # loads scipy

    tasks = cases.unique("task_id", keep="first", maintain_order=True)
    tasks = tasks.filter(pl.int_range(pl.len()).over("merged_id") < _MOST_COPIES)
    tasks = tasks.filter(pl.col("cases").cum_sum() - pl.col("cases") < MOST_CALLS)
    cases = cases.filter(pl.col("task_id").is_in(tasks["task_id"].implode()))
    examples = _examples(study, choice, site, cases)
    calls = (call for example in examples for call in calls_in(example.reply))
    barred = {TEXT, *(call.name for call in calls if holds_prose(site, call))}
    key = {"choice_id": choice_id, "model": name}
    try:
        student, pilot = with_floors(fit(examples, choice.look_ups, choice.writes_allowed, barred), budget)
    except InputError as reason:
        return key | {"reason": f"No student was fitted: {reason}."}, None

    key["model_version"] = student.version
    folder = study.students / digest(choice_id, name, student.version)[:16]
    student.save(folder)
    learnt = cases["merged_id"].n_unique()
    ids = cases["case_id"].to_list(), tasks["task_id"].sort().to_list()
    Lesson(settings, _content_of(cases), *ids, side.size, sated=learnt < 0.9 * side.size).write(folder)
    rows = pl.DataFrame({"task_id": pilot.tasks, "disagreed": pilot.disagreed}).with_columns(
        confidence=pl.Series(pilot.confidence, nan_to_null=True), **{name: pl.lit(text) for name, text in key.items()}
    )
    path = folder.relative_to(study.root).as_posix()
    return key | {"path": path, "features": FEATURES, "tasks": learnt, "cases": len(rows)}, conform(PILOTS, rows)


def _examples(study: Study, choice: Choice, site: Sequence[Choice], cases: pl.DataFrame) -> list[Example]:
    whose = {step_id: rest for step_id, *rest in cases.select("step_id", "merged_id", "user_id").iter_rows()}
    examples = []
    for step_id, (request, replies) in exchanges(study, whose.keys(), for_student=True).items():
        also = look_ups_ahead((as_used(site, reply) for reply in replies), choice.look_ups)
        task, customer = whose[step_id]
        examples.append(Example(task, request, as_used(site, replies[0]), also, customer))
    return examples


def _still_serves(study: Study, student: Row, settings: str, cases: pl.DataFrame, tasks: int) -> bool:
    folder = study.root / student["path"]
    lesson = Lesson.read(folder)
    if not lesson or lesson.settings != settings or saved_version(folder) != student["model_version"]:
        return False
    taught = cases.filter(pl.col("case_id").is_in(lesson.case_ids))
    return tasks < lesson.available * (2 if lesson.sated else GROWTH) and _content_of(taught) == lesson.content


def _content_of(cases: pl.DataFrame) -> str:
    return digest(cases.select("case_id", "user_id", "reference").sort("case_id").rows())

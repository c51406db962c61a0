"""Fitting a student for each choice that may have one, and only when the last one no longer serves."""

import shutil
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
import polars as pl

from jc_pipeline.choices.review.reviewed import whole_call_sites
from jc_pipeline.core.atomic import replacing
from jc_pipeline.core.choice import Choice
from jc_pipeline.core.digest import digest
from jc_pipeline.core.errors import InputError
from jc_pipeline.core.progress import note, progress
from jc_pipeline.core.questions import Question, state_from_columns
from jc_pipeline.models.failures import ModelUnavailable
from jc_pipeline.models.settings import ModelSettings
from jc_pipeline.student.encoder import Encoder, install_encoder
from jc_pipeline.student.model import Card, stored_version
from jc_pipeline.study.current_cases import by_choice, current_cases
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.choices import CASES, CHOICES
from jc_pipeline.study.schemas.student import FITTED_GATES, PILOTS, STUDENTS
from jc_pipeline.study.store import conform, frame_of
from jc_pipeline.study.task_copies import merged_tasks
from jc_pipeline.trials.approval import cleared_choices
from jc_pipeline.trials.students.fitting_side import LEFT_OUT_FILE, FittingSide, Lesson, content_of
from jc_pipeline.trials.students.gate_store import AS_ENTRANT, keep_gates
from jc_pipeline.trials.students.reply_fitting import fit_reply_student
from jc_pipeline.trials.students.splits import MIN_TASKS, assign_sides, learnable

if TYPE_CHECKING:
    from jc_pipeline.student.training import Training

ENCODER_OFF, ENCODER_UNAVAILABLE = "encoder-off", "encoder-unavailable"
FOR_GATES = "(for gates)"  # in place of a candidate's name
_STUDENT = ["choice_id", "model", "model_version"]


@dataclass
class FitSummary:
    fitted: int = 0
    unchanged: int = 0
    skipped: int = 0  # the students table gives each reason


def fit_students(study: Study) -> FitSummary:
    """Bring splits, students and pilots up to date. The caller holds the study's lock."""
    candidates = {name: model for name, model in study.settings.tested.items() if model.fitted}
    for name, model in candidates.items():
        if model.path:
            raise InputError(f"{study.settings_file}: {name} is fitted by the study itself. Remove its `path`.")
    choices = cleared_choices(study).sort("choice_id") if candidates else frame_of(CHOICES)
    tasks = tasks_of(study, choices.filter(pl.col("may_fit").fill_null(True)))
    counts = dict(tasks.group_by("choice_id").agg(pl.col("merged_id").n_unique()).rows())
    enough = [choice_id for choice_id, count in counts.items() if count >= MIN_TASKS]
    sides = learnable(assign_sides(study, tasks.filter(pl.col("choice_id").is_in(enough))))

    whole = whole_call_sites(study, "student")
    beside = {choice.id: lead for lead, site in whole.items() for choice in site if choice.id != lead}
    fitter = _Fitter(study, len(enough) * len(candidates))
    with progress("Fitting students", len(choices) * len(candidates)) as advance:
        each = by_choice(study.tables.scan(CASES), choices["choice_id"].to_list())
        for choice, (_, cases) in zip(choices.iter_rows(named=True), each, strict=True):
            for name, model in candidates.items():
                if choice["may_fit"] is False:
                    fitter.skip(choice["choice_id"], name, "the terms of the model that made it bar training on it")
                elif lead := beside.get(choice["choice_id"]):
                    fitter.skip(choice["choice_id"], name, f"it is written with the rest of the reply, under {lead}")
                elif (count := counts.get(choice["choice_id"], 0)) < MIN_TASKS:
                    fitter.skip(choice["choice_id"], name, f"it needs {MIN_TASKS} different tasks and has {count}")
                else:
                    ours = pl.col("choice_id") == choice["choice_id"]
                    side = FittingSide.of(study, choice["choice_id"], cases, sides.filter(ours))
                    question = msgspec.json.decode(choice["definition"], type=Question)
                    if site := whole.get(choice["choice_id"]):
                        fitter.fit_replies(choice["choice_id"], name, site, side)
                    else:
                        fitter.fit(choice["choice_id"], name, model.encoder, question, side)
                advance(1)
    for_gates = study.tables.read(STUDENTS).filter(model=FOR_GATES)
    _keep_only(study, pl.concat([frame_of(STUDENTS, fitter.students), for_gates]), fitter.pilots)
    return fitter.summary


def students_for_gates(study: Study, choices: pl.DataFrame, sides: pl.DataFrame) -> dict[str, str]:
    """The path of a student for each of these choices that can have one. A candidate's serves, where there is one."""
    students = study.tables.read(STUDENTS)
    paths = {
        choice_id: path
        for choice_id, path in students.filter(pl.col("model") != FOR_GATES).select("choice_id", "path").rows()
        if path and (study.root / path / LEFT_OUT_FILE).exists()
    }
    named = next((model for model in study.settings.tested.values() if model.fitted), ModelSettings(api="student"))
    # A gate keeps the student that it has, since another would be one more try.
    had = pl.col("choice_id").is_in(students.filter(model=FOR_GATES)["choice_id"].implode())
    lacking = choices.filter(had | ~pl.col("choice_id").is_in(list(paths)))
    fitter = _Fitter(study, len(choices))
    with progress("Fitting students for gates", len(lacking)) as advance:
        each = by_choice(study.tables.scan(CASES), lacking["choice_id"].to_list())
        for (choice_id, cases), definition in zip(each, lacking["definition"], strict=True):
            side = FittingSide.of(study, choice_id, cases, sides.filter(choice_id=choice_id))
            fitter.fit(choice_id, FOR_GATES, named.encoder, msgspec.json.decode(definition, type=Question), side)
            advance(1)
    if fitter.students or FOR_GATES in students["model"]:
        _keep_only(study, pl.concat([students.remove(model=FOR_GATES), frame_of(STUDENTS, fitter.students)]), [])
    return paths | {row["choice_id"]: row["path"] for row in fitter.students if row.get("path")}


def fitted_settings(study: Study, name: str, choice_id: str) -> ModelSettings | None:
    """How to reach the candidate's student for a choice, if it has one."""
    return fitted_students(study, name).get(choice_id)


def fitted_students(study: Study, name: str) -> dict[str, ModelSettings]:
    paths = study.tables.scan(STUDENTS).filter(model=name).select("choice_id", "path").drop_nulls().collect()
    model = study.settings.tested.get(name)
    return {choice_id: model.model_copy(update={"path": path}) for choice_id, path in paths.rows()} if model else {}


def forget_students(study: Study, task_ids: Collection[str]) -> int:
    """Delete every student that learnt from one of the tasks, and return how many there were."""
    students, forgotten = study.tables.read(STUDENTS), set(task_ids)
    lessons = {path: Lesson.read(study.root / path) for path in students["path"].drop_nulls()}
    tainted = [path for path, lesson in lessons.items() if not lesson or not forgotten.isdisjoint(lesson.task_ids)]
    _keep_only(study, students.filter(pl.col("path").is_in(tainted).fill_null(False).not_()), [])
    return len(tainted)


def tasks_of(study: Study, choices: pl.DataFrame) -> pl.DataFrame:
    cases = current_cases(study).filter(pl.col("choice_id").is_in(choices["choice_id"].implode()))
    counts = cases.group_by("choice_id", "task_id").len("cases").collect(engine="streaming")
    tasks = merged_tasks(cases).join(counts, on=["choice_id", "task_id"])
    return tasks.join(choices.select("choice_id", "site"), on="choice_id")


def _keep_only(study: Study, students: pl.DataFrame, new_pilots: list[pl.DataFrame]) -> None:
    gates = study.tables.read(FITTED_GATES)
    keep_gates(study, gates.join(students, left_on="student_path", right_on="path", how="semi"))
    fitted = pl.concat([students.select(_STUDENT), study.tables.read(FITTED_GATES).select(AS_ENTRANT)])
    old_pilots = study.tables.read(PILOTS).join(fitted, on=_STUDENT, how="semi")
    for pilot in new_pilots:
        old_pilots = old_pilots.join(pilot, on=_STUDENT, how="anti")
    study.tables.write(PILOTS, pl.concat([old_pilots, *new_pilots]).sort(_STUDENT, maintain_order=True))
    study.tables.write(STUDENTS, students)
    folders = [study.root / path for path in students["path"].drop_nulls()]
    used = {folder.name for folder in folders} | {card.encoder for folder in folders if (card := Card.read(folder))}
    for folder in study.students.glob("*/"):
        if folder.name not in used:
            shutil.rmtree(folder)


@dataclass
class _Fitter:
    study: Study
    size: int  # students in all
    summary: FitSummary = field(default_factory=FitSummary)
    students: list[dict[str, Any]] = field(default_factory=list)
    pilots: list[pl.DataFrame] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._earlier = {(row["choice_id"], row["model"]): row for row in self.study.tables.read(STUDENTS).to_dicts()}
        self._encoders: dict[str, Encoder | None] = {}

    def skip(self, choice_id: str, name: str, reason: str) -> None:
        self.summary.skipped += 1
        self.students.append({"choice_id": choice_id, "model": name, "reason": f"No student was fitted: {reason}."})

    def fit(self, choice_id: str, name: str, encoder: str, question: Question, side: FittingSide) -> None:
        settings = digest(sorted(question.options), question.descriptions, encoder, *filter(None, [side.earlier_cases]))
        earlier = self._earlier.get((choice_id, name))
        if earlier and earlier["path"] and self._still_serves(earlier, settings, encoder, side):
            self.summary.unchanged += 1
            self.students.append(earlier)
            return

        from jc_pipeline.student.training import Unfittable  # loads scipy

        try:
            training, rows = self._trained(question, encoder, side.sample(self.size))
        except Unfittable as reason:
            self.skip(choice_id, name, str(reason))
            return

        student = training.student
        folder = self.study.students / digest(choice_id, name, student.version)[:16]
        tasks = rows["merged_id"].n_unique()
        case_ids, task_ids = rows["case_id"].to_list(), rows["task_id"].unique().sort().to_list()
        student.save(folder)
        with replacing(folder / LEFT_OUT_FILE) as draft, draft.open("wb") as file:
            np.savez(file, probabilities=training.probabilities.astype(np.float32), confidence=training.confidence)
        Lesson(settings, content_of(rows), case_ids, task_ids, side.size, sated=tasks < 0.9 * side.size).write(folder)
        key = {"choice_id": choice_id, "model": name, "model_version": student.version}
        path = folder.relative_to(self.study.root).as_posix()
        self.students.append(
            key | {"path": path, "features": student.card.features, "tasks": tasks, "cases": len(rows)}
        )
        pilot = rows.select(
            pl.col("task_id").first().over("merged_id"),
            confidence=pl.Series(training.confidence, nan_to_null=True),
            disagreed=pl.Series(training.disagreed),
            **{column: pl.lit(value) for column, value in key.items()},
        ).filter(rows["current"])
        self.pilots.append(conform(PILOTS, pilot))
        self.summary.fitted += 1

    def fit_replies(self, choice_id: str, name: str, site: list[Choice], side: FittingSide) -> None:
        earlier = self._earlier.get((choice_id, name))
        student, pilot = fit_reply_student(self.study, name, choice_id, site, side, earlier)
        self.students.append(student)
        self.pilots += [] if pilot is None else [pilot]
        self.summary.fitted += pilot is not None
        self.summary.unchanged += student is earlier
        self.summary.skipped += not student.get("path")

    def _trained(self, question: Question, encoder: str, rows: pl.DataFrame) -> tuple["Training", pl.DataFrame]:
        """Also returns the rows that it used. Earlier versions teach only if that does today's cases no harm."""
        from jc_pipeline.student.training import Example, Unfittable, train

        cases = rows.select("merged_id", "state", "structured", "reference", "options").iter_rows()
        examples = [
            Example(task, state_from_columns(state, structured), *said) for task, state, structured, *said in cases
        ]
        lacking = ENCODER_OFF if encoder.lower() == "none" else ENCODER_UNAVAILABLE
        training = train(question, examples, lambda: self._encoder(encoder), lacking)
        if (current := int(rows["current"].sum())) < len(training.disagreed):
            with suppress(Unfittable):
                alone = train(question, examples[:current], lambda: self._encoder(encoder), lacking)
                training = min(training, alone, key=lambda each: each.loss(current))
        return training, rows.head(len(training.disagreed))

    def _still_serves(self, student: dict[str, Any], settings: str, encoder: str, side: FittingSide) -> bool:
        folder = self.study.root / student["path"]
        lesson = Lesson.read(folder)
        if not lesson or lesson.settings != settings or stored_version(folder) != student["model_version"]:
            return False
        if student["features"].endswith(ENCODER_UNAVAILABLE) and self._encoder(encoder):
            return False
        return side.still_taught_by(lesson)

    def _encoder(self, source: str) -> Encoder | None:
        if source not in self._encoders:
            self._encoders[source] = None
            if source.lower() == "none":
                note("The student uses TF-IDF alone, because its encoder is set to none.")
                return None
            try:
                self._encoders[source] = install_encoder(source, self.study.root, self.study.students)
            except ModelUnavailable as error:
                note(f"The student uses TF-IDF alone, which needs more data, because it has no encoder: {error}")
        return self._encoders[source]

"""Task scores and right answers from a file, kept apart from the traces so that they outlast any import."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from jc_pipeline.core.errors import InputError
from jc_pipeline.core.progress import note
from jc_pipeline.harness.comparing.attached_file import Record, column_key, read_records, score_in, text_of
from jc_pipeline.harness.options import option_of
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.answers import BASELINE
from jc_pipeline.study.schemas.choices import CASES, CHOICES
from jc_pipeline.study.schemas.live import LIVE_TASKS
from jc_pipeline.study.schemas.runs import ATTACHED_SCORES, ATTACHED_TRUTHS, RUNS
from jc_pipeline.study.schemas.traces import STEPS
from jc_pipeline.study.store import frame_of
from jc_pipeline.study.truths import with_attached_truth
from jc_pipeline.trials.logged_runs import write_logged_runs

_TASK_COLUMNS = ("taskid", "task", "traceid", "sessionid", "conversationid", "threadid", "runid", "id")
_CHOICE_COLUMNS = ("choiceid", "choice", "site")

Columns = list[tuple[str | None, str]]  # the arm or choice that a column is about, if the flag says, and its key


@dataclass
class Attached:
    scores: int
    truths: int
    unknown: int  # rows about a task or step that is not in the study


def attach(study: Study, path: Path, task: str | None, scores: Sequence[str], truths: Sequence[str]) -> Attached:
    """All of the file is attached, or none of it. The caller holds the study's lock."""
    records = list(read_records(path))
    if not records:
        raise InputError(f"{path} has no rows.")
    reader = _Reader(
        study, path, list(dict.fromkeys(key for _, record in records for key in record)), task, scores, truths
    )
    score_rows, truth_rows, unknown = [], [], 0
    for number, (line, record) in enumerate(records, 1):
        place, known = reader.place(line, number, record)
        new_scores, new_truths = list(reader.scores(line, record, place)), list(reader.truths(line, record, place))
        unknown += not known and bool(new_scores or new_truths)
        score_rows += new_scores
        truth_rows += new_truths
    if not score_rows and not truth_rows:
        raise InputError(f"{path} holds no score or truth: those columns are empty.")
    # Scores of several arms can be compared with no traces at all.
    paired = not truth_rows and any(row["arm"] != BASELINE for row in score_rows)
    if reader.task_of and not reader.matched and not paired:
        example = next(iter(reader.task_of))
        raise InputError(
            f"No task in {path} is in the study. Its tasks have ids like {example}; --task names the column."
        )
    if unknown and reader.task_of:
        note(f"{unknown:,} rows are about tasks that are not in the study. They are kept for a later import.")

    new = frame_of(ATTACHED_SCORES, score_rows).group_by("task_id", "arm").agg(pl.col("score").mean())
    truth_key = ["choice_id", "task_id", "step_id"]
    right = frame_of(ATTACHED_TRUTHS, truth_rows).unique(truth_key)
    if score_rows:
        study.tables.upsert(ATTACHED_SCORES, new, ["task_id", "arm"])
    if truth_rows:
        study.tables.upsert(ATTACHED_TRUTHS, right, truth_key)
        for part in study.tables.files(CASES):
            study.tables.write(CASES, with_attached_truth(study.tables, study.tables.read(CASES, part.stem)), part.stem)
    write_logged_runs(study)
    _point_out_unpaired(study)
    return Attached(new.height, right.height, unknown)


def _point_out_unpaired(study: Study) -> None:
    """Leaving out the tasks that an arm failed to finish would flatter it."""
    attached = study.tables.read(ATTACHED_SCORES)
    logged = study.tables.read(RUNS, BASELINE).drop_nulls("score")
    baseline = {*logged["task_id"], *attached.filter(arm=BASELINE)["task_id"]}
    for arm, task_ids in attached.filter(pl.col("arm") != BASELINE).group_by("arm").agg("task_id").sort("arm").rows():
        if baseline.isdisjoint(task_ids):
            note(f"{arm} is not compared: none of its tasks has a score for the arm called {BASELINE}.")
        elif missing := len(baseline.difference(task_ids)):
            note(f"{arm} has no score for {missing:,} of the baseline's tasks. If it failed them, give them a 0.")


class _Reader:
    def __init__(
        self, study: Study, path: Path, keys: list[str], task: str | None, scores: Sequence[str], truths: Sequence[str]
    ) -> None:
        self._path, self._keys = path, keys
        self._scores, self._truths = self._columns(scores), self._columns(truths)
        if len({arm or BASELINE for arm, _ in self._scores}) < len(self._scores):
            raise InputError("Give each score column an arm of its own: --score baseline=COLUMN --score small=COLUMN.")
        if not scores and not truths:
            self._scores, self._truths = (self._columns([name] if name in keys else []) for name in ("score", "truth"))
        if not self._scores and not self._truths:
            raise InputError(
                f"{path} has no score or truth column. Name one with --score or --truth: {', '.join(keys)}."
            )
        named = (
            [key for _, key in self._columns(task.split(","))]
            if task
            else [key for key in _TASK_COLUMNS if key in keys][:1]
        )
        self._task_keys = named
        if not named and "stepid" not in keys and len(self._scores) < 2:
            raise InputError(f"{path} has no task_id column. Name yours with --task. It has: {', '.join(keys)}.")

        steps = pl.concat(study.tables.scan(table).select("task_id", "trace_id", "step_id") for table in (STEPS, CASES))
        traces = steps.select("trace_id", "task_id").drop_nulls().unique().sort("task_id").collect()
        self.task_of = dict(traces.rows()) | {task_id: task_id for task_id in traces["task_id"]}
        self.task_of |= {task_id: task_id for task_id in study.tables.read(LIVE_TASKS)["task_id"]}
        self._steps = dict(steps.select("step_id", "task_id").collect().rows()) if "stepid" in keys else {}
        self._choices = study.tables.read(CHOICES).select("choice_id", "site", "options").rows()
        self._said: dict[tuple[str | None, ...], str] = {}
        self._off_menu: set[str] = set()
        self.matched = False

    def _columns(self, flags: Sequence[str]) -> Columns:
        columns: Columns = []
        for flag in flags:
            about, _, column = flag.rpartition("=")
            if column_key(column) not in self._keys:
                raise InputError(f"{self._path} has no column called {column}. It has: {', '.join(self._keys)}.")
            columns.append((about.strip() or None, column_key(column)))
        return columns

    def place(self, line: int | None, number: int, record: Record) -> tuple[dict[str, str | None], bool]:
        """The task and step that a row is about, and whether the study has them."""
        step_id = text_of(record.get("stepid")) or None
        given = "/".join(text_of(record.get(key)) for key in self._task_keys)
        if not given.strip("/") and not step_id:
            if self._task_keys or len(self._scores) < 2:
                raise InputError.at(self._path, line, "the row names no task. Fill it in or remove the row.")
            given = f"{self._path.stem}/{number}"
        task_id = self._steps.get(step_id) if step_id else self.task_of.get(given)
        self.matched |= task_id is not None
        return {"task_id": task_id or self.task_of.get(given) or given or None, "step_id": step_id}, task_id is not None

    def scores(self, line: int | None, record: Record, place: dict[str, str | None]) -> Iterator[dict[str, Any]]:
        for arm, key in self._scores:
            try:
                score = score_in(record.get(key))
            except ValueError:
                cause = f"{text_of(record[key])[:40]!r} is not a score. Give a number from 0 to 1, or true or false."
                raise InputError.at(self._path, line, cause) from None
            if score is not None and place["task_id"]:
                name = arm or text_of(record.get("arm")) or BASELINE
                yield {
                    "task_id": place["task_id"],
                    "arm": BASELINE if name.lower() == BASELINE else name,
                    "score": score,
                }

    def truths(self, line: int | None, record: Record, place: dict[str, str | None]) -> Iterator[dict[str, Any]]:
        for choice, key in self._truths:
            value = record.get(key)
            named = choice or next(filter(None, (text_of(record.get(column)) for column in _CHOICE_COLUMNS)), None)
            for name, given in value.items() if isinstance(value, dict) else [(named, value)]:
                if not text_of(given):
                    continue
                choice_id, options = self._choice(line, name)
                truth = option_of(given, options)
                where = {"task_id": None, "step_id": place["step_id"]} if place["step_id"] else place
                if self._said.setdefault((choice_id, *where.values()), truth) != truth:
                    cause = (
                        "an earlier row gives this task another truth. Add a step_id column to tell its calls apart."
                    )
                    raise InputError.at(self._path, line, cause)
                if truth not in options and choice_id not in self._off_menu:
                    self._off_menu.add(choice_id)
                    note(str(InputError.at(self._path, line, f"{truth[:40]!r} is no option of {choice_id}.")))
                yield {"choice_id": choice_id, **where, "truth": truth}

    def _choice(self, line: int | None, name: str | None) -> tuple[str, list[str]]:
        found = [(key, options) for key, _, options in self._choices if key == name] or [
            (key, options) for key, site, options in self._choices if name in (None, site)
        ]
        if len(found) != 1:
            ids = ", ".join(key for key, *_ in found or self._choices) or "none yet: import the traces first"
            cause = (
                f"no choice is called {name}" if name and not found else "it is not clear which choice the truth is for"
            )
            raise InputError.at(self._path, line, f"{cause}. Use --truth CHOICE=COLUMN. The choices are {ids}.")
        return found[0]

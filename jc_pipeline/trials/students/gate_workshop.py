"""One choice's gates: each learnt from the fitting side's stored answers, and then applied to the test side's."""

from collections.abc import Collection, Iterator
from functools import cached_property
from time import perf_counter
from typing import TYPE_CHECKING

import msgspec
import numpy as np
import polars as pl

from jc_pipeline.core.digest import digest
from jc_pipeline.core.questions import Answer, Question, state_from_columns, total
from jc_pipeline.stats.looks import GATE_SPENDS, share_for_gate, share_of_look
from jc_pipeline.stats.promise import Promise
from jc_pipeline.student.gate import Gate, Said
from jc_pipeline.student.model import UNFAMILIAR, Student
from jc_pipeline.study.current_cases import current_cases
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.student import GATED_ANSWERS, PILOTS
from jc_pipeline.study.schemas.table import Row
from jc_pipeline.study.store import conform, frame_of
from jc_pipeline.study.task_copies import COMMON
from jc_pipeline.trials.students.fitting_side import LEFT_OUT_FILE, Lesson
from jc_pipeline.trials.students.gate_store import gate_of, part_of
from jc_pipeline.trials.students.splits import FIT, TEST

if TYPE_CHECKING:
    from jc_pipeline.student.gate_fitting import Voter

FEWEST_CASES = 100  # that a gate learns from
_MOST_PARTNERS = 2  # that are considered for one chain
_SAID = ("case_id", "answer", "confidence", "held_back", "error", "arguments_found", "agreed")
_AMOUNTS = ("latency_ms", "input_tokens", "output_tokens", "cost_usd")


class Workshop:
    """`answers` are all the candidates' to the choice, with each case's task, side, reference and main model's cost."""

    def __init__(
        self, study: Study, student_path: str, question: Question, never_route: Collection[str], answers: pl.DataFrame
    ) -> None:
        self._study, self._path, self._question, self._never_route = study, student_path, question, never_route
        self._choice_id = answers["choice_id"][0]
        # Replies stored without that clue are read as if none had it.
        lacks_clue = (pl.col("arguments_found").is_null() & pl.col("answer").is_not_null()).any().over("model")
        answers = answers.with_columns(pl.when(~lacks_clue).then("arguments_found"))
        self._answers = {str(name): rows for (name,), rows in answers.partition_by("model", as_dict=True).items()}
        lesson = Lesson.read(study.root / student_path)
        self._lesson = pl.DataFrame({"case_id": lesson.case_ids if lesson else []}, {"case_id": pl.String})
        self._views: dict[str, tuple[Answer, float]] = {}

    def gate(self, name: str, earlier: Row | None) -> Row | None:
        """Its row of FITTED_GATES. Each refit is one more try, so it takes a change to what the gate learnt from."""
        row = earlier
        if not (row and row["taught_by"] == self._taught_by(gate_of(row))):
            if len(self._taught(name)) < FEWEST_CASES:
                return None
            row = self._fitted(name)
        gate = gate_of(row)
        chain = [self._judged(step.model) for step in gate.steps]
        applied_to = digest([_digest_of(answers) for answers in chain])
        if applied_to != row.get("applied_to") or not self._study.tables.files(GATED_ANSWERS, part_of(row)):
            self._study.tables.write(GATED_ANSWERS, frame_of(GATED_ANSWERS, self._applied(gate, chain)), part_of(row))
        return row | {"applied_to": applied_to}

    @cached_property
    def _student(self) -> Student:
        return Student.load(self._study.root / self._path)

    def _taught(self, name: str) -> pl.DataFrame:
        """A model's answers to the cases that the student learnt from, with each one's `place` among those."""
        lesson = self._lesson.with_row_index("place")
        return lesson.join(self._answers[name].filter(side=FIT), on="case_id", maintain_order="left")

    def _judged(self, name: str) -> pl.DataFrame:
        """Much repeated tasks of the fitting side can count against a gate, as they can against a student."""
        is_common = pl.col("task_id").n_unique().over("merged_id") >= COMMON
        return self._answers[name].filter((pl.col("side") == TEST) | is_common)

    def _taught_by(self, gate: Gate) -> str | None:
        if any(step.model not in self._answers for step in gate.steps):
            return None
        answers = (self._taught(step.model).select(*_SAID, "model_version") for step in gate.steps)
        return digest(self._path, [_digest_of(each) for each in answers])

    def _fitted(self, name: str) -> Row:
        from jc_pipeline.student.gate_fitting import Cases, fit_gate  # loads scikit-learn

        rows, settings = self._taught(name), self._study.settings
        views = list(self._left_out(rows["place"]))
        share = share_of_look(1) / len(settings.tested) * share_for_gate(rows["confidence"].count() > 0) * GATE_SPENDS
        cases = Cases(
            self._student.version,
            views,
            np.array([view.answer == reference for view, reference in zip(views, rows["reference"], strict=True)]),
            np.unique(rows["merged_id"].to_numpy(), return_inverse=True)[1],
            self._never_route,
            Promise(settings.budget, settings.level, settings.budget_of).sharing(share),
            self._answers[name].filter(side=TEST)["merged_id"].n_unique(),
        )
        # Whole replies can share an option and still differ, so only a menu's answers can be compared.
        menus = [other for other, answers in self._answers.items() if not answers["whole_call"].any()]
        others = [self._voter(other, rows) for other in menus if other != name and name in menus]
        partners = sorted(others, key=lambda voter: -voter.agreed.sum())[:_MOST_PARTNERS]
        gate, outcome = fit_gate(cases, self._voter(name, rows), partners, may_lead=name in menus)

        key = {"choice_id": self._choice_id, "model": name, "model_version": gate.version}
        pilot = rows.select(
            pl.col("task_id").first().over("merged_id"),
            confidence=pl.Series(outcome.confidence, nan_to_null=True),
            disagreed=pl.Series(~outcome.agreed),
            **{column: pl.lit(value) for column, value in key.items()},
        )
        self._study.tables.write(
            PILOTS, pl.concat([self._study.tables.read(PILOTS).remove(**key), conform(PILOTS, pilot)])
        )
        return key | {
            "model_version": gate.steps[0].version,
            "gate": gate.version,
            "chain": gate.chain,
            "student_path": self._path,
            "definition": msgspec.json.encode(gate).decode(),
            "taught_by": self._taught_by(gate),
        }

    def _left_out(self, places: pl.Series) -> Iterator[Answer]:
        with np.load(self._study.root / self._path / LEFT_OUT_FILE) as stored:
            probabilities, unfamiliar = stored["probabilities"], np.isnan(stored["confidence"])
        for place in places:
            chances = dict(zip(self._student.card.options, probabilities[place].tolist(), strict=True))
            yield Answer.most_probable(chances, UNFAMILIAR if unfamiliar[place] else None)

    def _voter(self, name: str, cases: pl.DataFrame) -> "Voter":
        from jc_pipeline.student.gate_fitting import Voter

        rows = cases.select("case_id").join(self._taught(name), on="case_id", how="left", maintain_order="left")
        cost, main_cost = rows.select(pl.col("cost_usd", "main_cost").mean()).row(0)
        return Voter(
            name,
            self._answers[name]["model_version"][0],
            [_said(row) for row in rows.select(_SAID).iter_rows(named=True)],
            rows["agreed"].fill_null(False).to_numpy(),
            cost / main_cost if cost is not None and main_cost else None,
        )

    def _applied(self, gate: Gate, chain: list[pl.DataFrame]) -> Iterator[Row]:
        """A case counts only if every model was asked about it, so that which cases count says nothing of them."""
        by_case = [answers.rows_by_key("case_id", named=True, include_key=True, unique=True) for answers in chain]
        case_ids = [case_id for case_id in by_case[0] if all(case_id in rows for rows in by_case)]
        self._view(case_ids)
        version = gate.version
        is_priced = all(answers["cost_usd"].count() for answers in chain)
        for case_id in case_ids:
            view, latency_ms = self._views[case_id]
            asked: list[Row] = []
            while (answer := gate.decide(view, [_said(row) for row in asked])) is None:
                asked.append(by_case[len(asked)][case_id])
            row = by_case[0][case_id] | {name: total(each[name] for each in asked) for name in _AMOUNTS}
            yield row | {
                **{name: getattr(answer, name) for name in ("answer", "confidence", "held_back", "error")},
                "model_version": version,
                "differs": row["differs"] if asked else None,
                "latency_ms": total([row["latency_ms"], latency_ms]),
                "cost_usd": row["cost_usd"] if is_priced else None,
            }

    def _view(self, case_ids: Collection[str]) -> None:
        cases = current_cases(self._study).filter(pl.col("case_id").is_in(list(set(case_ids) - self._views.keys())))
        inputs = cases.group_by("state", "structured", "options").agg("case_id").collect(engine="streaming")
        for state, structured, options, alike in inputs.iter_rows():
            started, view = perf_counter(), Answer(error="the state was not logged")
            if state is not None:
                view = self._student.answer(state_from_columns(state, structured), self._question.offering(options))
            self._views.update(dict.fromkeys(alike, (view, (perf_counter() - started) * 1000)))


def _said(row: Row) -> Said:
    answer = Answer(row["answer"], error=row["error"], held_back=row["held_back"], confidence=row["confidence"])
    return Said(answer, row["arguments_found"])


def _digest_of(rows: pl.DataFrame) -> str:
    return digest(rows.drop("choice_tasks", strict=False).rows())

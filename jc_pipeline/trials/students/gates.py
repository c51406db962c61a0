"""Which candidates get a gate, and keeping each up to date. No candidate is asked anything here."""

from collections import Counter

import msgspec
import polars as pl

from jc_pipeline.core.questions import Question
from jc_pipeline.stats.certify import certify
from jc_pipeline.stats.looks import GATE_TASKS, share_for_gate, share_of_look
from jc_pipeline.stats.promise import WORTHWHILE
from jc_pipeline.study.current_cases import current_cases
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.answers import ANSWERS, CHECKPOINTS
from jc_pipeline.study.schemas.student import FITTED_GATES
from jc_pipeline.study.schemas.table import Row
from jc_pipeline.study.store import frame_of
from jc_pipeline.trials.answer_store import TEST_PARTS
from jc_pipeline.trials.approval import cleared_choices
from jc_pipeline.trials.students.fitting import students_for_gates, tasks_of
from jc_pipeline.trials.students.gate_store import MAY_GATE, keep_gates
from jc_pipeline.trials.students.gate_workshop import FEWEST_CASES, Workshop
from jc_pipeline.trials.students.splits import FIT, assign_sides, learnable

_CANDIDATE = ["choice_id", "model"]
_NEARLY_ALL = 0.9
_DEAR = 0.1  # of the main model's cost. Past it, a student that answers first is worth fitting


def fit_gates(study: Study) -> Counter[str]:
    """Bring gates and their answers up to date with the candidates' answers. The caller holds the study's lock."""
    choices, earlier = cleared_choices(study).filter(MAY_GATE), study.tables.read(FITTED_GATES)
    answers = _answers(study, choices)
    large = answers.filter(pl.col("choice_tasks") >= GATE_TASKS)["choice_id"].unique()
    sides = wanted = earlier.clear()
    if len(large):
        sides = assign_sides(study, tasks_of(study, choices.filter(pl.col("choice_id").is_in(large.implode()))))
        answers = answers.join(sides.select("choice_id", "task_id", "merged_id", "side"), on=["choice_id", "task_id"])
        sides = learnable(sides)
        wanted = _wanted(
            study, answers.filter(side=FIT).join(choices.select("choice_id", "site"), "choice_id"), earlier
        )
    choices = choices.join(wanted, on="choice_id", how="semi").sort("choice_id")
    students = students_for_gates(study, choices, sides)

    gates: list[Row] = []
    known = earlier.rows_by_key(_CANDIDATE, named=True, include_key=True, unique=True)
    for choice_id, definition, never_route in choices.select("choice_id", "definition", "never_route").rows():
        if path := students.get(choice_id):
            question = msgspec.json.decode(definition, type=Question)
            workshop = Workshop(study, path, question, never_route or (), answers.filter(choice_id=choice_id))
            names = sorted(wanted.filter(choice_id=choice_id)["model"])
            gates += filter(None, (workshop.gate(name, known.get((choice_id, name))) for name in names))
    keep_gates(study, frame_of(FITTED_GATES, gates))
    return Counter(gates=len(gates)) if gates else Counter()


def _answers(study: Study, choices: pl.DataFrame) -> pl.DataFrame:
    """Those of every candidate that is no student, in its current version, with what is known of their cases."""
    names = [name for name, model in study.settings.tested.items() if not model.fitted]
    current = study.tables.scan(CHECKPOINTS, "all").filter("current", pl.col("model").is_in(names))
    cases = current_cases(study).filter(pl.col("choice_id").is_in(choices["choice_id"].implode()))
    cases = cases.select(
        *("case_id", "task_id", "reference"),
        choice_tasks=pl.col("task_id").n_unique().over("choice_id"),
        main_cost=pl.col("call_cost_usd") / pl.col("call_choices").clip(1),
    )
    agreed = ~pl.coalesce("differs", pl.col("answer") != pl.col("reference"))
    return (
        study.tables.scan(ANSWERS, TEST_PARTS)
        .join(current, on=[*_CANDIDATE, "model_version"], how="semi")
        .drop("probabilities")
        .join(cases, on="case_id")
        .with_columns(pl.col("confidence").fill_nan(None), agreed=agreed.fill_null(False) & pl.col("error").is_null())
        .sort("model", "case_id")
        .collect(engine="streaming")
    )


def _wanted(study: Study, fitting: pl.DataFrame, earlier: pl.DataFrame) -> pl.DataFrame:
    """The choices and candidates where the fitting side shows room for a gate. A call's choices go together."""
    had, rows = set(earlier.select(_CANDIDATE).rows()), []
    for (choice_id, model, site), answers in fitting.group_by(*_CANDIDATE, "site"):
        routable = answers.select(pl.col("answer").is_not_null() & pl.col("held_back").is_null()).to_series()
        if len(answers) >= FEWEST_CASES and (routable & answers["agreed"]).sum() >= WORTHWHILE * len(answers):
            rows.append((choice_id, model, site, (choice_id, model) in had or _has_room(study, answers, routable)))
    schema = pl.Schema({"choice_id": pl.String, "model": pl.String, "site": pl.String, "room": pl.Boolean})
    return pl.DataFrame(rows, schema, orient="row").filter(pl.col("room").any().over("site", "model"))


def _has_room(study: Study, answers: pl.DataFrame, routable: pl.Series) -> bool:
    """It has none if the candidate is cheap, and its own confidence proves nearly all that it could route."""
    cost, main_cost = answers.select(pl.col("cost_usd", "main_cost").mean()).row(0)
    if cost and main_cost and cost > _DEAR * main_cost and not answers["whole_call"].any():
        return True
    settings, has_probabilities = study.settings, answers["confidence"].count() > 0
    confidence = pl.when(routable).then(pl.col("confidence").clip(0, 1) if has_probabilities else 0.0)
    share = share_of_look(1) * (1 - share_for_gate(has_probabilities))
    own = certify(
        answers.with_columns(usable=confidence)["usable"].to_numpy(),
        ~answers["agreed"].to_numpy(),
        settings.budget,
        1 - (1 - settings.level) * share,
        answers["merged_id"].to_numpy(),
        budget_of=settings.budget_of,
    )
    return (own.coverage or 0) * len(answers) < _NEARLY_ALL * int(routable.sum())

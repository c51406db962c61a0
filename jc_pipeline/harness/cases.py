"""The baseline arm's decisions as choices and cases, and what deciders said when they met the same ones."""

from collections import defaultdict

import msgspec
import polars as pl

from jc_pipeline.core.digest import digest
from jc_pipeline.core.progress import note
from jc_pipeline.core.questions import Question, state_from_columns, state_to_columns
from jc_pipeline.harness.attempt_journal import Ledger
from jc_pipeline.harness.attempts import AttemptStep
from jc_pipeline.harness.options import QUESTION_IN_STATE, case_state, choice_id_of
from jc_pipeline.harness.plan import ORIGIN, Plan, PlannedArm
from jc_pipeline.harness.tables import finished
from jc_pipeline.harness.worker.deciders import ASKED
from jc_pipeline.harness.worker.meter import as_text
from jc_pipeline.study.answer_rows import answer_columns
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.answers import ANSWERS
from jc_pipeline.study.schemas.choices import CASES, CHOICES
from jc_pipeline.study.schemas.table import Row
from jc_pipeline.study.store import frame_of
from jc_pipeline.study.truths import with_attached_truth
from jc_pipeline.trials.answer_store import TEST_PARTS, store_answers
from jc_pipeline.trials.stamps import menu_stamps


def write_cases(plan: Plan, ledger: Ledger, arms: list[PlannedArm]) -> None:
    """Candidates are asked about the other cases later, so that none is judged only on the paths that it took."""
    made: defaultdict[str, list[tuple[str, AttemptStep, Question]]] = defaultdict(list)
    said: dict[tuple[str, str], Row] = {}
    deciders = {planned.arm.name: planned.arm.decider for planned in arms}
    for task, baseline, attempts in finished(plan, ledger, arms):
        for step in baseline.steps():
            if step.question and step.output is not None:
                made[choice_id_of(step.name, step.question.type)].append((task.id, step, step.question))
        for attempt in attempts:
            for step in attempt.steps():
                if (response := step.response) and (model := deciders[attempt.arm]):
                    row = answer_columns(response.answers[ASKED], response.usage)
                    row.update(model=model, model_version=response.version or attempt.version)
                    if row["error"] is None:
                        said.setdefault((_case_id(task.id, step), model), row | {"shortened": response.shortened})

    choices, cases, answers, definitions = [], [], [], {}
    models = sorted(set(filter(None, deciders.values())))
    for choice_id, decisions in sorted(made.items()):
        definition = definitions[choice_id] = _definition([question for _, _, question in decisions])
        site = decisions[0][1].name
        tested = site not in plan.harness.keep
        choices.append(_choice_row(choice_id, site, definition, len(decisions)) | {"approved": tested})
        for task_id, step, question in decisions if tested else ():
            case = _case_row(task_id, step, question, definition) | {"choice_id": choice_id}
            cases.append(case)
            # An answer counts only if the decider was shown exactly what the case holds.
            if case["state"] == step.input:
                key = {"case_id": case["case_id"], "choice_id": choice_id}
                answers += [own | key for model in models if (own := said.get((case["case_id"], model)))]

    if unknown := set(plan.harness.keep) - {choice["site"] for choice in choices}:
        note(f"harness.keep names {min(unknown)}, but no task made a decision at such a site.")
    tables, frame = plan.study.tables, frame_of(CASES, cases)
    tables.write(CHOICES, frame_of(CHOICES, choices), ORIGIN)
    tables.write(CASES, with_attached_truth(tables, frame), ORIGIN)
    _store(plan.study, frame_of(ANSWERS, answers), frame, definitions)


def _store(study: Study, answers: pl.DataFrame, cases: pl.DataFrame, definitions: dict[str, Question]) -> None:
    """As test answers, so that no case is asked or counted twice."""
    for (model,), own in answers.partition_by("model", as_dict=True).items():
        asked = cases.select("case_id", asked=menu_stamps(study.settings.tested[str(model)], definitions).list.first())
        own = own.drop("asked").join(asked, on="case_id", maintain_order="left")
        stored = study.tables.scan(ANSWERS, TEST_PARTS)
        store_answers(study, own.lazy().join(stored, on=own.columns, how="anti", nulls_equal=True).collect())


def _definition(asked: list[Question]) -> Question:
    """One question for a site, whose calls may offer different options or be worded differently."""
    first = asked[0]
    options = tuple(dict.fromkeys(option for question in asked for option in question.options))
    descriptions = {option: text for question in asked for option, text in question.descriptions.items()}
    alike = all(
        question.instructions == first.instructions
        and all(question.descriptions.get(option) == descriptions.get(option) for option in question.options)
        for question in asked
    )
    return Question(
        first.type, *((first.instructions, options, descriptions) if alike else (QUESTION_IN_STATE, options))
    )


def _choice_row(choice_id: str, site: str, definition: Question, cases: int) -> Row:
    return {
        "choice_id": choice_id,
        "origin": ORIGIN,
        "site": site,
        "field": "decision",
        "type": definition.type,
        "question": as_text(definition.instructions),
        "definition": msgspec.json.encode(definition).decode(),
        "options": list(definition.options),
        "options_from": "schema",
        "cases": cases,
    }


def _case_id(task_id: str, step: AttemptStep) -> str:
    return f"{ORIGIN}.{digest(task_id, step.identity)}"


def _case_row(task_id: str, step: AttemptStep, question: Question, definition: Question) -> Row:
    state, structured = state_to_columns(
        case_state(definition, question, state_from_columns(step.input, step.structured))
    )
    return {
        "case_id": _case_id(task_id, step),
        "step_id": _case_id(task_id, step),
        "task_id": task_id,
        "trace_id": task_id,
        "state": state,
        "structured": structured,
        "options": None if question.options == definition.options else list(question.options),
        "reference": step.output,
        "truth": step.truth,
        "call_choices": 1,
        "needs_rest": False,
        "call_cost_usd": step.cost_usd,
        "call_ms": step.duration_ms,
        "call_input_tokens": step.input_tokens,
        "call_output_tokens": step.output_tokens,
    }

"""A scan's sample as cases and answers, so that the cheap model gets a verdict like any other candidate."""

from typing import Any

from jc_pipeline.core.digest import digest
from jc_pipeline.core.questions import Answer, state_to_columns
from jc_pipeline.scan.asking.assessor import Assessor
from jc_pipeline.scan.findings import part_of
from jc_pipeline.scan.output.formats import json_text
from jc_pipeline.scan.results import FieldResult, Result
from jc_pipeline.study.answer_rows import answer_columns
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.answers import ANSWERS, CHECKPOINTS
from jc_pipeline.study.schemas.choices import CASES, CHOICES
from jc_pipeline.study.store import frame_of

Pair = tuple[Result, Result]  # the main model's and the cheap one's, for one entry


def task_of(scan: str, entry_id: str) -> str:
    return f"scan:{scan}:{entry_id}"


def differs(reference: FieldResult, answer: FieldResult) -> bool:
    return (reference.label, reference.warning) != (answer.label, answer.warning)


def write_sample(study: Study, scan: str, pairs: list[Pair], cheap: Assessor, miss_budget: float) -> None:
    """All the fields are one choice, so that their warnings are pooled. An entry is a task, and a field a slice."""
    choice_id, model, part = f"scan:{scan}", cheap.evaluator.name, part_of(scan)
    cases, answers = [], []
    for main, other in pairs:
        task_id = task_of(scan, main.id)
        for reference, answer in zip(main.fields, other.fields, strict=True):
            ids = {"case_id": digest(task_id, reference.path), "choice_id": choice_id}
            cases.append(ids | {"task_id": task_id, "step_id": task_id} | _case(main, reference))
            about = {"model": model, "model_version": other.model, "differs": differs(reference, answer)}
            given = Answer(answer.label, answer.probabilities, answer.error, other.held_back)
            answers.append(ids | about | answer_columns(given, other.usage, len(other.fields)))
    question = cheap.writer.question()
    choice = {
        "choice_id": choice_id,
        "origin": "scan",
        "site": scan,
        "field": "label",
        "type": question.type,
        "question": question.instructions,
        "definition": json_text(question),
        "options": list(question.options),
        "options_from": "schema",
        "cases": len(cases),
        "approved": True,
        "may_fit": False,
        "miss_budgets": json_text({cheap.config.anomaly_label: miss_budget}),
    }
    version = next((other.model for _main, other in reversed(pairs) if other.model), None)
    checkpoint = {"choice_id": choice_id, "model": model, "model_version": version, "number": 1, "current": True}
    with study.locked():
        for table, rows in ((CASES, cases), (ANSWERS, answers), (CHECKPOINTS, [checkpoint]), (CHOICES, [choice])):
            study.tables.write(table, frame_of(table, rows), part)


def _case(result: Result, field: FieldResult) -> dict[str, Any]:
    state, structured = state_to_columns({"entry": result.entry, "field_path": field.path})
    return {
        "state": state,
        "structured": structured,
        "reference": field.label,
        "slice": field.path,
        "call_choices": len(result.fields),
        "needs_rest": False,
        "call_cost_usd": result.usage.cost_usd,
        "call_ms": result.usage.latency_ms,
        "call_input_tokens": result.usage.input_tokens,
        "call_output_tokens": result.usage.output_tokens,
    }

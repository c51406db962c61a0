"""Staged records as choices, cases, answers and checkpoints."""

import re

import msgspec
import polars as pl

from jc_pipeline.models.wire.validation import REFUSED, as_text
from jc_pipeline.questions import Question
from jc_pipeline.shadow.recorded import (
    PART,
    UNKNOWN_VERSION,
    recorded_answers,
    recorded_questions,
    upstream_answers,
    with_costs,
)
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.answers import ANSWERS, BASELINE, CHECKPOINTS
from jc_pipeline.study.schemas.choices import CASES, CHOICES
from jc_pipeline.study.schemas.traces import PROBLEMS
from jc_pipeline.study.store import frame_of
from jc_pipeline.study.truths import with_attached_truth

# Not an option, so a candidate that answers where the upstream refused differs from it.
_REFUSAL = "(refused)"
_BULKY = ("state", "definition", "soft_truth", "expected_action")
_JEV = r"(?i)jev|typesafe"


def write_cases(study: Study) -> None:
    questions = recorded_questions(study)
    cases = _with_references(study, questions.drop(_BULKY).collect())
    cases = _merge_redacted_tasks(_within_question_limit(study, cases))
    wordings = questions.join(cases.lazy(), on="case_id", how="semi", maintain_order="left")
    wordings = wordings.select("question_key", "definition").unique(maintain_order=True)
    choices, orders = _choices(study, cases, wordings.collect(engine="streaming"))
    cases = cases.join(choices.select("question_key", "choice_id"), on="question_key", maintain_order="left")
    answers = _answers(study, cases)

    whole = (
        questions.select("case_id", "state", "definition")
        .join(cases.lazy(), on="case_id", maintain_order="left")
        .join(orders.lazy(), on="definition", how="left", maintain_order="left")
        .with_columns(trace_id="record_id", step_id="record_id", started_at="at", needs_rest=False)
    )
    study.tables.write(CHOICES, choices, PART)
    study.tables.write(CASES, with_attached_truth(study.tables, whole), PART)
    study.tables.write(ANSWERS, answers, PART)
    study.tables.write(CHECKPOINTS, _checkpoints(answers), PART)


def _with_references(study: Study, questions: pl.DataFrame) -> pl.DataFrame:
    """A suite that no baseline has answered is judged against its labels."""
    upstream = with_costs(study, upstream_answers(study).drop("probabilities", "as_sent", "action").collect()).select(
        *("case_id", "model", "model_version", "call_cost_usd", "call_input_tokens", "call_output_tokens"),
        reference=pl.when(pl.col("error") == REFUSED).then(pl.lit(_REFUSAL)).otherwise("answer"),
        call_ms="latency_ms",
    )
    labels_stand_in = pl.col("suite") & pl.col("model").is_null().all().over("site")
    # An upstream that does not name itself may well be Jev.
    from_jev = pl.col("model_version").str.contains(_JEV).fill_null(True) | pl.col("asked_for").str.contains(_JEV)
    return (
        questions.join(upstream, on="case_id", how="left", maintain_order="left")
        .with_columns(
            call_choices=pl.len().over("record_id"),
            from_jev=pl.col("reference").is_not_null() & from_jev.fill_null(False),
            reference=pl.when(labels_stand_in).then("truth").otherwise("reference"),
        )
        .filter(pl.col("reference").is_not_null() | pl.col("suite"))
        .drop("model", "model_version")
    )


def _within_question_limit(study: Study, cases: pl.DataFrame) -> pl.DataFrame:
    """An app that writes data into its questions would otherwise make a choice of every request."""
    limit = study.settings.shadow.max_questions
    asked = cases.filter(~pl.col("suite")).group_by("question_key", maintain_order=True).len()
    rare = asked.sort("len", descending=True, maintain_order=True).slice(limit)
    study.tables.remove(PROBLEMS, PART)
    if rare.height:
        message = (
            f"the records hold {asked.height:,} distinct questions, and the {rare.height:,} rarest "
            f"({rare['len'].sum():,} cases) are left out. Move what varies from the question into the state, "
            "or raise shadow.max_questions."
        )
        study.tables.write(PROBLEMS, frame_of(PROBLEMS, [{"source": "records", "message": message}]), PART)
    return cases.filter(pl.col("suite") | ~pl.col("question_key").is_in(rare["question_key"].implode()))


def _merge_redacted_tasks(cases: pl.DataFrame) -> pl.DataFrame:
    """Tasks with the same states are one task. Verdicts cannot see that once the states are gone."""
    tasks = (
        cases.filter(pl.col("fingerprint").is_not_null())
        .group_by("question_key", "task_id", maintain_order=True)
        .agg(pl.col("fingerprint").unique().sort().str.join(" "))
        .select("question_key", "task_id", first=pl.col("task_id").first().over("question_key", "fingerprint"))
    )
    merged = cases.join(tasks, on=["question_key", "task_id"], how="left", maintain_order="left")
    return merged.with_columns(task_id=pl.coalesce("first", "task_id")).drop("first")


def _choices(study: Study, cases: pl.DataFrame, wordings: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The choices, and the options of each wording that lists them in another order than its choice does."""
    known = study.tables.read(CHOICES, PART).select("choice_id", "definition")
    earlier = {choice_id.rpartition("-")[2]: (choice_id, definition) for choice_id, definition in known.iter_rows()}
    definitions = wordings.rows_by_key("question_key")
    found = cases.sort("at", "read_order").group_by("question_key", maintain_order=True)
    rows, orders = [], []
    for key, name, site, count, from_jev in found.agg(
        pl.first("name", "site"), pl.len(), pl.any("from_jev")
    ).iter_rows():
        slug = re.sub(r"[^a-z0-9_]+", "-", name.lower()).strip("-")[:40] or "question"
        choice_id, definition = earlier.get(key, (f"{slug}-{key}", definitions[key][0][0]))
        question = msgspec.json.decode(definition, type=Question)
        for (other,) in definitions[key]:
            options = msgspec.json.decode(other, type=Question).options
            if options != question.options:
                orders.append({"definition": other, "options": list(options)})
        rows.append(
            {
                "choice_id": choice_id,
                "origin": PART,
                "site": site,
                "field": name,
                "type": question.type,
                "question": as_text(question.instructions),
                "definition": definition,
                "options": list(question.options),
                "options_from": "schema",
                "cases": count,
                "approved": True,
                "may_fit": study.settings.shadow.may_fit_on_jev or not from_jev,
            }
        )
    choices = frame_of(CHOICES, rows).with_columns(question_key=pl.col("choice_id").str.split("-").list.last())
    return choices, pl.DataFrame(orders, {"definition": pl.String, "options": pl.List(pl.String)})


def _answers(study: Study, cases: pl.DataFrame) -> pl.DataFrame:
    """A failure names no version, and is held against the one that was answering at the time."""
    latest_upstream = pl.col("read_order") == pl.col("read_order").max().over("case_id", "model")
    version = pl.when(pl.col("error").is_null()).then(pl.col("model_version").fill_null(UNKNOWN_VERSION))
    answers = (
        recorded_answers(study)
        .drop("as_sent", "action")
        .filter((pl.col("model") != BASELINE) | latest_upstream)
        .join(cases.lazy().select("case_id", "choice_id", "at", "call_choices"), on="case_id")
        .sort("read_order")
        .with_columns(model_version=version.forward_fill().backward_fill().over("model").fill_null(UNKNOWN_VERSION))
        .sort(pl.col("error").is_null(), "read_order")
        .unique(["case_id", "model", "model_version"], keep="last")
        .sort("at", "read_order")
        .collect()
    )
    return with_costs(study, answers).with_columns(
        input_tokens=(pl.col("call_input_tokens") / pl.col("call_choices")).round(),
        output_tokens=(pl.col("call_output_tokens") / pl.col("call_choices")).round(),
        cost_usd=pl.col("call_cost_usd") / pl.col("call_choices"),
    )


def _checkpoints(answers: pl.DataFrame) -> pl.DataFrame:
    """`answers` run from the oldest to the newest."""
    pair = ("choice_id", "model")
    return (
        answers.filter(pl.col("model") != BASELINE)
        .select(*pair, "model_version", current=pl.col("model_version") == pl.col("model_version").last().over(pair))
        .unique(maintain_order=True)
        .with_columns(number=pl.int_range(1, pl.len() + 1).over(pair))
    )

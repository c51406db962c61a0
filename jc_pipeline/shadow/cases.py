"""Staged records as choices, cases, answers and checkpoints."""

import re

import msgspec
import polars as pl

from jc_pipeline.core.questions import Question
from jc_pipeline.models.wire.validation import REFUSED, as_text
from jc_pipeline.shadow.recorded import (
    PART,
    UNKNOWN_VERSION,
    recorded_answers,
    recorded_questions,
    with_costs,
)
from jc_pipeline.shadow.versions import version_history, with_versions
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.answers import ANSWERS, BASELINE, CHECKPOINTS
from jc_pipeline.study.schemas.choices import CASES, CHOICES, VERSIONS
from jc_pipeline.study.schemas.traces import PROBLEMS
from jc_pipeline.study.store import frame_of
from jc_pipeline.study.truths import with_attached_truth

# Not an option, so a candidate that answers where the upstream refused differs from it.
_REFUSAL = "(refused)"
_JEV = r"(?i)jev|typesafe"
_CASE = pl.col("case_id").hash().alias("case")
_OF_A_CASE = (
    *("case", "task_id", "fingerprint", "truth", "suite", "at", "read_order"),
    pl.col("question_key", "name", "site", "asked_for").cast(pl.Categorical),
    pl.col("record_id").hash().alias("record"),
    pl.col("asked_for").str.contains(_JEV).fill_null(False).alias("asked_for_jev"),
)
_OF_A_CALL = (
    *("case", "read_order", "^call_.*$"),
    pl.col("model", "model_version").cast(pl.Categorical),
    pl.col("error").is_not_null().alias("failed"),
)


def write_cases(study: Study) -> None:
    """States and probabilities are streamed from the staged rows to the tables, and never held whole."""
    questions, replies = (rows.with_columns(_CASE) for rows in (recorded_questions(study), recorded_answers(study)))
    calls = with_costs(study, replies.select(_OF_A_CALL).collect(engine="streaming"))
    cases = _with_references(questions.select(_OF_A_CASE).collect(engine="streaming"), calls, replies)
    cases = _merge_redacted_tasks(_within_question_limit(study, cases))
    wordings = questions.join(cases.lazy().select("case"), on="case", how="semi")
    wordings = wordings.group_by("question_key", "definition").agg(pl.min("read_order")).sort("read_order")
    cases = with_versions(cases)
    choices, orders = _choices(study, cases, wordings.drop("read_order").collect(engine="streaming"))
    ids = choices.select(pl.col("choice_key", "choice_id").cast(pl.Categorical))
    cases = cases.join(ids, on="choice_key", maintain_order="left")
    answers = _answers(calls, cases)

    whole_cases = (
        questions.select("case", "case_id", "state", "structured", "definition", "slice", "record_id")
        .join(cases.lazy(), on="case", maintain_order="left")
        .join(orders.lazy(), on="definition", how="left", maintain_order="left")
        .with_columns(pl.col("choice_id").cast(pl.String), trace_id="record_id", step_id="record_id")
        .with_columns(started_at="at", needs_rest=False)
    )
    whole_answers = replies.drop("model", "model_version").join(answers.lazy(), on="read_order", maintain_order="left")
    # What the app's own code made of an answer is kept, since only a run may call that code again.
    key = [pl.col(name).cast(pl.String) for name in ("case_id", "model", "model_version")]
    acted = study.tables.scan(ANSWERS, PART).select(*key, "differs").drop_nulls("differs").collect()
    if acted.height:
        whole_answers = whole_answers.join(acted.lazy(), on=key, how="left", maintain_order="left")
    study.tables.write(CHOICES, choices, PART)
    study.tables.write(VERSIONS, version_history(cases), PART)
    study.tables.write(CASES, with_attached_truth(study.tables, whole_cases), PART)
    study.tables.write(ANSWERS, whole_answers, PART)
    study.tables.write(CHECKPOINTS, _checkpoints(answers), PART)


def _with_references(questions: pl.DataFrame, calls: pl.DataFrame, replies: pl.LazyFrame) -> pl.DataFrame:
    """A suite that no baseline has answered is judged against its labels."""
    # An upstream that does not name itself may well be Jev.
    upstream = replies.filter(model=BASELINE).select(
        "read_order",
        reference=pl.when(pl.col("error") == REFUSED).then(pl.lit(_REFUSAL)).otherwise("answer"),
        call_ms="latency_ms",
        main_model=pl.col("model_version").cast(pl.Categorical),
        named_jev=pl.col("model_version").str.contains(_JEV).fill_null(True),
    )
    upstream = upstream.join(calls.lazy().select("read_order", "case", "^call_.*$"), on="read_order").drop("read_order")
    labels_stand_in = pl.col("suite") & pl.col("named_jev").is_null().all().over("site")
    return (
        questions.join(upstream.collect(engine="streaming"), on="case", how="left", maintain_order="left")
        .with_columns(
            call_choices=pl.len().over("record"),
            from_jev=pl.col("reference").is_not_null() & (pl.col("named_jev") | pl.col("asked_for_jev")),
            reference=pl.when(labels_stand_in).then("truth").otherwise("reference"),
        )
        .filter(pl.col("reference").is_not_null() | pl.col("suite"))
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
    found = cases.select("choice_key", "question_key", "name", "site", "from_jev", "at", "read_order").sort(
        "at", "read_order"
    )
    by_question = found.group_by("choice_key", "question_key", maintain_order=True)
    rows, orders = [], []
    for choice_key, key, name, site, count, from_jev in by_question.agg(
        pl.first("name", "site"), pl.len(), pl.any("from_jev")
    ).iter_rows():
        slug = re.sub(r"[^a-z0-9_]+", "-", name.lower()).strip("-")[:40] or "question"
        choice_id, definition = earlier.get(choice_key, (f"{slug}-{choice_key}", definitions[key][0][0]))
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
    choices = frame_of(CHOICES, rows).with_columns(choice_key=pl.col("choice_id").str.split("-").list.last())
    return choices, pl.DataFrame(orders, {"definition": pl.String, "options": pl.List(pl.String)}).unique("definition")


def _answers(calls: pl.DataFrame, cases: pl.DataFrame) -> pl.DataFrame:
    """A failure names no version, and is held against the one that was answering at the time."""
    version = pl.when(~pl.col("failed")).then(pl.col("model_version").fill_null(UNKNOWN_VERSION))
    share = pl.col("call_choices")
    return (
        calls.lazy()
        .join(cases.lazy().select("case", "choice_id", "at", "call_choices"), on="case")
        .sort("read_order")
        .with_columns(model_version=version.forward_fill().backward_fill().over("model").fill_null(UNKNOWN_VERSION))
        # Only failures that came after an answer are left, so a version's first row is the one to keep.
        .filter(pl.struct("case", "model", "model_version").hash().is_first_distinct())
        .select(
            *("read_order", "at", "choice_id", "model", "model_version"),
            input_tokens=(pl.col("call_input_tokens") / share).round(),
            output_tokens=(pl.col("call_output_tokens") / share).round(),
            cost_usd=pl.col("call_cost_usd") / share,
        )
        .collect()
    )


def _checkpoints(answers: pl.DataFrame) -> pl.DataFrame:
    pair = ("choice_id", "model")
    return (
        answers.lazy()
        .filter(pl.col("model") != BASELINE)
        .sort("at", "read_order")
        .select(*pair, "model_version", current=pl.col("model_version") == pl.col("model_version").last().over(pair))
        .unique(maintain_order=True)
        .with_columns(number=pl.int_range(1, pl.len() + 1).over(pair))
        .collect()
    )

"""Whether the app would have acted differently on a candidate's answers."""

from collections.abc import Iterator
from contextlib import closing
from functools import lru_cache
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from jc_pipeline.core.app_code.process import AppCode, Job, Outcome, check_code
from jc_pipeline.core.figures import counted
from jc_pipeline.core.paths import located, stored_path
from jc_pipeline.core.progress import note
from jc_pipeline.core.questions import Answer, Question
from jc_pipeline.models.wire.systemone import encode_answer
from jc_pipeline.shadow.comparison import Comparison, Side
from jc_pipeline.shadow.recorded import PART, recorded_answers, recorded_questions, upstream_answers
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.answers import ANSWERS, BASELINE
from jc_pipeline.study.schemas.choices import CASES, CHOICES
from jc_pipeline.study.schemas.shadow import ACTIONS, RECORDED_ANSWERS
from jc_pipeline.study.schemas.table import Row
from jc_pipeline.study.store import frame_of

_KEY = ["case_id", "model", "model_version"]
_REQUESTS_PER_BATCH = 1000


def use_actions(study: Study, code: Path) -> None:
    """From now on, judge the study's recorded traffic by this file's decide(state, answers)."""
    check_code(code)
    with study.editing_settings() as settings:
        settings.setdefault("shadow", {})["actions"] = stored_path(study.root, code)


def apply_actions(study: Study) -> None:
    """Fill ACTIONS, and set `differs` on answers to recorded questions. This runs the user's code."""
    settings = study.settings.shadow
    recorded = study.tables.scan(RECORDED_ANSWERS).select(pl.col("action").is_not_null().any()).collect().item()
    wanted = study.tables.files(CASES, PART) and (settings.actions or settings.site_actions or recorded)
    if not wanted and not study.tables.files(ACTIONS):
        return
    actions, differing = [frame_of(ACTIONS)], [frame_of(ANSWERS).select(*_KEY, "differs")]
    comparisons = _comparisons(study) if wanted else iter(())
    with closing(AppCode(settings.action_timeout_s)) as app:
        while batch := list(islice(comparisons, _REQUESTS_PER_BATCH)):
            outcomes = app.run([Job(code, each.state, each.calls()) for code, each in batch if code])
            judged = [each.judged(next(outcomes) if code else None) for code, each in batch if code or each.recorded]
            actions.append(frame_of(ACTIONS, (row for rows, _ in judged for row in rows)))
            differing.append(pl.DataFrame([row for _, rows in judged for row in rows], differing[0].schema))
    _set_differs(study, pl.concat(differing))
    if wanted:
        study.tables.write(ACTIONS, pl.concat(actions))
        _warn_if_broken(study)
    else:
        study.tables.remove(ACTIONS)


def _comparisons(study: Study) -> Iterator[tuple[str | None, Comparison]]:
    """Each request that has a case, with the file that decides on it."""
    settings = study.settings.shadow
    cases = study.tables.scan(CASES, PART)
    candidates = (
        study.tables.scan(ANSWERS)
        .filter(pl.col("model") != BASELINE)
        .join(cases, on="case_id", how="semi")
        .sort(pl.col("error").is_null())
        .unique(_KEY, keep="last")
        .join(recorded_answers(study).select(*_KEY, "action").drop_nulls(), on=_KEY, how="left")
        .sort(_KEY)
        .group_by("case_id")
        .agg(sides=pl.struct("model", "model_version", "answer", "probabilities", "error", "action"))
    )
    upstream = upstream_answers(study).select(
        "case_id", "model_version", "answer", "probabilities", "as_sent", "action"
    )
    rows = (
        recorded_questions(study)
        .join(cases, left_on="record_id", right_on="step_id", how="semi", maintain_order="left")
        .join(cases.select("case_id", "reference"), on="case_id", how="left", maintain_order="left")
        .join(upstream, on="case_id", how="left", maintain_order="left")
        .join(candidates, on="case_id", how="left", maintain_order="left")
    )
    questions = (row for batch in rows.collect_batches(chunk_size=5000) for row in batch.iter_rows(named=True))
    for _, of_request in groupby(questions, lambda row: row["record_id"]):
        request = list(of_request)
        code = settings.site_actions.get(request[0]["site"], settings.actions)
        yield code and str(located(study.root, code)), _comparison(request)


def _comparison(request: list[Row]) -> Comparison:
    first = request[0]
    state = first["state"] if first["structured"] else msgspec.json.encode(first["state"]).decode()
    comparison = Comparison(first["record_id"], first["task_id"], state, _parsed(first["expected_action"]))
    comparison.upstream_version, comparison.recorded = first["model_version"], _outcome(first["action"])
    for row in request:
        name, question = row["name"], _question(row["definition"])
        if row["as_sent"]:
            comparison.reference[name] = msgspec.Raw(row["as_sent"])
        elif row["answer"] or row["reference"]:
            answer = row["answer"] or (row["reference"] if row["reference"] in question.options else None)
            comparison.reference[name] = _wire(answer, row["probabilities"], question)
        for given in row["sides"] or ():
            side = comparison.sides.setdefault((given["model"], given["model_version"]), Side())
            side.error, side.recorded = side.error or given["error"], side.recorded or _outcome(given["action"])
            if given["answer"] is not None:
                side.answers[name] = _wire(given["answer"], given["probabilities"], question)
    return comparison


@lru_cache(maxsize=1024)
def _question(definition: str) -> Question:
    return msgspec.json.decode(definition, type=Question)


def _wire(answer: str | None, probabilities: str | None, question: Question) -> msgspec.Raw:
    return msgspec.Raw(msgspec.json.encode(encode_answer(Answer(answer, _parsed(probabilities)), question)))


def _parsed(text: str | None) -> Any:
    return text and msgspec.json.decode(text)


def _outcome(text: str | None) -> Outcome | None:
    return msgspec.json.decode(text, type=Outcome) if text else None


def _set_differs(study: Study, differing: pl.DataFrame) -> None:
    choice_ids = study.tables.read(CHOICES, PART)["choice_id"]
    recorded = pl.col("choice_id").is_in(choice_ids.implode())
    for path in study.tables.files(ANSWERS):
        if study.tables.scan(ANSWERS, path.stem).select(recorded.any()).collect().item():
            answers = study.tables.read(ANSWERS, path.stem).join(differing, on=_KEY, how="left", maintain_order="left")
            differs = (
                pl.when(recorded & pl.col("error").is_null()).then("differs_right").when(~recorded).then("differs")
            )
            study.tables.write(ANSWERS, answers.with_columns(differs=differs), path.stem)


def _warn_if_broken(study: Study) -> None:
    threw = study.tables.scan(ACTIONS).filter(pl.col("model") == BASELINE, pl.col("error").is_not_null()).collect()
    if threw.height:
        note(
            f"decide threw on the upstream's own answers to {counted(threw.height, 'request')} "
            f"({threw['error'][0]}). Those count against every candidate. "
            "Have it return nothing for requests that it does not handle."
        )

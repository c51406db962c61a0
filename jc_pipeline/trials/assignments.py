"""Which model is to be asked about which cases."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass

import msgspec
import polars as pl
import xxhash

from jc_pipeline.choices.review.reviewed import whole_call_sites
from jc_pipeline.core.errors import InputError, JcpError
from jc_pipeline.core.questions import Question
from jc_pipeline.models.evaluator import Evaluator
from jc_pipeline.models.settings import ModelSettings
from jc_pipeline.study.current_cases import by_choice, current_cases
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.answers import ANSWERS, CHECKPOINTS
from jc_pipeline.study.schemas.student import SPLITS
from jc_pipeline.trials.approval import cleared_choices
from jc_pipeline.trials.students.fitting import fitted_students


@dataclass(frozen=True)
class Assignment:
    """One model, and the cases that it is judged on. A student is a different model for each choice."""

    name: str
    settings: ModelSettings
    questions: dict[str, Question]
    cases: pl.LazyFrame


def in_random_order(task_ids: Iterable[str]) -> list[str]:
    """The same order every time, so that any first few are a random sample and a larger one contains them."""
    return sorted(task_ids, key=lambda task_id: xxhash.xxh3_64_intdigest(task_id.encode(), seed=1))


def named_candidates(study: Study, names: Collection[str] | None) -> dict[str, ModelSettings]:
    tested = study.settings.tested
    if unknown := sorted(set(names or ()) - tested.keys()):
        raise InputError(f"No candidate is called {unknown[0]}. {study.settings_file} has: {', '.join(tested)}.")
    return {name: settings for name, settings in tested.items() if names is None or name in names}


def assignments(study: Study, names: Collection[str] | None = None, students: bool = True) -> Iterator[Assignment]:
    """Approval is read from choices.yaml here, so no caller can reach a model with an unapproved choice.

    A candidate's live shadow answers, failures included, are the finding. They are asked again only of `names`.
    """
    choices = cleared_choices(study).filter(pl.col("origin") != "scan")
    for name, settings in named_candidates(study, names).items():
        own = choices.filter(pl.col("origin") != "traces") if settings.whole_call else choices
        whole = {choice.id for site in whole_call_sites(study, settings.api).values() for choice in site}
        own = own.filter(~pl.col("choice_id").is_in(list(whole)))
        questions = {
            choice_id: msgspec.json.decode(definition, type=Question)
            for choice_id, definition in own.select("choice_id", "definition").iter_rows()
        }
        cases = current_cases(study).filter(pl.col("choice_id").is_in(list(questions)))
        if names is None:
            shadowed = study.tables.scan(ANSWERS, "shadow").filter(model=name)
            cases = cases.join(shadowed, on="case_id", how="anti")
        if settings.fitted:
            yield from _students(study, name, questions, cases) if students else ()
        elif present := set(cases.select("choice_id").unique().collect().to_series()):
            yield Assignment(name, settings, {key: value for key, value in questions.items() if key in present}, cases)


def _students(study: Study, name: str, questions: dict[str, Question], cases: pl.LazyFrame) -> Iterator[Assignment]:
    test_side = cases.join(study.tables.scan(SPLITS).filter(side="test"), on=["choice_id", "task_id"], how="semi")
    students = fitted_students(study, name)
    for choice_id, own in by_choice(test_side, [choice_id for choice_id in questions if choice_id in students]):
        yield Assignment(name, students[choice_id], {choice_id: questions[choice_id]}, own)


def moved_checkpoints(study: Study) -> dict[str, str]:
    """Candidates whose version is no longer the tested one, with the new version. One that is down has not moved."""
    tested = study.tables.read(CHECKPOINTS).filter("current")
    moved = {}
    for name, settings in study.settings.tested.items():
        versions = set(tested.filter(model=name)["model_version"])
        if settings.fitted or not versions:
            continue
        with suppress(JcpError), Evaluator.of(study, name, settings) as evaluator:
            if (version := evaluator.current_version()) not in versions:
                moved[name] = version
    return moved
